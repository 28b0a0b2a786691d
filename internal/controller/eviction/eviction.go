// Package eviction deletes the pods that do not tolerate a NoExecute taint of their node or of a
// device that they use, or that have tolerated it for as long as they said.
//
// It watches pods only where there is such a taint, and remembers nothing of any others.
package eviction

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
)

// evict says in the pod's status why it is going, and deletes it.
func evict(ctx context.Context, env controller.Env, pod *corev1.Pod, reason, message string) error {
	_, err := client.Pods(env.Client).ModifyStatus(ctx, object.KeyOf(pod), func(latest *corev1.Pod) bool {
		return latest.UID == pod.UID && pods.SetCondition(&latest.Status, corev1.PodCondition{Type: corev1.DisruptionTarget,
			Status: corev1.ConditionTrue, Reason: reason, Message: message, ObservedGeneration: latest.Generation})
	})
	if err != nil {
		return client.IgnoreNotFound(err)
	}
	return client.Pods(env.Client).Delete(ctx, pod, metav1.DeleteOptions{})
}
