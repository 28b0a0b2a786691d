package why

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
)

const uninitialized = "node.cloudprovider.kubernetes.io/uninitialized"

func nodeReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

var shortages = map[corev1.NodeConditionType]string{corev1.NodeMemoryPressure: "memory", corev1.NodeDiskPressure: "disk space", corev1.NodePIDPressure: "process IDs"}

func (v *view) node(node *corev1.Node) (result findings) {
	if !nodeReady(node) {
		return v.unreadyNode(node)
	}
	for _, c := range node.Status.Conditions {
		if what, known := shortages[c.Type]; known && c.Status == corev1.ConditionTrue {
			result = append(result, found("NodePressure", "node %s is short of %s, so it evicts pods and takes few", node.Name, what).given(c.Message).
				remedy("free some, or give its pods limits")...)
		} else if c.Type == corev1.NodeNetworkUnavailable && c.Status == corev1.ConditionTrue {
			result = append(result, found("NodeNetwork", "node %s has no pod network", node.Name).given(c.Message, v.warning(node, "FailedToCreateRoute")).
				remedy("see to the network plugin, or to the cloud's routes")...)
		}
	}
	if slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == uninitialized }) {
		result = append(result, found("NodeUninitialized", "no cloud controller manager has initialised node %s", node.Name).
			remedy("start your cloud's controller manager, or see its log")...)
	}
	if node.Spec.Unschedulable {
		result = append(result, v.drain(node)...)
	}
	return result
}

func (v *view) unreadyNode(node *corev1.Node) findings {
	heard := ""
	if lease, _ := get(v, client.Leases, corev1.NamespaceNodeLease, node.Name); lease != nil && lease.Spec.RenewTime != nil {
		heard = "it last renewed its Lease " + age(lease.Spec.RenewTime.Time) + " ago"
	}
	silent := found("NodeSilent", "node %s does not report to the cluster", node.Name)
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady && c.Status == corev1.ConditionFalse {
			return found("NodeNotReady", "node %s reports that it is not ready", node.Name).given(c.Message).remedy("see to what it names, and to its agent's log")
		} else if c.Type == corev1.NodeReady {
			silent.given(c.Message)
		}
	}
	return silent.given(heard).remedy("check that the machine is up, its agent runs and it can reach the API; if it is gone for good: %s", kubectl("delete", node))
}

func cordoned(node *corev1.Node) findings {
	return found("Cordoned", "node %s is cordoned, and takes no new pods", node.Name).remedy("kubectl uncordon %s", node.Name)
}

// drain explains why a cordoned node still has pods.
func (v *view) drain(node *corev1.Node) (result findings) {
	residents, _ := list(v, client.Pods, object.Query{Node: node.Name})
	for _, pod := range residents {
		if owner := metav1.GetControllerOf(pod); pods.Terminal(pod) || pods.Mirror(pod) || owner != nil && owner.Kind == "DaemonSet" {
			continue
		}
		if pod.DeletionTimestamp != nil {
			result = append(result, v.explain(pod).faults()...)
			continue
		}
		budgets, _ := list(v, client.PodDisruptionBudgets, object.Query{Namespace: pod.Namespace})
		budgets = where(budgets, func(b *policyv1.PodDisruptionBudget) bool {
			return selector(b.Spec.Selector).Matches(labels.Set(pod.Labels))
		})
		if len(budgets) > 1 {
			result = append(result, found("BudgetsOverlap", "pods in namespace %s fall under several budgets (%s), so none can be evicted", pod.Namespace, names(budgets)).
				remedy("narrow their selectors, or delete all but one")...)
		} else if len(budgets) == 1 && pods.Ready(pod) {
			result = append(result, v.explain(budgets[0]).given(fmt.Sprintf("it keeps pod %s on node %s, which holds up a drain", pod.Name, node.Name))...)
		}
	}
	return result.or(cordoned(node))
}

func (v *view) budget(b *policyv1.PodDisruptionBudget) findings {
	s := b.Status
	if s.DisruptionsAllowed > 0 || s.ExpectedPods == 0 {
		return nil
	}
	result := found("Budget", "budget %s allows no pod to be evicted", b.Name).given(fmt.Sprintf("it requires %d healthy pods, and %d of %d are", s.DesiredHealthy, s.CurrentHealthy, s.ExpectedPods))
	if s.DesiredHealthy >= s.ExpectedPods {
		return result.remedy("run more replicas, or loosen the budget: %s", kubectl("edit", b))
	}
	covered, _ := list(v, client.Pods, object.Query{Namespace: b.Namespace, Labels: selector(b.Spec.Selector)})
	return append(result.remedy("make its other pods ready"), v.sample(where(covered, pods.Active)).faults()...)
}
