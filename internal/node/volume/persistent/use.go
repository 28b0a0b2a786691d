package persistent

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"github.com/proa-project/proa/internal/client/events"
	"github.com/proa-project/proa/internal/node/host"
	"github.com/proa-project/proa/internal/node/source"
	"github.com/proa-project/proa/internal/node/volume"
	"github.com/proa-project/proa/internal/volumes"
)

const (
	// A step that fails is tried again after FirstRetry, doubling up to LastRetry. A change cuts that short.
	FirstRetry = 250 * time.Millisecond
	LastRetry  = 2 * time.Minute
	// missingDriverRetry is the longest wait for a driver that is not installed, as looking costs nothing.
	missingDriverRetry = 2 * time.Second
	// patience is how long a pod's other business waits for a volume, so that a quick start is one write.
	patience = 500 * time.Millisecond
)

// use is one volume of one pod.
type use struct {
	*Manager
	uid     types.UID
	name    string
	changed chan struct{}
	// recorded says that a driver may have been called, and has not yet released the volume.
	recorded atomic.Bool
	ready    atomic.Pointer[published]
	gauge    gauge

	// These are written with the manager's mu held, by the use's own goroutine.
	source          *volumes.Source
	device          *device
	driver          driver
	staging, target string
	needsAttachment bool
	stop            context.CancelFunc
	stopped         chan struct{}

	// These belong to that goroutine, and after it to the tear-down. pod is nil if it never ran.
	pod       *corev1.Pod
	spec      *corev1.Volume
	follower  *source.Follower
	inherited *published
	traits    traits
	// devicePath is what the server's attach call answered with.
	devicePath string
	// refused says that the driver has only ever turned the volume down.
	refused     bool
	republishAt time.Time
	size        *resource.Quantity // as this node last saw it
	infeasible  int64              // a size that the driver has refused for good
	tokens      tokens
}

// handle is what a pod's worker holds.
type handle struct {
	*Manager
	spec volume.Spec
	use  *use
}

// SetUp starts the volume's goroutine, which ends with ctx and tells the pod of its own failures.
func (h *handle) SetUp(ctx context.Context, pod *corev1.Pod) (volume.Mounted, error) {
	if h.use == nil {
		select {
		case <-h.start(ctx, pod):
		case <-time.After(patience):
		}
	}
	p := h.use.ready.Load()
	if p == nil {
		return volume.Mounted{}, nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	readOnly := h.spec.PersistentVolumeClaim != nil && h.spec.PersistentVolumeClaim.ReadOnly || h.use.source != nil && h.use.source.ReadOnly()
	return volume.Mounted{Path: p.Path, ReadOnly: readOnly, Relabel: p.Relabel && !readOnly, Group: p.Group, Driven: h.use}, nil
}

// start returns what is closed when the volume is ready, or has first failed.
func (h *handle) start(ctx context.Context, pod *corev1.Pod) <-chan struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	u, settled := h.useOf(pod.UID, h.spec.Name), make(chan struct{})
	h.use, u.pod, u.spec, u.follower, u.stopped = u, pod, h.spec.Volume, h.sources.Follower(u.wake), make(chan struct{})
	ctx, u.stop = context.WithCancel(ctx)
	settle := sync.OnceFunc(func() { close(settled) })
	h.running.Go(func() {
		defer close(u.stopped)
		defer u.follower.Close()
		u.run(ctx, settle, func() { settle(); h.spec.Sources.Changed() })
	})
	return settled
}

func (u *use) wake() {
	select {
	case u.changed <- struct{}{}:
	default:
	}
}

// waiting is no failure, but a wait for a change that is being watched for.
type waiting string

func (w waiting) Error() string { return string(w) }

// run keeps the volume mounted and grown until ctx ends.
func (u *use) run(ctx context.Context, failed, announce func()) {
	if p := u.inherited; p != nil && p.holds() {
		u.ready.Store(p)
		announce()
	}
	for delay := time.Duration(0); ctx.Err() == nil; {
		var wait waiting
		var again <-chan time.Time
		switch err := u.sync(ctx, announce); {
		case errors.As(err, &wait):
			if !u.await(ctx, wait) {
				return
			}
			continue
		case err != nil:
			failed()
			if delay = min(max(2*delay, FirstRetry), LastRetry); errors.Is(err, errNoDriver) {
				again = time.After(min(delay, missingDriverRetry))
			} else if again = time.After(delay); !pause(ctx, min(delay, time.Second)-FirstRetry) { // changes cannot make it hot
				return
			}
		case u.traits.republish:
			delay, again = 0, time.After(time.Until(u.republishAt))
		default:
			delay = 0
		}
		select {
		case <-ctx.Done():
		case <-u.changed:
		case <-again:
		}
	}
}

// await tells the pod what it waits for, if that takes long.
func (u *use) await(ctx context.Context, wait waiting) bool {
	for complain := time.After(10 * time.Second); ; complain = time.After(LastRetry) {
		select {
		case <-ctx.Done():
			return false
		case <-u.changed:
			return true
		case <-complain:
			u.event(corev1.EventTypeWarning, "FailedMount", "Unable to attach or mount volumes: unmounted volumes=[%s]: %s", u.name, wait)
		}
	}
}

func (u *use) event(kind, reason, format string, args ...any) {
	about := events.Reference(u.pod, "")
	about.APIVersion, about.Kind = "v1", "Pod"
	u.Events.Record(about, kind, reason, format, args...)
}

// Check is [volume.Driven.Check].
func (u *use) Check() error {
	if p := u.ready.Load(); p != nil && p.holds() {
		return nil
	}
	u.wake()
	return fmt.Errorf("volume %q is no longer mounted, and is being mounted again", u.name)
}

// gauge has one measurement under way at a time.
type gauge struct {
	mu      sync.Mutex
	pending chan struct{}
	began   time.Time
	last    *statsapi.FsStats
}

// Measure is [volume.Driven.Measure].
func (u *use) Measure() *statsapi.VolumeStats {
	const patience, fresh = time.Second, 5 * time.Second
	u.mu.Lock()
	driver := u.driver
	// The copy is what a measurement may read, whatever becomes of the volume meanwhile.
	seen := &use{Manager: u.Manager, uid: u.uid, source: u.source, staging: u.staging, target: u.target}
	u.mu.Unlock()
	if driver == nil || u.ready.Load() == nil {
		return nil
	}
	g := &u.gauge
	g.mu.Lock()
	if g.pending == nil && time.Since(g.began) > fresh {
		done := make(chan struct{})
		g.pending, g.began = done, time.Now()
		go func() { // not waited for, as it may hang
			defer close(done)
			figures := driver.measure(u.ctx, seen)
			g.mu.Lock()
			defer g.mu.Unlock()
			g.pending, g.last = nil, figures
		}()
	}
	pending, deadline := g.pending, g.began.Add(patience)
	g.mu.Unlock()
	if pending != nil {
		select {
		case <-pending:
		case <-time.After(time.Until(deadline)):
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.last == nil {
		return nil
	}
	stats := &statsapi.VolumeStats{Name: u.name, FsStats: *g.last}
	if claim, ok := volumes.ClaimOf(u.pod, u.spec); ok {
		stats.PVCRef = &statsapi.PVCReference{Namespace: claim.Namespace, Name: claim.Name}
	}
	return stats
}

// filesystem is the part that drivers with no figures of their own share.
type filesystem struct{}

func (filesystem) measure(_ context.Context, u *use) *statsapi.FsStats {
	fs, err := host.ReadFilesystem(u.target)
	if err != nil {
		return nil
	}
	return &statsapi.FsStats{
		Time: metav1.Now(), CapacityBytes: &fs.Bytes, AvailableBytes: &fs.AvailableBytes, UsedBytes: &fs.UsedBytes,
		Inodes: &fs.Inodes, InodesFree: &fs.FreeInodes, InodesUsed: new(fs.Inodes - fs.FreeInodes),
	}
}
