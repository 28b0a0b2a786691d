package runtime

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"tags.cncf.io/container-device-interface/pkg/cdi"

	"github.com/proa-project/proa/internal/runtime/image"
)

// baseSpec puts a process in the pod's namespaces, but for that of processes, with no devices.
func (r *Runtime) baseSpec(s *sandbox, id string) *specs.Spec {
	linux := &specs.Linux{
		CgroupsPath: path.Join(s.CgroupParent, id), Namespaces: []specs.LinuxNamespace{{Type: specs.MountNamespace}},
		Resources: &specs.LinuxResources{Devices: []specs.LinuxDeviceCgroup{{Access: "rwm"}}},
	}
	if users := s.users(); users != nil {
		linux.Namespaces = append(linux.Namespaces, specs.LinuxNamespace{Type: specs.UserNamespace, Path: s.pinned("user")})
		linux.UIDMappings, linux.GIDMappings = idMappings(users.Uids), idMappings(users.Gids)
	}
	for _, ns := range s.namespaces() {
		linux.Namespaces = append(linux.Namespaces, specs.LinuxNamespace{Type: ns.kind, Path: s.pinned(ns.file)})
	}
	// The crun of Debian 12 refuses any later version.
	return &specs.Spec{Version: "1.0.2", Root: &specs.Root{Path: r.rootfs(id)}, Linux: linux}
}

func idMappings(in []*runtimeapi.IDMapping) (out []specs.LinuxIDMapping) {
	for _, m := range in {
		out = append(out, specs.LinuxIDMapping{ContainerID: m.ContainerId, HostID: m.HostId, Size: m.Length})
	}
	return out
}

// containerSpec mounts the container's root, and describes the container to the OCI runtime.
func (r *Runtime) containerSpec(c *container, config *runtimeapi.ContainerConfig, img image.Config, layers []string) (*specs.Spec, error) {
	s, security := c.sandbox, config.GetLinux().GetSecurityContext()
	if security.GetPrivileged() && !s.Privileged {
		return nil, errors.New("a privileged container needs a privileged sandbox")
	}
	spec := r.baseSpec(s, c.id)
	spec.Root.Readonly = security.GetReadonlyRootfs()
	spec.Process = &specs.Process{
		Terminal: config.Tty, Args: commandLine(config, img), Env: environment(s.Hostname, config, img),
		Cwd: path.Join("/", cmp.Or(config.WorkingDir, img.WorkingDir)), NoNewPrivileges: security.GetNoNewPrivs(),
		OOMScoreAdj: new(max(int(config.GetLinux().GetResources().GetOomScoreAdj()), r.host.lowestOOMScore)),
		Rlimits:     []specs.POSIXRlimit{{Type: "RLIMIT_NOFILE", Soft: r.host.openFiles, Hard: r.host.openFiles}},
	}
	if len(spec.Process.Args) == 0 {
		return nil, errors.New("no command specified")
	}
	if r.cgroups.Namespaced() && !security.GetPrivileged() {
		spec.Linux.Namespaces = append(spec.Linux.Namespaces, specs.LinuxNamespace{Type: specs.CgroupNamespace})
	}
	if err := errors.Join(r.addProcessNamespace(spec, c, security.GetNamespaceOptions()), r.host.confine(spec, security, s.id)); err != nil {
		return nil, err
	}
	if err := r.mountRoot(c, spec.Root.Path, layers, spec.Linux.MountLabel); err != nil {
		return nil, err
	}
	user, err := resolveUser(spec.Root.Path, security, img.User)
	if err != nil {
		return nil, err
	}
	spec.Process.User = user
	c.Status.User = &runtimeapi.ContainerUser{Linux: &runtimeapi.LinuxContainerUser{Uid: int64(user.UID), Gid: int64(user.GID)}}
	for _, group := range user.AdditionalGids {
		c.Status.User.Linux.SupplementalGroups = append(c.Status.User.Linux.SupplementalGroups, int64(group))
	}
	if err := r.addMounts(spec, c, config, img.Volumes); err != nil {
		return nil, err
	}
	return spec, addDevices(spec, config)
}

func commandLine(config *runtimeapi.ContainerConfig, img image.Config) []string {
	entrypoint := img.Entrypoint
	if slices.Equal(entrypoint, []string{""}) { // how a Dockerfile clears it
		entrypoint = nil
	}
	switch {
	case len(config.Command) > 0:
		return slices.Concat(config.Command, config.Args)
	case len(config.Args) > 0:
		return slices.Concat(entrypoint, config.Args)
	}
	return slices.Concat(entrypoint, img.Cmd)
}

func environment(hostname string, config *runtimeapi.ContainerConfig, img image.Config) []string {
	var env []string
	places := map[string]int{}
	set := func(name, value string) {
		if i, ok := places[name]; ok {
			env[i] = name + "=" + value
		} else {
			places[name], env = len(env), append(env, name+"="+value)
		}
	}
	set("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
	set("HOSTNAME", hostname)
	if config.Tty {
		set("TERM", "xterm")
	}
	for _, entry := range img.Env {
		if name, value, ok := strings.Cut(entry, "="); ok && name != "" {
			set(name, value)
		}
	}
	for _, entry := range config.Envs {
		set(entry.Key, string(entry.Value))
	}
	return env
}

func (r *Runtime) addProcessNamespace(spec *specs.Spec, c *container, options *runtimeapi.NamespaceOption) error {
	s, ns := c.sandbox, specs.LinuxNamespace{Type: specs.PIDNamespace}
	switch mode := options.GetPid(); {
	case mode == runtimeapi.NamespaceMode_TARGET:
		target, err := r.running(options.TargetId)
		if err != nil || target.sandbox != s {
			return fmt.Errorf("the target %q is not a running container of this pod", options.TargetId)
		}
		_, process := r.status(target)
		// Pinned, as the PID may be another's by the time that the container starts.
		ns.Path = s.pinned("pid-" + c.id)
		if err := errors.Join(s.pin(process.Pid, "-"+c.id, "pid"), process.Signal(0)); err != nil {
			return err
		}
	case mode == runtimeapi.NamespaceMode_CONTAINER:
	case mode == runtimeapi.NamespaceMode_NODE || s.options.GetPid() == runtimeapi.NamespaceMode_NODE:
		return nil
	case s.sharesPID():
		ns.Path = s.pinned("pid")
	}
	spec.Linux.Namespaces = append(spec.Linux.Namespaces, ns)
	return nil
}

func addDevices(spec *specs.Spec, config *runtimeapi.ContainerConfig) error {
	linux := spec.Linux
	// A user namespace cannot make the host's devices.
	if config.GetLinux().GetSecurityContext().GetPrivileged() && linux.UIDMappings == nil {
		linux.Resources.Devices[0].Allow = true
		if !slices.ContainsFunc(config.Mounts, func(m *runtimeapi.Mount) bool { return path.Clean(m.ContainerPath) == "/dev" }) {
			var err error
			if linux.Devices, err = devicesAt("/dev", "/dev"); err != nil {
				return err
			}
		}
	}
	for _, wanted := range config.Devices {
		devices, err := devicesAt(wanted.HostPath, cmp.Or(wanted.ContainerPath, wanted.HostPath))
		if err != nil {
			return err
		}
		for _, d := range devices {
			linux.Devices = append(slices.DeleteFunc(linux.Devices, func(other specs.LinuxDevice) bool { return other.Path == d.Path }), d)
			linux.Resources.Devices = append(linux.Resources.Devices,
				specs.LinuxDeviceCgroup{Allow: true, Type: d.Type, Major: &d.Major, Minor: &d.Minor, Access: cmp.Or(wanted.Permissions, "rwm")})
		}
	}
	_, names, err := cdi.ParseAnnotations(config.Annotations)
	for _, device := range config.CDIDevices {
		names = append(names, device.Name)
	}
	if err != nil || len(names) == 0 {
		return err
	}
	cache, err := cdi.NewCache(cdi.WithAutoRefresh(false))
	if err == nil {
		_, err = cache.InjectDevices(spec, slices.Compact(slices.Sorted(slices.Values(names)))...)
	}
	if err != nil {
		return fmt.Errorf("add CDI devices: %w", err)
	}
	return nil
}

// stopSignal returns the requested signal, or else the image's, or else SIGTERM.
func stopSignal(requested runtimeapi.Signal, fromImage string) (unix.Signal, runtimeapi.Signal, error) {
	const prefix, firstRealTime, lastRealTime = "SIGNAL_", 34, 64
	name := strings.ToUpper(cmp.Or(fromImage, "TERM"))
	if requested != runtimeapi.Signal_SIGNAL_RUNTIME_DEFAULT {
		name = strings.TrimPrefix(requested.String(), prefix)
	}
	name = strings.NewReplacer("PLUS", "+", "MINUS", "-", "SIG", "").Replace(name)
	number, _ := strconv.Atoi(name)
	for base, value := range map[string]int{"RTMIN": firstRealTime, "RTMAX": lastRealTime} {
		if rest, ok := strings.CutPrefix(name, base); ok {
			if offset, err := strconv.Atoi(cmp.Or(rest, "0")); err == nil {
				number = value + offset
			}
		}
	}
	aliases := map[string]unix.Signal{"CLD": unix.SIGCHLD, "IOT": unix.SIGABRT, "POLL": unix.SIGIO}
	signal := cmp.Or(unix.Signal(number), unix.SignalNum("SIG"+name), aliases[name])
	if signal <= 0 || signal > lastRealTime {
		return 0, 0, fmt.Errorf("the image's stop signal %q is unknown", fromImage)
	}
	known := cmp.Or(unix.SignalName(signal), "SIG"+strings.NewReplacer("+", "PLUS", "-", "MINUS").Replace(name))
	return signal, cmp.Or(requested, runtimeapi.Signal(runtimeapi.Signal_value[prefix+known])), nil
}
