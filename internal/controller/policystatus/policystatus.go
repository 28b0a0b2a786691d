// Package policystatus checks each ValidatingAdmissionPolicy's expressions against the schemas of
// the kinds that it matches, and reports what it finds as warnings in its status.
package policystatus

import (
	"context"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/apiserver/pkg/cel/openapi/resolver"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
)

type policy = admissionv1.ValidatingAdmissionPolicy

// Run runs the controller until ctx ends. It reads schemas through loopback, once there is a policy.
func Run(ctx context.Context, env controller.Env, loopback func() (*rest.Config, error)) error {
	policies := client.For[*policy](admissionv1.SchemeGroupVersion, "validatingadmissionpolicies")(env.Client)
	loop := controller.NewLoop("ValidatingAdmissionPolicy", env.Log, func(ctx context.Context, key object.Key) (controller.Next, error) {
		p, err := policies.Find(ctx, key)
		if p == nil || p.Status.ObservedGeneration >= p.Generation {
			return controller.Next{}, err
		}
		config, err := loopback()
		if err != nil {
			return controller.Next{}, err
		}
		server, err := discovery.NewDiscoveryClientForConfig(config)
		if err != nil {
			return controller.Next{}, err
		}
		cached := memory.NewMemCacheClient(server)
		checker := validating.TypeChecker{SchemaResolver: &resolver.ClientDiscoveryResolver{Discovery: cached}, RestMapper: restmapper.NewDeferredDiscoveryRESTMapper(cached)}
		return controller.Next{}, controller.UpdateStatus(ctx, policies, p, func(p *policy) {
			p.Status.ObservedGeneration, p.Status.TypeChecking = p.Generation, &admissionv1.TypeChecking{ExpressionWarnings: checker.Check(p)}
		})
	})
	return loop.Run(ctx, controller.Self(loop, policies))
}
