// Package resourcequota keeps each ResourceQuota's status: its limits, and what is in use.
//
// Admission charges for an object before it is stored. So a figure is lowered only when the quota
// has been still long enough for such objects to have arrived, or is known to have none on the way.
package resourcequota

import (
	"context"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	quotav1 "k8s.io/apiserver/pkg/quota/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/quota"
)

// Settling is how long an admitted object is given to be stored.
const Settling = 250 * time.Millisecond

type accountant struct {
	controller.Env
	quotas  client.Typed[*corev1.ResourceQuota]
	loop    *controller.Loop[object.Key]
	watches controller.Watches[object.Key]

	mu      sync.Mutex
	settled map[object.Key]version
}

// version says from when a version of a quota holds no charge for an object that is on its way.
type version struct {
	resourceVersion string
	settledAt       time.Time
}

// Run runs the controller until ctx ends.
func Run(ctx context.Context, env controller.Env) error {
	a := &accountant{Env: env, quotas: client.ResourceQuotas(env.Client), settled: map[object.Key]version{}}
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
		a.remember(key, version{})
		return controller.Next{}, err
	}
	used, next, err := a.measure(ctx, q)
	if err != nil {
		return next, err
	}
	now := time.Now()
	settledAt := a.settledAt(q, now)
	charged := quotav1.Mask(q.Status.DeepCopy().Used, quotav1.ResourceNames(used))
	if covered, _ := quotav1.LessThanOrEqual(charged, used); !covered && settledAt.After(now) {
		used, next.At = quotav1.Max(used, charged), controller.Earliest(next.At, settledAt)
	} else {
		settledAt = now
	}
	if edited := object.Copy(q); !quotav1.Equals(edited.Status.Hard, edited.Spec.Hard) || !quotav1.Equals(edited.Status.Used, used) {
		edited.Status = corev1.ResourceQuotaStatus{Hard: q.Spec.Hard.DeepCopy(), Used: used}
		if q, err = a.quotas.UpdateStatus(ctx, edited); err != nil {
			return next, client.IgnoreNotFound(err)
		}
	}
	a.remember(key, version{q.ResourceVersion, settledAt})
	return next, nil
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
		stats, err := evaluator.UsageStats(quotav1.UsageStatsOptions{Namespace: q.Namespace, Resources: evaluator.MatchingResources(limited),
			Scopes: q.Spec.Scopes, ScopeSelector: q.Spec.ScopeSelector})
		if err != nil {
			return nil, next, err
		}
		maps.Copy(used, stats.Used)
	}
	return used, next, nil
}

func (a *accountant) settledAt(q *corev1.ResourceQuota, now time.Time) time.Time {
	a.mu.Lock()
	defer a.mu.Unlock()
	if v := a.settled[object.KeyOf(q)]; v.resourceVersion == q.ResourceVersion {
		return v.settledAt
	}
	return now.Add(Settling)
}

func (a *accountant) remember(key object.Key, v version) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.settled[key] = v; v.resourceVersion == "" {
		delete(a.settled, key)
	}
}
