// Package volume makes the folders that a pod's containers mount, and removes them.
//
//   - A reader of a projected volume sees all of an update or none of it, and an update that changes
//     nothing touches no file. Secrets are held in memory, never on disk, except on Windows.
//   - A subPath cannot lead out of its volume, whatever links a container makes there and whenever.
//   - Removal never deletes through a mount, and needs only what is on disk, so it also works for
//     a pod that was deleted while the node was down.
//
// Each of the node's own types of volume is a [Plugin]. Package persistent has those of drivers.
package volume

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"github.com/proa-project/proa/internal/node/host"
	"github.com/proa-project/proa/internal/node/source"
)

// Plugin is one type of volume. When a pod ends, what is mounted in a volume's [Spec.Dir] is detached,
// and the rest is deleted.
type Plugin interface {
	// Name is that of the plugin's folder in each pod, such as kubernetes.io~empty-dir.
	Name() string
	// Open returns the volume that spec asks for, or nil if it is of another type. It does no work.
	Open(spec Spec) Volume
}

// Drivers provides the volumes that no [Plugin] does. They choose their own folders.
type Drivers interface {
	// Open is as for a Plugin, but the spec has no Dir.
	Open(spec Spec) Volume
	// TearDown releases all of a pod's volumes. Until it has succeeded, nothing of theirs is removed.
	TearDown(ctx context.Context, uid types.UID) error
}

// Driven is what more there is to know of a volume that a driver has mounted.
type Driven interface {
	// Check is called before each container starts, and fails if the mount has gone.
	Check() error
	// Measure returns nil if the volume has no figures. It does not wait for one that hangs.
	Measure() *statsapi.VolumeStats
}

// Spec is one volume of one pod.
type Spec struct {
	*corev1.Volume
	// Dir is the volume's own place on disk. It does not exist until the volume makes it.
	Dir string
	// Sources reads API objects, and has SetUp called again when one changes.
	Sources *source.Follower
}

// Volume is a volume in use.
type Volume interface {
	// SetUp makes the volume, or brings it up to date. It is called again whenever the pod or a
	// source changes. A volume that is usable but out of date returns both its path and an error.
	// One that returns neither is still being made, and tells its sources when it has been.
	SetUp(ctx context.Context, pod *corev1.Pod) (Mounted, error)
}

// Mounted is a volume that containers can use.
type Mounted struct {
	Path     string
	ReadOnly bool
	// Managed says that the volume is the pod's alone, so that it may be relabelled and measured.
	Managed bool
	// Local says that the volume counts as the pod's ephemeral storage.
	Local bool
	// Relabel says that a volume that is not Managed may be relabelled.
	Relabel bool
	// Group, if set, is one that the pod's processes need to use the volume.
	Group  *int64
	Driven Driven
	// RefreshAt is when to call SetUp again, if ever.
	RefreshAt time.Time
}

// Manager holds the volumes of a node's pods.
type Manager struct {
	root    string
	node    func() *corev1.Node
	memory  *memory
	plugins []Plugin
	drivers Drivers
}

// NewManager returns a manager that keeps its files under root, and knows the node's own types of
// volume as well as those of drivers, which may be nil.
func NewManager(root string, node func() *corev1.Node, drivers Drivers) *Manager {
	m := &Manager{root: root, node: node, drivers: drivers, memory: &memory{dir: filepath.Join(root, "projections")}}
	m.plugins = []Plugin{projections{m}, emptyDirs{m}, hostPaths{}}
	return m
}

// PodDir returns the folder that holds all of a pod's files but its logs.
func (m *Manager) PodDir(uid types.UID) string {
	return filepath.Join(m.root, "pods", string(uid))
}

// Pods returns the pods that have a folder.
func (m *Manager) Pods() ([]types.UID, error) {
	entries, err := readDir(filepath.Join(m.root, "pods"))
	uids := make([]types.UID, len(entries))
	for i, entry := range entries {
		uids[i] = types.UID(entry.Name())
	}
	return uids, err
}

// Set is the volumes of one pod. Calls to its SetUp must not overlap.
type Set struct {
	manager *Manager
	sources *source.Follower
	volumes map[string]Volume
	mounted map[string]Mounted
}

// NewSet returns a set that has no volumes yet.
func (m *Manager) NewSet(sources *source.Follower) *Set {
	return &Set{manager: m, sources: sources, volumes: map[string]Volume{}}
}

// Result is what came of setting up a pod's volumes.
type Result struct {
	// Mounted has the usable volumes by name. Nothing edits it later.
	Mounted map[string]Mounted
	// Complete says that every volume is usable.
	Complete  bool
	Errors    []error
	RefreshAt time.Time
}

// SetUp makes or updates each volume that a container of the pod uses.
func (s *Set) SetUp(ctx context.Context, pod *corev1.Pod) Result {
	result := Result{Mounted: map[string]Mounted{}, Complete: true}
	maps.Copy(result.Mounted, s.mounted)
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(8)
	used := usedVolumes(pod)
	for i := range pod.Spec.Volumes {
		spec := &pod.Spec.Volumes[i]
		if !used[spec.Name] || spec.Image != nil { // the runtime mounts images
			continue
		}
		volume := s.open(pod.UID, spec)
		group.Go(func() error {
			mounted, err := volume.SetUp(ctx, pod)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				result.Errors = append(result.Errors, fmt.Errorf("MountVolume.SetUp failed for volume %q : %w", spec.Name, err))
			}
			if mounted.Path != "" {
				result.Mounted[spec.Name] = mounted
			} else if _, usable := result.Mounted[spec.Name]; !usable {
				result.Complete = false
			}
			result.RefreshAt = sooner(result.RefreshAt, mounted.RefreshAt)
			return nil
		})
	}
	_ = group.Wait()
	s.mounted = result.Mounted
	return result
}

// sooner returns the earlier of two times, where zero means never.
func sooner(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func (s *Set) open(uid types.UID, spec *corev1.Volume) Volume {
	if volume := s.volumes[spec.Name]; volume != nil {
		return volume
	}
	for _, plugin := range s.manager.plugins {
		dir := filepath.Join(s.manager.PodDir(uid), "volumes", plugin.Name(), spec.Name)
		// The copy lets go of this version of the pod.
		if volume := plugin.Open(Spec{spec.DeepCopy(), dir, s.sources}); volume != nil {
			s.volumes[spec.Name] = volume
			return volume
		}
	}
	if drivers := s.manager.drivers; drivers != nil {
		if volume := drivers.Open(Spec{Volume: spec.DeepCopy(), Sources: s.sources}); volume != nil {
			s.volumes[spec.Name] = volume
			return volume
		}
	}
	return unsupported{}
}

type unsupported struct{}

func (unsupported) SetUp(context.Context, *corev1.Pod) (Mounted, error) {
	return Mounted{}, errors.New("no volume plugin matched: this node does not support that type of volume")
}

func usedVolumes(pod *corev1.Pod) map[string]bool {
	used := map[string]bool{}
	note := func(c *corev1.Container) {
		for _, mount := range c.VolumeMounts {
			used[mount.Name] = true
		}
		for _, device := range c.VolumeDevices {
			used[device.Name] = true
		}
		for _, env := range c.Env {
			if env.ValueFrom != nil && env.ValueFrom.FileKeyRef != nil {
				used[env.ValueFrom.FileKeyRef.VolumeName] = true
			}
		}
	}
	for i := range pod.Spec.InitContainers {
		note(&pod.Spec.InitContainers[i])
	}
	for i := range pod.Spec.Containers {
		note(&pod.Spec.Containers[i])
	}
	for i := range pod.Spec.EphemeralContainers {
		note((*corev1.Container)(&pod.Spec.EphemeralContainers[i].EphemeralContainerCommon))
	}
	return used
}

// TearDown removes all the volumes of a pod whose containers have stopped.
func (m *Manager) TearDown(ctx context.Context, uid types.UID) error {
	if err := RemoveTree(filepath.Join(m.PodDir(uid), subPathsDir)); err != nil {
		return err
	}
	if m.drivers != nil {
		if err := m.drivers.TearDown(ctx, uid); err != nil {
			return err
		}
	}
	if err := m.memory.release(uid); err != nil {
		return err
	}
	return RemoveTree(filepath.Join(m.PodDir(uid), "volumes"))
}

// readDir takes a missing folder for an empty one.
func readDir(dir string) ([]os.DirEntry, error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return entries, err
}

// fsGroup returns the group that owns the pod's volumes, or -1.
func fsGroup(pod *corev1.Pod) int {
	if security := pod.Spec.SecurityContext; security != nil && security.FSGroup != nil && !host.Windows {
		return int(*security.FSGroup)
	}
	return -1
}

// shareDir gives a folder its mode, whatever the umask, and hands it to a group unless that is -1.
func shareDir(dir string, mode fs.FileMode, group int) error {
	if group >= 0 {
		if err := os.Lchown(dir, -1, group); err != nil {
			return err
		}
		mode |= fs.ModeSetgid
	}
	return os.Chmod(dir, mode)
}
