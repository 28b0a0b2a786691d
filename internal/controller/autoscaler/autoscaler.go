// Package autoscaler sizes the target of each HorizontalPodAutoscaler by its metrics.
//
// Metrics cannot be watched, so each autoscaler reads its own once a [Period]. When in doubt it
// keeps pods: a metric that cannot be read stops any scaling down, and so does a restart, for a while.
package autoscaler

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
)

// Period is the time between two looks at an autoscaler's metrics.
const Period = 15 * time.Second

type autoscaler = autoscalingv2.HorizontalPodAutoscaler

type scaler struct {
	controller.Env
	autoscalers client.Typed[*autoscaler]
	metrics     func() (*metricsAPI, error)
	histories   controller.Memo[object.Key, *history]
}

// Run runs the controller until ctx ends. It reads metrics through loopback, once it needs any.
func Run(ctx context.Context, env controller.Env, loopback func() (*rest.Config, error)) error {
	s := &scaler{Env: env, autoscalers: client.HorizontalPodAutoscalers(env.Client),
		metrics: sync.OnceValues(func() (*metricsAPI, error) { return newMetricsAPI(loopback) })}
	loop := controller.NewLoop("HorizontalPodAutoscaler", env.Log, s.sync)
	return loop.Run(ctx, controller.On(s.autoscalers, func(before, after *autoscaler) {
		if before == nil || after == nil || !equality.Semantic.DeepEqual(before.Spec.DeepCopy(), after.Spec.DeepCopy()) {
			loop.Wake(object.KeyOf(controller.Latest(before, after)))
		}
	}))
}

// round is one look at one autoscaler. It edits the status of its own copy.
type round struct {
	*scaler
	hpa *autoscaler
	now time.Time
}

func (s *scaler) sync(ctx context.Context, key object.Key) (controller.Next, error) {
	hpa, err := s.autoscalers.Find(ctx, key)
	if hpa == nil || hpa.DeletionTimestamp != nil {
		s.histories.Forget(key)
		return controller.Next{}, err
	}
	r := &round{s, object.Copy(hpa), time.Now()}
	scaleErr := r.scale(ctx)
	r.stampTransitions(hpa.Status.Conditions)
	if r.hpa.Generation > 0 {
		r.hpa.Status.ObservedGeneration = new(r.hpa.Generation)
	}
	if !equality.Semantic.DeepEqual(r.hpa.Status.DeepCopy(), hpa.Status.DeepCopy()) {
		// Whatever else has changed, a scaling to zero must be on record, or it could not be undone.
		_, err = s.autoscalers.ModifyStatus(ctx, key, func(latest *autoscaler) bool {
			r.hpa.Status.DeepCopyInto(&latest.Status)
			return latest.UID == hpa.UID
		})
	}
	return controller.Next{At: r.now.Add(Period)}, cmp.Or(scaleErr, client.IgnoreNotFound(err))
}

// scale reports its failures in conditions and Events, and returns only one to try again at once.
func (r *round) scale(ctx context.Context) error {
	ref, status := r.hpa.Spec.ScaleTargetRef, &r.hpa.Status
	scale, target, err := controller.ReadScale(ctx, r.Client, ref.APIVersion, ref.Kind, object.Key{Namespace: r.hpa.Namespace, Name: ref.Name})
	if err != nil {
		r.fail(autoscalingv2.AbleToScale, "FailedGetScale", "the HPA controller was unable to get the target's current scale", err)
		return nil
	}
	r.set(autoscalingv2.AbleToScale, true, "SucceededGetScale", "the HPA controller was able to get the target's current scale")
	current, past := scale.Spec.Replicas, r.histories.Get(object.KeyOf(r.hpa))
	if past == nil || past.uid != r.hpa.UID {
		past = &history{uid: r.hpa.UID, recommended: []moment{{r.now, current}}}
		r.histories.Set(object.KeyOf(r.hpa), past)
	}
	status.CurrentReplicas = current
	desired, why, ok := r.choose(ctx, scale, past)
	if !ok {
		return nil
	}
	if status.DesiredReplicas = desired; desired != current {
		scale = scale.DeepCopy()
		scale.Spec.Replicas = desired
		if _, err := r.Client.Update(ctx, target, scale); apierrors.IsConflict(err) {
			return err
		} else if err != nil {
			r.Events.Warning(r.hpa, "FailedRescale", "New size: %d; reason: %s; error: %v", desired, why, err)
			r.set(autoscalingv2.AbleToScale, false, "FailedUpdateScale", "the HPA controller was unable to update the target scale: "+err.Error())
			return nil
		}
		past.scaled = append(past.scaled, moment{r.now, desired - current})
		status.LastScaleTime = new(metav1.NewTime(r.now))
		r.Events.Normal(r.hpa, "SuccessfulRescale", "New size: %d; reason: %s", desired, why)
		r.set(autoscalingv2.AbleToScale, true, "SucceededRescale", fmt.Sprintf("the HPA controller was able to update the target scale to %d", desired))
	}
	if desired == 0 && current > 0 {
		r.set(autoscalingv2.ScaledToZero, true, "ScaledToZero", "the HPA controller scaled the workload to zero")
	} else if desired > 0 && r.holds(autoscalingv2.ScaledToZero) {
		r.set(autoscalingv2.ScaledToZero, false, "NotScaledToZero", "the HPA controller did not scale the workload to zero")
	}
	return nil
}

// choose returns the size that the target should have, unless that cannot be known.
func (r *round) choose(ctx context.Context, scale *autoscalingv1.Scale, past *history) (desired int32, why string, ok bool) {
	spec, current := &r.hpa.Spec, scale.Spec.Replicas
	switch least := ptr.Deref(spec.MinReplicas, 1); {
	case current == 0 && !r.holds(autoscalingv2.ScaledToZero):
		r.set(autoscalingv2.ScalingActive, false, "ScalingDisabled", "scaling is disabled since the replica count of the target is zero")
		return 0, "", true
	case current > spec.MaxReplicas:
		return spec.MaxReplicas, "Current number of replicas above Spec.MaxReplicas", true
	case current < least:
		return least, "Current number of replicas below Spec.MinReplicas", true
	}
	proposed, metric, ok := r.propose(ctx, scale)
	if !ok {
		return 0, "", false
	}
	r.set(autoscalingv2.ScalingActive, true, "ValidMetricFound", "the HPA was able to successfully calculate a replica count from "+metric)
	stable := past.stabilize(spec.Behavior, current, proposed, r.now)
	switch {
	case stable > proposed:
		r.set(autoscalingv2.AbleToScale, true, "ScaleDownStabilized", "recent recommendations were higher than current one, applying the highest recent recommendation")
	case stable < proposed:
		r.set(autoscalingv2.AbleToScale, true, "ScaleUpStabilized", "recent recommendations were lower than current one, applying the lowest recent recommendation")
	default:
		r.set(autoscalingv2.AbleToScale, true, "ReadyForNewScale", "recommended size matches current size")
	}
	desired, reason, message := past.limit(spec, current, stable, r.now)
	r.set(autoscalingv2.ScalingLimited, desired != stable, reason, message)
	if desired > current {
		return desired, metric + " above target", true
	}
	return desired, "All metrics below target", true
}

// propose returns the largest size that any metric calls for, and which one does.
func (r *round) propose(ctx context.Context, scale *autoscalingv1.Scale) (proposed int32, metric string, ok bool) {
	selector, err := labels.Parse(scale.Status.Selector)
	if err != nil || selector.Empty() {
		r.set(autoscalingv2.ScalingActive, false, "InvalidSelector", "the HPA target's scale is missing a selector, or has one that cannot be read")
		return 0, "", false
	}
	selected, _ := client.Pods(r.Client).List(ctx, object.Query{Namespace: r.hpa.Namespace, Labels: selector}) // reads are from memory
	g := &gauge{round: r, scale: scale, selector: selector, pods: selected}
	r.hpa.Status.CurrentMetrics = make([]autoscalingv2.MetricStatus, len(r.hpa.Spec.Metrics))
	complete := true
	for i, spec := range r.hpa.Spec.Metrics {
		reading, err := g.read(ctx, spec)
		if err != nil {
			complete = false
			r.fail(autoscalingv2.ScalingActive, "FailedGet"+string(spec.Type)+"Metric", "the HPA was unable to compute the replica count", err)
			continue
		}
		if r.hpa.Status.CurrentMetrics[i] = reading.status; metric == "" || reading.replicas > proposed {
			proposed, metric = reading.replicas, reading.name
		}
	}
	return proposed, metric, metric != "" && (complete || proposed >= scale.Spec.Replicas)
}

func (r *round) fail(kind autoscalingv2.HorizontalPodAutoscalerConditionType, reason, message string, err error) {
	r.Events.Warning(r.hpa, reason, "%v", err)
	r.set(kind, false, reason, message+": "+err.Error())
}

func (r *round) find(kind autoscalingv2.HorizontalPodAutoscalerConditionType) int {
	return slices.IndexFunc(r.hpa.Status.Conditions, func(c autoscalingv2.HorizontalPodAutoscalerCondition) bool { return c.Type == kind })
}

func (r *round) holds(kind autoscalingv2.HorizontalPodAutoscalerConditionType) bool {
	i := r.find(kind)
	return i >= 0 && r.hpa.Status.Conditions[i].Status == corev1.ConditionTrue
}

func (r *round) set(kind autoscalingv2.HorizontalPodAutoscalerConditionType, holds bool, reason, message string) {
	if r.find(kind) < 0 {
		r.hpa.Status.Conditions = append(r.hpa.Status.Conditions, autoscalingv2.HorizontalPodAutoscalerCondition{Type: kind})
	}
	c := &r.hpa.Status.Conditions[r.find(kind)]
	c.Status, c.Reason, c.Message = corev1.ConditionFalse, reason, message
	if holds {
		c.Status = corev1.ConditionTrue
	}
}

// stampTransitions comes last, since a round may set a condition more than once.
func (r *round) stampTransitions(before []autoscalingv2.HorizontalPodAutoscalerCondition) {
	for i := range r.hpa.Status.Conditions {
		if c := &r.hpa.Status.Conditions[i]; i >= len(before) || before[i].Status != c.Status {
			c.LastTransitionTime = metav1.NewTime(r.now)
		}
	}
}
