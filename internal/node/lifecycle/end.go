package lifecycle

import (
	"context"
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/node/translate"
	"github.com/proa-project/proa/internal/node/volume"
	"github.com/proa-project/proa/internal/pods"
)

// leastGrace is what a container gets between its signal and its death, however late it is.
const leastGrace = 2 * time.Second

// ending is a pod's way out: its containers stop, then its sandbox and volumes go, then its object
// if it was deleted, and when that is gone, its logs and files.
type ending struct {
	step
	// phase is empty if the containers' exit codes decide it.
	phase           corev1.PodPhase
	reason, message string
	disruption      bool
	// rejected says that the pod never began here, and evicted that it must give back its disk.
	rejected, evicted bool
	deadline          time.Time
	deletedAt         time.Time

	stopped, cleaned, purged, deleted bool
}

// duration converts seconds from the API, which may be too many for a time.Duration.
func duration(seconds int64) time.Duration {
	return time.Duration(min(seconds, math.MaxInt32)) * time.Second
}

func (w *worker) grace() time.Duration {
	return duration(ptr.Deref(w.pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds))
}

// noticeEnd begins the pod's end, or hurries it.
func (w *worker) noticeEnd() {
	pod, now := w.wanted, time.Now()
	if w.ending == nil {
		limit := pod.Spec.ActiveDeadlineSeconds
		switch outcome := w.outcome(); {
		case pods.Terminal(pod):
			w.ending = &ending{phase: pod.Status.Phase}
		case outcome != "":
			w.ending = &ending{phase: outcome}
		case w.gone || pod.DeletionTimestamp != nil:
			w.ending = &ending{}
		case limit != nil && w.reached(w.startTime.Add(duration(*limit))):
			w.ending = &ending{phase: corev1.PodFailed, reason: "DeadlineExceeded", message: "Pod was active on the node longer than the specified deadline"}
			w.event(pod, "", corev1.EventTypeNormal, w.ending.reason, "%s", w.ending.message)
		default:
			return
		}
	}
	e, grace := w.ending, w.grace()
	if w.gone && !w.static {
		grace = 0
	} else if pod.DeletionGracePeriodSeconds != nil {
		grace = duration(*pod.DeletionGracePeriodSeconds)
	}
	if e.deadline.IsZero() || now.Add(grace).Before(e.deadline) {
		e.deadline = now.Add(grace)
	}
	if pod.DeletionTimestamp != nil && e.deletedAt.IsZero() {
		e.deletedAt = now
	}
}

func (w *worker) evict(e Eviction) {
	if w.ending != nil {
		return
	}
	w.ending = &ending{
		phase: corev1.PodFailed, reason: e.Reason, message: e.Message, disruption: e.Disruption, evicted: !e.KeepLogs,
		deadline: time.Now().Add(min(e.Grace, w.grace())),
	}
	w.event(w.pod, "", corev1.EventTypeWarning, e.Reason, "%s", e.Message)
}

func (w *worker) end() {
	e := w.ending
	w.stopStarts()
	if e.stopped = w.stopAll(e.deadline, true) && !w.sandbox.busy; !e.stopped {
		return
	}
	if w.over() {
		w.ledger.release(w.uid)
	}
	published := w.gone || w.object == nil || pods.Terminal(w.object)
	switch pod := w.pod; {
	case w.volumes.busy:
	case !e.cleaned:
		w.sandbox.ready = false
		w.try("stop", w.clean, func() { e.cleaned = true; close(w.cleaned) })
	case !e.purged && (w.gone || e.evicted && published):
		w.try("remove", func() error { return w.purge(pod) }, func() { e.purged = true })
	case w.gone:
		w.retire()
	case !e.deletedAt.IsZero() && !e.deleted && published && w.reached(e.deletedAt.Add(Linger)):
		w.try("delete", func() error {
			return client.Pods(w.Client).Delete(w.ctx, pod, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))})
		}, func() { e.deleted = true })
	}
}

// over reports whether the pod has given back all that another could be waiting for.
func (w *worker) over() bool {
	return w.ending != nil && w.ending.stopped && (w.ending.cleaned || w.sandbox.id == "" ||
		len(translate.HostPorts(w.pod)) == 0 && len(w.pod.Spec.ResourceClaims) == 0 && !usesDevices(w.pod))
}

func usesDevices(pod *corev1.Pod) bool {
	for c := range pods.Containers(pod) {
		for name := range c.Resources.Limits {
			if pods.Extended(name) {
				return true
			}
		}
	}
	return false
}

// try runs the next task of the pod's end, until it succeeds.
func (w *worker) try(verb string, work func() error, done func()) {
	e, name := w.ending, translate.Describe(w.pod)
	if !w.due(&e.step) {
		return
	}
	e.busy = true
	w.task(func() func() {
		err := work()
		return func() {
			if e.finish(err, 100*time.Millisecond, time.Minute); err == nil {
				done()
			} else {
				w.Log.Warn("cannot "+verb+" a pod", "pod", name, "error", err)
			}
		}
	})
}

func (w *worker) clean() error {
	w.sources.Close()
	if err := w.stopSandboxes(); err != nil {
		return err
	}
	errs := []error{w.Volumes.TearDown(w.ctx, w.uid), w.Cgroups.Remove(w.cgroup())}
	for _, devices := range w.Devices {
		errs = append(errs, devices.Release(w.ctx, w.uid))
	}
	return errors.Join(errs...)
}

func (w *worker) purge(pod *corev1.Pod) error {
	found, err := w.listSandboxes()
	for _, s := range found {
		err = errors.Join(err, w.Runtime.RemovePodSandbox(w.ctx, s.Id))
	}
	if err != nil {
		return err
	}
	// A link's name has its container's ID, which may no longer be known.
	dir := filepath.Join(w.LogDir, "containers")
	links, _ := os.ReadDir(dir)
	prefix := pod.Name + "_" + pod.Namespace + "_"
	for _, link := range links {
		if path := filepath.Join(dir, link.Name()); strings.HasPrefix(link.Name(), prefix[:min(len(prefix), longestFileName-len(".log"))]) {
			if target, _ := os.Readlink(path); strings.HasPrefix(target, w.logDir+string(filepath.Separator)) {
				if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
					return err
				}
			}
		}
	}
	if err := volume.RemoveTree(w.logDir); err != nil {
		return err
	}
	return volume.RemoveTree(w.Volumes.PodDir(w.uid))
}

func (w *worker) retire() {
	w.retired = true
	w.Manager.mu.Lock()
	delete(w.workers, w.uid)
	if w.static {
		w.startStatics()
	}
	w.Manager.mu.Unlock()
	w.Removed(w.uid)
}

// stopAll stops the pod's containers, and reports whether none runs. Each sidecar gets its signal
// only when the containers that started after it have gone.
func (w *worker) stopAll(by time.Time, gently bool) bool {
	var earlier []context.Context
	for _, c := range slices.Backward(slices.Collect(w.all())) {
		r := c.current
		if !r.running() || c.role == ephemeral && w.ending == nil && w.sandbox.ready {
			continue
		}
		if r.stopBy.IsZero() {
			w.event(w.pod, c.fieldPath(), corev1.EventTypeNormal, "Killing", "Stopping container %s", c.spec.Name)
		}
		if c.role == sidecar && gently {
			w.stop(c, by, gently, slices.Clone(earlier)...)
		} else {
			w.stop(c, by, gently)
		}
		earlier = append(earlier, r.alive)
	}
	return len(earlier) == 0 && !w.starting
}

// stop ends a running container by a deadline, once the contexts in after have ended. Called
// again, it can only bring the deadline forward, or repeat a try that failed. Gently, it first runs
// the preStop hook, and allows at least leastGrace.
func (w *worker) stop(c *container, by time.Time, gently bool, after ...context.Context) {
	r, first := c.current, c.current.stopBy.IsZero()
	hurried := first || by.Before(r.stopBy.Add(-time.Second))
	if hurried {
		r.stopBy = by
	} else if !w.due(&r.stopping) {
		return
	}
	r.endProbe()
	r.stopping.busy = true
	pod, spec, fieldPath, by := w.pod, c.spec, c.fieldPath(), r.stopBy
	target := w.target(spec, r.id, w.sandbox.ips)
	drain := first && gently && w.Drain != nil && w.ending != nil && !w.ending.deletedAt.IsZero()
	w.task(func() func() {
		ctx, cancel := context.WithDeadline(r.alive, by)
		defer cancel()
		if first && gently && spec.Lifecycle != nil && spec.Lifecycle.PreStop != nil && ctx.Err() == nil {
			if err := target.Hook(ctx, spec.Lifecycle.PreStop); err != nil && ctx.Err() == nil {
				w.event(pod, fieldPath, corev1.EventTypeWarning, "FailedPreStopHook", "PreStopHook failed")
			}
		}
		if drain {
			w.Drain(ctx, w.uid)
		}
		for _, other := range after {
			select {
			case <-other.Done():
			case <-ctx.Done():
			}
		}
		var grace time.Duration
		if gently || !first {
			grace = max(time.Until(by).Round(time.Second), leastGrace)
		}
		err := w.Runtime.StopContainer(w.ctx, target.ID, int64(grace/time.Second))
		if err != nil && !missing(err) && w.ctx.Err() == nil {
			w.event(pod, fieldPath, corev1.EventTypeWarning, "FailedKillPod", "error killing container: %s", message(err))
		}
		// Should it still run, it is stopped again after a pause.
		return func() { r.stopping = step{retryAt: time.Now().Add(time.Second)} }
	})
}
