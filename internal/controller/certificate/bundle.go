package certificate

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
)

const servingSigner = "kubernetes.io/kube-apiserver-serving"

type bundle = certificatesv1.ClusterTrustBundle

// RunTrustBundle keeps rootCA as the only ClusterTrustBundle of the API server's signer, until ctx ends.
func RunTrustBundle(ctx context.Context, env controller.Env, rootCA []byte) error {
	bundles := client.ClusterTrustBundles(env.Client)
	ours := object.Query{Filter: func(o object.Object) bool { return o.(*bundle).Spec.SignerName == servingSigner }}
	sum := sha256.Sum256(rootCA)
	name := fmt.Sprintf("%s:%x", strings.ReplaceAll(servingSigner, "/", ":"), sum[:12])
	spec := certificatesv1.ClusterTrustBundleSpec{SignerName: servingSigner, TrustBundle: string(rootCA)}
	loop := controller.NewLoop("ClusterTrustBundle", env.Log, func(ctx context.Context, _ struct{}) (controller.Next, error) {
		all, err := bundles.List(ctx, ours)
		if err == nil && !slices.ContainsFunc(all, func(b *bundle) bool { return b.Name == name }) {
			_, err = bundles.Create(ctx, &bundle{Name: name, Spec: spec})
		}
		if err != nil {
			return controller.Next{}, err
		}
		return controller.Next{}, controller.Each(all, func(b *bundle) error {
			switch {
			case b.Name != name:
				return bundles.Delete(ctx, b, metav1.DeleteOptions{})
			case b.Spec != spec:
				return controller.Update(ctx, bundles, b, func(b *bundle) { b.Spec = spec })
			}
			return nil
		})
	})
	loop.Wake(struct{}{})
	return loop.Run(ctx, controller.OnQuery(bundles, ours, func(_, _ *bundle) { loop.Wake(struct{}{}) }))
}
