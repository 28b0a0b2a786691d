package kinds

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	netutils "k8s.io/utils/net"
	"k8s.io/utils/ptr"
)

func checkService(c Check, svc, old *corev1.Service) {
	s, spec := &svc.Spec, c.At("spec")
	mode, hasMode := svc.Annotations[corev1.AnnotationTopologyMode]
	if hints, ok := svc.Annotations[corev1.DeprecatedAnnotationTopologyAwareHints]; ok && hasMode && mode != hints {
		c.At("metadata", "annotations").Key(corev1.AnnotationTopologyMode).
			Invalidf(mode, "must match annotations[%s] when both are specified", corev1.DeprecatedAnnotationTopologyAwareHints)
	}
	requiredOneOf(spec.At("type"), s.Type,
		corev1.ServiceTypeClusterIP, corev1.ServiceTypeExternalName, corev1.ServiceTypeLoadBalancer, corev1.ServiceTypeNodePort)
	if hasNodePorts(s) && isHeadless(s) {
		spec.At("clusterIPs").Index(0).Invalidf(s.ClusterIPs[0], "may not be set to 'None' for %s services", s.Type)
	}
	if hasClusterIP(s) {
		CheckServiceAddresses(c, svc)
	} else {
		checkExternalName(spec, s)
	}
	checkServicePorts(spec.At("ports"), s)
	spec.At("selector").Labels(s.Selector)
	checkSessionAffinity(spec, s)
	for i, ip := range s.ExternalIPs {
		c, before := spec.At("externalIPs").Index(i), c.Errors()
		if c.IP(ip); c.Errors() == before {
			checkEndpointIP(c, ip)
		}
	}
	checkBalancerFields(c, svc)
	checkTrafficPolicies(spec, s)
	if old != nil {
		checkServiceUpdate(spec, s, &old.Spec)
	}
	warnService(c, svc)
}

func checkExternalName(c Check, s *corev1.ServiceSpec) {
	const why = "may not be set for ExternalName services"
	if len(s.ClusterIPs) > 0 {
		c.At("clusterIPs").Forbidden(why)
	}
	if len(s.IPFamilies) > 0 {
		c.At("ipFamilies").Forbidden(why)
	}
	if s.IPFamilyPolicy != nil {
		c.At("ipFamilyPolicy").Forbidden(why)
	}
	if name := strings.TrimSuffix(s.ExternalName, "."); c.At("externalName").NotEmpty(name) {
		c.At("externalName").DNSSubdomain(name)
	}
}

// CheckServiceAddresses validates a Service's cluster IPs and families. It is part of the kind's
// validation, and is exported because addresses can be allocated only once it has passed.
func CheckServiceAddresses(c Check, svc *corev1.Service) {
	s, c := &svc.Spec, c.At("spec")
	ips := c.At("clusterIPs")
	switch {
	case s.ClusterIP != "" && len(s.ClusterIPs) == 0:
		ips.Required("")
	case s.ClusterIP != "" && s.ClusterIPs[0] != s.ClusterIP:
		ips.Invalid(s.ClusterIPs, "first value must match `clusterIP`")
	case s.ClusterIP == "" && len(s.ClusterIPs) > 0:
		ips.Invalid(s.ClusterIPs, "must be empty when `clusterIP` is not specified")
	}
	var families seen[corev1.IPFamily]
	for i, family := range s.IPFamilies {
		oneOf(c.At("ipFamilies").Index(i), family, corev1.IPv4Protocol, corev1.IPv6Protocol)
		if families.again(family) {
			c.At("ipFamilies").Index(i).Duplicate(family)
		}
	}
	optionalOneOf(c.At("ipFamilyPolicy"), s.IPFamilyPolicy,
		corev1.IPFamilyPolicyPreferDualStack, corev1.IPFamilyPolicyRequireDualStack, corev1.IPFamilyPolicySingleStack)

	before := c.Errors()
	for i, ip := range s.ClusterIPs {
		if ip != corev1.ClusterIPNone || s.ClusterIPs[0] != corev1.ClusterIPNone {
			ips.Index(i).IP(ip)
		} else if len(s.ClusterIPs) > 1 {
			ips.Invalid(s.ClusterIPs, "'None' must be the first and only value")
		}
	}
	wellFormed := c.Errors() == before
	if len(s.ClusterIPs) > 2 {
		ips.Invalid(s.ClusterIPs, "may only hold up to 2 values")
	}
	if !wellFormed || isHeadless(s) {
		return
	}
	if dual, _ := netutils.IsDualStackIPStrings(s.ClusterIPs); len(s.ClusterIPs) > 1 && !dual {
		ips.Invalid(s.ClusterIPs, "may specify no more than one IP for each IP family")
	}
	for i, ip := range s.ClusterIPs[:min(len(s.ClusterIPs), len(s.IPFamilies))] {
		family, v6 := s.IPFamilies[i], netutils.IsIPv6String(ip)
		if family == corev1.IPv4Protocol && v6 || family == corev1.IPv6Protocol && !v6 {
			ips.Index(i).Invalidf(ip, "expected an %s value as indicated by `ipFamilies[%d]`", family, i)
		}
	}
}

func checkServicePorts(c Check, s *corev1.ServiceSpec) {
	if len(s.Ports) == 0 && !isHeadless(s) && hasClusterIP(s) {
		c.Required("")
	}
	type socket struct {
		protocol corev1.Protocol
		port     int32
	}
	var names seen[string]
	var ports, nodePorts seen[socket]
	for i, p := range s.Ports {
		c := c.Index(i)
		if p.Name != "" {
			c.At("name").DNSLabel(p.Name)
			if names.again(p.Name) {
				c.At("name").Duplicate(p.Name)
			}
		} else if len(s.Ports) > 1 {
			c.At("name").Required("")
		}
		c.At("port").Port(p.Port)
		checkPortProtocol(c.At("protocol"), p.Protocol)
		c.At("targetPort").PortOrName(p.TargetPort)
		if p.AppProtocol != nil {
			c.At("appProtocol").LabelKey(*p.AppProtocol)
		}
		if p.NodePort != 0 && s.Type == corev1.ServiceTypeClusterIP {
			c.At("nodePort").Forbidden("may not be used when `type` is 'ClusterIP'")
		}
		if p.NodePort != 0 && nodePorts.again(socket{p.Protocol, p.NodePort}) {
			c.At("nodePort").Duplicate(p.NodePort)
		}
		if ports.again(socket{p.Protocol, p.Port}) {
			c.Duplicate(corev1.ServicePort{Protocol: p.Protocol, Port: p.Port})
		}
	}
}

func checkSessionAffinity(c Check, s *corev1.ServiceSpec) {
	const day = 86400
	requiredOneOf(c.At("sessionAffinity"), s.SessionAffinity, corev1.ServiceAffinityClientIP, corev1.ServiceAffinityNone)
	if s.SessionAffinity != corev1.ServiceAffinityClientIP {
		return
	}
	if timeout := ptr.Deref(orZero(orZero(s.SessionAffinityConfig).ClientIP).TimeoutSeconds, 0); timeout <= 0 || timeout > day {
		c.At("sessionAffinityConfig", "clientIP", "timeoutSeconds").Invalidf(timeout, "must be greater than 0 and less than %d", day)
	}
}

func checkBalancerFields(c Check, svc *corev1.Service) {
	const onlyBalanced = "may only be used when `type` is 'LoadBalancer'"
	s, spec := &svc.Spec, c.At("spec")
	if ranges := s.LoadBalancerSourceRanges; len(ranges) > 0 {
		c := spec.At("LoadBalancerSourceRanges")
		if !isBalanced(s) {
			c.Forbidden(onlyBalanced)
		}
		for i, cidr := range ranges {
			c.Index(i).CIDR(strings.TrimSpace(cidr))
		}
	} else if text, ok := svc.Annotations[corev1.AnnotationLoadBalancerSourceRangesKey]; ok {
		c := c.At("metadata", "annotations").Key(corev1.AnnotationLoadBalancerSourceRangesKey)
		if !isBalanced(s) {
			c.Forbidden(onlyBalanced)
		}
		if text = strings.TrimSpace(text); text != "" {
			for cidr := range strings.SplitSeq(text, ",") {
				c.CIDR(strings.TrimSpace(cidr))
			}
		}
	}
	if s.AllocateLoadBalancerNodePorts != nil && !isBalanced(s) {
		spec.At("allocateLoadBalancerNodePorts").Forbidden(onlyBalanced)
	}
	if s.LoadBalancerClass != nil && isBalanced(s) {
		spec.At("loadBalancerClass").LabelKey(*s.LoadBalancerClass)
	} else if s.LoadBalancerClass != nil {
		spec.At("loadBalancerClass").Forbidden(onlyBalanced)
	}
}

func checkTrafficPolicies(c Check, s *corev1.ServiceSpec) {
	if external := c.At("externalTrafficPolicy"); isExposed(s) {
		requiredOneOf(external, s.ExternalTrafficPolicy, corev1.ServiceExternalTrafficPolicyCluster, corev1.ServiceExternalTrafficPolicyLocal)
	} else if s.ExternalTrafficPolicy != "" {
		external.Invalid(s.ExternalTrafficPolicy, "may only be set for externally-accessible services")
	}
	switch port := c.At("healthCheckNodePort"); {
	case hasHealthCheckPort(s) && s.HealthCheckNodePort == 0:
		port.Required("")
	case hasHealthCheckPort(s):
		port.Port(s.HealthCheckNodePort)
	case s.HealthCheckNodePort != 0:
		port.Invalid(s.HealthCheckNodePort, "may only be set when `type` is 'LoadBalancer' and `externalTrafficPolicy` is 'Local'")
	}
	optionalOneOf(c.At("internalTrafficPolicy"), s.InternalTrafficPolicy,
		corev1.ServiceInternalTrafficPolicyCluster, corev1.ServiceInternalTrafficPolicyLocal)
	optionalOneOf(c.At("trafficDistribution"), s.TrafficDistribution, "PreferClose",
		corev1.ServiceTrafficDistributionPreferSameZone, corev1.ServiceTrafficDistributionPreferSameNode)
}

func checkServiceUpdate(c Check, s, old *corev1.ServiceSpec) {
	const setOnce = "may not change once set"
	if isBalanced(s) && isBalanced(old) && !ptr.Equal(s.LoadBalancerClass, old.LoadBalancerClass) {
		c.At("loadBalancerClass").Invalid(s.LoadBalancerClass, setOnce)
	}
	if hasHealthCheckPort(s) && hasHealthCheckPort(old) && s.HealthCheckNodePort != old.HealthCheckNodePort {
		c.At("healthCheckNodePort").Forbidden("field is immutable")
	}
	if !hasClusterIP(s) || !hasClusterIP(old) || isHeadless(s) && isHeadless(old) {
		return
	}
	single := ptr.Deref(s.IPFamilyPolicy, "") == corev1.IPFamilyPolicySingleStack
	checkPrimaryKept(c, "clusterIPs", "clusterIP", s.ClusterIPs, old.ClusterIPs, single, s.IPFamilyPolicy)
	if isHeadless(s) == isHeadless(old) {
		checkPrimaryKept(c, "ipFamilies", "ipFamily", s.IPFamilies, old.IPFamilies, single, s.IPFamilyPolicy)
	}
}

// checkPrimaryKept lets a service gain or lose its second address or family, and change neither.
func checkPrimaryKept[S ~string](c Check, list, item string, values, old []S, single bool, policy *corev1.IPFamilyPolicy) {
	for i := range min(len(values), len(old)) {
		if values[i] != old[i] {
			c.At(list).Index(i).Invalid(values, "may not change once set")
		}
	}
	if len(values) == 0 && len(old) > 0 {
		c.At(list).Index(0).Invalidf(values, "primary %s can not be unset", item)
	} else if len(values) == 1 && len(old) > 1 && !single {
		c.At("ipFamilyPolicy").Invalidf(policy, "must be set to 'SingleStack' when releasing the secondary %s", item)
	}
}

func warnService(c Check, svc *corev1.Service) {
	s, spec := &svc.Spec, c.At("spec")
	if _, ok := svc.Annotations[corev1.DeprecatedAnnotationTopologyAwareHints]; ok {
		c.Warn("annotation %s is deprecated, please use %s instead", corev1.DeprecatedAnnotationTopologyAwareHints, corev1.AnnotationTopologyMode)
	}
	if isHeadless(s) {
		if s.LoadBalancerIP != "" {
			c.Warn("spec.loadBalancerIP is ignored for headless services")
		}
		if len(s.ExternalIPs) > 0 {
			c.Warn("spec.externalIPs is ignored for headless services")
		}
		if s.SessionAffinity != corev1.ServiceAffinityNone {
			c.Warn("spec.SessionAffinity is ignored for headless services")
		}
	} else {
		for i, ip := range s.ClusterIPs {
			spec.At("clusterIPs").Index(i).WarnIP(ip)
		}
	}
	if len(s.ExternalIPs) > 0 && !isHeadless(s) {
		c.Warn("spec.externalIPs is deprecated and may no longer be implemented in some clusters")
	}
	for i, ip := range s.ExternalIPs {
		spec.At("externalIPs").Index(i).WarnIP(ip)
	}
	if s.LoadBalancerIP != "" {
		spec.At("loadBalancerIP").WarnIP(s.LoadBalancerIP)
	}
	for i, cidr := range s.LoadBalancerSourceRanges {
		spec.At("loadBalancerSourceRanges").Index(i).WarnCIDR(cidr)
	}
	if !hasClusterIP(s) && len(s.ExternalIPs) > 0 {
		c.Warn("spec.externalIPs is ignored when spec.type is %q", corev1.ServiceTypeExternalName)
	}
	if hasClusterIP(s) && s.ExternalName != "" {
		c.Warn("spec.externalName is ignored when spec.type is not %q", corev1.ServiceTypeExternalName)
	}
	if ptr.Deref(s.TrafficDistribution, "") == "PreferClose" {
		spec.At("trafficDistribution").Warn(`"PreferClose" is deprecated; use "PreferSameZone"`)
	}
}

func checkServiceStatus(c Check, svc, _ *corev1.Service) {
	c, ingresses := c.At("status", "loadBalancer", "ingress"), svc.Status.LoadBalancer.Ingress
	if !isBalanced(&svc.Spec) && len(ingresses) > 0 {
		c.Forbidden("may only be used when `spec.type` is 'LoadBalancer'")
		return
	}
	for i, ingress := range ingresses {
		c := c.Index(i)
		if ingress.IP != "" {
			c.At("ip").IP(ingress.IP)
			c.WarnIP(ingress.IP)
		}
		switch mode := c.At("ipMode"); {
		case ingress.IPMode == nil && ingress.IP != "":
			mode.Required("must be specified when `ip` is set")
		case ingress.IPMode != nil && ingress.IP == "":
			mode.Forbidden("may not be specified when `ip` is not set")
		default:
			optionalOneOf(mode, ingress.IPMode, corev1.LoadBalancerIPModeProxy, corev1.LoadBalancerIPModeVIP)
		}
		if ingress.Hostname != "" {
			c.At("hostname").DNSSubdomain(ingress.Hostname)
			if netutils.ParseIPSloppy(ingress.Hostname) != nil {
				c.At("hostname").Invalid(ingress.Hostname, "must be a DNS name, not an IP address")
			}
		}
	}
}
