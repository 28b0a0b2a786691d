package nodehealth

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/controller"
)

func readyCondition(node *corev1.Node) corev1.NodeCondition {
	return controller.NodeCondition(node, corev1.NodeReady)
}

// down is false for a node that has yet to report.
func down(node *corev1.Node) bool {
	status := readyCondition(node).Status
	return status == corev1.ConditionFalse || status == corev1.ConditionUnknown
}

// markUnknown withdraws what a silent node has said of itself.
func markUnknown(node *corev1.Node, now time.Time) {
	for _, kind := range []corev1.NodeConditionType{corev1.NodeReady, corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure} {
		unknown := corev1.NodeCondition{Type: kind, Status: corev1.ConditionUnknown, LastTransitionTime: metav1.NewTime(now)}
		i := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == kind })
		if i < 0 {
			unknown.Reason, unknown.Message = "NodeStatusNeverUpdated", "Kubelet never posted node status."
			unknown.LastHeartbeatTime = node.CreationTimestamp
			node.Status.Conditions = append(node.Status.Conditions, unknown)
		} else if old := &node.Status.Conditions[i]; old.Status != corev1.ConditionUnknown {
			unknown.Reason, unknown.Message = "NodeStatusUnknown", "Kubelet stopped posting node status."
			unknown.LastHeartbeatTime = old.LastHeartbeatTime
			*old = unknown
		}
	}
}

// decideTaints returns the node's taints, with those that follow from its state added or removed.
func decideTaints(node *corev1.Node, evict bool, now time.Time) []corev1.Taint {
	taints := slices.Clone(node.Spec.Taints)
	set := func(key string, effect corev1.TaintEffect, wanted bool) {
		taint := corev1.Taint{Key: key, Effect: effect}
		switch i := slices.IndexFunc(taints, func(t corev1.Taint) bool { return sameTaint(t, taint) }); {
		case wanted && i < 0:
			taint.TimeAdded = new(metav1.NewTime(now))
			taints = append(taints, taint)
		case !wanted && i >= 0:
			taints = slices.Delete(taints, i, i+1)
		}
	}
	holds := func(kind corev1.NodeConditionType) bool {
		return controller.NodeCondition(node, kind).Status == corev1.ConditionTrue
	}
	ready := readyCondition(node).Status
	set(corev1.TaintNodeNotReady, corev1.TaintEffectNoSchedule, ready == corev1.ConditionFalse)
	set(corev1.TaintNodeUnreachable, corev1.TaintEffectNoSchedule, ready == corev1.ConditionUnknown)
	set(corev1.TaintNodeMemoryPressure, corev1.TaintEffectNoSchedule, holds(corev1.NodeMemoryPressure))
	set(corev1.TaintNodeDiskPressure, corev1.TaintEffectNoSchedule, holds(corev1.NodeDiskPressure))
	set(corev1.TaintNodePIDPressure, corev1.TaintEffectNoSchedule, holds(corev1.NodePIDPressure))
	set(corev1.TaintNodeNetworkUnavailable, corev1.TaintEffectNoSchedule, holds(corev1.NodeNetworkUnavailable))
	set(corev1.TaintNodeUnschedulable, corev1.TaintEffectNoSchedule, node.Spec.Unschedulable)
	set(corev1.TaintNodeNotReady, corev1.TaintEffectNoExecute, evict && ready == corev1.ConditionFalse)
	set(corev1.TaintNodeUnreachable, corev1.TaintEffectNoExecute, evict && ready == corev1.ConditionUnknown)
	return taints
}

func sameTaint(a, b corev1.Taint) bool { return a.MatchTaint(&b) }

// evicting reports whether the node already has one of this controller's taints that evict.
func evicting(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool {
		return t.Effect == corev1.TaintEffectNoExecute && (t.Key == corev1.TaintNodeNotReady || t.Key == corev1.TaintNodeUnreachable)
	})
}
