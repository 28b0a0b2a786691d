package lifecycle

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/proa-project/proa/internal/node/pull"
	"github.com/proa-project/proa/internal/node/translate"
)

// sync compares what is with what should be, and starts the tasks that lead there.
func (w *worker) sync() {
	if err := w.observe(); err != nil {
		w.Log.Warn("cannot read a pod from the container runtime", "pod", translate.Describe(w.pod), "error", err)
		w.reached(time.Now().Add(time.Second))
		return
	}
	w.noticeEnd()
	if w.ending == nil {
		w.proceed()
	} else {
		w.end()
	}
	w.publish()
}

func (w *worker) proceed() {
	w.grant()
	w.setUpVolumes()
	switch {
	case w.sandbox.busy:
	case !w.sandbox.ready:
		w.replaceSandbox()
	case w.restartingAll && !w.stopAll(time.Now(), false):
	default:
		w.restartingAll = false
		w.applyResources()
		for c := range w.all() {
			w.replaceIfOutdated(c)
		}
		w.advanceInit()
		w.startNext()
	}
}

// advanceInit counts the init containers that have completed, or as sidecars have started.
func (w *worker) advanceInit() {
	for c := range w.all() {
		if !c.isInit() || c.index != w.initDone {
			continue
		}
		if r := c.current; c.role == initial && c.succeeded() && c.rule() == "" || c.role == sidecar && r.running() && r.started && !r.again {
			w.initDone++
		}
	}
}

func (w *worker) initialized() bool { return w.initDone == len(w.pod.Spec.InitContainers) }

// hasTurn reports whether all that must come before a container has.
func (w *worker) hasTurn(c *container) bool {
	switch c.role {
	case initial:
		return c.index == w.initDone
	case sidecar:
		return c.index <= w.initDone
	case ordinary:
		return w.initialized()
	default:
		return c.index < w.volumes.ephemeral
	}
}

// startNext starts one container. They start in order, as some rely on a hook to delay the next.
func (w *worker) startNext() {
	if w.starting || !w.volumes.Complete {
		return
	}
	for c := range w.all() {
		if !w.hasTurn(c) || !c.due(w.pod) {
			continue
		}
		if w.due(&c.step) {
			w.start(c)
			return
		}
		// A failed pull shows its cause for a moment, and then that it is being put off.
		if c.waiting != nil && c.waiting.Reason == pull.ReasonFailed && w.reached(c.failedAt.Add(2*time.Second)) {
			w.backOffPull(c)
		}
	}
}

// replaceIfOutdated follows a change of a container's image.
func (w *worker) replaceIfOutdated(c *container) {
	if c.triedImage != c.spec.Image && !c.busy {
		if c.triedImage != "" {
			c.step, c.backOff, c.waiting = step{}, 0, nil
		}
		c.triedImage = c.spec.Image
	}
	r := c.current
	if !r.running() || c.role == ephemeral {
		return
	}
	if r.image != c.spec.Image && !r.again {
		r.again = true
		w.event(w.pod, c.fieldPath(), corev1.EventTypeNormal, "Killing", "Container %s definition changed, will be restarted", c.spec.Name)
		w.stop(c, time.Now().Add(w.grace()), true)
	}
	if !r.stopBy.IsZero() {
		w.stop(c, r.stopBy, false) // if an earlier try has failed
	}
}

// exited decides what follows from the end of a container's run.
func (w *worker) exited(c *container) {
	r := c.current
	if r.again || w.ending != nil || !c.due(w.pod) {
		return
	}
	if r.finishedAt.Sub(r.startedAt) >= steadyRun {
		c.backOff = 0
	}
	if c.retryAt = time.Now().Add(c.backOff - max(time.Since(r.finishedAt), 0)); time.Until(c.retryAt) > 0 {
		c.waiting = &corev1.ContainerStateWaiting{
			Reason:  "CrashLoopBackOff",
			Message: "back-off " + c.backOff.String() + " restarting failed container=" + c.spec.Name + " pod=" + translate.Describe(w.pod),
		}
		w.event(w.pod, c.fieldPath(), corev1.EventTypeWarning, "BackOff", "Back-off restarting failed container %s in pod %s", c.spec.Name, translate.Describe(w.pod))
	}
	c.backOff = min(max(2*c.backOff, firstBackOff), longestBackOff)
	if c.rule() == corev1.ContainerRestartRuleActionRestartAllContainers {
		w.restartingAll, w.initDone = true, 0
		for other := range w.all() {
			if other.current != nil && other.role != ephemeral {
				other.current.again = true
			}
		}
	}
}

// outcome returns the phase in which the pod ends by its own doing, or "" while it goes on.
func (w *worker) outcome() corev1.PodPhase {
	outcome := corev1.PodSucceeded
	for c := range w.all() {
		over := !c.busy && !c.current.running() && !c.due(w.pod)
		switch {
		case c.role == initial && c.index >= w.initDone && over && !c.succeeded():
			return corev1.PodFailed
		case c.role != ordinary:
		case !over:
			return ""
		case !c.succeeded():
			outcome = corev1.PodFailed
		}
	}
	return outcome
}
