package endpoints

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
)

const (
	legacyManagedBy = "endpoints.kubernetes.io/managed-by"
	legacyManager   = "endpoint-controller"
	// maxAddresses is how many addresses an Endpoints object holds, and how many of a subset are mirrored.
	maxAddresses = 1000
)

type legacyKey struct {
	object.Key
	// leftBehind is the Endpoints object that a Service had when it was deleted. It goes too, even
	// if a user wrote it. One that is written before its Service must stay.
	leftBehind types.UID
}

// RunLegacy keeps the Endpoints of Services that have selectors, until ctx ends.
func RunLegacy(ctx context.Context, env controller.Env) error {
	loop := controller.NewLoop("Endpoints", env.Log, func(ctx context.Context, key legacyKey) (controller.Next, error) {
		return syncLegacy(ctx, env.Client, key)
	})
	wake := func(key object.Key) { loop.Wake(legacyKey{Key: key}) }
	var selectors controller.Selectors
	return loop.Run(ctx,
		controller.Selecting(wake, &selectors, client.Services(env.Client), selectorOf),
		onBackends(env.Client, &selectors, wake),
		controller.On(client.Endpoints(env.Client), func(before, after *corev1.Endpoints) { wake(object.KeyOf(controller.Latest(before, after))) }),
		controller.On(client.Services(env.Client), func(before, after *corev1.Service) {
			if after != nil {
				return
			}
			if left, _ := client.Endpoints(env.Client).Find(ctx, object.KeyOf(before)); left != nil {
				loop.Wake(legacyKey{object.KeyOf(left), left.UID})
			}
		}))
}

func syncLegacy(ctx context.Context, c client.Client, key legacyKey) (controller.Next, error) {
	objects := client.Endpoints(c)
	existing, err := objects.Find(ctx, key.Key)
	if err != nil {
		return controller.Next{}, err
	}
	service, err := client.Services(c).Find(ctx, key.Key)
	switch {
	case err != nil:
		return controller.Next{}, err
	case service == nil && existing != nil && (existing.UID == key.leftBehind || existing.Labels[legacyManagedBy] == legacyManager):
		return controller.Next{}, objects.Delete(ctx, existing, metav1.DeleteOptions{})
	case service == nil || selectorOf(service) == nil || key.leftBehind != "":
		return controller.Next{}, nil
	}
	selected, err := client.Pods(c).List(ctx, backends(service))
	if err != nil {
		return controller.Next{}, err
	}
	subsets, truncated := decideSubsets(service, selected)
	labels := inheritedLabels(service)
	labels[legacyManagedBy] = legacyManager
	fill := func(e *corev1.Endpoints) {
		e.Labels, e.Subsets = labels, (&corev1.Endpoints{Subsets: subsets}).DeepCopy().Subsets
		if delete(e.Annotations, corev1.EndpointsOverCapacity); truncated {
			metav1.SetMetaDataAnnotation(&e.ObjectMeta, corev1.EndpointsOverCapacity, "truncated")
		}
	}
	if existing == nil {
		created := &corev1.Endpoints{Namespace: key.Namespace, Name: key.Name}
		fill(created)
		_, err = objects.Create(ctx, created)
	} else if !maps.Equal(existing.Labels, labels) || truncated != metav1.HasAnnotation(existing.ObjectMeta, corev1.EndpointsOverCapacity) ||
		len(subsets)+len(existing.Subsets) > 0 && !reflect.DeepEqual(existing.Subsets, subsets) {
		err = controller.Update(ctx, objects, existing, fill)
	}
	return controller.Next{Examined: len(selected)}, controller.IgnoreNamespaceEnding(err)
}

// decideSubsets groups pods by their ports. If there are too many, the ready ones are kept.
func decideSubsets(service *corev1.Service, selected []*corev1.Pod) (subsets []corev1.EndpointSubset, truncated bool) {
	byPorts, total := map[string]*corev1.EndpointSubset{}, 0
	for _, wantReady := range []bool{true, false} {
		for _, pod := range selected {
			always := service.Spec.PublishNotReadyAddresses
			if (always || pods.Ready(pod)) != wantReady || pod.DeletionTimestamp != nil && !always {
				continue
			}
			ip, ports := addressOf(pod, families(service)[0]), portsOf(pod, service)
			if ip == "" || len(ports) == 0 && len(service.Spec.Ports) > 0 {
				continue
			}
			if total++; total > maxAddresses {
				break
			}
			key := groupKey("", ports)
			if byPorts[key] == nil {
				byPorts[key] = &corev1.EndpointSubset{Ports: append([]corev1.EndpointPort(nil), ports...)}
			}
			list := &byPorts[key].NotReadyAddresses
			if wantReady {
				list = &byPorts[key].Addresses
			}
			*list = append(*list, corev1.EndpointAddress{IP: ip, Hostname: hostnameOf(pod, service), NodeName: unlessEmpty(pod.Spec.NodeName), TargetRef: referTo(pod)})
		}
	}
	byIP := func(a, b corev1.EndpointAddress) int { return cmp.Compare(a.IP, b.IP) }
	for _, key := range slices.Sorted(maps.Keys(byPorts)) {
		slices.SortStableFunc(byPorts[key].Addresses, byIP)
		slices.SortStableFunc(byPorts[key].NotReadyAddresses, byIP)
		subsets = append(subsets, *byPorts[key])
	}
	return subsets, total > maxAddresses
}
