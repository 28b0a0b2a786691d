package why

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
)

// workloads are what [progressOf] knows, owners first.
func workloads() []client.Resource {
	return []client.Resource{client.Deployments(nil).Resource, client.StatefulSets(nil).Resource, client.DaemonSets(nil).Resource,
		client.ReplicaSets(nil).Resource, client.Pods(nil).Resource}
}

// covered reports whether an object is explained along with its owner.
func covered(o object.Object) bool {
	owner := metav1.GetControllerOfNoCopy(o)
	return owner != nil && (owner.APIVersion == "apps/v1" || owner.APIVersion == "batch/v1")
}

// survey explains all that is in a namespace, or in the cluster. A cause is given once, for the first object that it affects.
func (v *view) survey(namespace string) (result findings) {
	v.surveying = true
	resources := append(workloads(), client.CronJobs(nil).Resource, client.Jobs(nil).Resource, client.PersistentVolumeClaims(nil).Resource,
		client.Services(nil).Resource, client.Ingresses(nil).Resource, client.HorizontalPodAutoscalers(nil).Resource)
	if namespace == "" {
		resources = slices.Concat([]client.Resource{client.Nodes(nil).Resource}, resources, []client.Resource{client.PersistentVolumes(nil).Resource, client.Namespaces(nil).Resource})
	}
	v.load(namespace, append(resources, client.EndpointSlices(nil).Resource)...)
	if all, known := list(v, client.EndpointSlices, object.Query{Namespace: namespace}); known {
		v.endpoints = map[object.Key][]*discoveryv1.EndpointSlice{}
		for _, slice := range all {
			key := object.Key{Namespace: slice.Namespace, Name: slice.Labels[discoveryv1.LabelServiceName]}
			v.endpoints[key] = append(v.endpoints[key], slice)
		}
	}
	for _, r := range resources {
		all := v.whole(r, namespace)
		if all == nil {
			continue
		}
		for _, o := range all.objects {
			_, isNamespace := o.(*corev1.Namespace)
			if covered(o) || isNamespace && o.GetDeletionTimestamp() == nil {
				continue
			}
			if one := v.explain(o); slices.Contains(workloads(), r) {
				result = append(result, one...)
			} else { // a running Job, or a claim that waits for a pod, is as it should be
				result = append(result, one.faults()...)
			}
		}
	}
	return result.distinct(true)
}

// Await returns once every rollout in a namespace, or in the cluster, is complete, and every pod of
// no workload is ready or has ended. It does not wait for Jobs. While it waits, it now and then calls waiting.
func (c *Cluster) Await(ctx context.Context, namespace string, waiting func()) error {
	watching, stop := context.WithCancel(ctx)
	defer stop()
	changed, q := make(chan struct{}, 1), object.Query{Namespace: namespace}
	for _, r := range workloads() {
		err := c.builtIn.Watch(watching, r, q, func(_, _ object.Object) {
			select {
			case changed <- struct{}{}:
			default:
			}
		})
		if err != nil {
			return err
		}
	}
	unfinished := func(o object.Object) bool {
		pod, isPod := o.(*corev1.Pod)
		return !covered(o) && o.GetDeletionTimestamp() == nil && !progressOf(o).done && (!isPod || !pods.Terminal(pod))
	}
	reminder := time.NewTicker(3 * time.Second)
	defer reminder.Stop()
	for {
		done := true
		for _, r := range workloads() {
			all, err := c.builtIn.List(ctx, r, object.Query{Namespace: namespace, Filter: unfinished})
			if err != nil {
				return err
			}
			done = done && len(all) == 0
		}
		if done {
			return nil
		}
		select {
		case <-changed:
		case <-reminder.C:
			waiting()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
