package lifecycle

import (
	"fmt"
	"runtime"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/node/util/sysctl"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/node/translate"
	"github.com/proa-project/proa/internal/object"
)

// criticalPriority is that of the class system-cluster-critical.
const criticalPriority = 2_000_000_000

// ShuttingDown is the message of the Ready condition of a node that takes no more pods.
const ShuttingDown = "node is shutting down"

// admit books a pod's room. If the pod is to be judged and may not run, it returns its end instead.
func (m *Manager) admit(w *worker, judge bool) *ending {
	if !judge {
		m.ledger.book(w, w.pod, nil)
		return nil
	}
	decide := func(node *corev1.Node) *verdict {
		if refused := m.unfit(w.pod, node, w.static); refused != nil {
			return refused
		}
		return m.ledger.book(w, w.pod, node)
	}
	refused := decide(m.Node())
	if refused != nil { // the scheduler may have known the node better
		if node, err := client.Nodes(m.Client).Get(m.ctx, object.KeyOf(m.Node())); err == nil {
			refused = decide(node)
		}
	}
	if refused == nil {
		return nil
	}
	w.event(w.pod, "", corev1.EventTypeWarning, refused.reason, "%s", refused.message)
	return &ending{phase: corev1.PodFailed, reason: refused.reason, message: "Pod was rejected: " + refused.message, rejected: true}
}

// Critical reports whether a pod is spared from eviction.
func (v *View) Critical() bool { return critical(v.Pod, v.Static) }

func critical(pod *corev1.Pod, static bool) bool {
	return static || schedulinghelper.PodPriority(pod) >= criticalPriority
}

// unfit returns why a pod cannot run on this node, however much room there is, or nil.
func (m *Manager) unfit(pod *corev1.Pod, node *corev1.Node, static bool) *verdict {
	tolerates := func(taint corev1.Taint) bool {
		return schedulinghelper.TolerationsTolerateTaint(klog.Logger{}, pod.Spec.Tolerations, &taint, false)
	}
	if pod.Spec.OS != nil && string(pod.Spec.OS.Name) != runtime.GOOS {
		return &verdict{reason: "PodOSNotSupported", message: "Failed to admit pod as the OS field doesn't match node OS"}
	}
	if matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node); !matches {
		return &verdict{reason: "NodeAffinity", message: "Predicate NodeAffinity failed: node(s) didn't match Pod's node affinity/selector"}
	}
	if !static && slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Effect == corev1.TaintEffectNoExecute && !tolerates(t) }) {
		return &verdict{reason: "TaintToleration", message: "Predicate TaintToleration failed: node(s) had taints that the pod didn't tolerate"}
	}
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady && condition.Message == ShuttingDown {
			return &verdict{reason: "NodeShutdown", message: "Pod was rejected as the node is shutting down."}
		}
		if condition.Status != corev1.ConditionTrue || critical(pod, static) {
			continue
		}
		short := condition.Type == corev1.NodeDiskPressure || condition.Type == corev1.NodePIDPressure
		if condition.Type == corev1.NodeMemoryPressure && pod.Status.QOSClass == corev1.PodQOSBestEffort {
			short = !tolerates(corev1.Taint{Key: corev1.TaintNodeMemoryPressure, Effect: corev1.TaintEffectNoSchedule})
		}
		if short {
			return &verdict{reason: "Evicted", message: fmt.Sprintf("The node had condition: [%s]. ", condition.Type)}
		}
	}
	for c := range translate.AllContainers(pod) {
		if p := translate.AppArmor(pod, c); !m.AppArmor && p != nil && p.ProfileType != runtimeapi.SecurityProfile_Unconfined {
			return &verdict{reason: "AppArmor", message: "Cannot enforce AppArmor: AppArmor is not enabled on the host"}
		}
	}
	if pod.Spec.SecurityContext != nil {
		for _, s := range pod.Spec.SecurityContext.Sysctls {
			if why := m.forbiddenSysctl(pod, s.Name); why != "" {
				return &verdict{reason: "SysctlForbidden", message: fmt.Sprintf("forbidden sysctl: %q %s", s.Name, why)}
			}
		}
	}
	return nil
}

func (m *Manager) forbiddenSysctl(pod *corev1.Pod, name string) string {
	safe := []string{
		"kernel.shm_rmid_forced", "net.ipv4.ip_local_port_range", "net.ipv4.tcp_syncookies", "net.ipv4.ping_group_range",
		"net.ipv4.ip_unprivileged_port_start", "net.ipv4.ip_local_reserved_ports", "net.ipv4.tcp_keepalive_time",
		"net.ipv4.tcp_fin_timeout", "net.ipv4.tcp_keepalive_intvl", "net.ipv4.tcp_keepalive_probes", "net.ipv4.tcp_rmem", "net.ipv4.tcp_wmem",
		"net.ipv4.tcp_slow_start_after_idle", "net.ipv4.tcp_notsent_lowat",
	}
	namespace, name, _ := sysctl.GetNamespace(name)
	allowed := slices.ContainsFunc(slices.Concat(safe, m.AllowedUnsafeSysctls), func(pattern string) bool {
		_, stem, prefixed := sysctl.GetNamespace(pattern)
		return name == stem || prefixed && strings.HasPrefix(name, stem)
	})
	switch {
	case !allowed || namespace == sysctl.UnknownNamespace:
		return "not allowlisted"
	case namespace == sysctl.NetNamespace && pod.Spec.HostNetwork:
		return "not allowed with host net enabled"
	case namespace == sysctl.IPCNamespace && pod.Spec.HostIPC:
		return "not allowed with host ipc enabled"
	}
	return ""
}
