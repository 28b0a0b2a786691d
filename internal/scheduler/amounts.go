package scheduler

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	podresource "k8s.io/component-helpers/resource"
)

// amounts is a quantity of each resource: CPU in millicores, the others in their units.
type amounts struct {
	cpu, memory, storage int64
	other                map[corev1.ResourceName]int64
}

// maxAmount is more than any node has, and small enough that sums over a node's pods cannot overflow.
const maxAmount = 1 << 53

func amountsOf(list corev1.ResourceList) amounts {
	var a amounts
	for name, quantity := range list {
		switch name {
		case corev1.ResourceCPU:
			a.cpu = scaled(quantity, resource.Milli)
		case corev1.ResourceMemory:
			a.memory = scaled(quantity, 0)
		case corev1.ResourceEphemeralStorage:
			a.storage = scaled(quantity, 0)
		case corev1.ResourcePods:
		default:
			if a.other == nil {
				a.other = map[corev1.ResourceName]int64{}
			}
			addTo(a.other, name, scaled(quantity, 0))
		}
	}
	return a
}

func scaled(q resource.Quantity, scale resource.Scale) int64 {
	if q.AsApproximateFloat64() > maxAmount/1000 && (scale == resource.Milli || q.AsApproximateFloat64() > maxAmount) {
		return maxAmount
	}
	return q.ScaledValue(scale)
}

func (a *amounts) add(b *amounts, sign int64) {
	a.cpu += sign * b.cpu
	a.memory += sign * b.memory
	a.storage += sign * b.storage
	for name, amount := range b.other {
		if a.other == nil {
			a.other = map[corev1.ResourceName]int64{}
		}
		addTo(a.other, name, sign*amount)
	}
}

func (a *amounts) equal(b *amounts) bool {
	return a.cpu == b.cpu && a.memory == b.memory && a.storage == b.storage && maps.Equal(a.other, b.other)
}

// needs is what a pod takes from its node.
type needs struct {
	amounts
	// When nodes are ranked, a container that requests no CPU or memory counts as using a little, so
	// that such pods do not all pile up on one node.
	rankedCPU, rankedMemory int64
}

func (n *needs) add(other *needs, sign int64) {
	n.amounts.add(&other.amounts, sign)
	n.rankedCPU += sign * other.rankedCPU
	n.rankedMemory += sign * other.rankedMemory
}

func needsOf(pod *corev1.Pod) needs {
	// While a pod is being resized it holds the larger of its old and new sizes.
	bound := pod.Spec.NodeName != ""
	options := podresource.PodResourcesOptions{UseStatusResources: bound, InPlacePodLevelResourcesVerticalScalingEnabled: bound}
	n := needs{amounts: amountsOf(podresource.PodRequests(pod, options))}
	n.rankedCPU, n.rankedMemory = n.cpu, n.memory
	if podresource.IsPodLevelRequestsSet(pod) {
		return n
	}
	for i := range pod.Spec.Containers {
		requests := pod.Spec.Containers[i].Resources.Requests
		if _, ok := requests[corev1.ResourceCPU]; !ok {
			n.rankedCPU += 100
		}
		if _, ok := requests[corev1.ResourceMemory]; !ok {
			n.rankedMemory += 200 << 20
		}
	}
	return n
}
