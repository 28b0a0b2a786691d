package translate

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"
)

// Isolation is what the node adds to a pod's own wishes.
type Isolation struct {
	// SeccompDir holds the profiles of type Localhost.
	SeccompDir string
	// IDs is set for a pod that has a user namespace.
	IDs []*runtimeapi.IDMapping
}

func (iso Isolation) namespaces(pod *corev1.Pod) *runtimeapi.NamespaceOption {
	hostOr := func(host bool, otherwise runtimeapi.NamespaceMode) runtimeapi.NamespaceMode {
		if host {
			return runtimeapi.NamespaceMode_NODE
		}
		return otherwise
	}
	processes := runtimeapi.NamespaceMode_CONTAINER
	if ptr.Deref(pod.Spec.ShareProcessNamespace, false) {
		processes = runtimeapi.NamespaceMode_POD
	}
	return &runtimeapi.NamespaceOption{
		Network:       hostOr(pod.Spec.HostNetwork, runtimeapi.NamespaceMode_POD),
		Ipc:           hostOr(pod.Spec.HostIPC, runtimeapi.NamespaceMode_POD),
		Pid:           hostOr(pod.Spec.HostPID, processes),
		UsernsOptions: &runtimeapi.UserNamespace{Mode: hostOr(iso.IDs == nil, runtimeapi.NamespaceMode_POD), Uids: iso.IDs, Gids: iso.IDs},
	}
}

func podSecurity(pod *corev1.Pod) *corev1.PodSecurityContext {
	return cmp.Or(pod.Spec.SecurityContext, &corev1.PodSecurityContext{})
}

func (iso Isolation) sandboxSecurity(pod *corev1.Pod) *runtimeapi.LinuxSandboxSecurityContext {
	shared := podSecurity(pod)
	s := &runtimeapi.LinuxSandboxSecurityContext{
		NamespaceOptions: iso.namespaces(pod),
		SelinuxOptions:   seLinux(shared.SELinuxOptions),
		RunAsUser:        number(shared.RunAsUser),
		Seccomp:          &runtimeapi.SecurityProfile{ProfileType: runtimeapi.SecurityProfile_RuntimeDefault},
	}
	if shared.RunAsUser != nil { // a runtime refuses a group without a user
		s.RunAsGroup = number(shared.RunAsGroup)
	}
	s.SupplementalGroups, s.SupplementalGroupsPolicy = groups(shared)
	for c := range AllContainers(pod) {
		s.Privileged = s.Privileged || c.SecurityContext != nil && ptr.Deref(c.SecurityContext.Privileged, false)
	}
	return s
}

// ContainerSecurity returns how a container of the given image is confined, or why it may not run.
func (iso Isolation) ContainerSecurity(pod *corev1.Pod, c *corev1.Container, image *runtimeapi.Image) (*runtimeapi.LinuxContainerSecurityContext, error) {
	shared, own := podSecurity(pod), cmp.Or(c.SecurityContext, &corev1.SecurityContext{})
	user := cmp.Or(own.RunAsUser, shared.RunAsUser)
	s := &runtimeapi.LinuxContainerSecurityContext{
		NamespaceOptions: iso.namespaces(pod),
		Privileged:       ptr.Deref(own.Privileged, false),
		ReadonlyRootfs:   ptr.Deref(own.ReadOnlyRootFilesystem, false),
		NoNewPrivs:       !ptr.Deref(own.AllowPrivilegeEscalation, true),
		RunAsUser:        number(user),
		RunAsGroup:       number(cmp.Or(own.RunAsGroup, shared.RunAsGroup)),
		SelinuxOptions:   seLinux(cmp.Or(own.SELinuxOptions, shared.SELinuxOptions)),
		Seccomp:          iso.seccomp(cmp.Or(own.SeccompProfile, shared.SeccompProfile)),
		Apparmor:         AppArmor(pod, c),
	}
	s.SupplementalGroups, s.SupplementalGroupsPolicy = groups(shared)
	if user == nil {
		if s.RunAsUsername = image.GetUsername(); image.GetUid() != nil || s.RunAsUsername == "" {
			s.RunAsUser, s.RunAsUsername = &runtimeapi.Int64Value{Value: image.GetUid().GetValue()}, ""
		}
	}
	if own.Capabilities != nil {
		s.Capabilities = &runtimeapi.Capability{AddCapabilities: texts(own.Capabilities.Add), DropCapabilities: texts(own.Capabilities.Drop)}
	}
	if ptr.Deref(own.ProcMount, corev1.DefaultProcMount) != corev1.UnmaskedProcMount {
		s.MaskedPaths = []string{
			"/proc/asound", "/proc/acpi", "/proc/interrupts", "/proc/kcore", "/proc/keys", "/proc/latency_stats", "/proc/timer_list",
			"/proc/timer_stats", "/proc/sched_debug", "/proc/scsi", "/sys/firmware", "/sys/devices/virtual/powercap",
		}
		s.ReadonlyPaths = []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"}
	}
	if ptr.Deref(cmp.Or(own.RunAsNonRoot, shared.RunAsNonRoot), false) {
		if err := checkNotRoot(s, user != nil); err != nil {
			return nil, fmt.Errorf("%w (pod: %q, container: %s)", err, Describe(pod), c.Name)
		}
	}
	return s, nil
}

func checkNotRoot(s *runtimeapi.LinuxContainerSecurityContext, chosenByPod bool) error {
	switch {
	case s.RunAsUser == nil:
		return fmt.Errorf("container has runAsNonRoot and image has non-numeric user (%s), cannot verify user is non-root", s.RunAsUsername)
	case s.RunAsUser.Value < 0 || s.RunAsUser.Value >= 1<<31: // the kernel would wrap it, perhaps to 0
		return fmt.Errorf("container has runAsNonRoot and image has an invalid user id (%d)", s.RunAsUser.Value)
	case s.RunAsUser.Value != 0:
		return nil
	case chosenByPod:
		return errors.New("container's runAsUser breaks non-root policy")
	}
	return errors.New("container has runAsNonRoot and image will run as root")
}

func groups(s *corev1.PodSecurityContext) ([]int64, runtimeapi.SupplementalGroupsPolicy) {
	all := slices.Clone(s.SupplementalGroups)
	if s.FSGroup != nil {
		all = slices.Insert(all, 0, *s.FSGroup)
	}
	if ptr.Deref(s.SupplementalGroupsPolicy, "") == corev1.SupplementalGroupsPolicyStrict {
		return all, runtimeapi.SupplementalGroupsPolicy_Strict
	}
	return all, runtimeapi.SupplementalGroupsPolicy_Merge
}

func (iso Isolation) seccomp(p *corev1.SeccompProfile) *runtimeapi.SecurityProfile {
	if p == nil {
		return profile(string(corev1.SeccompProfileTypeUnconfined), "")
	}
	return profile(string(p.Type), filepath.Join(iso.SeccompDir, ptr.Deref(p.LocalhostProfile, "")))
}

// AppArmor returns the profile that a container asks for, or nil.
func AppArmor(pod *corev1.Pod, c *corev1.Container) *runtimeapi.SecurityProfile {
	p := podSecurity(pod).AppArmorProfile
	if c.SecurityContext != nil {
		p = cmp.Or(c.SecurityContext.AppArmorProfile, p)
	}
	if p == nil {
		return nil
	}
	return profile(string(p.Type), ptr.Deref(p.LocalhostProfile, ""))
}

// profile relies on the API and the CRI naming the three types of profile alike.
func profile(kind, local string) *runtimeapi.SecurityProfile {
	p := &runtimeapi.SecurityProfile{ProfileType: runtimeapi.SecurityProfile_ProfileType(runtimeapi.SecurityProfile_ProfileType_value[kind])}
	if p.ProfileType == runtimeapi.SecurityProfile_Localhost {
		p.LocalhostRef = local
	}
	return p
}

func seLinux(o *corev1.SELinuxOptions) *runtimeapi.SELinuxOption {
	if o == nil {
		return nil
	}
	return &runtimeapi.SELinuxOption{User: o.User, Role: o.Role, Type: o.Type, Level: o.Level}
}

func number(n *int64) *runtimeapi.Int64Value {
	if n == nil {
		return nil
	}
	return &runtimeapi.Int64Value{Value: *n}
}

func texts(capabilities []corev1.Capability) []string {
	out := make([]string, len(capabilities))
	for i, c := range capabilities {
		out[i] = string(c)
	}
	return out
}
