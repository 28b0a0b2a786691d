package lifecycle

import (
	"context"
	"errors"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/proa-project/proa/internal/node/probe"
)

// probe starts a running container's startup probe or, once that has passed, its others.
func (w *worker) probe(c *container) {
	r := c.current
	if r.started = r.started || c.spec.StartupProbe == nil; !r.started {
		w.follow(r.healthy, c, probe.Startup, c.spec.StartupProbe, false, func(passing bool) {
			if r.started = passing; passing {
				w.probe(c)
			} else {
				w.failed(c, probe.Startup, c.spec.StartupProbe)
			}
		})
		return
	}
	if c.spec.ReadinessProbe == nil {
		r.ready = true
	} else {
		w.follow(r.alive, c, probe.Readiness, c.spec.ReadinessProbe, r.ready, func(passing bool) { r.ready = passing })
	}
	if p := c.spec.LivenessProbe; p != nil {
		w.follow(r.healthy, c, probe.Liveness, p, true, func(bool) { w.failed(c, probe.Liveness, p) })
	}
}

// follow runs one probe until ctx ends. decided is called with the pod's state.
func (w *worker) follow(ctx context.Context, c *container, kind probe.Kind, p *corev1.Probe, passing bool, decided func(passing bool)) {
	pod, name, fieldPath := w.pod, c.spec.Name, c.fieldPath()
	target := w.target(c.spec, c.current.id, w.sandbox.ips)
	target.Warn = func(text string) {
		w.event(pod, fieldPath, corev1.EventTypeWarning, "ProbeWarning", "%s probe warning: %s", kind, text)
	}
	loop := &probe.Loop{
		Kind: kind, Probe: p, Started: c.current.startedAt, Passing: passing,
		Check: target.Check,
		Tried: func(err error) {
			if w.Probed(pod, name, kind, err); errors.Is(err, probe.ErrNotRun) {
				w.event(pod, fieldPath, corev1.EventTypeWarning, "Unhealthy", "%s %v", kind, err)
			} else if err != nil {
				w.event(pod, fieldPath, corev1.EventTypeWarning, "Unhealthy", "%s probe failed: %v", kind, err)
			}
		},
		Decided: func(passing bool) {
			w.post(func() {
				if ctx.Err() == nil {
					decided(passing)
				}
			})
		},
	}
	w.spawn(func() { loop.Run(ctx) })
}

func (w *worker) failed(c *container, kind probe.Kind, p *corev1.Probe) {
	c.current.unhealthy = true
	text := "Container " + c.spec.Name + " failed " + strings.ToLower(string(kind)) + " probe"
	if w.pod.Spec.RestartPolicy != corev1.RestartPolicyNever || c.role == sidecar {
		text += ", will be restarted"
	}
	w.event(w.pod, c.fieldPath(), corev1.EventTypeNormal, "Killing", "%s", text)
	grace := w.grace()
	if p.TerminationGracePeriodSeconds != nil {
		grace = duration(*p.TerminationGracePeriodSeconds)
	}
	w.stop(c, time.Now().Add(grace), true)
}
