package why

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"
	podresource "k8s.io/component-helpers/resource"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/component-helpers/storage/ephemeral"
	"k8s.io/klog/v2"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
)

var insufficient = regexp.MustCompile(`Insufficient ([\w./-]*\w)`)

// unplaced narrows the nodes down rule by rule, and blames the rule that leaves none. The
// scheduler's own message counts every rule, those that turn away nodes the pod never wanted too.
func (v *view) unplaced(pod *corev1.Pod) findings {
	if gates := pod.Spec.SchedulingGates; len(gates) > 0 {
		return found("SchedulingGate", "the scheduling gate %s holds the pod back", gates[0].Name).
			remedy("see to the controller that lifts it, or remove it: %s", kubectl("edit", pod))
	}
	if claims := v.claimsOf(pod).faults(); len(claims) > 0 {
		return claims
	}
	condition := pods.Condition(&pod.Status, corev1.PodScheduled)
	if condition == nil {
		if pod.Spec.SchedulerName != corev1.DefaultSchedulerName {
			return found("NoScheduler", "the scheduler %s has not looked at the pod", pod.Spec.SchedulerName).
				remedy("start that scheduler, or leave out spec.schedulerName")
		}
		return found(underWay, "the pod is waiting for the scheduler")
	}
	verdict, _, _ := strings.Cut(condition.Message, " preemption:")
	nodes, known := list(v, client.Nodes, object.Query{})
	var result findings
	if known {
		nodes, result = v.admitting(pod, nodes)
	}
	if result == nil {
		result = v.unfit(pod, nodes, verdict)
	}
	return result.given("scheduler: " + verdict)
}

func (v *view) claimsOf(pod *corev1.Pod) (result findings) {
	for _, volume := range pod.Spec.Volumes {
		name := cmp.Or(volume.PersistentVolumeClaim, &corev1.PersistentVolumeClaimVolumeSource{}).ClaimName
		if volume.Ephemeral != nil {
			name = ephemeral.VolumeClaimName(pod, &volume)
		}
		if claim, missing := get(v, client.PersistentVolumeClaims, pod.Namespace, name); claim != nil {
			result = append(result, v.explain(claim)...)
		} else if missing {
			result = append(result, found("MissingClaim", "claim %s does not exist", name).given("volume "+volume.Name+" needs it").
				remedy("create the PersistentVolumeClaim, or correct claimName")...)
		}
	}
	return result
}

// admitting returns the nodes whose labels, taints and state suit a pod, or why there are none.
func (v *view) admitting(pod *corev1.Pod, all []*corev1.Node) ([]*corev1.Node, findings) {
	if len(all) == 0 {
		return nil, found("NoNodes", "the cluster has no nodes").remedy("add one")
	}
	affinity := nodeaffinity.GetRequiredNodeAffinity(pod)
	wanted := where(all, func(node *corev1.Node) bool { matches, _ := affinity.Match(node); return matches })
	if len(wanted) == 0 {
		return nil, noMatchingNode(pod, all)
	}
	// A node's state shows as taints too, and is better explained by the node.
	barred := func(node *corev1.Node, byState bool) (corev1.Taint, bool) {
		return scheduling.FindMatchingUntoleratedTaint(klog.Logger{}, node.Spec.Taints, pod.Spec.Tolerations, func(t *corev1.Taint) bool {
			return t.Effect != corev1.TaintEffectPreferNoSchedule && byState == (strings.HasPrefix(t.Key, "node.kubernetes.io/") || t.Key == uninitialized)
		}, true)
	}
	tolerated := where(wanted, func(node *corev1.Node) bool { _, is := barred(node, false); return !is })
	if len(tolerated) == 0 {
		taint, _ := barred(wanted[0], false)
		return nil, found("Taint", "the pod does not tolerate the taint %s", taint.ToString()).given("nodes that it could otherwise use: "+names(wanted)).
			remedy("add a toleration, or remove the taint: kubectl taint node %s %s-", wanted[0].Name, taint.Key)
	}
	fit := where(tolerated, func(node *corev1.Node) bool { _, is := barred(node, true); return !is })
	if node := tolerated[0]; len(fit) == 0 && node.Spec.Unschedulable && nodeReady(node) {
		return nil, cordoned(node)
	} else if len(fit) == 0 {
		return nil, v.explain(node)
	}
	return fit, nil
}

func noMatchingNode(pod *corev1.Pod, nodes []*corev1.Node) findings {
	wanted := labels.Set(pod.Spec.NodeSelector)
	if slices.ContainsFunc(nodes, func(node *corev1.Node) bool { return wanted.AsSelector().Matches(labels.Set(node.Labels)) }) {
		return found("NoMatchingNode", "no node meets the pod's required node affinity").remedy("label a node to suit, or loosen affinity.nodeAffinity")
	}
	result := found("NoMatchingNode", "no node has the labels %s", wanted)
	for key := range wanted {
		var values []string
		for _, node := range nodes {
			if value, has := node.Labels[key]; has {
				values = append(values, value)
			}
		}
		result.given(fmt.Sprintf("values of %s on nodes: %s", key, some(values)))
	}
	slices.Sort(result[0].Evidence)
	return result.remedy("correct nodeSelector, or: kubectl label node NAME %s", strings.ReplaceAll(wanted.String(), ",", " "))
}

// unfit takes the scheduler's word for what depends on other pods.
func (v *view) unfit(pod *corev1.Pod, nodes []*corev1.Node, verdict string) findings {
	// The scheduler names the first rule that each node fails, so the latest rule named is the last hurdle.
	switch short := insufficient.FindStringSubmatch(verdict); {
	case mentions(verdict, "anti-affinity"):
		return found("AntiAffinity", "pod anti-affinity rules out every node that is left").remedy("add a node, run fewer replicas, or make the rule a preferred one")
	case mentions(verdict, "pod affinity"):
		return found("Affinity", "no node that is left runs the pods that this one must be near").remedy("start those pods, or correct affinity.podAffinity")
	case mentions(verdict, "topology spread"):
		return found("Spread", "no node that is left meets the pod's topology spread constraints").
			remedy("add or label nodes, raise maxSkew, or set whenUnsatisfiable to ScheduleAnyway")
	case mentions(verdict, "volume"):
		return found("NoVolume", "no node that is left can have the pod's volumes").remedy("check the volumes' node affinity and access modes, and that one is there to bind")
	case short != nil:
		name := corev1.ResourceName(short[1])
		request := podresource.PodRequests(pod, podresource.PodResourcesOptions{})[name]
		var largest resource.Quantity
		for _, node := range nodes {
			if has := node.Status.Allocatable[name].DeepCopy(); has.Cmp(largest) > 0 {
				largest = has
			}
		}
		if len(nodes) > 0 && request.Cmp(largest) > 0 {
			return found("TooBig", "the pod requests %s of %s, and the largest node has %s", request.String(), name, largest.String()).
				remedy("lower the request, or add a node that is large enough")
		}
		return found("NoRoom", "no node has %s of %s free", request.String(), name).remedy("lower this or other pods' requests, or add a node")
	case mentions(verdict, "too many pods"):
		return found("NoRoom", "the nodes run as many pods as they may").remedy("add a node, or raise the nodes' limit")
	case mentions(verdict, "free ports"):
		return found("HostPortTaken", "another pod holds the pod's host port on every node that is left").remedy("use a Service in place of hostPort, or another port")
	}
	return found("Unschedulable", "no node suits the pod").remedy("change what the scheduler names")
}
