package deployment

import (
	"fmt"
	"math"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// Reasons of the Progressing condition, which clients match on.
const (
	reasonCreated     = "NewReplicaSetCreated"
	reasonCreateError = "ReplicaSetCreateError"
	reasonFound       = "FoundNewReplicaSet"
	reasonUpdated     = "ReplicaSetUpdated"
	reasonComplete    = "NewReplicaSetAvailable"
	reasonTimedOut    = "ProgressDeadlineExceeded"
	reasonPaused      = "DeploymentPaused"
	reasonResumed     = "DeploymentResumed"
)

// status also returns when the rollout will have missed its deadline, if it is under way.
func (r *rollout) status(rolling bool, now time.Time) (appsv1.DeploymentStatus, time.Time) {
	d := r.d
	status := appsv1.DeploymentStatus{ObservedGeneration: d.Generation, CollisionCount: d.Status.CollisionCount,
		Conditions: slices.Clone(d.Status.Conditions), TerminatingReplicas: new(int32(0))}
	var wanted int32
	var failure *appsv1.ReplicaSetCondition
	for _, s := range r.all() {
		wanted += s.want
		status.Replicas += s.Status.Replicas
		status.ReadyReplicas += s.Status.ReadyReplicas
		status.AvailableReplicas += s.Status.AvailableReplicas
		*status.TerminatingReplicas += ptr.Deref(s.Status.TerminatingReplicas, 0)
		for i, c := range s.Status.Conditions {
			if c.Type == appsv1.ReplicaSetReplicaFailure {
				failure = &s.Status.Conditions[i] // the current set's, which is last, if it has one
			}
		}
	}
	status.UnavailableReplicas = max(wanted-status.AvailableReplicas, 0)
	if r.current != nil {
		status.UpdatedReplicas = r.current.Status.Replicas
	}

	if _, unavailable := limits(d); status.AvailableReplicas >= r.replicas-unavailable {
		setCondition(&status, appsv1.DeploymentAvailable, corev1.ConditionTrue, "MinimumReplicasAvailable", "Deployment has minimum availability.", now)
	} else {
		setCondition(&status, appsv1.DeploymentAvailable, corev1.ConditionFalse, "MinimumReplicasUnavailable", "Deployment does not have minimum availability.", now)
	}
	var deadline time.Time
	if !hasDeadline(d) {
		removeCondition(&status, appsv1.DeploymentProgressing)
	} else if d.DeletionTimestamp == nil {
		deadline = r.judgeProgress(&status, rolling, now)
	}
	if failure != nil {
		setCondition(&status, appsv1.DeploymentReplicaFailure, failure.Status, failure.Reason, failure.Message, now)
	} else {
		removeCondition(&status, appsv1.DeploymentReplicaFailure)
	}
	return status, deadline
}

func (r *rollout) judgeProgress(status *appsv1.DeploymentStatus, rolling bool, now time.Time) (deadline time.Time) {
	set := func(state corev1.ConditionStatus, reason, message string) *appsv1.DeploymentCondition {
		return setCondition(status, appsv1.DeploymentProgressing, state, reason, message, now)
	}
	subject := fmt.Sprintf("Deployment %q", r.d.Name)
	if r.current != nil {
		subject = fmt.Sprintf("ReplicaSet %q", r.current.Name)
	}
	var was string
	progress := condition(status, appsv1.DeploymentProgressing)
	if progress != nil {
		was = progress.Reason
	}
	switch {
	case r.d.Spec.Paused:
		if was != reasonTimedOut {
			set(corev1.ConditionUnknown, reasonPaused, "Deployment is paused")
		}
		return time.Time{}
	case r.created:
		progress = set(corev1.ConditionTrue, reasonCreated, fmt.Sprintf("Created new replica set %q", r.current.Name))
	case rolling && r.current != nil && complete(r.d, status):
		progress = set(corev1.ConditionTrue, reasonComplete, subject+" has successfully progressed.")
	case was == reasonPaused:
		progress = set(corev1.ConditionUnknown, reasonResumed, "Deployment is resumed")
	case progress == nil && r.current != nil:
		progress = set(corev1.ConditionTrue, reasonFound, fmt.Sprintf("Found new replica set %q", r.current.Name))
	case !r.revived && (!rolling || was == reasonComplete && status.Replicas == status.UpdatedReplicas):
		// Neither a change of size nor the loss of a pod is a rollout.
	case r.revived || advanced(&r.d.Status, status):
		progress = set(corev1.ConditionTrue, reasonUpdated, subject+" is progressing.")
		progress.LastUpdateTime = metav1.NewTime(now).Rfc3339Copy()
	}
	if progress == nil || progress.Reason == reasonComplete || progress.Reason == reasonTimedOut {
		return time.Time{}
	}
	// The time of the last progress has lost its fraction of a second.
	deadline = progress.LastUpdateTime.Add(time.Duration(*r.d.Spec.ProgressDeadlineSeconds)*time.Second + time.Second)
	if deadline.After(now) {
		return deadline
	}
	set(corev1.ConditionFalse, reasonTimedOut, subject+" has timed out progressing.")
	return time.Time{}
}

func hasDeadline(d *appsv1.Deployment) bool {
	return ptr.Deref(d.Spec.ProgressDeadlineSeconds, math.MaxInt32) != math.MaxInt32
}

func complete(d *appsv1.Deployment, s *appsv1.DeploymentStatus) bool {
	want := *d.Spec.Replicas
	return s.UpdatedReplicas == want && s.Replicas == want && s.AvailableReplicas == want
}

func advanced(from, to *appsv1.DeploymentStatus) bool {
	return to.UpdatedReplicas > from.UpdatedReplicas || to.Replicas-to.UpdatedReplicas < from.Replicas-from.UpdatedReplicas ||
		to.ReadyReplicas > from.ReadyReplicas || to.AvailableReplicas > from.AvailableReplicas
}

func condition(status *appsv1.DeploymentStatus, kind appsv1.DeploymentConditionType) *appsv1.DeploymentCondition {
	for i := range status.Conditions {
		if status.Conditions[i].Type == kind {
			return &status.Conditions[i]
		}
	}
	return nil
}

func setCondition(status *appsv1.DeploymentStatus, kind appsv1.DeploymentConditionType, state corev1.ConditionStatus, reason, message string, now time.Time) *appsv1.DeploymentCondition {
	c := condition(status, kind)
	if c == nil {
		status.Conditions = append(status.Conditions, appsv1.DeploymentCondition{Type: kind})
		c = &status.Conditions[len(status.Conditions)-1]
	}
	stamp := metav1.NewTime(now).Rfc3339Copy()
	if c.Status != state {
		c.LastTransitionTime = stamp
	}
	if c.Status != state || c.Reason != reason || c.Message != message {
		c.Status, c.Reason, c.Message, c.LastUpdateTime = state, reason, message, stamp
	}
	return c
}

func removeCondition(status *appsv1.DeploymentStatus, kind appsv1.DeploymentConditionType) {
	status.Conditions = slices.DeleteFunc(status.Conditions, func(c appsv1.DeploymentCondition) bool { return c.Type == kind })
}
