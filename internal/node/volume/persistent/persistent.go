// Package persistent mounts the volumes that drivers provide: local disks, CSI, FlexVolume, iSCSI,
// Fibre Channel and NFS. Each is staged once for the node, and then published to each pod.
//
//   - Every volume of a pod has a goroutine, so a driver that hangs holds up only that volume.
//   - A volume is recorded in its pod's folder before a driver hears of it, and until the driver has
//     released it. So after a restart the mounts in use are kept, and the rest are released.
//   - No container starts on a folder that should be a mount and is not.
//   - Releasing a volume unmounts it and deletes nothing in it.
package persistent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/client/events"
	"github.com/proa-project/proa/internal/node/plugin"
	"github.com/proa-project/proa/internal/node/source"
	"github.com/proa-project/proa/internal/node/volume"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/volumes"
	"github.com/proa-project/proa/internal/volumes/flex"
)

// Config is what volumes need from their node.
type Config struct {
	Client           client.Client
	Events           *events.Recorder
	Log              *slog.Logger
	NodeName, BootID string
	// Node returns the node's object as last seen.
	Node func() *corev1.Node
	// RootDir is the kubelet's folder, FolderDir holds the built-in class's volumes, and FlexDir may be empty.
	RootDir, FolderDir, FlexDir string
}

// driver is one type of volume. Any step may be repeated, or undone though it was never finished.
// The steps for one volume never overlap.
type driver interface {
	// places returns where the volume is staged, if anywhere, and where its pod finds it.
	places(u *use) (staging, target string)
	// prepare says how the volume is to be treated, or why it cannot be mounted yet. It changes nothing.
	prepare(ctx context.Context, u *use) (traits, error)
	stage(ctx context.Context, u *use) error
	// publish returns the path that containers are given.
	publish(ctx context.Context, u *use) (string, error)
	unpublish(ctx context.Context, u *use) error
	unstage(ctx context.Context, u *use) error
	// expand grows the file system of a published volume whose device has grown.
	expand(ctx context.Context, u *use, from, to *resource.Quantity) error
	measure(ctx context.Context, u *use) *statsapi.FsStats
}

// traits is how a driver wants a volume treated.
type traits struct {
	attached bool // by the server, before it is staged
	ownable  bool // by the pod's fsGroup
	relabel  bool
	// republish has publish called again from time to time.
	republish bool
}

// errNoDriver is the failure that installing a driver mends.
var errNoDriver = flex.ErrMissing

// Manager holds the persistent volumes of a node's pods.
type Manager struct {
	Config
	ctx     context.Context // that of Start
	sources *source.Hub
	csi     *csiDrivers
	flex    flexDrivers
	iscsi   *iscsi
	running sync.WaitGroup
	// reporting is held while the node's volumesInUse is written.
	reporting sync.Mutex

	mu      sync.Mutex
	pods    map[types.UID]map[string]*use
	devices map[corev1.UniqueVolumeName]*device
}

// device is a volume as the node has it, for any number of pods.
type device struct {
	// users is guarded by the manager's mu.
	users []*use

	// The rest belongs to whoever holds steps.
	steps sync.Mutex
	// staged says that this process has staged the volume, and stagedMount that that made a mount.
	staged, stagedMount bool
	// held says that a CSI driver has staged it and has yet to undo that, whatever it refused afterwards.
	held bool
}

// New returns a manager that does nothing until it is started.
func New(config Config) *Manager {
	m := &Manager{
		Config: config, sources: source.NewHub(config.Client), flex: flexDrivers{drivers: &flex.Drivers{Dir: config.FlexDir}},
		iscsi: &iscsi{}, pods: map[types.UID]map[string]*use{}, devices: map[corev1.UniqueVolumeName]*device{},
	}
	m.csi = &csiDrivers{Manager: m, registered: map[string]*csiDriver{}}
	return m
}

// CSI takes on the CSI drivers that register with the node.
func (m *Manager) CSI() plugin.Handler { return m.csi }

// Start finds the volumes that an earlier process held. Drivers are called until ctx ends.
func (m *Manager) Start(ctx context.Context) error {
	m.ctx = ctx
	return m.readRecords()
}

// Run corrects what an earlier process has left in the API, and returns after ctx has ended.
func (m *Manager) Run(ctx context.Context) error {
	for len(m.Node().Status.VolumesInUse) > 0 && m.reportInUse(ctx) != nil && pause(ctx, 5*time.Second) {
	}
	m.csi.forgetAbsent(ctx)
	<-ctx.Done()
	stopped := make(chan struct{})
	go func() { m.running.Wait(); close(stopped) }()
	select {
	case <-stopped:
	case <-time.After(2 * time.Second): // nothing can interrupt a call into a file system that hangs
	}
	return nil
}

// pause reports whether ctx is still alive.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func (m *Manager) driverOf(s *volumes.Source) driver {
	switch v := &s.Spec; {
	case v.CSI != nil:
		return m.csi
	case v.FlexVolume != nil:
		return m.flex
	case v.Local != nil:
		return local{}
	case v.NFS != nil:
		return nfs{}
	case v.ISCSI != nil:
		return scsi{bus: m.iscsi}
	case v.FC != nil:
		return scsi{bus: fibreChannel{}}
	}
	return nil
}

// Open is [volume.Drivers.Open].
func (m *Manager) Open(spec volume.Spec) volume.Volume {
	if !volumes.Persistent(spec.Volume) {
		return nil
	}
	return &handle{Manager: m, spec: spec}
}

// useOf is called with mu held.
func (m *Manager) useOf(uid types.UID, name string) *use {
	if m.pods[uid] == nil {
		m.pods[uid] = map[string]*use{}
	}
	if m.pods[uid][name] == nil {
		m.pods[uid][name] = &use{Manager: m, uid: uid, name: name, changed: make(chan struct{}, 1)}
	}
	return m.pods[uid][name]
}

// join makes u a user of a source's device. It is called with mu held.
func (m *Manager) join(u *use, s *volumes.Source) {
	if u.source = s; u.device == nil {
		if m.devices[s.ID()] == nil {
			m.devices[s.ID()] = &device{}
		}
		u.device, u.driver = m.devices[s.ID()], m.driverOf(s)
		u.device.users = append(u.device.users, u)
		u.staging, u.target = u.driver.places(u)
	}
}

// TearDown is [volume.Drivers.TearDown].
func (m *Manager) TearDown(ctx context.Context, uid types.UID) error {
	m.mu.Lock()
	results := make(chan error, len(m.pods[uid]))
	for _, u := range m.pods[uid] {
		m.running.Go(func() { results <- u.tearDown(ctx) })
	}
	m.mu.Unlock()
	var errs []error
	for range cap(results) {
		select {
		case err := <-results:
			errs = append(errs, err)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return errors.Join(errs...)
}

// reportInUse writes which attached volumes the node holds, so that none is detached.
func (m *Manager) reportInUse(ctx context.Context) error {
	m.reporting.Lock()
	defer m.reporting.Unlock()
	var ids []corev1.UniqueVolumeName
	m.mu.Lock()
	for id, d := range m.devices {
		if slices.ContainsFunc(d.users, func(u *use) bool { return u.needsAttachment }) {
			ids = append(ids, id)
		}
	}
	m.mu.Unlock()
	slices.Sort(ids)
	_, err := client.Nodes(m.Client).ModifyStatus(ctx, object.Key{Name: m.NodeName}, func(node *corev1.Node) bool {
		differs := !slices.Equal(node.Status.VolumesInUse, ids)
		node.Status.VolumesInUse = slices.Clone(ids)
		return differs
	})
	if err != nil {
		return fmt.Errorf("report the volumes in use: %w", err)
	}
	return nil
}

// podPath returns a volume's folder in its pod, under the name that tools know its plugin by.
func (u *use) podPath(plugin string) string {
	return filepath.Join(u.RootDir, "pods", string(u.uid), "volumes", plugin, u.source.Name)
}

func (m *Manager) pluginPath(parts ...string) string {
	return filepath.Join(append([]string{m.RootDir, "plugins", "kubernetes.io"}, parts...)...)
}
