package lifecycle

import (
	"context"
	"maps"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/proa-project/proa/internal/client/events"
	"github.com/proa-project/proa/internal/node/source"
	"github.com/proa-project/proa/internal/node/volume"
)

// worker is one pod. The fields below mu belong to whichever goroutine is draining the inbox.
type worker struct {
	*Manager
	uid     types.UID
	logDir  string
	static  bool
	sources *source.Follower
	view    atomic.Pointer[View]
	// starts is cancelled when the pod begins to end, and cleaned closed when it holds nothing more.
	starts      context.Context
	stopStarts  context.CancelFunc
	cleaned     chan struct{}
	mu          sync.Mutex
	inbox       []func()
	awake, told bool

	// wanted is the pod as it was asked for, and pod the same with the resources that it was granted.
	wanted, pod *corev1.Pod
	// object holds the status in the API: wanted, or a static pod's mirror, which may be nil.
	object                 *corev1.Pod
	gone, adopted, retired bool
	startTime              time.Time
	timer                  *time.Timer
	wakeAt                 time.Time

	volumes    volumes
	sandbox    sandbox
	containers map[string]*container
	// initDone counts the init containers that have done their part in this sandbox.
	initDone      int
	restartingAll bool
	starting      bool
	heldSince     time.Time
	heldFor       time.Duration
	resizing      resizing
	ending        *ending
	writing       step
}

// step is a task of which one runs at a time, and that is tried again after a failure.
type step struct {
	busy    bool
	retryAt time.Time
	delay   time.Duration
}

// due reports whether the step may be tried now, and otherwise has the pod woken when it may.
func (w *worker) due(s *step) bool {
	return !s.busy && w.reached(s.retryAt)
}

// finish records the end of a try. The delay doubles with each failure.
func (s *step) finish(err error, first, longest time.Duration) {
	if err == nil {
		*s = step{}
		return
	}
	s.busy, s.delay = false, min(max(2*s.delay, first), longest)
	s.retryAt = time.Now().Add(s.delay)
}

// newWorker is called with the manager's mu held.
func (m *Manager) newWorker(pod *corev1.Pod, static bool) *worker {
	w := &worker{
		Manager: m, uid: pod.UID, static: static, cleaned: make(chan struct{}), containers: map[string]*container{},
		logDir: filepath.Join(m.LogDir, "pods", pod.Namespace+"_"+pod.Name+"_"+string(pod.UID)),
		wanted: pod, pod: asGranted(pod), startTime: time.Now(),
	}
	w.starts, w.stopStarts = context.WithCancel(m.ctx)
	w.sources = m.sources.Follower(func() { w.post(w.inputsChanged) })
	w.volumes = volumes{set: m.Volumes.NewSet(w.sources), stale: true}
	if !static {
		w.object = pod
	}
	if pod.Status.StartTime != nil {
		w.startTime = pod.Status.StartTime.Time
	}
	m.workers[pod.UID] = w
	return w
}

// post has change called with the pod's state to itself, and the pod then brought up to date.
func (w *worker) post(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if change != nil {
		w.inbox = append(w.inbox, change)
	}
	if w.told = true; !w.awake {
		w.awake = true
		w.spawn(w.drain)
	}
}

func (w *worker) wake() { w.post(nil) }

// task runs work apart from the pod's state, and then the function that it returns with it.
func (w *worker) task(work func() (then func())) {
	w.spawn(func() { w.post(work()) })
}

func (w *worker) drain() {
	for {
		w.mu.Lock()
		inbox, told := w.inbox, w.told
		w.inbox, w.told, w.awake = nil, false, told
		w.mu.Unlock()
		if !told || w.ctx.Err() != nil {
			return
		}
		for _, change := range inbox {
			change()
		}
		w.wakeAt = time.Time{}
		if !w.retired {
			w.sync()
		}
		if w.timer != nil {
			w.timer.Stop()
		}
		if !w.wakeAt.IsZero() {
			w.timer = time.AfterFunc(time.Until(w.wakeAt), w.wake)
		}
	}
}

// reached reports whether a time has come, and otherwise has the pod woken then.
func (w *worker) reached(at time.Time) bool {
	if !time.Now().Before(at) {
		return true
	}
	if w.wakeAt.IsZero() || at.Before(w.wakeAt) {
		w.wakeAt = at
	}
	return false
}

// see takes in a version of the pod's object, unless a newer one is known from a write.
func (w *worker) see(pod *corev1.Pod) {
	if w.object != nil && w.object.UID == pod.UID {
		if order, err := resourceversion.CompareResourceVersion(pod.ResourceVersion, w.object.ResourceVersion); err == nil && order <= 0 {
			return
		}
	}
	w.object, w.writing.retryAt = pod, time.Time{}
	if w.static {
		return
	}
	was := w.wanted
	if w.wanted = pod; pod.Generation == was.Generation && w.pod == was {
		w.pod = pod
	} else {
		w.pod = withResources(pod, w.pod)
	}
	if pod.Generation != was.Generation || !maps.Equal(pod.Labels, was.Labels) || !maps.Equal(pod.Annotations, was.Annotations) {
		w.inputsChanged()
	}
}

// inputsChanged follows a change to the pod, or to an object that it is made from.
func (w *worker) inputsChanged() {
	w.volumes.stale, w.volumes.retryAt = true, time.Time{}
	for _, c := range w.containers {
		if c.waiting != nil && c.waiting.Reason == reasonConfigError {
			c.retryAt = time.Time{}
		}
	}
}

// volumes is the state of a pod's volumes and devices.
type volumes struct {
	step
	volume.Result
	set   *volume.Set
	stale bool
	// ephemeral is how many ephemeral containers the pod had when they were last set up.
	ephemeral int
}

func (w *worker) setUpVolumes() {
	v := &w.volumes
	if !v.RefreshAt.IsZero() && w.reached(v.RefreshAt) {
		v.stale, v.RefreshAt = true, time.Time{}
	}
	if !v.stale || !w.due(&v.step) {
		return
	}
	v.busy, v.stale = true, false
	pod, set, first := w.pod, v.set, !v.Complete
	if first && v.delay == 0 {
		w.hold(briefHold)
	}
	w.task(func() func() {
		result := set.SetUp(w.starts, pod)
		var failure error
		for _, failure = range result.Errors {
			w.warn(pod, "FailedMount", failure)
		}
		for _, devices := range w.Devices {
			if !first || !result.Complete {
				break
			}
			if err := devices.Prepare(w.starts, pod); err != nil {
				failure, result.Complete = err, false
				w.warn(pod, "FailedPrepareDynamicResources", err)
			}
		}
		return func() {
			changed := v.stale
			v.Result, v.ephemeral, v.stale = result, len(pod.Spec.EphemeralContainers), changed || failure != nil
			if v.finish(failure, 500*time.Millisecond, 2*time.Minute); changed {
				v.retryAt = time.Time{}
			}
		}
	})
}

// hold keeps back the status until at most longest after the start in progress began.
func (w *worker) hold(longest time.Duration) {
	if w.heldSince.IsZero() {
		w.heldSince = time.Now()
	} else if time.Since(w.heldSince) >= w.heldFor {
		return
	}
	w.heldFor = longest
}

// warn records a failure to start something, unless the pod's end is what caused it.
func (w *worker) warn(pod *corev1.Pod, reason string, err error) {
	if w.starts.Err() == nil {
		w.event(pod, "", corev1.EventTypeWarning, reason, "%v", err)
	}
}

func (w *worker) event(pod *corev1.Pod, fieldPath, eventType, reason, format string, args ...any) {
	about := events.Reference(pod, fieldPath)
	about.APIVersion, about.Kind = "v1", "Pod"
	w.Events.Record(about, eventType, reason, format, args...)
}
