package translate

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/node/util/sysctl"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	kubelettypes "k8s.io/kubelet/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/pods"
)

const (
	longestLabel    = 63
	longestHostname = 64 // the kernel's limit
)

// Describe names a pod as messages and log folders do.
func Describe(pod *corev1.Pod) string {
	return fmt.Sprintf("%s_%s(%s)", pod.Name, pod.Namespace, pod.UID)
}

// AllContainers yields a pod's init, ordinary and ephemeral containers.
func AllContainers(pod *corev1.Pod) iter.Seq[*corev1.Container] {
	return func(yield func(*corev1.Container) bool) {
		for c := range pods.Containers(pod) {
			if !yield(c) {
				return
			}
		}
		for i := range pod.Spec.EphemeralContainers {
			if !yield((*corev1.Container)(&pod.Spec.EphemeralContainers[i].EphemeralContainerCommon)) {
				return
			}
		}
	}
}

// Labels are those by which tools, and the node after a restart, find a pod's parts in the runtime.
func Labels(pod *corev1.Pod) map[string]string {
	return map[string]string{
		kubelettypes.KubernetesPodNameLabel:      pod.Name,
		kubelettypes.KubernetesPodNamespaceLabel: pod.Namespace,
		kubelettypes.KubernetesPodUIDLabel:       string(pod.UID),
	}
}

// Sandbox returns a pod's sandbox, but for its DNS, its cgroup and its log folder.
func (iso Isolation) Sandbox(pod *corev1.Pod, attempt uint32, clusterDomain string) (*runtimeapi.PodSandboxConfig, error) {
	config := &runtimeapi.PodSandboxConfig{
		Metadata:    &runtimeapi.PodSandboxMetadata{Name: pod.Name, Namespace: pod.Namespace, Uid: string(pod.UID), Attempt: attempt},
		Labels:      map[string]string{},
		Annotations: maps.Clone(pod.Annotations),
		Linux:       &runtimeapi.LinuxPodSandboxConfig{SecurityContext: iso.sandboxSecurity(pod), Sysctls: map[string]string{}},
	}
	maps.Copy(config.Labels, pod.Labels)
	maps.Copy(config.Labels, Labels(pod))
	for _, s := range podSecurity(pod).Sysctls {
		config.Linux.Sysctls[sysctl.NormalizeName(s.Name)] = s.Value
	}
	for _, port := range HostPorts(pod) {
		config.PortMappings = append(config.PortMappings, &runtimeapi.PortMapping{
			Protocol:      runtimeapi.Protocol(runtimeapi.Protocol_value[string(port.Protocol)]),
			ContainerPort: port.ContainerPort, HostPort: port.HostPort, HostIp: port.HostIP,
		})
	}
	if pod.Spec.HostNetwork {
		return config, nil
	}
	name, full := hostname(pod, clusterDomain)
	if config.Hostname = name; full != "" && ptr.Deref(pod.Spec.SetHostnameAsFQDN, false) {
		config.Hostname = full
	}
	if len(config.Hostname) > longestHostname {
		return nil, fmt.Errorf("failed to construct FQDN from pod hostname and cluster domain, FQDN %s is too long (%d characters is the max, %d characters requested)",
			full, longestHostname, len(full))
	}
	return config, nil
}

// HostPorts returns the ports that a pod takes on its node.
func HostPorts(pod *corev1.Pod) []corev1.ContainerPort {
	var ports []corev1.ContainerPort
	for c := range pods.Containers(pod) {
		if isInit(pod, c.Name) && !pods.Sidecar(c) {
			continue
		}
		for _, port := range c.Ports {
			if port.HostPort > 0 {
				ports = append(ports, port)
			}
		}
	}
	return ports
}

// hostname returns a pod's name for itself, and its full name if it has a subdomain.
func hostname(pod *corev1.Pod, clusterDomain string) (name, full string) {
	if pod.Spec.HostnameOverride != nil {
		return *pod.Spec.HostnameOverride, ""
	}
	name = cmp.Or(pod.Spec.Hostname, pod.Name)
	if len(name) > longestLabel {
		name = strings.TrimRight(name[:longestLabel], "-.")
	}
	if pod.Spec.Subdomain != "" {
		full = fmt.Sprintf("%s.%s.%s.svc.%s", name, pod.Spec.Subdomain, pod.Namespace, clusterDomain)
	}
	return name, full
}

// Hosts returns a pod's /etc/hosts. machine is the node's own file, which a pod on its network gets.
func Hosts(pod *corev1.Pod, ips []string, clusterDomain string, machine []byte) []byte {
	var text []byte
	if pod.Spec.HostNetwork {
		text = append([]byte("# Kubernetes-managed hosts file (host network).\n"), machine...)
	} else {
		text = []byte("# Kubernetes-managed hosts file.\n127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n" +
			"fe00::0\tip6-localnet\nfe00::0\tip6-mcastprefix\nfe00::1\tip6-allnodes\nfe00::2\tip6-allrouters\n")
		names, full := hostname(pod, clusterDomain)
		if full != "" {
			names = full + "\t" + names
		}
		for _, ip := range ips {
			text = fmt.Appendf(text, "%s\t%s\n", ip, names)
		}
	}
	if len(pod.Spec.HostAliases) > 0 {
		text = append(text, "\n# Entries added by HostAliases.\n"...)
	}
	for _, alias := range pod.Spec.HostAliases {
		text = fmt.Appendf(text, "%s\t%s\n", alias.IP, strings.Join(alias.Hostnames, "\t"))
	}
	return text
}
