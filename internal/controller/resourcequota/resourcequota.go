// Package resourcequota keeps each ResourceQuota's status: its limits, and what is in use.
//
// Admission enforces the limits in the status, but counts for itself, so use that lags does no harm.
package resourcequota

import (
	"context"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	quotav1 "k8s.io/apiserver/pkg/quota/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/quota"
)

type accountant struct {
	controller.Env
	quotas  client.Typed[*corev1.ResourceQuota]
	loop    *controller.Loop[object.Key]
	watches controller.Watches[object.Key]
}

// Run runs the controller until ctx ends.
func Run(ctx context.Context, env controller.Env) error {
	a := &accountant{Env: env, quotas: client.ResourceQuotas(env.Client)}
	a.loop = controller.NewLoop("ResourceQuota", env.Log, a.sync)
	return a.loop.Run(ctx, controller.Self(a.loop, a.quotas), controller.OnDefinitions(env.Client, func(string) {
		all, _ := a.quotas.List(ctx, object.Query{}) // reads are from memory
		for _, q := range all {
			a.loop.Wake(object.KeyOf(q))
		}
	}))
}

func (a *accountant) sync(ctx context.Context, key object.Key) (controller.Next, error) {
	q, err := a.quotas.Find(ctx, key)
	if q == nil {
		a.watches.Stop(key)
		return controller.Next{}, err
	}
	used, next, err := a.measure(ctx, q)
	if err != nil {
		return next, err
	}
	edited := object.Copy(q)
	if quotav1.Equals(edited.Status.Hard, edited.Spec.Hard) && quotav1.Equals(edited.Status.Used, used) {
		return next, nil
	}
	edited.Status = corev1.ResourceQuotaStatus{Hard: q.Spec.Hard.DeepCopy(), Used: used}
	_, err = a.quotas.UpdateStatus(ctx, edited)
	return next, client.IgnoreNotFound(err)
}

// measure adds up what the quota limits, and has it woken when any of that changes.
func (a *accountant) measure(ctx context.Context, q *corev1.ResourceQuota) (used corev1.ResourceList, next controller.Next, err error) {
	served, err := a.Client.Resources(ctx)
	if err != nil {
		return nil, next, err
	}
	limited, key := quotav1.ResourceNames(q.Spec.Hard), object.KeyOf(q)
	var sources []client.Resource
	for _, s := range served {
		if r := s.Resource.GroupResource(); s.Namespaced && !quota.Ignored(r) && len(quota.For(r, nil).MatchingResources(limited)) > 0 {
			sources = append(sources, s.Resource)
		}
	}
	if _, err := a.watches.Set(ctx, a.Client, key, object.Query{Namespace: q.Namespace}, sources, func(_, _ object.Object) { a.loop.Wake(key) }); err != nil {
		return nil, next, err
	}
	used = corev1.ResourceList{}
	for _, r := range sources {
		evaluator := quota.For(r.GroupResource(), func(namespace string) ([]object.Object, error) {
			objects, err := a.Client.List(ctx, r, object.Query{Namespace: namespace})
			next.Examined += len(objects)
			for _, o := range objects {
				if pod, ok := o.(*corev1.Pod); ok && quota.ChargedUntil(pod).After(time.Now()) {
					next.At = controller.Earliest(next.At, quota.ChargedUntil(pod))
				}
			}
			return objects, err
		})
		part, err := quota.Used(evaluator, q, q.Spec.Hard)
		if err != nil {
			return nil, next, err
		}
		maps.Copy(used, part)
	}
	return used, next, nil
}
