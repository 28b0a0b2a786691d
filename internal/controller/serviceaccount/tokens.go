package serviceaccount

import (
	"bytes"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
)

// TokenIssuer signs a token that is valid for as long as the account and the Secret both exist.
type TokenIssuer func(account *corev1.ServiceAccount, secret *corev1.Secret) (string, error)

// RunTokens fills in token Secrets, and deletes those whose account is gone, until ctx ends.
func RunTokens(ctx context.Context, env controller.Env, rootCA []byte, issue TokenIssuer) error {
	secrets, accounts := client.Secrets(env.Client), client.ServiceAccounts(env.Client)
	loop := controller.NewLoop("token Secret", env.Log, func(ctx context.Context, key object.Key) (controller.Next, error) {
		secret, err := secrets.Find(ctx, key)
		if secret == nil || !isToken(secret) {
			return controller.Next{}, err
		}
		account, err := accounts.Find(ctx, object.Key{Namespace: key.Namespace, Name: secret.Annotations[corev1.ServiceAccountNameKey]})
		if err != nil {
			return controller.Next{}, err
		}
		if uid := secret.Annotations[corev1.ServiceAccountUIDKey]; account == nil || uid != "" && uid != string(account.UID) {
			return controller.Next{}, secrets.Delete(ctx, secret, metav1.DeleteOptions{})
		}
		return controller.Next{}, fillToken(ctx, secrets, secret, account, rootCA, issue)
	})
	return loop.Run(ctx,
		controller.OnQuery(secrets, object.Query{Filter: isToken}, func(_, after *corev1.Secret) {
			if after != nil {
				loop.Wake(object.KeyOf(after))
			}
		}),
		controller.On(accounts, func(before, after *corev1.ServiceAccount) {
			if after != nil {
				return
			}
			tokens, _ := secrets.List(ctx, object.Query{Namespace: before.Namespace, Filter: isToken}) // reads are from memory
			for _, secret := range tokens {
				loop.Wake(object.KeyOf(secret))
			}
		}))
}

func isToken(o object.Object) bool {
	return o.(*corev1.Secret).Type == corev1.SecretTypeServiceAccountToken
}

func fillToken(ctx context.Context, secrets client.Typed[*corev1.Secret], secret *corev1.Secret, account *corev1.ServiceAccount, rootCA []byte, issue TokenIssuer) error {
	token := string(secret.Data[corev1.ServiceAccountTokenKey])
	if token != "" && bytes.Equal(secret.Data[corev1.ServiceAccountRootCAKey], rootCA) && len(secret.Data[corev1.ServiceAccountNamespaceKey]) > 0 {
		return nil
	}
	if token == "" {
		var err error
		if token, err = issue(account, secret); err != nil {
			return fmt.Errorf("sign a token: %w", err)
		}
	}
	return controller.Update(ctx, secrets, secret, func(secret *corev1.Secret) {
		if secret.Data == nil {
			secret.Data = map[string][]byte{}
		}
		secret.Data[corev1.ServiceAccountTokenKey] = []byte(token)
		secret.Data[corev1.ServiceAccountRootCAKey] = bytes.Clone(rootCA)
		secret.Data[corev1.ServiceAccountNamespaceKey] = []byte(secret.Namespace)
		secret.Annotations[corev1.ServiceAccountUIDKey] = string(account.UID)
	})
}
