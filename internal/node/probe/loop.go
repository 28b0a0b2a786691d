package probe

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Kind is what a probe decides.
type Kind string

// The kinds, as events and metrics name them.
const (
	Startup   Kind = "Startup"
	Readiness Kind = "Readiness"
	Liveness  Kind = "Liveness"
)

// firstPause is the wait after the first early try. Each later one is half as long again.
const firstPause = 20 * time.Millisecond

// Loop is one probe of one container.
type Loop struct {
	Kind  Kind
	Probe *corev1.Probe
	// Started is when the container did.
	Started time.Time
	// Passing is the verdict so far.
	Passing bool
	Check   func(context.Context, *corev1.Probe) error
	// Tried hears of each try that counts.
	Tried func(error)
	// Decided hears when the verdict changes, and when a startup probe gives up.
	Decided func(passing bool)
}

// Run probes until ctx ends, or the verdict of a startup or liveness probe is final.
//
// Containers start here in milliseconds, so a first try would nearly always come too soon and cost
// a whole period. Tries therefore count only from one period after the start. Until then, a probe
// that waits for its first success makes early tries, whose failures are ignored.
func (l *Loop) Run(ctx context.Context) {
	period := time.Duration(max(l.Probe.PeriodSeconds, 1)) * time.Second
	allowed := l.Started.Add(time.Duration(l.Probe.InitialDelaySeconds) * time.Second)
	next := later(later(allowed, l.Started.Add(period)), time.Now())
	var successes, failures int32
	if !l.Passing && l.tryEarly(ctx, allowed, next) {
		next = time.Now().Add(period)
		successes++
		if l.Tried(nil); l.judge(successes, failures) {
			return
		}
	}
	for ; sleepUntil(ctx, next); next = later(next.Add(period), time.Now()) {
		err := l.Check(ctx, l.Probe)
		if ctx.Err() != nil {
			return
		}
		switch l.Tried(err); {
		case err == nil:
			successes, failures = successes+1, 0
		case !errors.Is(err, ErrNotRun):
			successes, failures = 0, failures+1
		}
		if l.judge(successes, failures) {
			return
		}
	}
}

func (l *Loop) tryEarly(ctx context.Context, at, until time.Time) bool {
	for pause := firstPause; later(at, time.Now()).Before(until) && sleepUntil(ctx, at); pause += pause / 2 {
		if l.Check(ctx, l.Probe) == nil {
			return true
		}
		at = time.Now().Add(pause)
	}
	return false
}

func (l *Loop) judge(successes, failures int32) (final bool) {
	switch {
	case !l.Passing && successes >= max(l.Probe.SuccessThreshold, 1):
		l.Passing = true
	case (l.Passing || l.Kind == Startup) && failures >= max(l.Probe.FailureThreshold, 1):
		l.Passing = false
	default:
		return false
	}
	l.Decided(l.Passing)
	return l.Kind != Readiness
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func sleepUntil(ctx context.Context, at time.Time) bool {
	select {
	case <-time.After(time.Until(at)):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
