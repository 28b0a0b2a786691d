package replicaset

import (
	"maps"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/controller/workload"
	"github.com/proa-project/proa/internal/pods"
)

// spareFailures is how many ended pods are kept for inspection, beyond one for each replica.
const spareFailures = 20

// spec is what a ReplicaSet or a ReplicationController asks for.
type spec struct {
	replicas        int
	minReadySeconds int32
	template        *corev1.PodTemplateSpec
	deleted         bool
}

type counts struct {
	replicas, fullyLabeled, ready, available, terminating int32
}

type plan struct {
	create int
	delete []*corev1.Pod
	wakeAt time.Time
	// healthy means that pods are lasting, so that earlier replacements can be forgotten.
	healthy bool
}

func decide(s spec, owned []*corev1.Pod, createAfter, now time.Time) plan {
	if s.deleted {
		return plan{}
	}
	live := controller.Filter(owned, pods.Active)
	p := plan{
		delete: workload.LeastUseful(live, len(live)-s.replicas, s.minReadySeconds, now),
		healthy: len(live) >= s.replicas && !slices.ContainsFunc(owned, func(pod *corev1.Pod) bool {
			return workload.DiedYoung(pod, now) || pods.Active(pod) && !pods.Ready(pod)
		}),
	}
	if missing := s.replicas - len(live); missing > 0 && createAfter.After(now) {
		p.wakeAt = createAfter
	} else {
		p.create = min(max(missing, 0), workload.Burst)
	}
	if keep := s.replicas + spareFailures; len(owned)-len(live) > keep {
		ended := controller.Filter(owned, func(pod *corev1.Pod) bool { return pods.Terminal(pod) && pod.DeletionTimestamp == nil })
		slices.SortFunc(ended, controller.Oldest)
		p.delete = append(p.delete, ended[:max(len(ended)-keep, 0)]...)
	}
	return p
}

// countsTheSame reports whether a change to a pod, such as its binding, is nothing to its owner.
func countsTheSame(a, b *corev1.Pod) bool {
	return a.UID == b.UID && a.Status.Phase == b.Status.Phase && a.DeletionTimestamp.Equal(b.DeletionTimestamp) &&
		maps.Equal(a.Labels, b.Labels) && reflect.DeepEqual(a.OwnerReferences, b.OwnerReferences) &&
		reflect.DeepEqual(pods.Condition(&a.Status, corev1.PodReady), pods.Condition(&b.Status, corev1.PodReady))
}

// count also returns when the counts will next change with no pod changing.
func count(s spec, owned []*corev1.Pod, now time.Time) (c counts, changeAt time.Time) {
	templateLabels := labels.ValidatedSetSelector(s.template.Labels)
	for _, pod := range owned {
		if pods.Terminating(pod) {
			c.terminating++
		}
		if !pods.Active(pod) {
			continue
		}
		c.replicas++
		if templateLabels.Matches(labels.Set(pod.Labels)) {
			c.fullyLabeled++
		}
		if pods.Ready(pod) {
			c.ready++
		}
		available, at := pods.Available(pod, s.minReadySeconds, now)
		if available {
			c.available++
		}
		changeAt = controller.Earliest(changeAt, at)
	}
	return c, changeAt
}
