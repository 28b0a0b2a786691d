package eviction

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
)

type deviceEvictor struct {
	controller.Env
	rules client.Typed[*resourcev1.DeviceTaintRule]
	// calm means that no device has a taint that evicts, so that changes to claims are of no interest.
	calm atomic.Bool
}

// deviceTaint is a taint and the devices that it is on, from a rule or from a driver's slice.
type deviceTaint struct {
	resourcev1.DeviceTaint
	on   resourcev1.DeviceTaintSelector
	rule *resourcev1.DeviceTaintRule
}

// RunDeviceTaints evicts for the taints of devices until ctx ends.
func RunDeviceTaints(ctx context.Context, env controller.Env) error {
	e := &deviceEvictor{Env: env, rules: client.DeviceTaintRules(env.Client)}
	e.calm.Store(true)
	loop := controller.NewLoop("device taints", env.Log, e.sync)
	return loop.Run(ctx,
		controller.On(e.rules, func(_, _ *resourcev1.DeviceTaintRule) { loop.Wake(struct{}{}) }),
		controller.On(client.ResourceSlices(env.Client), func(before, after *resourcev1.ResourceSlice) {
			if !e.calm.Load() || after != nil && len(sliceTaints(after)) > 0 {
				loop.Wake(struct{}{})
			}
		}),
		controller.On(client.ResourceClaims(env.Client), func(_, _ *resourcev1.ResourceClaim) {
			if !e.calm.Load() {
				loop.Wake(struct{}{})
			}
		}))
}

func sliceTaints(slice *resourcev1.ResourceSlice) (taints []deviceTaint) {
	for i := range slice.Spec.Devices {
		device := &slice.Spec.Devices[i]
		for _, taint := range device.Taints {
			if taint.Effect == resourcev1.DeviceTaintEffectNoExecute {
				taints = append(taints, deviceTaint{DeviceTaint: taint, on: resourcev1.DeviceTaintSelector{Driver: &slice.Spec.Driver, Pool: &slice.Spec.Pool.Name, Device: &device.Name}})
			}
		}
	}
	return taints
}

// taints returns those of every rule, and those that evict of each pool's latest slices.
func (e *deviceEvictor) taints(ctx context.Context) ([]deviceTaint, error) {
	rules, rulesErr := e.rules.List(ctx, object.Query{})
	published, err := client.ResourceSlices(e.Client).List(ctx, object.Query{})
	var taints []deviceTaint
	for _, rule := range rules {
		// With no selector it is on no device, and no device has an empty name.
		taints = append(taints, deviceTaint{rule.Spec.Taint, ptr.Deref(rule.Spec.DeviceSelector, resourcev1.DeviceTaintSelector{Device: new("")}), rule})
	}
	latest := map[[2]string]int64{}
	for _, slice := range published {
		pool := [2]string{slice.Spec.Driver, slice.Spec.Pool.Name}
		latest[pool] = max(latest[pool], slice.Spec.Pool.Generation)
	}
	for _, slice := range published {
		if slice.Spec.Pool.Generation == latest[[2]string{slice.Spec.Driver, slice.Spec.Pool.Name}] {
			taints = append(taints, sliceTaints(slice)...)
		}
	}
	return taints, cmp.Or(rulesErr, err)
}

func (e *deviceEvictor) sync(ctx context.Context, _ struct{}) (next controller.Next, err error) {
	e.calm.Store(false) // first, so that no change to a claim falls between reading and being woken
	taints, taintsErr := e.taints(ctx)
	claims, err := client.ResourceClaims(e.Client).List(ctx, object.Query{Filter: func(o object.Object) bool {
		return o.(*resourcev1.ResourceClaim).Status.Allocation != nil
	}})
	if err := cmp.Or(taintsErr, err); err != nil {
		return next, err
	}
	e.calm.Store(!slices.ContainsFunc(taints, func(t deviceTaint) bool { return t.Effect == resourcev1.DeviceTaintEffectNoExecute }))
	next.Examined = len(claims)
	var failures []error
	for _, taint := range taints {
		evicts, affected, due := taint.Effect == resourcev1.DeviceTaintEffectNoExecute, sets.New[*corev1.Pod](), sets.New[*corev1.Pod]()
		for _, claim := range claims {
			at, limited := taint.deadline(claim)
			if !limited {
				continue
			}
			users := e.users(ctx, claim)
			if affected.Insert(users...); evicts && at.After(time.Now()) {
				next.At = controller.Earliest(next.At, at)
			} else if evicts {
				due.Insert(users...)
			}
		}
		failures = append(failures, controller.Each(due.UnsortedList(), func(pod *corev1.Pod) error {
			e.Events.Normal(pod, "DeviceTaintManagerEviction", "Marking for deletion")
			return evict(ctx, e.Env, pod, "DeletionByDeviceTaintManager", "Device Taint manager: deleting due to NoExecute taint")
		}))
		if taint.rule != nil {
			failures = append(failures, e.report(ctx, taint.rule, affected.Len()))
		}
	}
	return next, errors.Join(failures...)
}

// deadline returns when the claim's pods have to go, if the taint evicts and they ever do.
func (t deviceTaint) deadline(claim *resourcev1.ResourceClaim) (at time.Time, limited bool) {
	evicting := t.DeviceTaint
	evicting.Effect = resourcev1.DeviceTaintEffectNoExecute
	for _, d := range claim.Status.Allocation.Devices.Results {
		if ptr.Deref(t.on.Driver, d.Driver) != d.Driver || ptr.Deref(t.on.Pool, d.Pool) != d.Pool || ptr.Deref(t.on.Device, d.Device) != d.Device {
			continue
		}
		matching := controller.Filter(d.Tolerations, func(toleration resourcev1.DeviceToleration) bool {
			return resourceclaim.ToleratesTaint(toleration, evicting)
		})
		if len(matching) == 0 {
			return time.Time{}, true
		}
		if !slices.ContainsFunc(matching, func(toleration resourcev1.DeviceToleration) bool { return toleration.TolerationSeconds == nil }) {
			for _, toleration := range matching {
				at, limited = controller.Earliest(at, controller.After(ptr.Deref(t.TimeAdded, metav1.Time{}).Time, *toleration.TolerationSeconds)), true
			}
		}
	}
	return at, limited
}

func (e *deviceEvictor) users(ctx context.Context, claim *resourcev1.ResourceClaim) (users []*corev1.Pod) {
	for _, ref := range claim.Status.ReservedFor {
		pod, _ := client.Pods(e.Client).Find(ctx, object.Key{Namespace: claim.Namespace, Name: ref.Name}) // reads are from memory
		if pod != nil && pod.UID == ref.UID && pods.Active(pod) {
			users = append(users, pod)
		}
	}
	return users
}

// report says how many pods a rule has yet to evict, or once, how many it would if it did.
func (e *deviceEvictor) report(ctx context.Context, rule *resourcev1.DeviceTaintRule, affected int) error {
	c := metav1.Condition{Type: resourcev1.DeviceTaintConditionEvictionInProgress, Status: metav1.ConditionFalse, ObservedGeneration: rule.Generation,
		Reason: "Completed", Message: "No pod needs to be evicted."}
	old := ptr.Deref(meta.FindStatusCondition(rule.Status.Conditions, c.Type), metav1.Condition{})
	switch effect := rule.Spec.Taint.Effect; {
	case effect != resourcev1.DeviceTaintEffectNoExecute && old.Type != "" && old.ObservedGeneration == rule.Generation:
		return nil
	case effect != resourcev1.DeviceTaintEffectNoExecute:
		c.Reason, c.Message = "NoEffect", fmt.Sprintf("Pods that would be evicted if the effect was NoExecute: %d.", affected)
	case affected > 0:
		c.Status, c.Reason, c.Message = metav1.ConditionTrue, "PodsPendingEviction", fmt.Sprintf("Pods that need to be evicted: %d.", affected)
	}
	if old.Message == c.Message && old.ObservedGeneration == c.ObservedGeneration {
		return nil
	}
	return controller.UpdateStatus(ctx, e.rules, rule, func(rule *resourcev1.DeviceTaintRule) { meta.SetStatusCondition(&rule.Status.Conditions, c) })
}
