package kinds

import (
	"fmt"
	"math"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	resourcehelper "k8s.io/component-helpers/resource"
)

func checkPod(c Check, p, old *corev1.Pod) {
	spec := c.At("spec")
	if old != nil {
		checkAnnotationsKept(c.At("metadata", "annotations"), p.Annotations, old.Annotations)
		if p.Generation == old.Generation {
			// The spec is the one that was stored, and so is valid.
			checkPodAnnotations(c.At("metadata", "annotations"), p.Annotations, &p.Spec)
			return
		}
		checkPodItself(c, p)
		checkPodSpecUpdate(spec, &p.Spec, &old.Spec)
		return
	}
	checkPodItself(c, p)
	if len(p.Spec.EphemeralContainers) > 0 {
		spec.At("ephemeralContainers").Forbidden("cannot be set on create")
	}
	if p.Spec.NodeName != "" && len(p.Spec.SchedulingGates) > 0 {
		spec.At("nodeName").Forbidden("cannot be set until all schedulingGates have been cleared")
	}
	checkProfilesMatchAnnotations(spec, &p.Spec, p.Annotations)
	if strings.Contains(p.Name, ".") || len(p.Name) > validation.DNS1123LabelMaxLength {
		c.At("metadata", "name").Warn("this is used in the Pod's hostname, which can result in surprising behavior; "+
			"a DNS label is recommended: %v", validation.IsDNS1123Label(p.Name))
	}
	warnPod(c, &p.ObjectMeta, &p.Spec, false)
}

// checkPodItself has the rules of every write to a pod's spec, some of which a template is spared.
func checkPodItself(c Check, p *corev1.Pod) {
	checkPodAnnotations(c.At("metadata", "annotations"), p.Annotations, &p.Spec)
	c = c.At("spec")
	checkPodSpec(c, &p.Spec, p)
	for i := range p.Spec.Volumes {
		for j, source := range orZero(p.Spec.Volumes[i].Projected).Sources {
			if source.ServiceAccountToken != nil && p.Spec.ServiceAccountName == "" {
				c.At("volumes").Index(i).At("projected", "sources").Index(j).At("serviceAccountToken").
					Forbidden("must not be specified when serviceAccountName is not set")
			}
		}
	}
}

// podScope is what the parts of a pod's spec are checked against.
type podScope struct {
	*corev1.PodSpec
	// pod is nil for a template.
	pod *corev1.Pod
	// volumes are the valid ones, by name.
	volumes map[string]*corev1.VolumeSource
}

func checkPodSpec(c Check, s *corev1.PodSpec, pod *corev1.Pod) {
	scope := &podScope{PodSpec: s, pod: pod}
	scope.checkVolumes(c.At("volumes"))
	scope.checkContainers(c)
	checkPodClaims(c.At("resourceClaims"), s.ResourceClaims, pod)
	if s.Resources != nil {
		checkPodLevelResources(c, s)
	}
	if s.Overhead != nil {
		checkResourceList(c.At("overhead"), s.Overhead)
	}
	requiredOneOf(c.At("restartPolicy"), s.RestartPolicy, corev1.RestartPolicyAlways, corev1.RestartPolicyOnFailure, corev1.RestartPolicyNever)
	if s.ActiveDeadlineSeconds != nil {
		inRange(c.At("activeDeadlineSeconds"), *s.ActiveDeadlineSeconds, 1, math.MaxInt32)
	}
	for _, f := range [...][2]string{{"serviceAccountName", s.ServiceAccountName}, {"nodeName", s.NodeName}, {"priorityClassName", s.PriorityClassName}} {
		if f[1] != "" {
			c.At(f[0]).DNSSubdomain(f[1])
		}
	}
	if s.RuntimeClassName != nil {
		c.At("runtimeClassName").DNSSubdomain(*s.RuntimeClassName)
	}
	for i, gate := range s.ReadinessGates {
		c.At("readinessGates").Index(i).At("conditionType").LabelKey(string(gate.ConditionType))
	}
	checkPodDNS(c, s)
	checkPodHostname(c, s)
	checkPodScheduling(c, s)
	checkPodSecurity(c, s)
}

func checkPodClaims(c Check, claims []corev1.PodResourceClaim, pod *corev1.Pod) {
	if _, static := orZero(pod).Annotations[corev1.MirrorPodAnnotationKey]; static && len(claims) > 0 {
		c.Forbidden("static pods do not support resource claims")
	}
	var names seen[string]
	for i, claim := range claims {
		c := c.Index(i)
		switch name := c.At("name"); {
		case !name.NotEmpty(claim.Name):
		case names.again(claim.Name):
			name.Duplicate(claim.Name)
		default:
			name.DNSLabel(claim.Name)
		}
		switch countSet(claim.ResourceClaimName != nil, claim.ResourceClaimTemplateName != nil) {
		case 0:
			c.Invalid(claim, "must specify one of: `resourceClaimName`, `resourceClaimTemplateName`")
		case 2:
			c.Invalid(claim, "at most one of `resourceClaimName` or `resourceClaimTemplateName` may be specified")
		}
		if claim.ResourceClaimName != nil {
			c.At("resourceClaimName").DNSSubdomain(*claim.ResourceClaimName)
		}
		if claim.ResourceClaimTemplateName != nil {
			c.At("resourceClaimTemplateName").DNSSubdomain(*claim.ResourceClaimTemplateName)
		}
	}
}

func checkPodLevelResources(spec Check, s *corev1.PodSpec) {
	c, r := spec.At("resources"), s.Resources
	if runsOn(s, corev1.Windows) {
		c.Forbidden("may not be set for a windows pod")
		return
	}
	if r.Claims != nil {
		c.At("claims").Forbidden("claims may not be set for Resources at pod-level")
	}
	checkResources(c, r, s.ResourceClaims, func(c Check, name corev1.ResourceName) {
		if checkResourceName(c, name) && !resourcehelper.IsSupportedPodLevelResource(name) {
			oneOf(c, name, corev1.ResourceCPU, corev1.ResourceHugePagesPrefix, corev1.ResourceMemory)
		}
	})
	requests, limits := containerTotals(s)
	for name, total := range requests {
		if q, ok := r.Requests[name]; ok && compare(total, q) > 0 {
			c.At("requests").Key(string(name)).Invalidf(q.String(), "must be greater than or equal to aggregate container requests of %s", total.String())
		}
	}
	for name, total := range limits {
		if q, ok := r.Limits[name]; ok && isHugePages(name) && compare(total, q) > 0 {
			c.At("limits").Key(string(name)).Invalidf(q.String(), "must be greater than or equal to aggregate container limits of %s", total.String())
		}
	}
	for i := range s.Containers {
		for name, limit := range s.Containers[i].Resources.Limits {
			if q, ok := r.Limits[name]; ok && compare(limit, q) > 0 {
				c.At("containers").Index(i).Key(string(name)).At("limits").
					Invalidf(limit.String(), "must be less than or equal to pod limits of %s", q.String())
			}
		}
	}
}

func checkPodDNS(c Check, s *corev1.PodSpec) {
	const mostServers, mostSearches, mostSearchBytes = 3, 32, 2048
	requiredOneOf(c.At("dnsPolicy"), s.DNSPolicy, corev1.DNSClusterFirstWithHostNet, corev1.DNSClusterFirst, corev1.DNSDefault, corev1.DNSNone)
	c, config := c.At("dnsConfig"), s.DNSConfig
	if s.DNSPolicy == corev1.DNSNone && config == nil {
		c.Required("must provide `dnsConfig` when `dnsPolicy` is None")
	}
	if config == nil {
		return
	}
	if s.DNSPolicy == corev1.DNSNone && len(config.Nameservers) == 0 {
		c.At("nameservers").Required("must provide at least one DNS nameserver when `dnsPolicy` is None")
		return
	}
	if len(config.Nameservers) > mostServers {
		c.At("nameservers").Invalidf(config.Nameservers, "must not have more than %d nameservers", mostServers)
	}
	for i, server := range config.Nameservers {
		c.At("nameservers").Index(i).IP(server)
	}
	if len(config.Searches) > mostSearches {
		c.At("searches").Invalidf(config.Searches, "must not have more than %d search paths", mostSearches)
	}
	if len(strings.Join(config.Searches, " ")) > mostSearchBytes {
		c.At("searches").Invalidf(config.Searches, "must not have more than %d characters (including spaces) in the search list", mostSearchBytes)
	}
	for i, search := range config.Searches {
		if name := strings.TrimSuffix(search, "."); search != "." {
			c.At("searches").Index(i).Problems(name, validation.IsDNS1123SubdomainWithUnderscore(name))
		}
	}
	for i, option := range config.Options {
		if option.Name == "" {
			c.At("options").Index(i).Required("must not be empty")
		}
	}
}

func checkPodHostname(c Check, s *corev1.PodSpec) {
	if s.Hostname != "" {
		c.At("hostname").DNSLabel(s.Hostname)
	}
	if s.Subdomain != "" {
		c.At("subdomain").DNSLabel(s.Subdomain)
	}
	if s.HostnameOverride != nil {
		c := c.At("hostnameOverride")
		if isTrue(s.SetHostnameAsFQDN) {
			c.Forbidden("may not be specified when setHostnameAsFQDN is true")
		}
		if s.HostNetwork {
			c.Forbidden("may not be specified when hostNetwork is true")
		}
		c.MaxBytes(*s.HostnameOverride, 64)
		c.DNSSubdomain(*s.HostnameOverride)
	}
	for i, alias := range s.HostAliases {
		c := c.At("hostAliases").Index(i)
		c.At("ip").IP(alias.IP)
		for j, name := range alias.Hostnames {
			c.At("hostnames").Index(j).DNSSubdomain(name)
		}
	}
}

// containerLists are the names of a spec's three lists of containers.
const (
	initList      = "initContainers"
	regularList   = "containers"
	ephemeralList = "ephemeralContainers"
)

// eachContainer visits the containers of the spec that c is at.
func eachContainer(c Check, s *corev1.PodSpec, visit func(c Check, list string, container *corev1.Container)) {
	for i := range s.InitContainers {
		visit(c.At(initList).Index(i), initList, &s.InitContainers[i])
	}
	for i := range s.Containers {
		visit(c.At(regularList).Index(i), regularList, &s.Containers[i])
	}
	for i := range s.EphemeralContainers {
		visit(c.At(ephemeralList).Index(i), ephemeralList, (*corev1.Container)(&s.EphemeralContainers[i].EphemeralContainerCommon))
	}
}

func hostSocket(p *corev1.ContainerPort) string {
	return fmt.Sprintf("%s/%s/%d", p.Protocol, p.HostIP, p.HostPort)
}
