// Package replicaset keeps the number of pods that each ReplicaSet and ReplicationController asks for.
//
// A status whose observedGeneration is current counts the pods as they were after that spec was
// acted on. Pods that keep failing are replaced ever more slowly, and only so many of them are kept.
package replicaset

import (
	"cmp"
	"context"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/controller/workload"
	"github.com/proa-project/proa/internal/object"
)

// Run runs the ReplicaSet controller until ctx ends.
func Run(ctx context.Context, env controller.Env) error {
	return run(ctx, env, kind[*appsv1.ReplicaSet]{
		name:     "ReplicaSet",
		objects:  client.ReplicaSets(env.Client),
		selector: func(rs *appsv1.ReplicaSet) *metav1.LabelSelector { return rs.Spec.Selector },
		spec: func(rs *appsv1.ReplicaSet) spec {
			return spec{int(*rs.Spec.Replicas), rs.Spec.MinReadySeconds, &rs.Spec.Template, rs.DeletionTimestamp != nil}
		},
		status:    func(rs *appsv1.ReplicaSet) appsv1.ReplicaSetStatus { return rs.Status },
		setStatus: func(rs *appsv1.ReplicaSet, status appsv1.ReplicaSetStatus) { rs.Status = status },

		countsTerminating: true,
	})
}

// kind is how the controller reads and writes one of its two kinds.
type kind[T object.Object] struct {
	name      string
	objects   client.Typed[T]
	selector  func(T) *metav1.LabelSelector
	spec      func(T) spec
	status    func(T) appsv1.ReplicaSetStatus
	setStatus func(T, appsv1.ReplicaSetStatus)

	countsTerminating bool
}

type replicator[T object.Object] struct {
	kind[T]
	env      controller.Env
	throttle workload.Throttle
}

func run[T object.Object](ctx context.Context, env controller.Env, k kind[T]) error {
	r := &replicator[T]{kind: k, env: env}
	loop := controller.NewLoop(k.name, env.Log, r.sync)
	var selectors controller.Selectors
	wakeClaimants := controller.WakeClaimants[*corev1.Pod](loop, k.name, &selectors)
	return loop.Run(ctx,
		controller.Selecting(loop.Wake, &selectors, k.objects, k.selector),
		controller.On(client.Pods(env.Client), func(before, after *corev1.Pod) {
			if before == nil || after == nil || !countsTheSame(before, after) {
				wakeClaimants(before, after)
			}
		}))
}

func (r *replicator[T]) sync(ctx context.Context, key object.Key) (controller.Next, error) {
	set, err := r.objects.Find(ctx, key)
	if controller.IsNil(set) {
		r.throttle.Forget(key)
		return controller.Next{}, err
	}
	claim := controller.Claim[*corev1.Pod]{Owner: set, Owners: r.objects.Resource, Selector: controller.Selector(r.selector(set))}
	owned, err := claim.Settle(ctx, client.Pods(r.env.Client))
	if err != nil {
		return controller.Next{}, err
	}
	s := r.spec(set)
	p := decide(s, owned, r.throttle.NotBefore(set), time.Now())
	if p.healthy {
		r.throttle.Forget(key)
	}

	created, createErr := workload.CreatePods(ctx, r.env, set, p.create, func(int) *corev1.Pod { return workload.NewPod(set, s.template) })
	r.throttle.Created(set, created, s.replicas)
	deleteErr := workload.DeletePods(ctx, r.env, set, p.delete)
	if created > 0 || len(p.delete) > 0 {
		if owned, err = controller.Controlled(ctx, client.Pods(r.env.Client), set); err != nil {
			return controller.Next{}, err
		}
	}

	c, changeAt := count(s, owned, time.Now())
	next := controller.Next{At: controller.Earliest(p.wakeAt, changeAt), Examined: len(owned)}
	if created == workload.Burst {
		next.Examined = 0 // more are to come, and this sync's time went on them
	}
	return next, cmp.Or(createErr, deleteErr, r.report(ctx, set, c, createErr, deleteErr))
}

func (r *replicator[T]) report(ctx context.Context, set T, c counts, createErr, deleteErr error) error {
	old := r.status(set)
	isFailure := func(c appsv1.ReplicaSetCondition) bool { return c.Type == appsv1.ReplicaSetReplicaFailure }
	failure := cmp.Or(createErr, deleteErr)
	same := c == counts{old.Replicas, old.FullyLabeledReplicas, old.ReadyReplicas, old.AvailableReplicas, c.terminating} &&
		(!r.countsTerminating || old.TerminatingReplicas != nil && *old.TerminatingReplicas == c.terminating)
	// The first failure's words are kept: they name a new pod each time, and each change is a wake.
	wasFailing := slices.ContainsFunc(old.Conditions, isFailure)
	if same && old.ObservedGeneration == set.GetGeneration() && wasFailing == (failure != nil) {
		return nil
	}
	conditions := slices.Clone(old.Conditions)
	if failure == nil {
		conditions = slices.DeleteFunc(conditions, isFailure)
	} else if !wasFailing {
		reason := "FailedCreate"
		if createErr == nil {
			reason = "FailedDelete"
		}
		conditions = append(conditions, appsv1.ReplicaSetCondition{Type: appsv1.ReplicaSetReplicaFailure,
			Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now(), Reason: reason, Message: failure.Error()})
	}
	return controller.UpdateStatus(ctx, r.objects, set, func(set T) {
		r.setStatus(set, appsv1.ReplicaSetStatus{
			Replicas: c.replicas, FullyLabeledReplicas: c.fullyLabeled, ReadyReplicas: c.ready, AvailableReplicas: c.available,
			TerminatingReplicas: &c.terminating, ObservedGeneration: set.GetGeneration(), Conditions: conditions,
		})
	})
}
