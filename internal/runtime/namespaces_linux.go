package runtime

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/proa-project/proa/internal/runtime/osthread"
	"github.com/proa-project/proa/internal/runtime/supervisor"
)

type namespace struct {
	file string // in /proc/PID/ns, and in the sandbox's folder
	flag int
	kind specs.LinuxNamespaceType
}

// namespaces returns those that a thread can make and enter, and that are not the host's.
func (s *sandbox) namespaces() []namespace {
	var own []namespace
	if !s.hostNetwork() {
		own = append(own, namespace{"net", unix.CLONE_NEWNET, specs.NetworkNamespace}, namespace{"uts", unix.CLONE_NEWUTS, specs.UTSNamespace})
	}
	if !s.hostIPC() {
		own = append(own, namespace{"ipc", unix.CLONE_NEWIPC, specs.IPCNamespace})
	}
	return own
}

func (s *sandbox) checkUsers() error {
	options := s.options.GetUsernsOptions()
	switch {
	case options == nil || options.Mode == runtimeapi.NamespaceMode_NODE && len(options.Uids)+len(options.Gids) == 0:
		return nil
	case options.Mode != runtimeapi.NamespaceMode_POD:
		return fmt.Errorf("a user namespace with ID mappings must have the mode POD, not %s", options.Mode)
	case len(options.Uids) != 1 || len(options.Gids) != 1 || options.Uids[0].ContainerId != 0 || options.Gids[0].ContainerId != 0:
		return errors.New("a user namespace takes one range of users and one of groups, each starting at 0")
	case s.hostNetwork() || s.hostIPC() || s.options.Pid == runtimeapi.NamespaceMode_NODE:
		return errors.New("a pod with a user namespace cannot share a namespace of the host")
	}
	return nil
}

// makeNamespaces makes and pins all but the process namespace.
func (s *sandbox) makeNamespaces() error {
	flags, files := 0, []string{}
	for _, ns := range s.namespaces() {
		flags, files = flags|ns.flag, append(files, ns.file)
	}
	users := s.users()
	if users == nil {
		return osthread.Do(func() error {
			if err := unix.Unshare(flags); err != nil {
				return fmt.Errorf("make the pod's namespaces: %w", err)
			}
			return errors.Join(s.furnish(1<<31-1), s.pins.add("/proc/thread-self", s.id, "", files...))
		})
	}
	// Only a process with one thread can make a user namespace, which must own the others.
	ids := func(m *runtimeapi.IDMapping) []syscall.SysProcIDMap {
		return []syscall.SysProcIDMap{{HostID: int(m.HostId), Size: int(m.Length)}}
	}
	child := &exec.Cmd{Path: "/proc/self/exe", Args: []string{"proa", supervisor.PodInit}, Env: []string{}, SysProcAttr: &syscall.SysProcAttr{
		Cloneflags: uintptr(flags | unix.CLONE_NEWUSER), Pdeathsig: unix.SIGKILL,
		UidMappings: ids(users.Uids[0]), GidMappings: ids(users.Gids[0]), GidMappingsEnableSetgroups: true,
	}}
	return osthread.Do(func() error {
		if err := child.Start(); err != nil {
			return fmt.Errorf("make the pod's user namespace: %w", err)
		}
		defer func() { _, _ = child.Process.Kill(), child.Wait() }()
		if err := errors.Join(s.pin(child.Process.Pid, "", append(files, "user")...), s.join()); err != nil {
			return err
		}
		return s.furnish(-1)
	})
}

// pin keeps namespaces of a process.
func (s *sandbox) pin(pid int, suffix string, names ...string) error {
	return osthread.Do(func() error { return s.pins.add(fmt.Sprint("/proc/", pid), s.id, suffix, names...) })
}

func (s *sandbox) pinned(name string) string { return s.pins.path(s.id, name) }

// furnish sets the hostname, and lets any user open low ports, and groups up to lastGroup ping.
func (s *sandbox) furnish(lastGroup int) error {
	if s.hostNetwork() {
		return nil
	}
	if err := unix.Sethostname([]byte(s.Hostname)); err != nil {
		return fmt.Errorf("set the hostname %q: %w", s.Hostname, err)
	}
	if lastGroup >= 0 {
		if err := writeSysctl("net/ipv4/ping_group_range", fmt.Sprint("0 ", lastGroup)); err != nil {
			return err
		}
	}
	return writeSysctl("net/ipv4/ip_unprivileged_port_start", "0")
}

// join moves the calling thread, inside osthread.Do, into the pod's namespaces.
func (s *sandbox) join() error {
	for _, ns := range s.namespaces() {
		pinned, err := os.Open(s.pinned(ns.file))
		if err != nil {
			return err
		}
		if err := errors.Join(unix.Setns(int(pinned.Fd()), ns.flag), pinned.Close()); err != nil {
			return fmt.Errorf("enter the pod's %s namespace: %w", ns.file, err)
		}
	}
	return nil
}

// inside runs f on a thread in the pod's namespaces.
func (s *sandbox) inside(f func() error) error {
	return osthread.Do(func() error {
		if err := s.join(); err != nil {
			return err
		}
		return f()
	})
}

func (s *sandbox) setSysctls(sysctls map[string]string) error {
	if len(sysctls) == 0 {
		return nil
	}
	return s.inside(func() error {
		for _, name := range slices.Sorted(maps.Keys(sysctls)) {
			file := sysctlFile(name)
			if !s.ownsSysctl(file) {
				return fmt.Errorf("sysctl %q would change the host: it is in none of the pod's own namespaces", name)
			}
			// IPC settings obey only the namespace's own root, and network settings only one with
			// capabilities. The raw call changes just this thread.
			uid, _ := s.root()
			if strings.HasPrefix(file, "net/") {
				uid = 0
			}
			if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, 0, uintptr(uid), 0); errno != 0 {
				return os.NewSyscallError("setresuid", errno)
			}
			if err := writeSysctl(file, sysctls[name]); err != nil {
				return err
			}
		}
		return nil
	})
}

// sysctlFile follows sysctl.d(5): if the first separator is a dot, dots and slashes change places.
func sysctlFile(name string) string {
	if i := strings.IndexAny(name, "./"); i >= 0 && name[i] == '.' {
		name = strings.NewReplacer(".", "/", "/", ".").Replace(name)
	}
	return filepath.Clean(name)
}

func (s *sandbox) ownsSysctl(file string) bool {
	starts := func(prefix string) bool { return strings.HasPrefix(file, prefix) }
	switch {
	case starts("net/") || file == "kernel/domainname":
		return !s.hostNetwork()
	case starts("kernel/shm") || starts("kernel/msg") || starts("kernel/sem") || starts("fs/mqueue/"):
		return !s.hostIPC()
	}
	return false
}

func writeSysctl(file, value string) error {
	if err := os.WriteFile(filepath.Join("/proc/sys", file), []byte(value), 0); err != nil {
		return fmt.Errorf("set a sysctl to %q: %w", value, err)
	}
	return nil
}
