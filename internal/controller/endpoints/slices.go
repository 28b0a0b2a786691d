package endpoints

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
)

const sliceManager manager = "endpointslice-controller.k8s.io"

// RunSlices keeps the EndpointSlices of Services that have selectors, until ctx ends.
func RunSlices(ctx context.Context, env controller.Env) error {
	loop := controller.NewLoop("EndpointSlice", env.Log, func(ctx context.Context, key object.Key) (controller.Next, error) {
		return syncSlices(ctx, env, key)
	})
	var selectors controller.Selectors
	return loop.Run(ctx,
		controller.Selecting(loop.Wake, &selectors, client.Services(env.Client), selectorOf),
		onBackends(env.Client, &selectors, loop.Wake),
		sliceManager.onSlices(env.Client, loop.Wake),
		controller.On(client.Nodes(env.Client), func(before, after *corev1.Node) {
			if before != nil && after != nil && before.Labels[corev1.LabelTopologyZone] == after.Labels[corev1.LabelTopologyZone] {
				return
			}
			onNode, _ := client.Pods(env.Client).List(ctx, object.Query{Node: controller.Latest(before, after).Name, Filter: addressable})
			for _, pod := range onNode {
				selectors.Matching(pod, loop.Wake)
			}
		}))
}

func syncSlices(ctx context.Context, env controller.Env, key object.Key) (controller.Next, error) {
	service, err := client.Services(env.Client).Find(ctx, key)
	if service == nil {
		return controller.Next{}, err // its slices are garbage
	}
	existing, err := client.EndpointSlices(env.Client).List(ctx, sliceManager.slicesOf(key))
	if err != nil {
		return controller.Next{}, err
	}
	var selected []*corev1.Pod
	if selectorOf(service) != nil {
		if selected, err = client.Pods(env.Client).List(ctx, backends(service)); err != nil {
			return controller.Next{}, err
		}
	}
	nodes := map[string]*corev1.Node{}
	for _, pod := range selected {
		if _, ok := nodes[pod.Spec.NodeName]; !ok && pod.Spec.NodeName != "" {
			if nodes[pod.Spec.NodeName], err = client.Nodes(env.Client).Find(ctx, object.Key{Name: pod.Spec.NodeName}); err != nil {
				return controller.Next{}, err
			}
		}
	}
	err = decideSlices(service, selected, nodes, existing).apply(ctx, client.EndpointSlices(env.Client))
	if err != nil && !apierrors.IsConflict(err) {
		env.Events.Warning(service, "FailedToUpdateEndpointSlices", "Error updating Endpoint Slices for Service %s: %v", key, err)
	}
	return controller.Next{Examined: len(selected)}, err
}

func decideSlices(service *corev1.Service, selected []*corev1.Pod, nodes map[string]*corev1.Node, existing []*discoveryv1.EndpointSlice) slicePlan {
	wanted := groups{}
	if selectorOf(service) != nil {
		for _, family := range families(service) {
			empty := true
			for _, pod := range selected {
				address, node := addressOf(pod, family), nodes[pod.Spec.NodeName]
				// A pod whose node is gone is about to be collected.
				if address == "" || node == nil && pod.Spec.NodeName != "" && !service.Spec.PublishNotReadyAddresses {
					continue
				}
				g := wanted.get(family, portsOf(pod, service))
				g.endpoints, empty = append(g.endpoints, endpointOf(pod, address, node, service)), false
			}
			if empty {
				wanted.get(family, nil)
			}
		}
	}
	return pack(sliceManager.meta(service, inheritedLabels(service)), wanted, existing).unlessDeleted(service)
}

func endpointOf(pod *corev1.Pod, address string, node *corev1.Node, service *corev1.Service) discoveryv1.Endpoint {
	serving, terminating := pods.Ready(pod), pod.DeletionTimestamp != nil
	e := discoveryv1.Endpoint{
		Addresses: []string{address},
		Conditions: discoveryv1.EndpointConditions{
			Ready: new(service.Spec.PublishNotReadyAddresses || serving && !terminating), Serving: &serving, Terminating: &terminating,
		},
		Hostname:  unlessEmpty(hostnameOf(pod, service)),
		NodeName:  unlessEmpty(pod.Spec.NodeName),
		TargetRef: referTo(pod),
	}
	if node != nil {
		e.Zone = unlessEmpty(node.Labels[corev1.LabelTopologyZone])
	}
	if distribution := ptr.Deref(service.Spec.TrafficDistribution, ""); distribution != "" && *e.Conditions.Ready {
		var hints discoveryv1.EndpointHints
		if e.Zone != nil {
			hints.ForZones = []discoveryv1.ForZone{{Name: *e.Zone}}
		}
		if e.NodeName != nil && distribution == corev1.ServiceTrafficDistributionPreferSameNode {
			hints.ForNodes = []discoveryv1.ForNode{{Name: *e.NodeName}}
		}
		if hints.ForZones != nil || hints.ForNodes != nil {
			e.Hints = &hints
		}
	}
	return e
}
