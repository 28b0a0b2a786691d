// Package translate turns what a pod asks for into what a container runtime is told. It changes
// nothing on the machine.
package translate

import (
	"fmt"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/proa-project/proa/internal/pods"
)

const (
	cpuPeriod          = 100_000 // microseconds
	leastQuota         = 1_000
	leastShares        = 2
	mostShares         = 262_144
	guaranteedOOMScore = -997
	bestEffortOOMScore = 1000
	nodeCriticalClass  = "system-node-critical"
)

// ContainerResources returns the limits of one container on a node of the given capacity.
func ContainerResources(pod *corev1.Pod, c *corev1.Container, capacity corev1.ResourceList) *runtimeapi.LinuxContainerResources {
	limits := Limits(pod.Spec.Resources, c.Resources.Limits)
	request, requested := c.Resources.Requests[corev1.ResourceCPU]
	if !requested {
		request = limits[corev1.ResourceCPU]
	}
	r := cgroupLimits(request.MilliValue(), limits, capacity)
	r.OomScoreAdj = oomScore(pod, c, capacity.Memory().Value())
	return r
}

// Limits returns a container's own limits, and those of its pod, which may be nil, where it has none.
func Limits(pod *corev1.ResourceRequirements, own corev1.ResourceList) corev1.ResourceList {
	limits := corev1.ResourceList{}
	if pod != nil {
		maps.Copy(limits, pod.Limits.DeepCopy())
	}
	for name, limit := range own {
		if !limit.IsZero() {
			limits[name] = limit
		}
	}
	return limits
}

// PodResources returns the limits of a pod as a whole. One container without a limit lifts the pod's.
func PodResources(pod *corev1.Pod, capacity corev1.ResourceList) *runtimeapi.LinuxContainerResources {
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	return cgroupLimits(requests.Cpu().MilliValue(), PodLimits(pod), capacity)
}

// PodLimits returns the limits that hold for a pod as a whole.
func PodLimits(pod *corev1.Pod) corev1.ResourceList {
	limits := resourcehelper.PodLimits(pod, resourcehelper.PodResourcesOptions{})
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		if pod.Spec.Resources != nil && has(pod.Spec.Resources.Limits, name) {
			continue
		}
		for c := range pods.Containers(pod) {
			if !has(c.Resources.Limits, name) {
				delete(limits, name)
			}
		}
	}
	return limits
}

func has(list corev1.ResourceList, name corev1.ResourceName) bool {
	amount := list[name]
	return !amount.IsZero()
}

func cgroupLimits(milliCPU int64, limits, capacity corev1.ResourceList) *runtimeapi.LinuxContainerResources {
	r := &runtimeapi.LinuxContainerResources{
		CpuPeriod:          cpuPeriod,
		CpuShares:          min(max(milliCPU*1024/1000, leastShares), mostShares),
		MemoryLimitInBytes: limits.Memory().Value(),
	}
	r.MemorySwapLimitInBytes = r.MemoryLimitInBytes // memory and swap together, so no swap
	if limit := limits.Cpu().MilliValue(); limit > 0 {
		r.CpuQuota = max(limit*cpuPeriod/1000, leastQuota)
	}
	for name := range capacity {
		text, huge := strings.CutPrefix(string(name), corev1.ResourceHugePagesPrefix)
		if !huge || !has(capacity, name) {
			continue
		}
		if size, err := resource.ParseQuantity(text); err == nil {
			limit := limits[name]
			r.HugepageLimits = append(r.HugepageLimits, &runtimeapi.HugepageLimit{PageSize: pageName(size.Value()), Limit: uint64(limit.Value())})
		}
	}
	return r
}

// pageName is the kernel's name for a size of huge page.
func pageName(bytes int64) string {
	switch {
	case bytes >= 1<<30:
		return fmt.Sprintf("%dGB", bytes>>30)
	case bytes >= 1<<20:
		return fmt.Sprintf("%dMB", bytes>>20)
	}
	return fmt.Sprintf("%dKB", bytes>>10)
}

// oomScore has the kernel kill first those that reserved the least memory.
func oomScore(pod *corev1.Pod, c *corev1.Container, capacity int64) int64 {
	switch {
	case pod.Status.QOSClass == corev1.PodQOSGuaranteed || pod.Spec.PriorityClassName == nodeCriticalClass:
		return guaranteedOOMScore
	case pod.Status.QOSClass == corev1.PodQOSBestEffort || capacity == 0:
		return bestEffortOOMScore
	}
	request := c.Resources.Requests.Memory().Value()
	if pods.Sidecar(c) && isInit(pod, c.Name) { // it must not go before the containers that it serves
		least := pod.Spec.Containers[0].Resources.Requests.Memory().Value()
		for i := range pod.Spec.Containers {
			least = min(least, pod.Spec.Containers[i].Resources.Requests.Memory().Value())
		}
		request = max(request, least)
	}
	if pod.Spec.Resources != nil && has(pod.Spec.Resources.Requests, corev1.ResourceMemory) {
		assigned := resourcehelper.AggregateContainerRequests(pod, resourcehelper.PodResourcesOptions{})
		spare := pod.Spec.Resources.Requests.Memory().Value() - assigned.Memory().Value()
		request += spare / int64(len(pod.Spec.Containers)+len(pod.Spec.InitContainers))
	}
	return min(max(1000-1000*request/capacity, 1000+guaranteedOOMScore), bestEffortOOMScore-1)
}

func isInit(pod *corev1.Pod, name string) bool {
	for i := range pod.Spec.InitContainers {
		if pod.Spec.InitContainers[i].Name == name {
			return true
		}
	}
	return false
}
