package endpoints

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	netutils "k8s.io/utils/net"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
)

const (
	mirrorManager manager = "endpointslicemirroring-controller.k8s.io"
	// leaderKey marks an Endpoints object that is only a lock.
	leaderKey = "control-plane.alpha.kubernetes.io/leader"
)

// RunMirror copies the Endpoints of Services that have no selector into slices, until ctx ends.
func RunMirror(ctx context.Context, env controller.Env) error {
	c := env.Client
	loop := controller.NewLoop("EndpointSlice mirror", env.Log, func(ctx context.Context, key object.Key) (controller.Next, error) {
		existing, err := client.EndpointSlices(c).List(ctx, mirrorManager.slicesOf(key))
		if err != nil {
			return controller.Next{}, err
		}
		service, err := client.Services(c).Find(ctx, key)
		if err != nil {
			return controller.Next{}, err
		}
		source, err := client.Endpoints(c).Find(ctx, key)
		if err != nil {
			return controller.Next{}, err
		}
		return controller.Next{}, decideMirror(service, source, existing).apply(ctx, client.EndpointSlices(c))
	})
	return loop.Run(ctx, controller.Self(loop, client.Services(c)), controller.Self(loop, client.Endpoints(c)), mirrorManager.onSlices(c, loop.Wake))
}

func decideMirror(service *corev1.Service, source *corev1.Endpoints, existing []*discoveryv1.EndpointSlice) slicePlan {
	if service == nil || len(service.Spec.Selector) > 0 || source == nil ||
		source.Labels[discoveryv1.LabelSkipMirror] == "true" || metav1.HasAnnotation(source.ObjectMeta, leaderKey) {
		return pack(metav1.ObjectMeta{}, nil, existing)
	}
	wanted := groups{}
	for _, subset := range source.Subsets {
		mirrored := 0
		for i, addresses := range [][]corev1.EndpointAddress{subset.Addresses, subset.NotReadyAddresses} {
			for _, a := range addresses {
				ip := netutils.ParseIPSloppy(a.IP)
				if ip == nil || mirrored == maxAddresses {
					continue
				}
				mirrored++
				g := wanted.get(familyOf(a.IP), subset.Ports)
				g.endpoints = append(g.endpoints, discoveryv1.Endpoint{Addresses: []string{ip.String()},
					Conditions: discoveryv1.EndpointConditions{Ready: new(i == 0)}, Hostname: unlessEmpty(a.Hostname), NodeName: a.NodeName, TargetRef: a.TargetRef})
			}
		}
	}
	meta := mirrorManager.meta(source, source.Labels)
	meta.Annotations = labels.Merge(source.Annotations, nil)
	delete(meta.Annotations, corev1.LastAppliedConfigAnnotation)
	delete(meta.Annotations, corev1.EndpointsLastChangeTriggerTime)
	return pack(meta, wanted, existing).unlessDeleted(source)
}
