package persistent

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/node/source"
	"github.com/proa-project/proa/internal/object"
)

// secret returns nil for no reference. One with no namespace is in the pod's.
func (u *use) secret(ctx context.Context, ref *corev1.SecretReference) (*corev1.Secret, error) {
	if ref == nil || ref.Name == "" {
		return nil, nil
	}
	key := object.Key{Namespace: cmp.Or(ref.Namespace, u.pod.Namespace), Name: ref.Name}
	secret, err := source.Get(ctx, u.follower, client.Secrets, key)
	if err != nil {
		return nil, fmt.Errorf("couldn't get secret %s: %w", key, err)
	}
	return secret, nil
}

func values(secret *corev1.Secret) map[string]string {
	if secret == nil {
		return nil
	}
	text := make(map[string]string, len(secret.Data))
	for key, value := range secret.Data {
		text[key] = string(value)
	}
	return text
}
