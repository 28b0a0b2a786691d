package runtime

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/containerd/containerd/v2/pkg/cap"
	"github.com/moby/profiles/apparmor"
	"github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"
	selinux "github.com/opencontainers/selinux/go-selinux"
	"github.com/opencontainers/selinux/go-selinux/label"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func defaultCapabilities() []string {
	return []string{
		"CAP_AUDIT_WRITE", "CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL", "CAP_MKNOD",
		"CAP_NET_BIND_SERVICE", "CAP_NET_RAW", "CAP_SETFCAP", "CAP_SETGID", "CAP_SETPCAP", "CAP_SETUID", "CAP_SYS_CHROOT",
	}
}

func defaultMaskedPaths() []string {
	return []string{
		"/proc/acpi", "/proc/asound", "/proc/interrupts", "/proc/kcore", "/proc/keys", "/proc/latency_stats", "/proc/sched_debug",
		"/proc/scsi", "/proc/timer_list", "/proc/timer_stats", "/sys/devices/virtual/powercap", "/sys/firmware",
	}
}

func defaultReadonlyPaths() []string {
	return []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"}
}

// confine applies a security context, but for its user and its namespaces.
func (h *host) confine(spec *specs.Spec, security *runtimeapi.LinuxContainerSecurityContext, sandboxID string) error {
	if security.GetPrivileged() {
		spec.Process.Capabilities = &specs.LinuxCapabilities{Bounding: h.capabilities, Effective: h.capabilities, Permitted: h.capabilities}
		return nil
	}
	// Empty lists are how the CRI asks for an unmasked /proc, which Kubernetes allows only in a user namespace.
	spec.Linux.MaskedPaths, spec.Linux.ReadonlyPaths = security.GetMaskedPaths(), security.GetReadonlyPaths()
	if len(spec.Linux.MaskedPaths)+len(spec.Linux.ReadonlyPaths) == 0 && spec.Linux.UIDMappings == nil {
		spec.Linux.MaskedPaths, spec.Linux.ReadonlyPaths = defaultMaskedPaths(), defaultReadonlyPaths()
	}
	var err error
	if spec.Process.Capabilities, err = h.grant(security.GetCapabilities()); err != nil {
		return err
	}
	if spec.Linux.Seccomp, err = seccompFilter(spec, security.GetSeccomp()); err != nil {
		return err
	}
	if spec.Process.ApparmorProfile, err = h.appArmorProfile(security.GetApparmor()); err != nil {
		return err
	}
	spec.Process.SelinuxLabel, spec.Linux.MountLabel, err = seLinuxLabels(security.GetSelinuxOptions(), sandboxID)
	return err
}

func (h *host) grant(asked *runtimeapi.Capability) (*specs.LinuxCapabilities, error) {
	names := func(given []string) (full []string) {
		for _, name := range given {
			full = append(full, "CAP_"+strings.TrimPrefix(strings.ToUpper(name), "CAP_"))
		}
		return full
	}
	const all = "CAP_ALL"
	ambient := names(asked.GetAddAmbientCapabilities())
	add, drop := append(names(asked.GetAddCapabilities()), ambient...), names(asked.GetDropCapabilities())
	granted := defaultCapabilities()
	if slices.Contains(drop, all) {
		granted = nil
	} else if slices.Contains(add, all) {
		granted = slices.Clone(h.capabilities)
	}
	for _, name := range add {
		switch {
		case name == all:
		case !slices.Contains(cap.Known(), name):
			return nil, fmt.Errorf("the capability %s is unknown", name)
		case !slices.Contains(h.capabilities, name):
			return nil, fmt.Errorf("the capability %s cannot be added: proa itself runs without it", name)
		case !slices.Contains(granted, name):
			granted = append(granted, name)
		}
	}
	granted = slices.DeleteFunc(granted, func(name string) bool { return slices.Contains(drop, name) || !slices.Contains(h.capabilities, name) })
	ambient = slices.DeleteFunc(ambient, func(name string) bool { return !slices.Contains(granted, name) })
	return &specs.LinuxCapabilities{Bounding: granted, Effective: granted, Permitted: granted, Inheritable: ambient, Ambient: ambient}, nil
}

// seccompFilter depends on the capabilities in spec.
func seccompFilter(spec *specs.Spec, profile *runtimeapi.SecurityProfile) (*specs.LinuxSeccomp, error) {
	switch {
	case profile == nil || profile.ProfileType == runtimeapi.SecurityProfile_Unconfined:
		return nil, nil
	case profile.ProfileType == runtimeapi.SecurityProfile_RuntimeDefault:
		return seccomp.GetDefaultProfile(spec)
	}
	text, err := os.ReadFile(profile.LocalhostRef)
	if err != nil {
		return nil, fmt.Errorf("cannot load seccomp profile: %w", err)
	}
	filter, err := seccomp.LoadProfile(strings.TrimPrefix(string(text), "\ufeff"), spec)
	if err == nil && (filter == nil || filter.DefaultAction == "") {
		err = errors.New("it has no defaultAction")
	}
	if err != nil {
		return nil, fmt.Errorf("cannot load seccomp profile %s: %w", profile.LocalhostRef, err)
	}
	return filter, nil
}

func (h *host) appArmorProfile(profile *runtimeapi.SecurityProfile) (string, error) {
	switch {
	case profile.GetProfileType() == runtimeapi.SecurityProfile_Unconfined || profile == nil && !h.appArmor:
		return "", nil
	case !h.appArmor:
		return "", errors.New("an AppArmor profile cannot be enforced: this machine lacks AppArmor or apparmor_parser")
	case profile.GetProfileType() == runtimeapi.SecurityProfile_RuntimeDefault:
		return defaultAppArmorProfile, h.loadAppArmor()
	}
	name := strings.TrimPrefix(profile.LocalhostRef, "localhost/")
	if loaded, err := apparmor.IsLoaded(name); !loaded {
		return "", errors.Join(fmt.Errorf("the AppArmor profile %q is not loaded", name), err)
	}
	return name, nil
}

// seLinuxLabels returns none on a kernel without SELinux, where portable manifests still name them.
func seLinuxLabels(options *runtimeapi.SELinuxOption, sandboxID string) (process, mount string, err error) {
	if options == nil || !selinux.GetEnabled() {
		return "", "", nil
	}
	// A pod's containers share its volumes, and so a level.
	n, _ := strconv.ParseUint(sandboxID[:8], 16, 64)
	parts := []string{"level:" + cmp.Or(options.Level, fmt.Sprintf("s0:c%d,c%d", n%512, 512+n/512%512))}
	for key, value := range map[string]string{"user:": options.User, "role:": options.Role, "type:": options.Type} {
		if value != "" {
			parts = append(parts, key+value)
		}
	}
	return label.InitLabels(parts)
}
