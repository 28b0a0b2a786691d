package kinds

import (
	"iter"
	"strings"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
)

// lastingContainers are a pod's init containers and regular ones: all but the ephemeral.
func lastingContainers(s *corev1.PodSpec) iter.Seq[*corev1.Container] {
	return func(yield func(*corev1.Container) bool) {
		for _, list := range [...][]corev1.Container{s.InitContainers, s.Containers} {
			for i := range list {
				if !yield(&list[i]) {
					return
				}
			}
		}
	}
}

func allContainers(s *corev1.PodSpec) iter.Seq[*corev1.Container] {
	return func(yield func(*corev1.Container) bool) {
		for c := range lastingContainers(s) {
			if !yield(c) {
				return
			}
		}
		for i := range s.EphemeralContainers {
			if !yield((*corev1.Container)(&s.EphemeralContainers[i].EphemeralContainerCommon)) {
				return
			}
		}
	}
}

// defaultPod adds what a template does not get, so that a change to these defaults rolls no workload.
func defaultPod(p *corev1.Pod) {
	s := &p.Spec
	for c := range lastingContainers(s) {
		for name, limit := range c.Resources.Limits {
			if _, ok := c.Resources.Requests[name]; !ok {
				setResource(&c.Resources.Requests, name, limit)
			}
		}
		for i := range c.Ports {
			if s.HostNetwork {
				orValue(&c.Ports[i].HostPort, c.Ports[i].ContainerPort)
			}
		}
	}
	orDefault(&s.EnableServiceLinks, corev1.DefaultEnableServiceLinks)
	defaultPodSpec(s)
	if *s.TerminationGracePeriodSeconds < 0 {
		s.TerminationGracePeriodSeconds = new(int64(1))
	}
	defaultPodStatus(&p.Status)
}

func defaultPodStatus(s *corev1.PodStatus) {
	// Older clients know only the single field, so it wins where the two disagree.
	if s.PodIP != "" && (len(s.PodIPs) == 0 || s.PodIPs[0].IP != s.PodIP) {
		s.PodIPs = []corev1.PodIP{{IP: s.PodIP}}
	} else if len(s.PodIPs) > 0 {
		s.PodIP = s.PodIPs[0].IP
	}
	roundUp(s.AllocatedResources)
	roundUpRequirements(s.Resources)
	for _, list := range [...][]corev1.ContainerStatus{s.InitContainerStatuses, s.ContainerStatuses, s.EphemeralContainerStatuses} {
		for i := range list {
			roundUp(list[i].AllocatedResources)
			roundUpRequirements(list[i].Resources)
		}
	}
}

func roundUpRequirements(r *corev1.ResourceRequirements) {
	if r != nil {
		roundUp(r.Limits, r.Requests)
	}
}

func defaultPodSpec(s *corev1.PodSpec) {
	aliasServiceAccount(s)
	orValue(&s.DNSPolicy, corev1.DNSClusterFirst)
	orValue(&s.RestartPolicy, corev1.RestartPolicyAlways)
	orValue(&s.SchedulerName, corev1.DefaultSchedulerName)
	orDefault(&s.SecurityContext, corev1.PodSecurityContext{})
	orDefault(&s.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
	for c := range allContainers(s) {
		defaultContainer(c)
	}
	for i := range s.Volumes {
		defaultVolume(&s.Volumes[i].VolumeSource)
	}
	roundUp(s.Overhead)
	roundUpRequirements(s.Resources)
}

func aliasServiceAccount(s *corev1.PodSpec) {
	orValue(&s.ServiceAccountName, s.DeprecatedServiceAccount)
	if s.DeprecatedServiceAccount != s.ServiceAccountName {
		s.DeprecatedServiceAccount = s.ServiceAccountName
	}
}

func defaultContainer(c *corev1.Container) {
	if c.ImagePullPolicy == "" {
		c.ImagePullPolicy = pullPolicyFor(c.Image)
	}
	orValue(&c.TerminationMessagePath, corev1.TerminationMessagePathDefault)
	orValue(&c.TerminationMessagePolicy, corev1.TerminationMessageReadFile)
	for i := range c.Ports {
		orValue(&c.Ports[i].Protocol, corev1.ProtocolTCP)
	}
	for i := range c.Env {
		if from := c.Env[i].ValueFrom; from != nil {
			defaultFieldRef(from.FieldRef)
			if from.FileKeyRef != nil {
				orDefault(&from.FileKeyRef.Optional, false)
			}
		}
	}
	roundUpRequirements(&c.Resources)
	for _, p := range probesOf(c) {
		if p == nil {
			continue
		}
		orValue(&p.TimeoutSeconds, 1)
		orValue(&p.PeriodSeconds, 10)
		orValue(&p.SuccessThreshold, 1)
		orValue(&p.FailureThreshold, 3)
		if p.GRPC != nil {
			orDefault(&p.GRPC.Service, "")
		}
	}
	for _, get := range httpGetsOf(c) {
		if get != nil {
			orValue(&get.Path, "/")
			orValue(&get.Scheme, corev1.URISchemeHTTP)
		}
	}
}

func probesOf(c *corev1.Container) [3]*corev1.Probe {
	return [...]*corev1.Probe{c.LivenessProbe, c.ReadinessProbe, c.StartupProbe}
}

func httpGetsOf(c *corev1.Container) (gets [5]*corev1.HTTPGetAction) {
	for i, p := range probesOf(c) {
		gets[i] = orZero(p).HTTPGet
	}
	if hooks := c.Lifecycle; hooks != nil {
		gets[3], gets[4] = orZero(hooks.PostStart).HTTPGet, orZero(hooks.PreStop).HTTPGet
	}
	return gets
}

func defaultFieldRef(ref *corev1.ObjectFieldSelector) {
	if ref != nil {
		orValue(&ref.APIVersion, "v1")
	}
}

// pullPolicyFor is Always for a well-formed reference whose tag is, or defaults to, latest.
func pullPolicyFor(image string) corev1.PullPolicy {
	name, _, hasDigest := strings.Cut(image, "@")
	_, tag, hasTag := strings.Cut(name[strings.LastIndexByte(name, '/')+1:], ":")
	if tag != "latest" && (hasTag || hasDigest) {
		return corev1.PullIfNotPresent
	}
	if _, err := reference.ParseNormalizedNamed(image); err != nil {
		return corev1.PullIfNotPresent
	}
	return corev1.PullAlways
}

func hasPodLevelResources(s *corev1.PodSpec) bool {
	return s.Resources != nil && len(s.Resources.Requests)+len(s.Resources.Limits) > 0
}

// containerTotals are the most that a pod's containers ask for at any one time.
func containerTotals(s *corev1.PodSpec) (requests, limits corev1.ResourceList) {
	p := (&corev1.Pod{Spec: corev1.PodSpec{InitContainers: s.InitContainers, Containers: s.Containers}}).DeepCopy()
	var options resourcehelper.PodResourcesOptions
	return resourcehelper.AggregateContainerRequests(p, options), resourcehelper.AggregateContainerLimits(p, options)
}

// defaultPodLevelResources runs after admission, which may have given the containers resources.
func defaultPodLevelResources(s *corev1.PodSpec) {
	if !hasPodLevelResources(s) {
		return
	}
	r := s.Resources
	requests, limits := containerTotals(s)
	fill := func(to *corev1.ResourceList, from corev1.ResourceList, wanted func(corev1.ResourceName) bool) {
		for name, q := range from {
			if _, ok := (*to)[name]; !ok && resourcehelper.IsSupportedPodLevelResource(name) && wanted(name) {
				setResource(to, name, q)
			}
		}
	}
	fill(&r.Limits, limits, func(name corev1.ResourceName) bool {
		_, requested := r.Requests[name]
		return isHugePages(name) && !requested
	})
	fill(&r.Requests, requests, canOvercommit)
	fill(&r.Requests, r.Limits, func(corev1.ResourceName) bool { return true })
	for name, total := range limits {
		if request := r.Requests[name]; compare(request, total) > 0 {
			limits[name] = request
		}
	}
	fill(&r.Limits, limits, func(name corev1.ResourceName) bool {
		for c := range lastingContainers(s) {
			if _, limited := c.Resources.Limits[name]; !limited {
				return false
			}
		}
		return canOvercommit(name)
	})
}

// dropDisabledPodFields clears the fields of features that are off by default.
func dropDisabledPodFields(s *corev1.PodSpec) {
	drop(&s.SchedulingGroup)
	if s.EvictionResponders != nil {
		s.EvictionResponders = nil
	}
	for c := range allContainers(s) {
		for i := range c.VolumeMounts {
			if m := &c.VolumeMounts[i]; m.BindMountOptions != nil {
				m.BindMountOptions = nil
			}
		}
		for _, p := range probesOf(c) {
			if p != nil && p.GRPC != nil {
				drop(&p.GRPC.Mode)
			}
		}
		for _, get := range httpGetsOf(c) {
			if get != nil {
				drop(&get.Protocol)
			}
		}
		if c.Lifecycle != nil && c.Lifecycle.StopSignal != nil {
			if c.Lifecycle.StopSignal = nil; *c.Lifecycle == (corev1.Lifecycle{}) {
				c.Lifecycle = nil
			}
		}
	}
	for i := range s.Volumes {
		dropDisabledVolumeFields(&s.Volumes[i].VolumeSource)
	}
}
