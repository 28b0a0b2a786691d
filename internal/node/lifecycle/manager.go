// Package lifecycle runs a node's pods, from their admission until nothing is left of them.
//
//   - Each pod is a state machine, woken by events: a change in the API, a container's exit, a
//     probe's verdict, a changed source, a deadline. A pod at rest has no goroutine but its probes.
//   - Whatever may block is a task, which takes copies and posts its result back, so that a slow
//     registry or API server delays nothing else.
//   - Nothing is checkpointed. After a restart, the runtime and the pod's status say how things stand.
//   - A start that takes less than [Hold] is published as one write, Running and Ready together.
//   - A deleted pod begins to stop once Services have let go of it, and its object stays for [Linger].
package lifecycle

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	cri "k8s.io/cri-api/pkg/apis"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/client/events"
	"github.com/proa-project/proa/internal/node/probe"
	"github.com/proa-project/proa/internal/node/pull"
	"github.com/proa-project/proa/internal/node/source"
	"github.com/proa-project/proa/internal/node/volume"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
)

const (
	// Hold is how long a pod's status waits for a start that only the node is busy with, and
	// briefHold for one that waits for a volume, a registry or a hook.
	Hold      = 3 * time.Second
	briefHold = 500 * time.Millisecond
	// Linger is how long a deleted pod can still be read. Clients expect to see it terminating.
	Linger = 500 * time.Millisecond

	cgroupPrefix = "pod"
)

// Cgroups holds a cgroup for each pod. The empty name stands for all pods together.
type Cgroups interface {
	// Parent returns the path under which the pod's containers go.
	Parent(name string) string
	// Apply creates or updates a cgroup. A zero value leaves its limit as it is.
	Apply(name string, limits *runtimeapi.LinuxContainerResources, pidsLimit int64) error
	Remove(name string) error
	List() ([]string, error)
}

// Devices hands pods the hardware that they ask for.
type Devices interface {
	// Prepare is called before a pod's containers start, again after a restart or a failure.
	Prepare(ctx context.Context, pod *corev1.Pod) error
	// Configure adds a container's devices, and what they need, to its configuration.
	Configure(ctx context.Context, pod *corev1.Pod, container *corev1.Container, config *runtimeapi.ContainerConfig) error
	// Release undoes Prepare, even that of an earlier process.
	Release(ctx context.Context, uid types.UID) error
}

// Config is what pods need from their node.
type Config struct {
	Client      client.Client
	Runtime     cri.RuntimeService
	RuntimeName string
	Cgroups     Cgroups
	Puller      *pull.Puller
	Volumes     *volume.Manager
	Devices     []Devices
	Events      *events.Recorder
	Log         *slog.Logger
	// Node returns the node's object as last seen.
	Node func() *corev1.Node
	// Probed hears of each try of a probe.
	Probed func(pod *corev1.Pod, container string, kind probe.Kind, err error)
	// Removed hears that nothing is left of a pod.
	Removed      func(types.UID)
	NetworkReady <-chan struct{}
	// Drain, if set, returns once a deleted pod is sent no new connections.
	Drain func(context.Context, types.UID)

	HostIPs, ClusterDNS       []string
	ClusterDomain, ResolvConf string
	RootDir, LogDir           string
	AllowedUnsafeSysctls      []string
	PodPidsLimit              int64
	AppArmor                  bool
}

// Manager runs the pods of one node.
type Manager struct {
	Config
	sources                      *source.Hub
	ledger                       ledger
	sandboxTurns, containerTurns turns
	userIDs                      userIDs
	ctx                          context.Context // that of Run

	mu      sync.Mutex
	workers map[types.UID]*worker
	// known has the pods that the runtime or the disk had at the start.
	known   map[types.UID]metav1.ObjectMeta
	statics statics

	closing sync.RWMutex
	running sync.WaitGroup
}

// New returns a manager that has no pods until it is run.
func New(config Config) *Manager {
	return &Manager{
		Config: config, sources: source.NewHub(config.Client), workers: map[types.UID]*worker{},
		sandboxTurns: newTurns(), containerTurns: newTurns(),
	}
}

// Run follows the node's pods until ctx ends, and leaves their containers running. static is the
// static pods at the start. started is called once the pods that exist have been taken on.
func (m *Manager) Run(ctx context.Context, static []*corev1.Pod, started func()) error {
	ctx, cancel := context.WithCancel(ctx)
	m.ctx = ctx
	defer func() {
		m.closing.Lock()
		cancel()
		m.closing.Unlock()
		m.running.Wait()
	}()
	subscribed := make(chan struct{})
	m.spawn(func() { m.followRuntime(sync.OnceFunc(func() { close(subscribed) })) })
	select {
	case <-subscribed:
	case <-ctx.Done():
		return nil
	}
	if err := m.survey(); err != nil {
		return fmt.Errorf("find the pods of an earlier run: %w", err)
	}
	m.SetStatic(static)
	if err := m.followPods(); err != nil {
		return fmt.Errorf("watch the node's pods: %w", err)
	}
	m.removeOrphans()
	started()
	<-ctx.Done()
	return nil
}

// spawn runs f in a goroutine that Run waits for, unless Run is ending.
func (m *Manager) spawn(f func()) {
	m.closing.RLock()
	defer m.closing.RUnlock()
	if m.ctx.Err() == nil {
		m.running.Go(f)
	}
}

func (m *Manager) survey() error {
	m.known = map[types.UID]metav1.ObjectMeta{}
	uids, err := m.Volumes.Pods()
	if err != nil {
		return err
	}
	cgroups, err := m.Cgroups.List()
	if err != nil {
		return err
	}
	for _, name := range cgroups {
		if uid, ours := strings.CutPrefix(name, cgroupPrefix); ours {
			uids = append(uids, types.UID(uid))
		}
	}
	for _, uid := range uids {
		m.known[uid] = metav1.ObjectMeta{UID: uid}
		// After a reboot, only the name of its log folder says what a pod was called.
		folders, _ := filepath.Glob(filepath.Join(m.LogDir, "pods", "*_*_"+string(uid)))
		for _, folder := range folders {
			parts := strings.Split(filepath.Base(folder), "_")
			m.known[uid] = metav1.ObjectMeta{Namespace: parts[0], Name: parts[1], UID: uid}
		}
	}
	sandboxes, err := m.Runtime.ListPodSandbox(m.ctx, &runtimeapi.PodSandboxFilter{})
	for _, s := range sandboxes {
		if id := s.GetMetadata(); s.Labels[podUIDLabel] == id.GetUid() && filepath.IsLocal(id.GetUid()) {
			m.known[types.UID(id.Uid)] = metav1.ObjectMeta{Namespace: id.Namespace, Name: id.Name, UID: types.UID(id.Uid)}
		}
	}
	return err
}

func (m *Manager) followPods() error {
	query := object.Query{Node: m.Node().Name}
	var waiting []func()
	listed := false
	err := client.Pods(m.Client).Watch(m.ctx, query, func(before, after *corev1.Pod) {
		m.mu.Lock()
		defer m.mu.Unlock()
		// Pods that already run claim their room before any new one is judged.
		if !listed && (before != nil || after.Status.StartTime == nil) {
			waiting = append(waiting, func() { m.podChanged(before, after) })
		} else {
			m.podChanged(before, after)
		}
	})
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, apply := range waiting {
		apply()
	}
	waiting, listed = nil, true
	return err
}

// podChanged is called with mu held.
func (m *Manager) podChanged(before, after *corev1.Pod) {
	if before != nil && (after == nil || after.UID != before.UID) {
		if pods.Mirror(before) {
			m.mirrorChanged(before, false)
		} else if w := m.workers[before.UID]; w != nil {
			m.ledger.release(before.UID)
			w.post(func() { w.gone = true })
		}
	}
	switch {
	case after == nil:
	case pods.Mirror(after):
		m.mirrorChanged(after, true)
	case m.workers[after.UID] == nil:
		m.takeOn(after, false)
	default:
		if pods.Terminal(after) {
			m.ledger.release(after.UID)
		}
		w := m.workers[after.UID]
		w.post(func() { w.see(after) })
	}
}

// takeOn is called with mu held.
func (m *Manager) takeOn(pod *corev1.Pod, static bool) *worker {
	_, known := m.known[pod.UID]
	w := m.newWorker(pod, static)
	w.adopted = !known && pod.Status.StartTime == nil
	if !pods.Terminal(pod) {
		w.ending = m.admit(w, w.adopted && pod.DeletionTimestamp == nil)
	}
	w.wake()
	return w
}

// removeOrphans ends the pods that were deleted while the node was down.
func (m *Manager) removeOrphans() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for uid, meta := range m.known {
		if m.workers[uid] == nil {
			w := m.newWorker(&corev1.Pod{ObjectMeta: meta}, false)
			w.gone = true
			w.wake()
		}
	}
	m.known = nil
}

// followRuntime wakes a pod when a part of it stops.
func (m *Manager) followRuntime(subscribed func()) {
	for {
		stream := make(chan *runtimeapi.ContainerEventResponse, 64)
		var group errgroup.Group
		group.Go(func() error {
			defer close(stream)
			return m.Runtime.GetContainerEvents(m.ctx, stream, func(runtimeapi.RuntimeService_GetContainerEventsClient) {
				subscribed()
				m.wake("") // for whatever was missed
			})
		})
		for event := range stream {
			if kind := event.ContainerEventType; kind == runtimeapi.ContainerEventType_CONTAINER_STOPPED_EVENT || kind == runtimeapi.ContainerEventType_CONTAINER_DELETED_EVENT {
				m.wake(types.UID(event.GetPodSandboxStatus().GetMetadata().GetUid()))
			}
		}
		err := group.Wait()
		subscribed()
		select {
		case <-m.ctx.Done():
			return
		case <-time.After(time.Second):
			m.Log.Debug("the container runtime's events were interrupted", "error", err)
			m.wake("")
		}
	}
}

// wake wakes one pod, or with an empty UID all.
func (m *Manager) wake(uid types.UID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if w := m.workers[uid]; w != nil {
		w.wake()
	} else if uid == "" {
		for _, w := range m.workers {
			w.wake()
		}
	}
}

// View is a pod as the node has it, which may be ahead of the API. Nothing edits it.
type View struct {
	Pod            *corev1.Pod
	SandboxID      string
	Cgroup, LogDir string
	Volumes        map[string]volume.Mounted
	// Static says that the pod comes from a file, and Ending that it is being stopped or has been.
	Static, Ending bool
}

// Pods returns the node's pods, ordered by name.
func (m *Manager) Pods() []*View {
	m.mu.Lock()
	workers := slices.Collect(maps.Values(m.workers))
	m.mu.Unlock()
	views := make([]*View, 0, len(workers))
	for _, w := range workers {
		if view := w.view.Load(); view != nil {
			views = append(views, view)
		}
	}
	slices.SortFunc(views, func(a, b *View) int { return object.KeyOf(a.Pod).Compare(object.KeyOf(b.Pod)) })
	return views
}

// Find returns the pod of that name, or nil.
func (m *Manager) Find(key object.Key) *View {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, w := range m.workers {
		if view := w.view.Load(); view != nil && object.KeyOf(view.Pod) == key {
			return view
		}
	}
	return nil
}

// Eviction is why the node ends a pod.
type Eviction struct {
	Reason, Message string
	// Grace is the longest that its containers get to stop.
	Grace time.Duration
	// Disruption says that the pod itself is not at fault.
	Disruption bool
	// KeepLogs says that the node does not need the pod's disk back.
	KeepLogs bool
}

// Evict ends a pod as failed. The channel is closed when its containers and volumes are gone.
func (m *Manager) Evict(pod *View, e Eviction) <-chan struct{} {
	m.mu.Lock()
	defer m.mu.Unlock()
	w := m.workers[pod.Pod.UID]
	if w == nil {
		done := make(chan struct{})
		close(done)
		return done
	}
	w.post(func() { w.evict(e) })
	return w.cleaned
}
