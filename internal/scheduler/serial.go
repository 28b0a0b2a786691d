package scheduler

import (
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/object"
)

// Serial labels number the pods of a StatefulSet or an indexed Job. They would put each in a class of
// its own, and have all that wait tried again whenever one ends. So they are left out of classes
// until some pod's constraints name one.

func isSerial(label string) bool {
	return label == appsv1.StatefulSetPodNameLabel || label == appsv1.PodIndexLabel || label == batchv1.JobCompletionIndexAnnotation
}

func hasSerial(labels map[string]string) bool {
	for name := range labels {
		if isSerial(name) {
			return true
		}
	}
	return false
}

// sampleOf returns the pod as its class sees it.
func (s *scheduler) sampleOf(pod *corev1.Pod) *corev1.Pod {
	if s.serialsMatter || !hasSerial(pod.Labels) {
		return pod
	}
	pod = object.Shallow(pod)
	pod.Labels = maps.Clone(pod.Labels)
	maps.DeleteFunc(pod.Labels, func(name, _ string) bool { return isSerial(name) })
	return pod
}

// noticeSerials splits the classes by serial labels, if a new pod is the first to care about one.
func (s *scheduler) noticeSerials(pod *corev1.Pod) {
	if s.serialsMatter || !namesSerial(pod) {
		return
	}
	s.serialsMatter = true
	for _, p := range s.pods {
		if p.wait != nil && p.wait.class != nil {
			s.enqueue(p)
		}
	}
}

func namesSerial(pod *corev1.Pod) bool {
	names := func(selector *metav1.LabelSelector) bool {
		return selector != nil && (hasSerial(selector.MatchLabels) ||
			slices.ContainsFunc(selector.MatchExpressions, func(r metav1.LabelSelectorRequirement) bool { return isSerial(r.Key) }))
	}
	for term := range carriedTerms(pod) {
		if names(term.LabelSelector) {
			return true
		}
	}
	return slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool {
		return names(c.LabelSelector) || slices.ContainsFunc(c.MatchLabelKeys, isSerial)
	})
}
