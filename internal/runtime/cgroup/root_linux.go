// Package cgroup is the one place that knows cgroup v1 from v2.
//
// Pods' cgroups lie beneath the one that proa was given, so an outer limit still holds. The root is
// recorded, so a proa that restarts elsewhere finds its pods. A limit that the machine cannot
// enforce is refused with the reason.
package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
	"github.com/opencontainers/cgroups"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/proa-project/proa/internal/machine/service"
)

const (
	// Leaf holds proa and the supervisor on v2, where a cgroup has either processes or children.
	// A unit of the user's own may name it in DelegateSubgroup.
	Leaf = "proa"

	mountPoint = "/sys/fs/cgroup"
	podsName   = "proa-pods"
	recordName = "cgroup-root"
)

// Root is the cgroup beneath which all pods lie.
type Root struct {
	*Machine
	path string
}

// Claim makes the root, or finds the one that is recorded in runDir.
func Claim(runDir string) (*Root, error) {
	r, err := recorded(runDir)
	if err != nil {
		return nil, err
	}
	if r.path == "" || !r.Group(r.path).Exists() {
		base, err := r.base()
		if err != nil {
			return nil, fmt.Errorf("find a cgroup for pods: %w", err)
		}
		r.path = path.Join(base, podsName)
		if err := os.MkdirAll(runDir, 0o711); err != nil {
			return nil, err
		}
		if err := os.WriteFile(filepath.Join(runDir, recordName), []byte(r.path), 0o644); err != nil {
			return nil, err
		}
	}
	root := r.Group(r.path)
	if err := root.Create(); err != nil {
		return nil, fmt.Errorf("%w; run proa as root, with %s writable", err, mountPoint)
	}
	if r.unified {
		available, err := cgroups.ReadFile(root.dir(""), "cgroup.controllers")
		r.controllers = strings.Fields(available)
		return r, err
	}
	if r.Has("cpuset") { // spares each new cgroup two slow writes
		return r, cgroups.WriteFile(root.dir("cpuset"), "cgroup.clone_children", "1")
	}
	return r, nil
}

// Release kills what runs beneath the root recorded in runDir, if there is one, and removes it.
func Release(ctx context.Context, runDir string) error {
	r, err := recorded(runDir)
	if err != nil || r.path == "" {
		return err
	}
	if err := r.Group(r.path).Destroy(ctx, 0); err != nil {
		return err
	}
	return os.Remove(filepath.Join(runDir, recordName))
}

func recorded(runDir string) (*Root, error) {
	m, err := Detect()
	if err != nil {
		return nil, err
	}
	record, err := os.ReadFile(filepath.Join(runDir, recordName))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if path.Base(string(record)) != podsName {
		record = nil
	}
	return &Root{Machine: m, path: string(record)}, nil
}

// base returns a cgroup that may have children with limits, moving this process aside if it must.
func (m *Machine) base() (string, error) {
	owns, err := cgroups.ParseCgroupFile("/proc/self/cgroup")
	if err != nil {
		return "", err
	}
	if !m.unified {
		// OCI runtimes take one path for all hierarchies. The deepest lies beneath the others.
		return slices.MaxFunc([]string{owns["memory"], owns["pids"], owns["cpu"], "/"},
			func(a, b string) int { return len(a) - len(b) }), nil
	}
	own := owns[""]
	if !cgroups.PathExists(path.Join(mountPoint, own, "cgroup.type")) {
		return own, nil // the machine's root may have both processes and children
	}
	if path.Base(own) == Leaf || path.Base(path.Dir(own)) == service.Slice {
		return path.Dir(own), nil
	}
	pids, err := cgroups.GetPids(path.Join(mountPoint, own))
	if err != nil {
		return "", err
	}
	if len(pids) > 1 && own != "/" { // the root of a container has no siblings, so all of it moves
		if !cgroups.PathExists("/run/systemd/system") {
			return path.Dir(own), nil
		}
		if own, err = delegatedScope(); err != nil {
			return "", fmt.Errorf("ask systemd for a scope: %w; or run proa in a unit with Delegate=yes", err)
		}
		pids = []int{os.Getpid()}
	}
	leaf := path.Join(mountPoint, own, Leaf)
	if err := os.MkdirAll(leaf, 0o755); err != nil {
		return "", err
	}
	for _, pid := range pids {
		if err := cgroups.WriteCgroupProc(leaf, pid); err != nil && pid == os.Getpid() {
			return "", err
		}
	}
	return own, nil
}

// delegatedScope moves this process to a new scope of systemd's, and returns its cgroup.
func delegatedScope() (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	conn, err := systemd.NewSystemdConnectionContext(ctx)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	done := make(chan string, 1)
	_, err = conn.StartTransientUnitContext(ctx, fmt.Sprintf("proa-%d.scope", os.Getpid()), "fail", []systemd.Property{
		systemd.PropDescription("Proa"),
		systemd.PropPids(uint32(os.Getpid())),
		{Name: "Delegate", Value: dbus.MakeVariant(true)},
		{Name: "TasksMax", Value: dbus.MakeVariant(^uint64(0))},
	}, done)
	if err != nil {
		return "", err
	}
	select {
	case result := <-done:
		if result != "done" {
			return "", fmt.Errorf("the job ended as %q", result)
		}
	case <-ctx.Done():
		return "", ctx.Err()
	}
	owns, err := cgroups.ParseCgroupFile("/proc/self/cgroup")
	return owns[""], err
}

// Parent returns the path of the named pod's cgroup, as a sandbox's CgroupParent.
func (r *Root) Parent(name string) string { return path.Join(r.path, name) }

// Apply creates or updates a pod's cgroup. A zero value leaves its limit as it is. The empty name
// stands for all pods together.
func (r *Root) Apply(name string, limits *runtimeapi.LinuxContainerResources, pidsLimit int64) error {
	g := r.Group(r.Parent(name))
	if err := g.Create(); err != nil {
		return err
	}
	return g.Set(limits, pidsLimit)
}

// Usage reads what a pod uses. The empty name stands for all pods together.
func (r *Root) Usage(name string) (*Usage, error) { return r.Group(r.Parent(name)).Usage() }

// Remove removes a pod's cgroup, once its processes are gone. A missing one is no error.
func (r *Root) Remove(name string) error { return r.Group(r.Parent(name)).remove() }

// List returns the names of the pods' cgroups.
func (r *Root) List() ([]string, error) {
	entries, err := os.ReadDir(r.Group(r.path).dir("devices"))
	var names []string
	for _, e := range entries {
		if e.IsDir() {
			names = append(names, e.Name())
		}
	}
	return names, err
}
