// Package controller is the one loop that every controller runs on, and the few things that they
// all do. Each controller is a package below it.
//
// A [Loop] promises:
//   - A key that is woken is synced afterwards, never by two workers at once, and once for any
//     number of wakes.
//   - Nothing runs unless a key is woken, or the time that its last sync asked for has come.
//   - A sync that fails or panics is tried again after a growing delay, and wakes cannot make it hot.
//   - An idle loop holds no worker and no memory for its keys.
package controller

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const (
	// FirstRetry is the delay after one failure. It doubles with each further one, up to LastRetry.
	FirstRetry = 10 * time.Millisecond
	LastRetry  = 5 * time.Minute
	// WokenRetry is the longest that a failing key waits once it is woken: the change may be the cure.
	WokenRetry = time.Second

	// Workers spend their time waiting for the disk, and the more that wait, the more share a sync.
	maxWorkers = 128
	// A conflict means that the sync read an object just before it changed, so it may read again at
	// once. Only a long run of them is a failure.
	freeConflicts = 5
	// Failures are normal while related objects are being created. Only lasting ones are logged.
	warnAfterFailures = 10

	restPerObject = 10 * time.Microsecond
	shortestRest  = 2 * time.Millisecond
)

// Next is what a sync tells the loop about the key's next sync. The zero value waits for a wake.
type Next struct {
	// At is when to sync again even if nothing changes. It replaces the time given before.
	At time.Time
	// Examined is how many objects the sync looked at. A key with thousands rests between syncs, in
	// proportion, so that a stream of changes to them costs linear time and not quadratic. A loop's
	// keys rest one after another, so that many such keys cost no more than one.
	Examined int
}

// Sync makes the state of one key what it should be. It is not told why it runs.
type Sync[K comparable] func(ctx context.Context, key K) (Next, error)

// Loop syncs the keys that are woken. Its methods may be called from any goroutine, before Run too.
type Loop[K comparable] struct {
	log  *slog.Logger
	sync Sync[K]

	mu      sync.Mutex
	ctx     context.Context // nil unless the loop is running
	keys    map[K]*keyState
	queue   []K
	workers int
	rested  time.Time // when the last rest that a key was given ends
	stopped sync.WaitGroup
}

type keyState struct {
	queued, running bool
	woken           bool // since its sync began
	failures        int
	conflicts       int
	notBefore       time.Time
	timer           *time.Timer
	timerAt         time.Time // zero unless the timer is set
	asked           time.Time // by the last sync, or by WakeAt since it began
}

// NewLoop returns a loop that does nothing until it is run.
func NewLoop[K comparable](name string, log *slog.Logger, sync Sync[K]) *Loop[K] {
	return &Loop[K]{log: log.With("controller", name), sync: sync}
}

// Run starts the rules, then syncs keys until ctx ends, and returns when its workers have.
// It fails only if a rule cannot be started.
func (l *Loop[K]) Run(ctx context.Context, rules ...Rule) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for _, start := range rules {
		if err := start(ctx); err != nil && ctx.Err() == nil {
			return err
		}
	}
	l.mu.Lock()
	l.ctx = ctx
	for range l.queue {
		l.addWorker()
	}
	l.mu.Unlock()

	<-ctx.Done()

	l.mu.Lock()
	l.ctx = nil
	l.mu.Unlock()
	l.stopped.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, state := range l.keys {
		state.stopTimer()
	}
	l.keys, l.queue = nil, nil
	return nil
}

// Wake has key synced soon. It never blocks.
func (l *Loop[K]) Wake(key K) {
	l.mu.Lock()
	defer l.mu.Unlock()
	state := l.state(key)
	state.woken = true
	l.schedule(key, state)
}

// WakeAt has key synced no later than at. A sync that begins before then takes its place.
func (l *Loop[K]) WakeAt(key K, at time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	state := l.state(key)
	state.asked = Earliest(state.asked, at)
	l.schedule(key, state)
}

func (l *Loop[K]) state(key K) *keyState {
	state := l.keys[key]
	if state == nil {
		if l.keys == nil {
			l.keys = map[K]*keyState{}
		}
		state = &keyState{}
		l.keys[key] = state
	}
	return state
}

// schedule queues key, sets its timer, or forgets it, as its state calls for.
func (l *Loop[K]) schedule(key K, state *keyState) {
	if state.queued || state.running {
		return
	}
	now := time.Now()
	due := state.asked
	if state.woken {
		due = now
	}
	if !due.IsZero() && due.Before(state.notBefore) {
		due = state.notBefore
	}
	switch {
	case due.IsZero() && state.notBefore.After(now):
		l.setTimer(key, state, state.notBefore) // only to forget it then
	case due.IsZero():
		state.stopTimer()
		if delete(l.keys, key); len(l.keys) == 0 {
			l.keys = nil // maps never shrink
		}
	case due.After(now):
		l.setTimer(key, state, due)
	default:
		state.stopTimer()
		state.queued = true
		l.queue = append(l.queue, key)
		l.addWorker()
	}
}

// A timer runs on the monotonic clock, but most times that are asked for come from objects. One
// that fires early by the wall clock is set again by schedule.
func (l *Loop[K]) setTimer(key K, state *keyState, at time.Time) {
	if state.timerAt.Equal(at) {
		return
	}
	state.stopTimer()
	state.timerAt = at
	state.timer = time.AfterFunc(time.Until(at), func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.keys[key] == state {
			state.stopTimer()
			l.schedule(key, state)
		}
	})
}

func (s *keyState) stopTimer() {
	if s.timer != nil {
		s.timer.Stop()
	}
	s.timer, s.timerAt = nil, time.Time{}
}

func (l *Loop[K]) addWorker() {
	if ctx := l.ctx; ctx != nil && l.workers < maxWorkers {
		l.workers++
		l.stopped.Go(func() { l.work(ctx) })
	}
}

func (l *Loop[K]) work(ctx context.Context) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.queue) > 0 && ctx.Err() == nil {
		key := l.queue[0]
		if l.queue = l.queue[1:]; len(l.queue) == 0 {
			l.queue = nil
		}
		state := l.keys[key]
		state.queued, state.running, state.woken, state.asked = false, true, false, time.Time{}
		failures := state.failures

		l.mu.Unlock()
		next, err := l.syncContained(ctx, key)
		if err != nil && ctx.Err() == nil {
			level := slog.LevelDebug
			if failures+1 == warnAfterFailures {
				level = slog.LevelWarn
			}
			l.log.Log(ctx, level, "sync failed, and will be tried again", "key", key, "error", err)
		}
		l.mu.Lock()

		state.finish(next.At, l.restAfter(next.Examined), err)
		l.schedule(key, state)
	}
	l.workers--
}

func (l *Loop[K]) syncContained(ctx context.Context, key K) (next Next, err error) {
	defer func() {
		if r := recover(); r != nil {
			l.log.Error("sync panicked", "key", key, "panic", r, "stack", string(debug.Stack()))
			err = fmt.Errorf("panic: %v", r)
		}
	}()
	return l.sync(ctx, key)
}

func (l *Loop[K]) restAfter(examined int) time.Duration {
	rest := time.Duration(examined) * restPerObject
	if rest < shortestRest {
		return 0
	}
	rest += max(time.Until(l.rested), 0)
	l.rested = time.Now().Add(rest)
	return rest
}

func (s *keyState) finish(at time.Time, rest time.Duration, err error) {
	now := time.Now()
	s.running = false
	s.asked = Earliest(s.asked, at)
	switch {
	case err == nil:
		s.failures, s.conflicts = 0, 0
	case apierrors.IsConflict(err) && s.conflicts < freeConflicts:
		s.conflicts++
		s.woken = true
	default:
		s.failures++
		delay := Backoff(FirstRetry, LastRetry, s.failures)
		s.asked = Earliest(s.asked, now.Add(delay))
		rest = max(rest, min(delay, WokenRetry))
	}
	s.notBefore = now.Add(rest)
}

// Backoff is the delay after some number of failures in a row: none, then first, doubling up to limit.
func Backoff(first, limit time.Duration, failures int) time.Duration {
	if failures <= 0 {
		return 0
	}
	delay := first
	for i := 1; i < failures && delay < limit; i++ {
		delay *= 2
	}
	return min(delay, limit)
}

// Earliest returns the first of the times that are not zero, or zero.
func Earliest(times ...time.Time) time.Time {
	var first time.Time
	for _, t := range times {
		if !t.IsZero() && (first.IsZero() || t.Before(first)) {
			first = t
		}
	}
	return first
}

// After adds seconds that a user has chosen to t. A number too large for a Duration is as good as never.
func After(t time.Time, seconds int64) time.Time {
	const century = 100 * 365 * 24 * 60 * 60
	return t.Add(time.Duration(min(max(seconds, -century), century)) * time.Second)
}
