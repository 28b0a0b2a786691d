package daemonset

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/controller/workload"
	"github.com/proa-project/proa/internal/pods"
)

// shortestLife is how long an ended pod stays, so that one bad node among many is not retried hot.
const shortestLife = time.Second

type plan struct {
	create []string // node names
	delete []*corev1.Pod
	status appsv1.DaemonSetStatus
	wakeAt time.Time
}

// slot is one node that may have a daemon, and the live pods that it has.
type slot struct {
	node string
	// wanted is false for a node that may keep its pod, but not be given one.
	wanted       bool
	old, updated *corev1.Pod
	// leaving means that it also has a pod that has ended or been deleted.
	leaving bool
}

type decider struct {
	ds   *appsv1.DaemonSet
	hash string
	now  time.Time
	plan
}

func decide(ds *appsv1.DaemonSet, nodes []*corev1.Node, owned []*corev1.Pod, hash string, createAfter, now time.Time) plan {
	d := &decider{ds: ds, hash: hash, now: now}
	d.status = appsv1.DaemonSetStatus{ObservedGeneration: ds.Generation, Conditions: ds.Status.Conditions}
	byNode := map[string][]*corev1.Pod{}
	for _, pod := range owned {
		byNode[nodeOf(pod)] = append(byNode[nodeOf(pod)], pod)
	}
	spec := &ds.Spec.Template.Spec
	affinity, tolerated := nodeaffinity.NewRequiredNodeAffinity(spec.NodeSelector, spec.Affinity), tolerations(spec)
	var slots []slot
	for _, node := range nodes {
		here := byNode[node.Name]
		delete(byNode, node.Name)
		slices.SortFunc(here, controller.Oldest)
		mayStay, _ := affinity.Match(node) // a selector that cannot be parsed matches nothing
		mayStay = mayStay && (spec.NodeName == "" || spec.NodeName == node.Name) && !repels(node, corev1.TaintEffectNoExecute, tolerated)
		wanted := mayStay && !repels(node, corev1.TaintEffectNoSchedule, tolerated)
		d.count(wanted, here)
		if mayStay {
			slots = append(slots, d.occupy(node.Name, wanted, here))
		} else {
			d.remove(here...)
		}
	}
	for _, homeless := range byNode {
		d.remove(controller.Filter(homeless, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" })...)
	}
	d.status.NumberUnavailable = d.status.DesiredNumberScheduled - d.status.NumberAvailable

	if surge, unavailable := d.limits(); surge > 0 {
		d.replaceAfter(slots, surge)
	} else {
		d.replaceBefore(slots, unavailable)
	}
	if d.create = d.create[:min(len(d.create), workload.Burst)]; len(d.create) > 0 && createAfter.After(now) {
		d.create, d.wakeAt = nil, controller.Earliest(d.wakeAt, createAfter)
	}
	return d.plan
}

func repels(node *corev1.Node, effect corev1.TaintEffect, tolerations []corev1.Toleration) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return taint.Effect == effect && controller.Toleration(tolerations, taint) == nil
	})
}

// limits returns zero for both if pods are replaced only when somebody deletes them.
func (d *decider) limits() (surge, unavailable int) {
	update := d.ds.Spec.UpdateStrategy.RollingUpdate
	if d.ds.Spec.UpdateStrategy.Type != appsv1.RollingUpdateDaemonSetStrategyType || update == nil {
		return 0, 0
	}
	// The API has validated both.
	surge, _ = intstr.GetScaledValueFromIntOrPercent(update.MaxSurge, int(d.status.DesiredNumberScheduled), true)
	unavailable, _ = intstr.GetScaledValueFromIntOrPercent(update.MaxUnavailable, int(d.status.DesiredNumberScheduled), true)
	return surge, max(unavailable, 1)
}

func (d *decider) isUpdated(pod *corev1.Pod) bool {
	generation := pod.Labels[generationLabel]
	return pod.Labels[hashLabel] == d.hash || generation != "" && generation == d.ds.Annotations[appsv1.DeprecatedTemplateGeneration]
}

func (d *decider) available(pod *corev1.Pod) bool {
	if pod == nil {
		return false
	}
	available, at := pods.Available(pod, d.ds.Spec.MinReadySeconds, d.now)
	d.wakeAt = controller.Earliest(d.wakeAt, at)
	return available
}

func (d *decider) remove(doomed ...*corev1.Pod) {
	d.delete = append(d.delete, controller.Filter(doomed, func(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil })...)
}

// count adds a node to the status. Its oldest live pod speaks for it.
func (d *decider) count(wanted bool, here []*corev1.Pod) {
	s, i := &d.status, slices.IndexFunc(here, pods.Active)
	if !wanted {
		if len(here) > 0 {
			s.NumberMisscheduled++
		}
		return
	}
	if s.DesiredNumberScheduled++; i < 0 {
		return
	}
	s.CurrentNumberScheduled++
	if pods.Ready(here[i]) {
		s.NumberReady++
	}
	if d.available(here[i]) {
		s.NumberAvailable++
	}
	if d.isUpdated(here[i]) {
		s.UpdatedNumberScheduled++
	}
}

// occupy keeps a node's oldest pod of each sort, and removes duplicates and those that have ended.
func (d *decider) occupy(node string, wanted bool, here []*corev1.Pod) slot {
	s := slot{node: node, wanted: wanted}
	for _, pod := range here {
		switch {
		case !pods.Active(pod):
			s.leaving = true
			if at := pod.CreationTimestamp.Add(shortestLife); pod.DeletionTimestamp == nil && at.After(d.now) {
				d.wakeAt = controller.Earliest(d.wakeAt, at)
			} else {
				d.remove(pod)
			}
		case d.isUpdated(pod) && s.updated == nil:
			s.updated = pod
		case !d.isUpdated(pod) && s.old == nil:
			s.old = pod
		default:
			d.remove(pod)
		}
	}
	return s
}

// replaceBefore gives a node its new pod only when the old one is gone.
func (d *decider) replaceBefore(slots []slot, mayBeUnavailable int) {
	rolling := mayBeUnavailable > 0
	var candidates []*corev1.Pod
	for _, s := range slots {
		switch {
		case s.old != nil && s.updated != nil:
			d.remove(s.old)
		case !s.wanted:
		case s.old == nil && s.updated == nil && !s.leaving:
			d.create = append(d.create, s.node)
		case rolling && d.available(s.old):
			candidates = append(candidates, s.old)
		case rolling && s.old != nil:
			d.remove(s.old) // it is not serving, so there is nothing to lose
		}
		if s.wanted && !d.available(s.updated) && (s.updated != nil || !d.available(s.old)) {
			mayBeUnavailable--
		}
	}
	d.remove(candidates[:max(min(mayBeUnavailable, len(candidates)), 0)]...)
}

// replaceAfter removes a node's old pod only when the new one is available.
func (d *decider) replaceAfter(slots []slot, surge int) {
	var candidates []string
	for _, s := range slots {
		switch {
		case s.old != nil && s.updated != nil && (d.available(s.updated) || !d.available(s.old)):
			d.remove(s.old)
			surge-- // until that is done
		case s.old != nil && (s.updated != nil || s.leaving):
			surge--
		case !s.wanted || s.updated != nil || s.leaving:
		case d.available(s.old):
			candidates = append(candidates, s.node)
		default:
			d.create = append(d.create, s.node)
		}
	}
	d.create = append(d.create, candidates[:max(min(surge, len(candidates)), 0)]...)
}
