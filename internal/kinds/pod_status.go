package kinds

import (
	"fmt"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	netutils "k8s.io/utils/net"
)

func preparePodStatus(p, old *corev1.Pod) {
	p.OwnerReferences = old.OwnerReferences
	s := &p.Status
	// A client that does not know a field must not erase it.
	orValue(&s.QOSClass, old.Status.QOSClass)
	orValue(&s.ObservedGeneration, old.Status.ObservedGeneration)
	for i := range s.Conditions {
		for _, was := range old.Status.Conditions {
			if c := &s.Conditions[i]; c.Type == was.Type && was.ObservedGeneration != 0 {
				orValue(&c.ObservedGeneration, was.ObservedGeneration)
			}
		}
	}
	s.NodeAllocatableResourceClaimStatuses, s.VolumeHealth = nil, nil
	for _, list := range [...][]corev1.ContainerStatus{s.InitContainerStatuses, s.ContainerStatuses, s.EphemeralContainerStatuses} {
		for i := range list {
			for j := range list[i].VolumeMounts {
				drop(&list[i].VolumeMounts[j].VolumeStatus)
			}
		}
	}
}

func checkPodStatus(c Check, p, old *corev1.Pod) {
	checkAnnotationsKept(c.At("metadata", "annotations"), p.Annotations, old.Annotations)
	checkPodAnnotations(c.At("metadata", "annotations"), p.Annotations, &p.Spec)
	c, s := c.At("status"), &p.Status
	for i, condition := range s.Conditions {
		c := c.At("conditions").Index(i)
		checkObservedGeneration(c, condition.ObservedGeneration)
		switch condition.Type {
		case corev1.PodScheduled, corev1.PodReady, corev1.PodInitialized, corev1.ContainersReady, corev1.PodReadyToStartContainers:
		default:
			c.At("Type").LabelKey(string(condition.Type))
		}
	}
	checkObservedGeneration(c, s.ObservedGeneration)
	if s.NominatedNodeName != "" && s.NominatedNodeName != old.Status.NominatedNodeName {
		if c.At("nominatedNodeName").DNSSubdomain(s.NominatedNodeName); p.Spec.NodeName != "" {
			c.At("nominatedNodeName").Forbidden("may not be set on pods that are already bound to a node")
		}
	}
	if s.QOSClass != old.Status.QOSClass {
		c.At("qosClass").Unchanged(s.QOSClass, old.Status.QOSClass)
	}
	checkPodAddresses(c, s)
	checkPodClaimStatuses(c, p)

	find := func(name string) *corev1.Container {
		for container := range allContainers(&p.Spec) {
			if container.Name == name {
				return container
			}
		}
		return nil
	}
	checkList := func(name string, statuses, old []corev1.ContainerStatus, mayRestart func(*corev1.Container, int32) bool) {
		for i := range statuses {
			c, now := c.At(name).Index(i), &statuses[i]
			checkContainerStatus(c, now, find(now.Name), &p.Spec)
			for j := range old {
				if ended := old[j].State.Terminated; old[j].Name == now.Name && ended != nil && now.State.Terminated == nil &&
					!mayRestart(orZero(find(now.Name)), ended.ExitCode) {
					c.At("state").Forbidden("may not be transitioned to non-terminated state")
				}
			}
		}
	}
	restarts := func(container *corev1.Container, code int32) bool { return mayRestart(&p.Spec, container, code) }
	checkList("containerStatuses", s.ContainerStatuses, old.Status.ContainerStatuses, restarts)
	checkList("initContainerStatuses", s.InitContainerStatuses, old.Status.InitContainerStatuses, restarts)
	checkList("ephemeralContainerStatuses", s.EphemeralContainerStatuses, old.Status.EphemeralContainerStatuses,
		func(*corev1.Container, int32) bool { return false })
}

func checkObservedGeneration(c Check, n int64) {
	if n < 0 {
		c.At("observedGeneration").Invalid(n, "must be a non-negative integer")
	}
}

// mayRestart reports whether a container that ended with a code can be started again.
func mayRestart(s *corev1.PodSpec, c *corev1.Container, code int32) bool {
	for other := range lastingContainers(s) {
		for _, rule := range other.RestartPolicyRules {
			codes := orZero(rule.ExitCodes)
			matches := slices.Contains(codes.Values, code) == (codes.Operator == corev1.ContainerRestartRuleOnExitCodesOpIn)
			if rule.Action == corev1.ContainerRestartRuleActionRestartAllContainers || other == c && matches {
				return true
			}
		}
	}
	policy := s.RestartPolicy
	if c.RestartPolicy != nil {
		policy = corev1.RestartPolicy(*c.RestartPolicy)
	}
	return policy == corev1.RestartPolicyAlways || policy == corev1.RestartPolicyOnFailure && code != 0
}

func checkContainerStatus(c Check, s *corev1.ContainerStatus, container *corev1.Container, spec *corev1.PodSpec) {
	if user := orZero(s.User).Linux; user != nil && runsOn(spec, corev1.Windows) {
		c.At("user", "linux").Forbidden("cannot be set for a windows pod")
	} else if user != nil {
		c := c.At("user", "linux")
		inRange(c.At("uid"), user.UID, 0, math.MaxUint32)
		inRange(c.At("gid"), user.GID, 0, math.MaxInt32)
		for i, group := range user.SupplementalGroups {
			inRange(c.At("supplementalGroups").Index(i), group, 0, math.MaxInt32)
		}
	}
	for i, allocated := range s.AllocatedResourcesStatus {
		c := c.At("allocatedResourcesStatus").Index(i)
		if container != nil {
			checkIsAllocated(c.At("name"), allocated.Name, &container.Resources)
		}
		var ids seen[corev1.ResourceID]
		for j, device := range allocated.Resources {
			c := c.At("resources").Index(j)
			oneOf(c.At("health"), device.Health, corev1.ResourceHealthStatusHealthy, corev1.ResourceHealthStatusUnhealthy, corev1.ResourceHealthStatusUnknown)
			c.At("message").MaxBytes(*orZero(device.Message), 1024)
			if ids.again(device.ResourceID) {
				c.At("resourceID").Duplicate(device.ResourceID)
			}
		}
	}
}

func checkIsAllocated(c Check, name corev1.ResourceName, r *corev1.ResourceRequirements) {
	if claim, ok := strings.CutPrefix(string(name), "claim:"); ok {
		if !slices.ContainsFunc(r.Claims, func(use corev1.ResourceClaim) bool { return joinIfBoth(use.Name, "/", use.Request) == claim }) {
			c.Invalid(name, "must match one of the container's resource claims in a format 'claim:<claimName>/<request>' or 'claim:<claimName>' if request is empty")
		}
	} else if _, ok := r.Requests[name]; !ok {
		c.Invalid(name, "must match one of the container's resource requests")
	}
}

func checkPodAddresses(c Check, s *corev1.PodStatus) {
	checkPair := func(c Check, ips []string) {
		for i, ip := range ips {
			c.Index(i).IP(ip)
			c.Index(i).At("ip").WarnIP(ip)
		}
		if len(ips) < 2 {
			return
		}
		dual, err := netutils.IsDualStackIPStrings(ips)
		if err != nil {
			c.Add(field.InternalError(c.path, fmt.Errorf("failed to check for dual stack with error:%w", err)))
		}
		if !dual || len(ips) > 2 {
			c.Invalid(ips, "may specify no more than one IP for each IP family")
		}
	}
	var podIPs, hostIPs []string
	for _, ip := range s.PodIPs {
		podIPs = append(podIPs, ip.IP)
	}
	for _, ip := range s.HostIPs {
		hostIPs = append(hostIPs, ip.IP)
	}
	checkPair(c.At("podIPs"), podIPs)
	checkPair(c.At("hostIPs"), hostIPs)
	if len(hostIPs) > 0 && hostIPs[0] != s.HostIP {
		c.At("hostIPs").Index(0).At("ip").Invalid(hostIPs[0], "must be equal to `hostIP`")
	}
}

func checkPodClaimStatuses(c Check, p *corev1.Pod) {
	var names seen[string]
	for i, status := range p.Status.ResourceClaimStatuses {
		c := c.At("resourceClaimStatuses").Index(i)
		if !slices.ContainsFunc(p.Spec.ResourceClaims, func(claim corev1.PodResourceClaim) bool { return claim.Name == status.Name }) {
			c.At("name").Invalid(status.Name, "must match the name of an entry in `spec.resourceClaims`")
		}
		if names.again(status.Name) {
			c.At("name").Duplicate(status.Name)
		}
		if status.ResourceClaimName != nil {
			c.At("resourceClaimName").DNSSubdomain(*status.ResourceClaimName)
		}
	}
	extended := p.Status.ExtendedResourceClaimStatus
	if extended == nil {
		return
	}
	c = c.At("extendedResourceClaimStatus")
	if len(extended.RequestMappings) == 0 {
		c.At("requestMappings").Required("at least one request mapping is required")
	}
	var mappings seen[[2]string]
	for i, m := range extended.RequestMappings {
		c.At("requestName").DNSLabel(m.RequestName)
		c := c.At("requestMappings").Index(i)
		var owner *corev1.Container
		for container := range lastingContainers(&p.Spec) {
			if container.Name == m.ContainerName {
				owner = container
			}
		}
		if owner == nil {
			c.At("containerName").Invalid(m.ContainerName, "must match the name of an entry in spec.initContainers.name or spec.containers.name")
		} else if _, ok := owner.Resources.Requests[corev1.ResourceName(m.ResourceName)]; !ok {
			c.At("resourceName").Invalid(m.ResourceName, "must match the extended resource name of an entry in "+
				"spec.initContainers.resources.requests or spec.containers.resources.requests")
		}
		if mappings.again([2]string{m.ContainerName, m.RequestName}) {
			c.At("containerName").Duplicate(m.ContainerName)
			c.At("requestName").Duplicate(m.RequestName)
		}
	}
	c.At("resourceClaimName").DNSSubdomain(extended.ResourceClaimName)
}
