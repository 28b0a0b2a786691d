package replicaset

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
)

// RunReplicationControllers runs the ReplicationController controller until ctx ends.
func RunReplicationControllers(ctx context.Context, env controller.Env) error {
	return run(ctx, env, kind[*corev1.ReplicationController]{
		name:    "ReplicationController",
		objects: client.ReplicationControllers(env.Client),
		selector: func(rc *corev1.ReplicationController) *metav1.LabelSelector {
			return &metav1.LabelSelector{MatchLabels: rc.Spec.Selector}
		},
		spec: func(rc *corev1.ReplicationController) spec {
			return spec{int(*rc.Spec.Replicas), rc.Spec.MinReadySeconds, rc.Spec.Template, rc.DeletionTimestamp != nil}
		},
		status:    asReplicaSetStatus,
		setStatus: setFromReplicaSetStatus,
	})
}

func asReplicaSetStatus(rc *corev1.ReplicationController) appsv1.ReplicaSetStatus {
	s := &rc.Status
	status := appsv1.ReplicaSetStatus{Replicas: s.Replicas, FullyLabeledReplicas: s.FullyLabeledReplicas,
		ReadyReplicas: s.ReadyReplicas, AvailableReplicas: s.AvailableReplicas, ObservedGeneration: s.ObservedGeneration}
	for _, c := range s.Conditions {
		status.Conditions = append(status.Conditions, appsv1.ReplicaSetCondition{Type: appsv1.ReplicaSetConditionType(c.Type),
			Status: c.Status, LastTransitionTime: c.LastTransitionTime, Reason: c.Reason, Message: c.Message})
	}
	return status
}

func setFromReplicaSetStatus(rc *corev1.ReplicationController, s appsv1.ReplicaSetStatus) {
	rc.Status = corev1.ReplicationControllerStatus{Replicas: s.Replicas, FullyLabeledReplicas: s.FullyLabeledReplicas,
		ReadyReplicas: s.ReadyReplicas, AvailableReplicas: s.AvailableReplicas, ObservedGeneration: s.ObservedGeneration}
	for _, c := range s.Conditions {
		rc.Status.Conditions = append(rc.Status.Conditions, corev1.ReplicationControllerCondition{Type: corev1.ReplicationControllerConditionType(c.Type),
			Status: c.Status, LastTransitionTime: c.LastTransitionTime, Reason: c.Reason, Message: c.Message})
	}
}
