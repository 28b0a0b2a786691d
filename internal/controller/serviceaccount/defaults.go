// Package serviceaccount gives every namespace what its pods need to reach the API: the default
// ServiceAccount and the cluster's CA. Both come back if they are deleted. It also fills in the
// Secrets that ask for a long-lived token.
package serviceaccount

import (
	"context"
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
)

const (
	defaultAccount = "default"
	rootCAName     = "kube-root-ca.crt"
	descriptionKey = "kubernetes.io/description"
	rootCAPurpose  = "Contains a CA bundle that can be used to verify the kube-apiserver when using internal endpoints such as " +
		"the internal service IP or kubernetes.default.svc. No other usage is guaranteed across distributions of Kubernetes clusters."
)

// Run keeps a default ServiceAccount in every namespace until ctx ends.
func Run(ctx context.Context, env controller.Env) error {
	accounts := client.ServiceAccounts(env.Client)
	return inEveryNamespace(ctx, env, accounts, defaultAccount, func(ctx context.Context, meta metav1.ObjectMeta, existing *corev1.ServiceAccount) error {
		if existing != nil {
			return nil
		}
		_, err := accounts.Create(ctx, &corev1.ServiceAccount{ObjectMeta: meta})
		return err
	})
}

// RunRootCA keeps the PEM certificates in a ConfigMap in every namespace until ctx ends.
func RunRootCA(ctx context.Context, env controller.Env, rootCA []byte) error {
	configMaps, bundle := client.ConfigMaps(env.Client), string(rootCA)
	return inEveryNamespace(ctx, env, configMaps, rootCAName, func(ctx context.Context, meta metav1.ObjectMeta, existing *corev1.ConfigMap) error {
		data := map[string]string{corev1.ServiceAccountRootCAKey: bundle}
		fill := func(m *corev1.ConfigMap) {
			m.Data = data
			metav1.SetMetaDataAnnotation(&m.ObjectMeta, descriptionKey, rootCAPurpose)
		}
		switch {
		case existing == nil:
			created := &corev1.ConfigMap{ObjectMeta: meta}
			fill(created)
			_, err := configMaps.Create(ctx, created)
			return err
		case !maps.Equal(existing.Data, data) || existing.Annotations[descriptionKey] == "":
			return controller.Update(ctx, configMaps, existing, fill)
		}
		return nil
	})
}

// inEveryNamespace calls ensure for the object of this name in each live namespace, nil if there is
// none, whenever either changes.
func inEveryNamespace[T object.Object](ctx context.Context, env controller.Env, objects client.Typed[T], name string,
	ensure func(ctx context.Context, meta metav1.ObjectMeta, existing T) error) error {
	namespaces := client.Namespaces(env.Client)
	loop := controller.NewLoop(objects.Resource.Resource+"/"+name, env.Log, func(ctx context.Context, key object.Key) (controller.Next, error) {
		ns, err := namespaces.Find(ctx, key)
		if ns == nil || ns.DeletionTimestamp != nil {
			return controller.Next{}, err
		}
		existing, err := objects.Find(ctx, object.Key{Namespace: ns.Name, Name: name})
		if err == nil {
			err = ensure(ctx, metav1.ObjectMeta{Namespace: ns.Name, Name: name}, existing)
		}
		return controller.Next{}, controller.IgnoreNamespaceEnding(err)
	})
	return loop.Run(ctx,
		controller.Self(loop, namespaces),
		controller.OnQuery(objects, object.Query{Name: name}, func(before, after T) {
			loop.Wake(object.Key{Name: controller.Latest(before, after).GetNamespace()})
		}))
}
