// Package disruption keeps each PodDisruptionBudget's status, which evictions are judged by.
//
// The status is written only if no eviction has changed it since it was read, and a pod whose
// eviction was allowed counts as lost until it is. A budget that cannot be worked out allows nothing.
package disruption

import (
	"cmp"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/component-helpers/apps/poddisruptionbudget"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
)

// Patience is how long a pod that was marked for disruption is expected to be deleted in.
const Patience = 2 * time.Minute

type budgeter struct {
	controller.Env
	budgets client.Typed[*policyv1.PodDisruptionBudget]
	pods    client.Typed[*corev1.Pod]
}

// Run runs the controller until ctx ends.
func Run(ctx context.Context, env controller.Env) error {
	b := &budgeter{env, client.PodDisruptionBudgets(env.Client), client.Pods(env.Client)}
	loop, marks := controller.NewLoop("PodDisruptionBudget", env.Log, b.sync), controller.NewLoop("DisruptionTarget", env.Log, b.clearStaleMark)
	var selectors controller.Selectors
	return controller.Together(ctx,
		func(ctx context.Context) error { return marks.Run(ctx) },
		func(ctx context.Context) error {
			return loop.Run(ctx,
				controller.Selecting(loop.Wake, &selectors, b.budgets, func(b *policyv1.PodDisruptionBudget) *metav1.LabelSelector { return b.Spec.Selector }),
				controller.On(b.pods, func(before, after *corev1.Pod) {
					marked := false
					for _, pod := range controller.Present(before, after) {
						selectors.Matching(pod, loop.Wake)
						marked = marked || mark(pod) != nil
					}
					if marked {
						marks.Wake(object.KeyOf(controller.Latest(before, after)))
					}
				}))
		})
}

func (b *budgeter) sync(ctx context.Context, key object.Key) (controller.Next, error) {
	budget, err := b.budgets.Find(ctx, key)
	if budget == nil {
		return controller.Next{}, err
	}
	var selected []*corev1.Pod
	if budget.Spec.Selector != nil {
		if selected, err = b.pods.List(ctx, object.Query{Namespace: key.Namespace, Labels: controller.Selector(budget.Spec.Selector)}); err != nil {
			return controller.Next{}, err
		}
	}
	if len(selected) == 0 {
		b.Events.Normal(budget, "NoPods", "No matching pods found")
	}
	next := controller.Next{Examined: len(selected)}
	edited := object.Copy(budget)
	expected, failure := b.expected(ctx, budget, selected)
	if failure == nil {
		edited.Status, next.At = decide(edited, selected, expected, time.Now())
		poddisruptionbudget.UpdateDisruptionAllowedCondition(edited)
	} else {
		b.Events.Warning(budget, "CalculateExpectedPodCountFailed", "Failed to calculate the number of expected pods: %v", failure)
		edited.Status.DisruptionsAllowed = 0
		meta.SetStatusCondition(&edited.Status.Conditions, metav1.Condition{Type: policyv1.DisruptionAllowedCondition, Status: metav1.ConditionFalse,
			Reason: policyv1.SyncFailedReason, Message: failure.Error(), ObservedGeneration: budget.Status.ObservedGeneration})
	}
	if !equality.Semantic.DeepEqual(&edited.Status, &budget.Status) {
		_, err = b.budgets.UpdateStatus(ctx, edited)
	}
	return next, cmp.Or(client.IgnoreNotFound(err), failure)
}

// decide also returns when it will give up on a pod whose eviction was allowed.
func decide(budget *policyv1.PodDisruptionBudget, selected []*corev1.Pod, expected int, now time.Time) (s policyv1.PodDisruptionBudgetStatus, wakeAt time.Time) {
	s = policyv1.PodDisruptionBudgetStatus{ObservedGeneration: budget.Generation, ExpectedPods: int32(expected), Conditions: budget.Status.Conditions}
	for _, pod := range selected {
		switch at, evicted := budget.Status.DisruptedPods[pod.Name]; {
		case pod.DeletionTimestamp != nil:
		case evicted && at.Add(Patience).After(now) && !pod.CreationTimestamp.After(at.Time):
			if s.DisruptedPods == nil {
				s.DisruptedPods = map[string]metav1.Time{}
			}
			s.DisruptedPods[pod.Name], wakeAt = at, controller.Earliest(wakeAt, at.Add(Patience))
		case pods.Ready(pod):
			s.CurrentHealthy++
		}
	}
	// The API has validated both.
	if limit := budget.Spec.MaxUnavailable; limit != nil {
		unavailable, _ := intstr.GetScaledValueFromIntOrPercent(limit, expected, true)
		s.DesiredHealthy = int32(max(expected-unavailable, 0))
	} else if limit := budget.Spec.MinAvailable; limit != nil {
		available, _ := intstr.GetScaledValueFromIntOrPercent(limit, expected, true)
		s.DesiredHealthy = int32(available)
	}
	if expected > 0 {
		s.DisruptionsAllowed = max(s.CurrentHealthy-s.DesiredHealthy, 0)
	}
	return s, wakeAt
}

// expected returns how many pods there should be: the sizes of their controllers, unless the budget
// is a plain minimum that needs none.
func (b *budgeter) expected(ctx context.Context, budget *policyv1.PodDisruptionBudget, selected []*corev1.Pod) (int, error) {
	if spec := &budget.Spec; spec.MaxUnavailable == nil && spec.MinAvailable == nil {
		return 0, nil
	} else if spec.MaxUnavailable == nil && spec.MinAvailable.Type == intstr.Int {
		return len(selected), nil
	}
	seen, total, unmanaged := map[types.UID]bool{}, 0, 0
	for _, pod := range selected {
		ref := metav1.GetControllerOfNoCopy(pod)
		if ref == nil {
			unmanaged++
			continue
		}
		if seen[ref.UID] {
			continue
		}
		direct := ref.UID
		if ref.Kind == "ReplicaSet" {
			if rs, _ := client.ReplicaSets(b.Client).Find(ctx, object.Key{Namespace: pod.Namespace, Name: ref.Name}); rs != nil && rs.UID == ref.UID {
				if above := metav1.GetControllerOfNoCopy(rs); above != nil && above.Kind == "Deployment" {
					ref = above
				}
			}
		}
		if !seen[ref.UID] {
			scale, _, err := controller.ReadScale(ctx, b.Client, ref.APIVersion, ref.Kind, object.Key{Namespace: pod.Namespace, Name: ref.Name})
			if err != nil || scale.UID != ref.UID {
				return 0, fmt.Errorf("found no controller with a scale for pod %q: its owner is %s %q", pod.Name, ref.Kind, ref.Name)
			}
			total += int(scale.Spec.Replicas)
		}
		seen[direct], seen[ref.UID] = true, true
	}
	if unmanaged > 0 {
		b.Events.Warning(budget, "UnmanagedPods", "Some selected pods have no controller, and are not among the expected ones. "+
			"Only a minAvailable that is a whole number can protect them.")
	}
	return total, nil
}

// mark returns the condition that says that a pod is about to be deleted, if it has not been.
func mark(pod *corev1.Pod) *corev1.PodCondition {
	c := pods.Condition(&pod.Status, corev1.DisruptionTarget)
	if c == nil || c.Status != corev1.ConditionTrue || c.Reason == corev1.PodReasonTerminationByKubelet || !pods.Active(pod) {
		return nil
	}
	return c
}

// clearStaleMark undoes a disruption that was begun and never carried out, so that a Job's failure
// policy does not blame it for a later failure.
func (b *budgeter) clearStaleMark(ctx context.Context, key object.Key) (controller.Next, error) {
	pod, err := b.pods.Find(ctx, key)
	if pod == nil || mark(pod) == nil {
		return controller.Next{}, err
	}
	if at := mark(pod).LastTransitionTime.Add(Patience); at.After(time.Now()) {
		return controller.Next{At: at}, nil
	}
	return controller.Next{}, controller.UpdateStatus(ctx, b.pods, pod, func(pod *corev1.Pod) {
		pods.SetCondition(&pod.Status, corev1.PodCondition{Type: corev1.DisruptionTarget, Status: corev1.ConditionFalse, ObservedGeneration: pod.Generation})
	})
}
