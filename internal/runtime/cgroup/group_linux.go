package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/cgroups"
	v1 "github.com/opencontainers/cgroups/fs"
	v2 "github.com/opencontainers/cgroups/fs2"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// patience bounds waits for the kernel and for systemd.
const patience = 30 * time.Second

// Machine is how cgroups are set up here.
type Machine struct {
	unified     bool
	mounts      map[string]string // on v1: where each controller is mounted
	controllers []string
}

// Detect reads how cgroups are set up, and changes nothing.
func Detect() (*Machine, error) {
	m := &Machine{unified: cgroups.IsCgroup2UnifiedMode(), mounts: map[string]string{}}
	if m.unified {
		available, err := cgroups.ReadFile(mountPoint, "cgroup.controllers")
		m.controllers = strings.Fields(available)
		return m, err
	}
	mounts, err := cgroups.GetCgroupMounts(false)
	if err != nil {
		return nil, err
	}
	for _, mount := range mounts {
		for _, name := range mount.Subsystems {
			if name == "systemd" {
				name = "name=systemd"
			}
			m.mounts[name] = mount.Mountpoint
			m.controllers = append(m.controllers, name)
		}
	}
	if m.Hybrid() {
		m.mounts[""] = path.Join(mountPoint, "unified")
	}
	if !m.Has("devices") {
		return nil, fmt.Errorf("no cgroups that restrict devices are mounted; run: mount -t cgroup2 none %s", mountPoint)
	}
	return m, nil
}

// Has reports whether a controller, such as "memory", is available.
func (m *Machine) Has(controller string) bool { return slices.Contains(m.controllers, controller) }

// Hybrid reports whether v1 and v2 are mounted side by side, which crun does not support.
func (m *Machine) Hybrid() bool { return cgroups.IsCgroup2HybridMode() }

// Namespaced reports whether an ordinary container gets a cgroup namespace.
func (m *Machine) Namespaced() bool { return m.unified }

// Group is one cgroup, in every hierarchy.
type Group struct {
	*Machine
	dirs map[string]string // by controller; v2 has the one key ""
}

// Group names the cgroup at an absolute path, which need not exist.
func (m *Machine) Group(name string) Group {
	if m.unified {
		return Group{m, map[string]string{"": path.Join(mountPoint, name)}}
	}
	dirs := make(map[string]string, len(m.mounts))
	for controller, mount := range m.mounts {
		dirs[controller] = path.Join(mount, name)
	}
	return Group{m, dirs}
}

func (g Group) dir(controller string) string {
	if g.unified {
		return g.dirs[""]
	}
	return g.dirs[controller]
}

func (g Group) manager() cgroups.Manager {
	// Neither fails when it is given its paths.
	config := &cgroups.Cgroup{Resources: &cgroups.Resources{}}
	if g.unified {
		m, _ := v2.NewManager(config, g.dir(""))
		return m
	}
	m, _ := v1.NewManager(config, g.dirs)
	return m
}

// Exists reports whether the cgroup has been made.
func (g Group) Exists() bool { return cgroups.PathExists(g.dir("devices")) }

// Create makes the cgroup and its parents.
func (g Group) Create() error {
	// Beneath our root, a v1 cgroup inherits all that the library would read and copy.
	made := !g.unified && strings.Contains(g.dir("devices"), "/"+podsName+"/")
	for _, dir := range g.dirs {
		if made {
			err := unix.Mkdir(dir, 0o755)
			made = err == nil || errors.Is(err, unix.EEXIST)
		}
	}
	if made {
		return nil
	}
	if err := g.manager().Apply(-1); err != nil {
		return fmt.Errorf("create cgroup: %w", err)
	}
	return nil
}

// OOMKilled reports whether the kernel has killed a process of the cgroup for lack of memory.
func (g Group) OOMKilled() bool {
	count, _ := g.manager().OOMKillCount()
	return count > 0
}

// Kill sends SIGKILL to every process in and beneath the cgroup but spare, and reports whether
// there was any. The supervisor is spared because one of its threads may be passing through.
func (g Group) Kill(spare int) (bool, error) {
	pids, err := cgroups.GetAllPids(g.dir("devices"))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV) {
		return false, nil
	}
	pids = slices.DeleteFunc(pids, func(pid int) bool { return pid == spare || pid <= 0 })
	if len(pids) == 0 {
		return false, err
	}
	if !g.unified || cgroups.WriteFile(g.dir(""), "cgroup.kill", "1") != nil {
		for _, pid := range pids {
			_ = unix.Kill(pid, unix.SIGKILL) // it may have ended by itself
		}
	}
	return true, nil
}

// Destroy kills what runs in the cgroup, as Kill does, and removes it with its children.
func (g Group) Destroy(ctx context.Context, spare int) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for pause := time.Millisecond; ; pause = min(2*pause, time.Second) { // v1 has no event for "empty"
		found, err := g.Kill(spare)
		if err == nil && !found {
			if err = g.remove(); err == nil {
				return nil
			}
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return fmt.Errorf("empty cgroup %s: %w", g.dir("devices"), errors.Join(err, ctx.Err()))
		}
	}
}

func (g Group) remove() error { return cgroups.RemovePaths(maps.Clone(g.dirs)) }

// Entrances returns the files to which a thread writes "0" to enter the cgroup alone, so that its
// children are born there. On v1 that takes microseconds, while moving a process waits tens of
// milliseconds for the kernel's RCU. On v2, where runtimes clone into a cgroup, there are none.
func (g Group) Entrances() []string {
	if g.unified || g.dirs[""] != "" {
		return nil
	}
	var files []string
	for _, dir := range g.dirs {
		files = append(files, path.Join(dir, "tasks"))
	}
	slices.Sort(files)
	return slices.Compact(files)
}

// AllowDevices restricts a v1 cgroup to the given devices and those that the OCI specification
// gives to every container. The first rule is for all devices, and says whether they are allowed.
func (g Group) AllowDevices(rules []specs.LinuxDeviceCgroup) error {
	if rules[0].Allow {
		return nil
	}
	// Any node can be made; null, zero, full, random, urandom, tty, ptmx and terminals can be used.
	var allowed strings.Builder
	allowed.WriteString("c *:* m\nb *:* m\nc 1:3 rwm\nc 1:5 rwm\nc 1:7 rwm\nc 1:8 rwm\nc 1:9 rwm\nc 5:0 rwm\nc 5:2 rwm\nc 136:* rwm")
	number := func(n *int64) string {
		if n == nil || *n < 0 {
			return "*"
		}
		return fmt.Sprint(*n)
	}
	for _, r := range rules[1:] {
		if r.Allow {
			fmt.Fprintf(&allowed, "\n%s %s:%s %s", r.Type, number(r.Major), number(r.Minor), r.Access)
		}
	}
	if err := cgroups.WriteFile(g.dir("devices"), "devices.deny", "a"); err != nil {
		return err
	}
	return cgroups.WriteFileByLine(g.dir("devices"), "devices.allow", allowed.String())
}
