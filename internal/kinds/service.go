package kinds

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
)

func services() *Kind {
	type service = corev1.Service
	serviceType := func(s *service) string { return string(s.Spec.Type) }
	return Def[*service]{
		Version: corev1.SchemeGroupVersion, Plural: "services", Short: []string{"svc"}, Categories: []string{"all"}, Namespaced: true,
		CreateOnUpdate: true, ReturnDeleted: true,
		ValidName: apivalidation.NameIsDNSLabel,
		Default:   defaultService,
		Prepare:   prepareService,
		Validate:  checkService,
		Status:    &Sub[*service]{Validate: checkServiceStatus},
		Fields: Fields[*service]{
			"spec.clusterIP": func(s *service) string { return s.Spec.ClusterIP },
			"spec.type":      serviceType,
		},
		Table: Table[*service]{Columns: []Column[*service]{
			textColumn("Type", "How the service is exposed.", serviceType),
			textColumn("Cluster-IP", "Its address within the cluster.", func(s *service) string { return orNone(s.Spec.ClusterIP) }),
			textColumn("External-IP", "Its addresses from outside.", externalAddresses),
			textColumn("Port(s)", "Its ports and node ports.", summarizeServicePorts),
			textColumn("Selector", "The labels of its pods.", func(s *service) string { return labels.FormatLabels(s.Spec.Selector) }).wide(),
		}},
	}.Build()
}

func hasClusterIP(s *corev1.ServiceSpec) bool { return s.Type != corev1.ServiceTypeExternalName }

func isHeadless(s *corev1.ServiceSpec) bool {
	return len(s.ClusterIPs) == 1 && s.ClusterIPs[0] == corev1.ClusterIPNone
}

func isBalanced(s *corev1.ServiceSpec) bool { return s.Type == corev1.ServiceTypeLoadBalancer }

func hasNodePorts(s *corev1.ServiceSpec) bool {
	return s.Type == corev1.ServiceTypeNodePort || isBalanced(s)
}

func hasHealthCheckPort(s *corev1.ServiceSpec) bool {
	return isBalanced(s) && s.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
}

func isExposed(s *corev1.ServiceSpec) bool {
	return hasNodePorts(s) || s.Type == corev1.ServiceTypeClusterIP && len(s.ExternalIPs) > 0
}

func defaultService(svc *corev1.Service) {
	s := &svc.Spec
	orValue(&s.Type, corev1.ServiceTypeClusterIP)
	orValue(&s.SessionAffinity, corev1.ServiceAffinityNone)
	switch s.SessionAffinity {
	case corev1.ServiceAffinityNone:
		s.SessionAffinityConfig = nil
	case corev1.ServiceAffinityClientIP:
		orDefault(&s.SessionAffinityConfig, corev1.SessionAffinityConfig{})
		orDefault(&s.SessionAffinityConfig.ClientIP, corev1.ClientIPConfig{})
		orDefault(&s.SessionAffinityConfig.ClientIP.TimeoutSeconds, corev1.DefaultClientIPServiceAffinitySeconds)
	}
	for i := range s.Ports {
		p := &s.Ports[i]
		orValue(&p.Protocol, corev1.ProtocolTCP)
		if p.TargetPort == intstr.FromInt32(0) || p.TargetPort == intstr.FromString("") {
			p.TargetPort = intstr.FromInt32(p.Port)
		}
	}
	if isExposed(s) {
		orValue(&s.ExternalTrafficPolicy, corev1.ServiceExternalTrafficPolicyCluster)
	}
	if hasNodePorts(s) || s.Type == corev1.ServiceTypeClusterIP {
		orDefault(&s.InternalTrafficPolicy, corev1.ServiceInternalTrafficPolicyCluster)
	}
	if isBalanced(s) {
		orDefault(&s.AllocateLoadBalancerNodePorts, true)
		for i := range svc.Status.LoadBalancer.Ingress {
			if ingress := &svc.Status.LoadBalancer.Ingress[i]; ingress.IP != "" {
				orDefault(&ingress.IPMode, corev1.LoadBalancerIPModeVIP)
			}
		}
	}
}

// prepareService leaves the allocation of addresses and ports, which needs the cluster, to the write path.
func prepareService(svc, old *corev1.Service) {
	s := &svc.Spec
	if old != nil {
		keepAllocated(s, &old.Spec)
		followClusterIP(s, &old.Spec)
		dropForNewType(s, &old.Spec)
		if !isBalanced(s) {
			svc.Status.LoadBalancer = corev1.LoadBalancerStatus{}
		}
	} else if s.ClusterIP != "" && len(s.ClusterIPs) == 0 {
		s.ClusterIPs = []string{s.ClusterIP}
	}
	// An unknown policy stays, to be refused.
	if policy := ptr.Deref(s.InternalTrafficPolicy, ""); !hasClusterIP(s) &&
		(policy == corev1.ServiceInternalTrafficPolicyCluster || policy == corev1.ServiceInternalTrafficPolicyLocal) {
		s.InternalTrafficPolicy = nil
	}
}

// keepAllocated lets a client send again the manifest that it created the service from.
func keepAllocated(s, old *corev1.ServiceSpec) {
	if hasClusterIP(s) && hasClusterIP(old) {
		orValue(&s.ClusterIP, old.ClusterIP)
		if len(s.ClusterIPs) == 0 {
			s.ClusterIPs = slices.Clone(old.ClusterIPs)
		}
	}
	if hasHealthCheckPort(s) && hasHealthCheckPort(old) {
		orValue(&s.HealthCheckNodePort, old.HealthCheckNodePort)
	}
	allocates := func(s *corev1.ServiceSpec) bool {
		return hasNodePorts(s) && (!isBalanced(s) || ptr.Deref(s.AllocateLoadBalancerNodePorts, true))
	}
	if !allocates(s) || !allocates(old) {
		return
	}
	asked := slices.Clone(s.Ports)
	for _, before := range old.Ports {
		if before.NodePort == 0 || usesNodePort(asked, before.NodePort) {
			continue
		}
		for i := range s.Ports {
			if s.Ports[i].Name == before.Name {
				orValue(&s.Ports[i].NodePort, before.NodePort)
			}
		}
	}
}

func usesNodePort(ports []corev1.ServicePort, n int32) bool {
	return slices.ContainsFunc(ports, func(p corev1.ServicePort) bool { return p.NodePort == n })
}

// followClusterIP edits clusterIPs for a client that knows only clusterIP.
func followClusterIP(s, old *corev1.ServiceSpec) {
	switch {
	case s.ClusterIP == old.ClusterIP:
		if len(s.ClusterIPs) == 0 {
			s.ClusterIPs = slices.Clone(old.ClusterIPs)
		}
	case !slices.Equal(s.ClusterIPs, old.ClusterIPs):
	case s.ClusterIP == "":
		s.ClusterIPs = nil
	default:
		s.ClusterIPs = []string{s.ClusterIP}
	}
}

// dropForNewType clears what only the old type could have. What the client edited stays, to be refused.
func dropForNewType(s, old *corev1.ServiceSpec) {
	loses := func(has func(*corev1.ServiceSpec) bool) bool { return has(old) && !has(s) }
	if loses(hasClusterIP) {
		if s.ClusterIP == old.ClusterIP && slices.Equal(s.ClusterIPs, old.ClusterIPs) {
			s.ClusterIP, s.ClusterIPs = "", nil
		}
		if slices.Equal(s.IPFamilies, old.IPFamilies) {
			s.IPFamilies = nil
		}
		if ptr.Equal(s.IPFamilyPolicy, old.IPFamilyPolicy) {
			s.IPFamilyPolicy = nil
		}
	}
	isNew := func(p corev1.ServicePort) bool { return p.NodePort != 0 && !usesNodePort(old.Ports, p.NodePort) }
	if loses(hasNodePorts) && !slices.ContainsFunc(s.Ports, isNew) {
		s.Ports = slices.Clone(s.Ports)
		for i := range s.Ports {
			s.Ports[i].NodePort = 0
		}
	}
	if loses(hasHealthCheckPort) && s.HealthCheckNodePort == old.HealthCheckNodePort {
		s.HealthCheckNodePort = 0
	}
	if loses(isBalanced) {
		if ptr.Equal(s.AllocateLoadBalancerNodePorts, old.AllocateLoadBalancerNodePorts) {
			s.AllocateLoadBalancerNodePorts = nil
		}
		if ptr.Equal(s.LoadBalancerClass, old.LoadBalancerClass) {
			s.LoadBalancerClass = nil
		}
	}
	if loses(isExposed) && s.ExternalTrafficPolicy == old.ExternalTrafficPolicy {
		s.ExternalTrafficPolicy = ""
	}
}

func externalAddresses(s *corev1.Service) string {
	if s.Spec.Type == corev1.ServiceTypeExternalName {
		return s.Spec.ExternalName
	}
	if !isBalanced(&s.Spec) {
		return orNone(strings.Join(s.Spec.ExternalIPs, ","))
	}
	var all []string
	for _, ingress := range s.Status.LoadBalancer.Ingress {
		if ingress.IP != "" {
			all = append(all, ingress.IP)
		} else if ingress.Hostname != "" {
			all = append(all, ingress.Hostname)
		}
	}
	slices.Sort(all)
	if all = append(slices.Compact(all), s.Spec.ExternalIPs...); len(all) == 0 {
		return "<pending>"
	}
	return strings.Join(all, ",")
}

func summarizeServicePorts(s *corev1.Service) string {
	ports := make([]string, len(s.Spec.Ports))
	for i, p := range s.Spec.Ports {
		if p.NodePort > 0 {
			ports[i] = fmt.Sprintf("%d:%d/%s", p.Port, p.NodePort, p.Protocol)
		} else {
			ports[i] = fmt.Sprintf("%d/%s", p.Port, p.Protocol)
		}
	}
	return orNone(strings.Join(ports, ","))
}
