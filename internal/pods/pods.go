// Package pods answers the questions about a pod that controllers, the scheduler, the node and the
// network all ask. Only SetCondition and RemoveCondition change what they are given.
package pods

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Terminal reports whether the pod has succeeded or failed, and so will never run again.
func Terminal(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// Active reports whether the pod has neither ended nor been deleted.
func Active(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && !Terminal(pod)
}

// Terminating reports whether the pod has been deleted, but may still be running.
func Terminating(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp != nil && !Terminal(pod)
}

// Ready reports whether the pod's Ready condition is true.
func Ready(pod *corev1.Pod) bool {
	return ConditionTrue(&pod.Status, corev1.PodReady)
}

// Available reports whether the pod has been ready for minReadySeconds. If it is ready but not yet
// available, at is when it will be.
func Available(pod *corev1.Pod, minReadySeconds int32, now time.Time) (available bool, at time.Time) {
	ready := Condition(&pod.Status, corev1.PodReady)
	switch {
	case ready == nil || ready.Status != corev1.ConditionTrue:
		return false, time.Time{}
	case minReadySeconds == 0:
		return true, time.Time{}
	case ready.LastTransitionTime.IsZero():
		return false, time.Time{}
	}
	if at := ready.LastTransitionTime.Add(time.Duration(minReadySeconds) * time.Second); at.After(now) {
		return false, at
	}
	return true, time.Time{}
}

// Mirror reports whether the pod stands for a static pod of a node.
func Mirror(pod *corev1.Pod) bool {
	_, ok := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return ok
}

// Sidecar reports whether an init container keeps running beside the pod's containers.
func Sidecar(initContainer *corev1.Container) bool {
	return initContainer.RestartPolicy != nil && *initContainer.RestartPolicy == corev1.ContainerRestartPolicyAlways
}

// Condition returns the condition of that type, pointing into status, or nil.
func Condition(status *corev1.PodStatus, kind corev1.PodConditionType) *corev1.PodCondition {
	for i := range status.Conditions {
		if status.Conditions[i].Type == kind {
			return &status.Conditions[i]
		}
	}
	return nil
}

// ConditionTrue reports whether status has a true condition of that type.
func ConditionTrue(status *corev1.PodStatus, kind corev1.PodConditionType) bool {
	condition := Condition(status, kind)
	return condition != nil && condition.Status == corev1.ConditionTrue
}

// SetCondition adds or replaces a condition, and reports whether that changed anything. The time of
// transition is kept while the condition's status is, and is otherwise the given one, or now.
func SetCondition(status *corev1.PodStatus, condition corev1.PodCondition) bool {
	old := Condition(status, condition.Type)
	switch {
	case old != nil && old.Status == condition.Status:
		condition.LastTransitionTime = old.LastTransitionTime
	case condition.LastTransitionTime.IsZero():
		condition.LastTransitionTime = metav1.Now().Rfc3339Copy()
	}
	if old == nil {
		status.Conditions = append(status.Conditions, condition)
		return true
	}
	changed := old.Status != condition.Status || old.Reason != condition.Reason || old.Message != condition.Message ||
		old.ObservedGeneration != condition.ObservedGeneration || !old.LastProbeTime.Equal(&condition.LastProbeTime)
	*old = condition
	return changed
}

// RemoveCondition removes the condition of that type, and reports whether there was one.
func RemoveCondition(status *corev1.PodStatus, kind corev1.PodConditionType) bool {
	before := len(status.Conditions)
	status.Conditions = slices.DeleteFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind })
	return len(status.Conditions) != before
}
