package cgroup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"strings"

	"github.com/opencontainers/cgroups"
	"golang.org/x/sys/unix"

	"github.com/proa-project/proa/internal/runtime/osthread"
)

// Nest is a cgroup beneath the caller's that is to be the root of a cgroup namespace. It holds its
// folder for each controller, and can be passed to another process.
type Nest map[string]string

// PlanNest chooses the folders, without making them.
func PlanNest(name string) (Nest, error) {
	m, err := Detect()
	if err != nil {
		return nil, err
	}
	if m.unified {
		base, err := m.base()
		return m.Group(path.Join(base, name)).dirs, err
	}
	nest := Nest{}
	for _, controller := range m.controllers {
		own, err := cgroups.GetOwnCgroupPath(controller)
		if err != nil {
			return nil, err
		}
		nest[controller] = path.Join(own, name)
	}
	return nest, nil
}

func (n Nest) group() Group { return Group{&Machine{unified: n[""] != ""}, n} }

// Start makes the cgroup, and starts cmd in it, in a new cgroup namespace.
func (n Nest) Start(cmd *exec.Cmd) error {
	g := n.group()
	if err := g.Create(); err != nil {
		return err
	}
	cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWCGROUP
	if g.unified {
		dir, err := os.Open(n[""])
		if err != nil {
			return err
		}
		defer func() { _ = dir.Close() }()
		cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = true, int(dir.Fd())
	}
	return osthread.Do(func() error {
		if err := osthread.Enter(g.Entrances()); err != nil {
			return err
		}
		return cmd.Start()
	})
}

// Destroy kills what runs in the cgroup, and removes it.
func (n Nest) Destroy(ctx context.Context) error { return n.group().Destroy(ctx, 0) }

// Mount shows the nest at the usual place, from inside it, on a fresh /sys. Of a hybrid machine's
// hierarchies it mounts only those of v1, which lets crun run.
func (n Nest) Mount() error {
	const flags = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	if n[""] != "" {
		return os.NewSyscallError("mount cgroup2", unix.Mount("cgroup2", mountPoint, "cgroup2", flags, ""))
	}
	own, err := os.ReadFile("/proc/self/cgroup")
	if err := errors.Join(err, unix.Mount("cgroups", mountPoint, "tmpfs", flags, "mode=755")); err != nil {
		return err
	}
	for line := range strings.Lines(string(own)) {
		options := strings.Split(line, ":")[1]
		controllers := strings.Split(options, ",")
		if n[controllers[0]] == "" {
			continue
		}
		name, named := strings.CutPrefix(options, "name=")
		if named {
			options = "none," + options
		}
		dir := path.Join(mountPoint, name)
		if err := errors.Join(os.Mkdir(dir, 0o755), unix.Mount("cgroup", dir, "cgroup", flags, options)); err != nil {
			return fmt.Errorf("mount the %s cgroups: %w", name, err)
		}
		for _, controller := range controllers {
			if len(controllers) > 1 {
				err = errors.Join(err, os.Symlink(name, path.Join(mountPoint, controller)))
			}
		}
	}
	return err
}
