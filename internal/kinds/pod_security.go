package kinds

import (
	"math"
	"regexp"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
)

func checkPodSecurity(c Check, s *corev1.PodSpec) {
	if s.SecurityContext != nil {
		checkPodSecurityContext(c.At("securityContext"), s)
	}
	if isTrue(s.ShareProcessNamespace) && s.HostPID {
		c.At("shareProcessNamespace").Invalid(true, "ShareProcessNamespace and HostPID cannot both be enabled")
	}
	if !ptr.Deref(s.HostUsers, true) {
		checkUserNamespace(c, s)
	}
	checkHostProcesses(c, s)
	if s.OS != nil && c.At("os", "name").NotEmptyBecause(string(s.OS.Name), "cannot be empty") {
		oneOf(c.At("os"), s.OS.Name, corev1.Linux, corev1.Windows)
		checkFitsOS(c, s)
	}
}

func checkID(c Check, name string, id *int64) {
	if id != nil {
		inRange(c.At(name), *id, 0, math.MaxInt32)
	}
}

func checkPodSecurityContext(c Check, s *corev1.PodSpec) {
	sc := s.SecurityContext
	checkID(c, "fsGroup", sc.FSGroup)
	checkID(c, "runAsUser", sc.RunAsUser)
	checkID(c, "runAsGroup", sc.RunAsGroup)
	for i, group := range sc.SupplementalGroups {
		inRange(c.At("supplementalGroups").Index(i), group, 0, math.MaxInt32)
	}
	checkSysctls(c.At("sysctls"), s)
	optionalOneOf(c.At("fsGroupChangePolicy"), sc.FSGroupChangePolicy, corev1.FSGroupChangeAlways, corev1.FSGroupChangeOnRootMismatch)
	optionalOneOf(c.At("supplementalGroupsPolicy"), sc.SupplementalGroupsPolicy, corev1.SupplementalGroupsPolicyMerge, corev1.SupplementalGroupsPolicyStrict)
	optionalOneOf(c.At("seLinuxChangePolicy"), sc.SELinuxChangePolicy, corev1.SELinuxChangePolicyMountOption, corev1.SELinuxChangePolicyRecursive)
	checkProfiles(c, sc.SeccompProfile, sc.AppArmorProfile, sc.WindowsOptions)
}

func checkContainerSecurity(c Check, sc *corev1.SecurityContext, pod *corev1.PodSpec) {
	checkID(c, "runAsUser", sc.RunAsUser)
	checkID(c, "runAsGroup", sc.RunAsGroup)
	optionalOneOf(c.At("procMount"), sc.ProcMount, corev1.DefaultProcMount, corev1.UnmaskedProcMount)
	if ptr.Deref(sc.ProcMount, "") == corev1.UnmaskedProcMount && ptr.Deref(pod.HostUsers, true) {
		c.At("procMount").Invalid(*sc.ProcMount, "`hostUsers` must be false to use `Unmasked`")
	}
	if !ptr.Deref(sc.AllowPrivilegeEscalation, true) {
		if isTrue(sc.Privileged) {
			c.Invalid(sc, "cannot set `allowPrivilegeEscalation` to false and `privileged` to true")
		}
		if slices.Contains(orZero(sc.Capabilities).Add, "CAP_SYS_ADMIN") {
			c.Invalid(sc, "cannot set `allowPrivilegeEscalation` to false and `capabilities.Add` CAP_SYS_ADMIN")
		}
	}
	checkProfiles(c, sc.SeccompProfile, sc.AppArmorProfile, sc.WindowsOptions)
}

func checkProfiles(c Check, seccomp *corev1.SeccompProfile, appArmor *corev1.AppArmorProfile, windows *corev1.WindowsSecurityContextOptions) {
	if seccomp != nil {
		checkSeccomp(c.At("seccompProfile"), seccomp)
	}
	if appArmor != nil {
		checkAppArmor(c.At("appArmorProfile"), appArmor)
	}
	if windows != nil {
		checkWindowsOptions(c.At("windowsOptions"), windows)
	}
}

func checkSeccomp(c Check, p *corev1.SeccompProfile) {
	if c.At("type").NotEmptyBecause(string(p.Type), "type is required when seccompProfile is set") {
		oneOf(c.At("type"), p.Type, corev1.SeccompProfileTypeLocalhost, corev1.SeccompProfileTypeRuntimeDefault, corev1.SeccompProfileTypeUnconfined)
	}
	switch c, local := c.At("localhostProfile"), p.Type == corev1.SeccompProfileTypeLocalhost; {
	case local && p.LocalhostProfile == nil:
		c.Required("must be set when seccomp type is Localhost")
	case local:
		checkDescends(c, *p.LocalhostProfile)
	case p.LocalhostProfile != nil:
		c.Invalid(p, "can only be set when seccomp type is Localhost")
	}
}

func checkAppArmor(c Check, p *corev1.AppArmorProfile) {
	if !c.At("type").NotEmptyBecause(string(p.Type), "type is required when appArmorProfile is set") ||
		!oneOf(c.At("type"), p.Type, corev1.AppArmorProfileTypeLocalhost, corev1.AppArmorProfileTypeRuntimeDefault, corev1.AppArmorProfileTypeUnconfined) {
		return
	}
	switch c, name := c.At("localhostProfile"), ptr.Deref(p.LocalhostProfile, ""); {
	case p.Type != corev1.AppArmorProfileTypeLocalhost:
		if p.LocalhostProfile != nil {
			c.Invalid(name, "can only be set when AppArmor type is Localhost")
		}
	case name == "":
		c.Required("must be set when AppArmor type is Localhost")
	case strings.TrimSpace(name) != name:
		c.Invalid(name, "must not be padded with whitespace")
	default:
		c.MaxBytes(name, 4095)
	}
}

const sysctlPattern = `^([a-z0-9]([-_a-z0-9]*[a-z0-9])?[\./])*[a-z0-9]([-_a-z0-9]*[a-z0-9])?$`

var sysctlName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(sysctlPattern) })

func checkSysctls(c Check, s *corev1.PodSpec) {
	var names seen[string]
	for i, sysctl := range s.SecurityContext.Sysctls {
		c, name := c.Index(i).At("name"), sysctl.Name
		switch {
		case !c.NotEmpty(name):
		case len(name) > 253 || !sysctlName().MatchString(name):
			c.Invalid(name, "must have at most 253 characters and match regex "+sysctlPattern)
		case names.again(name):
			c.Duplicate(name)
		}
		switch dotted := strings.ReplaceAll(name, "/", "."); {
		case s.HostNetwork && strings.HasPrefix(dotted, "net."):
			c.Invalid(name, "may not be specified when 'hostNetwork' is true")
		case s.HostIPC && isIPCSysctl(dotted):
			c.Invalid(name, "may not be specified when 'hostIPC' is true")
		}
	}
}

func isIPCSysctl(name string) bool {
	switch name {
	case "kernel.sem", "kernel.shmall", "kernel.shmmax", "kernel.shmmni", "kernel.shm_rmid_forced", "kernel.shm",
		"kernel.msgmax", "kernel.msgmnb", "kernel.msgmni", "kernel.msg":
		return true
	}
	return strings.HasPrefix(name, "fs.mqueue.")
}

func checkUserNamespace(c Check, s *corev1.PodSpec) {
	const why = "when `hostUsers` is false"
	for name, shared := range map[string]bool{"hostNetwork": s.HostNetwork, "HostPID": s.HostPID, "HostIPC": s.HostIPC} {
		if shared {
			c.At(name).Forbidden(why)
		}
	}
	eachContainer(c, s, func(c Check, _ string, container *corev1.Container) {
		if len(container.VolumeDevices) > 0 {
			c.At("volumeDevices").Forbidden(why)
		}
	})
}

func checkWindowsOptions(c Check, o *corev1.WindowsSecurityContextOptions) {
	if o.GMSACredentialSpecName != nil {
		c.At("gmsaCredentialSpecName").DNSSubdomain(*o.GMSACredentialSpecName)
	}
	if spec := o.GMSACredentialSpec; spec != nil && *spec == "" {
		c.At("gmsaCredentialSpec").Invalid(*spec, "gmsaCredentialSpec cannot be an empty string")
	} else if spec != nil && len(*spec) > 64<<10 {
		c.At("gmsaCredentialSpec").Invalid(*spec, "gmsaCredentialSpec size must be under 64 KiB")
	}
	if o.RunAsUserName != nil {
		c.At("runAsUserName").Problems(*o.RunAsUserName, windowsUserProblems(*o.RunAsUserName))
	}
}

// windowsUserProblems judges a name of the form [DOMAIN\]USER.
func windowsUserProblems(name string) (problems []string) {
	refuse := func(bad bool, why string) bool {
		if bad {
			problems = append(problems, "runAsUserName"+why)
		}
		return bad
	}
	if refuse(name == "", " cannot be an empty string") ||
		refuse(strings.ContainsFunc(name, func(r rune) bool { return r < ' ' || r == 0x7f }), " cannot contain control characters") ||
		refuse(strings.Count(name, `\`) > 1, " cannot contain more than one backslash") {
		return problems
	}
	user := name
	if domain, rest, ok := strings.Cut(name, `\`); ok {
		user = rest
		netBIOS := domain != "" && len(domain) <= 15 && domain[0] != '.' && !strings.ContainsAny(domain, `/:*?"<>|`)
		dns := !slices.ContainsFunc(strings.Split(strings.ToLower(domain), "."), func(part string) bool { return len(validation.IsDNS1123Label(part)) > 0 })
		refuse(len(domain) >= 256, "'s Domain length must be under 256 characters")
		refuse(!netBIOS && !dns, "'s Domain doesn't match the NetBios nor the DNS format")
	}
	refuse(user == "", "'s User cannot be empty")
	refuse(len(user) > 104, "'s User length must not be longer than 104 characters")
	refuse(user != "" && strings.Trim(user, ". ") == "", "'s User cannot contain only periods or spaces")
	refuse(strings.ContainsAny(user, `"/\:;|=,+*?<>@[]`), `'s User cannot contain the following characters: "/\:;|=,+*?<>@[]`)
	return problems
}

func checkHostProcesses(spec Check, s *corev1.PodSpec) {
	ofPod := orZero(orZero(s.SecurityContext).WindowsOptions).HostProcess
	some, all := false, true
	eachContainer(spec, s, func(c Check, _ string, container *corev1.Container) {
		own := orZero(orZero(container.SecurityContext).WindowsOptions).HostProcess
		if ofPod != nil && own != nil && *ofPod != *own {
			c.At("securityContext", "windowsOptions", "hostProcess").
				Invalidf(*own, "pod hostProcess value must be identical if both are specified, was %v", *ofPod)
		}
		host := ptr.Deref(own, isTrue(ofPod))
		some, all = some || host, all && host
	})
	if some && !all {
		spec.Invalid("", "If pod contains any hostProcess containers then all containers must be HostProcess containers")
	}
	if some && !s.HostNetwork {
		spec.At("hostNetwork").Invalid(false, "hostNetwork must be true if pod contains any hostProcess containers")
	}
}

// checkFitsOS refuses the settings of the other operating system.
func checkFitsOS(spec Check, s *corev1.PodSpec) {
	forbid := func(c Check, why string, set map[string]bool) {
		for name, isSet := range set {
			if isSet {
				c.At(name).Forbidden(why)
			}
		}
	}
	pod := orZero(s.SecurityContext)
	switch s.OS.Name {
	case corev1.Linux:
		const why = "windows options cannot be set for a linux pod"
		forbid(spec.At("securityContext"), why, map[string]bool{"windowsOptions": pod.WindowsOptions != nil})
		eachContainer(spec, s, func(c Check, _ string, container *corev1.Container) {
			forbid(c.At("securityContext"), why, map[string]bool{"windowsOptions": orZero(container.SecurityContext).WindowsOptions != nil})
		})
	case corev1.Windows:
		const why = "cannot be set for a windows pod"
		forbid(spec, why, map[string]bool{
			"hostUsers": s.HostUsers != nil, "hostPID": s.HostPID, "hostIPC": s.HostIPC, "shareProcessNamespace": s.ShareProcessNamespace != nil,
		})
		forbid(spec.At("securityContext"), why, map[string]bool{
			"appArmorProfile": pod.AppArmorProfile != nil, "seLinuxOptions": pod.SELinuxOptions != nil, "seccompProfile": pod.SeccompProfile != nil,
			"fsGroup": pod.FSGroup != nil, "fsGroupChangePolicy": pod.FSGroupChangePolicy != nil, "sysctls": len(pod.Sysctls) > 0,
			"runAsUser": pod.RunAsUser != nil, "runAsGroup": pod.RunAsGroup != nil, "supplementalGroups": pod.SupplementalGroups != nil,
			"supplementalGroupsPolicy": pod.SupplementalGroupsPolicy != nil, "seLinuxChangePolicy": pod.SELinuxChangePolicy != nil,
		})
		eachContainer(spec, s, func(c Check, _ string, container *corev1.Container) {
			sc := orZero(container.SecurityContext)
			forbid(c.At("securityContext"), why, map[string]bool{
				"appArmorProfile": sc.AppArmorProfile != nil, "seLinuxOptions": sc.SELinuxOptions != nil, "seccompProfile": sc.SeccompProfile != nil,
				"capabilities": sc.Capabilities != nil, "readOnlyRootFilesystem": sc.ReadOnlyRootFilesystem != nil, "privileged": sc.Privileged != nil,
				"allowPrivilegeEscalation": sc.AllowPrivilegeEscalation != nil, "procMount": sc.ProcMount != nil,
				"runAsUser": sc.RunAsUser != nil, "runAsGroup": sc.RunAsGroup != nil,
			})
		})
	}
}
