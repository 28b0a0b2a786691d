package statefulset

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/controller/workload"
	"github.com/proa-project/proa/internal/pods"
)

type plan struct {
	create []int
	delete []*corev1.Pod
	wakeAt time.Time
}

// ordinalOf returns -1 for a pod whose name is not one of the set's.
func ordinalOf(set *appsv1.StatefulSet, pod *corev1.Pod) int {
	suffix, ok := strings.CutPrefix(pod.Name, set.Name+"-")
	ordinal, err := strconv.Atoi(suffix)
	if !ok || err != nil || ordinal < 0 || strconv.Itoa(ordinal) != suffix {
		return -1
	}
	return ordinal
}

func firstOrdinal(set *appsv1.StatefulSet) int {
	return int(ptr.Deref(set.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start)
}

func wanted(set *appsv1.StatefulSet, ordinal int) bool {
	return ordinal >= firstOrdinal(set) && ordinal < firstOrdinal(set)+int(*set.Spec.Replicas)
}

func rollingUpdate(set *appsv1.StatefulSet) appsv1.RollingUpdateStatefulSetStrategy {
	return ptr.Deref(set.Spec.UpdateStrategy.RollingUpdate, appsv1.RollingUpdateStatefulSetStrategy{})
}

// firstUpdated is the lowest ordinal that is to have the latest template.
func firstUpdated(set *appsv1.StatefulSet) int {
	return firstOrdinal(set) + int(ptr.Deref(rollingUpdate(set).Partition, 0))
}

func revisionOf(pod *corev1.Pod) string { return pod.Labels[appsv1.StatefulSetRevisionLabel] }

func decide(set *appsv1.StatefulSet, owned []*corev1.Pod, latest string, createAfter, now time.Time) plan {
	if set.DeletionTimestamp != nil {
		return plan{}
	}
	healthy := func(pod *corev1.Pod) bool {
		available, _ := pods.Available(pod, set.Spec.MinReadySeconds, now)
		return available && pods.Active(pod)
	}
	ordered := set.Spec.PodManagementPolicy != appsv1.ParallelPodManagement
	members := map[int]*corev1.Pod{}
	var surplus []*corev1.Pod
	for _, pod := range owned {
		if ordinal := ordinalOf(set, pod); wanted(set, ordinal) {
			members[ordinal] = pod
		} else {
			surplus = append(surplus, pod)
		}
	}

	var p plan
	for ordinal := firstOrdinal(set); wanted(set, ordinal); ordinal++ {
		pod := members[ordinal]
		switch {
		case pod == nil && createAfter.After(now):
			p.wakeAt = createAfter
			return p
		case pod == nil:
			p.create = append(p.create, ordinal)
		case pods.Terminal(pod) && pod.DeletionTimestamp == nil:
			p.delete = append(p.delete, pod)
		}
		if len(p.create) == workload.Burst || ordered && (pod == nil || !healthy(pod)) {
			return p
		}
	}

	slices.SortFunc(surplus, func(a, b *corev1.Pod) int { return cmp.Compare(ordinalOf(set, b), ordinalOf(set, a)) })
	if ordered && len(surplus) > 0 {
		// The last pod waits for the others to be healthy only if it is not healthy itself.
		last := surplus[0]
		if last.DeletionTimestamp == nil && (healthy(last) || !slices.ContainsFunc(surplus[1:], func(pod *corev1.Pod) bool { return !healthy(pod) })) {
			p.delete = append(p.delete, last)
		}
		return p
	}
	p.delete = append(p.delete, controller.Filter(surplus, func(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil })...)
	if set.Spec.UpdateStrategy.Type == appsv1.RollingUpdateStatefulSetStrategyType {
		p.delete = append(p.delete, outdated(set, members, latest, healthy)...)
	}
	return p
}

// outdated returns the pods that a rolling update may replace now, from the highest ordinal down.
func outdated(set *appsv1.StatefulSet, members map[int]*corev1.Pod, latest string, healthy func(*corev1.Pod) bool) []*corev1.Pod {
	replicas := int(*set.Spec.Replicas)
	allowed, _ := intstr.GetScaledValueFromIntOrPercent(rollingUpdate(set).MaxUnavailable, replicas, false) // zero if it is not set
	allowed = max(allowed, 1)
	// A pod that is down already costs nothing to replace, but a bad template must still stop the update.
	spare, unproven := allowed-replicas, 0
	for ordinal := firstOrdinal(set); wanted(set, ordinal); ordinal++ {
		if pod := members[ordinal]; pod != nil && healthy(pod) {
			spare++
		} else if ordinal >= firstUpdated(set) && (pod == nil || !pods.Active(pod) || revisionOf(pod) == latest) {
			unproven++
		}
	}
	var doomed []*corev1.Pod
	for ordinal := firstOrdinal(set) + replicas - 1; ordinal >= firstUpdated(set) && unproven < allowed; ordinal-- {
		pod := members[ordinal]
		if pod == nil || !pods.Active(pod) || revisionOf(pod) == latest || healthy(pod) && spare <= 0 {
			continue
		}
		if healthy(pod) {
			spare--
		}
		doomed, unproven = append(doomed, pod), unproven+1
	}
	return doomed
}

// statusOf also returns when the status will next change with no pod changing.
func statusOf(set *appsv1.StatefulSet, owned []*corev1.Pod, current, latest string, now time.Time) (s appsv1.StatefulSetStatus, changeAt time.Time) {
	s = appsv1.StatefulSetStatus{ObservedGeneration: set.Generation, Replicas: int32(len(owned)),
		CurrentRevision: current, UpdateRevision: latest, Conditions: set.Status.Conditions}
	for _, pod := range owned {
		if pods.Ready(pod) && !pods.Terminal(pod) {
			s.ReadyReplicas++
			available, at := pods.Available(pod, set.Spec.MinReadySeconds, now)
			if changeAt = controller.Earliest(changeAt, at); available {
				s.AvailableReplicas++
			}
		}
		if pod.DeletionTimestamp == nil && revisionOf(pod) == current {
			s.CurrentReplicas++
		}
		if pod.DeletionTimestamp == nil && revisionOf(pod) == latest {
			s.UpdatedReplicas++
		}
	}
	if want := *set.Spec.Replicas; s.Replicas == want && s.UpdatedReplicas == want && s.ReadyReplicas == want {
		s.CurrentRevision, s.CurrentReplicas = latest, s.UpdatedReplicas
	}
	return s, changeAt
}
