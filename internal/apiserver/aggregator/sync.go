package aggregator

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	registrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"k8s.io/kube-aggregator/pkg/apis/apiregistration/v1/helper"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
)

const (
	// managedLabel marks the APIServices that stand for groups served here.
	managedLabel = "kube-aggregator.kubernetes.io/automanaged"
	// An extension cannot tell us when it fails, recovers or gains a resource, so it is asked.
	recheckHealthy, recheckFailed = 30 * time.Second, 2 * time.Second
)

type condition = registrationv1.APIServiceCondition

func (a *Aggregator) sync(ctx context.Context, key object.Key) (controller.Next, error) {
	var version schema.GroupVersion
	version.Version, version.Group, _ = strings.Cut(key.Name, ".")
	service, err := apiServices(a.Client).Find(ctx, key)
	if err != nil {
		return controller.Next{}, err
	}
	_, builtIn := a.BuiltIn[version]
	if service == nil || service.Spec.Service == nil || builtIn {
		a.watches.Stop(key)
		a.publish(version, nil)
		return controller.Next{}, a.syncLocal(ctx, version, service)
	}

	ref, known := service.Spec.Service, (*a.Remotes())[version]
	remote := a.newRemote(service, known)
	if known != nil && known.link != remote.link {
		a.watches.Stop(key)
	}
	backing := object.Query{Namespace: ref.Namespace, Filter: func(o object.Object) bool {
		return o.GetName() == ref.Name || o.GetLabels()[discoveryv1.LabelServiceName] == ref.Name
	}}
	resources := []client.Resource{client.Services(a.Client).Resource, client.EndpointSlices(a.Client).Resource}
	if _, err := a.watches.Set(ctx, a.Client, key, backing, resources, func(_, _ object.Object) { a.loop.Wake(key) }); err != nil {
		return controller.Next{}, err
	}
	if known == nil {
		a.publish(version, remote.unavailable()) // so that nobody takes its objects to be gone while it is asked
	}
	var next controller.Next
	state, err := a.checkService(ctx, ref)
	if err != nil {
		return next, err
	}
	if state.Reason == "" {
		state = condition{Type: registrationv1.Available, Status: registrationv1.ConditionTrue, Reason: "Passed", Message: "all checks passed"}
		wait := recheckHealthy
		if err := remote.discover(ctx); err != nil {
			state, wait = failure("FailedDiscoveryCheck", "failing or missing response: %v", err), recheckFailed
		}
		next.At = time.Now().Add(wait)
	}
	if state.Status != registrationv1.ConditionTrue {
		remote = remote.unavailable()
	}
	a.publish(version, remote)
	return next, a.report(ctx, service, state)
}

func slicesOf(ref *registrationv1.ServiceReference) object.Query {
	return object.Query{Namespace: ref.Namespace, Labels: labels.SelectorFromValidatedSet(labels.Set{discoveryv1.LabelServiceName: ref.Name})}
}

func failure(reason, format string, args ...any) condition {
	return condition{Type: registrationv1.Available, Status: registrationv1.ConditionFalse, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// checkService says why a Service leads nowhere, or returns the zero value.
func (a *Aggregator) checkService(ctx context.Context, ref *registrationv1.ServiceReference) (condition, error) {
	service, err := client.Services(a.Client).Find(ctx, object.Key{Namespace: ref.Namespace, Name: ref.Name})
	subject := fmt.Sprintf("service/%s in %q", ref.Name, ref.Namespace)
	switch {
	case service == nil:
		return failure("ServiceNotFound", "%s is not present", subject), err
	case service.Spec.Type == corev1.ServiceTypeExternalName:
		return condition{}, nil
	}
	i := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool { return p.Port == *ref.Port })
	if i < 0 {
		return failure("ServicePortError", "%s is not listening on port %d", subject, *ref.Port), nil
	}
	if found, err := client.EndpointSlices(a.Client).List(ctx, slicesOf(ref)); len(found) == 0 {
		return failure("EndpointsNotFound", "cannot find endpointslices for %s", subject), err
	}
	if endpoint, _ := a.Resolve(ref.Namespace, ref.Name, *ref.Port); endpoint == nil { // no other cause is left
		return failure("MissingEndpoints", "endpointslices for %s have no addresses with port name %q", subject, service.Spec.Ports[i].Name), nil
	}
	return condition{}, nil
}

// report leaves others' conditions alone.
func (a *Aggregator) report(ctx context.Context, service *registrationv1.APIService, state condition) error {
	state.LastTransitionTime = metav1.Now()
	if old := helper.GetAPIServiceConditionByType(service, state.Type); old != nil && old.Status == state.Status {
		if state.LastTransitionTime = old.LastTransitionTime; *old == state {
			return nil
		}
	}
	return controller.UpdateStatus(ctx, apiServices(a.Client), service, func(s *registrationv1.APIService) { helper.SetAPIServiceCondition(s, state) })
}

// syncLocal makes or removes the APIService of a version that is served here. have may be nil.
func (a *Aggregator) syncLocal(ctx context.Context, version schema.GroupVersion, have *registrationv1.APIService) error {
	priority, wanted := a.BuiltIn[version]
	managed := "onstart"
	if !wanted {
		declaring, err := definitions(a.Client).List(ctx, object.Query{Filter: func(o object.Object) bool {
			spec := &o.(*extensionsv1.CustomResourceDefinition).Spec
			return spec.Group == version.Group && slices.ContainsFunc(spec.Versions, func(v extensionsv1.CustomResourceDefinitionVersion) bool {
				return v.Served && v.Name == version.Version
			})
		}})
		if err != nil {
			return err
		}
		priority, wanted, managed = CustomPriority(), len(declaring) > 0, "true"
	}
	switch {
	case have == nil && wanted:
		_, err := apiServices(a.Client).Create(ctx, &registrationv1.APIService{
			Name: keyOf(version).Name, Labels: map[string]string{managedLabel: managed},
			Spec: registrationv1.APIServiceSpec{
				Group: version.Group, Version: version.Version, GroupPriorityMinimum: priority.Group, VersionPriority: priority.Version,
			},
		})
		return err
	case have == nil:
		return nil
	case !wanted && have.Labels[managedLabel] != "":
		return apiServices(a.Client).Delete(ctx, have, metav1.DeleteOptions{})
	case have.Spec.Service != nil:
		return a.report(ctx, have, failure("BuiltIn", "%s is built in, and cannot be served by an extension", version))
	}
	return a.report(ctx, have, helper.NewLocalAvailableAPIServiceCondition())
}
