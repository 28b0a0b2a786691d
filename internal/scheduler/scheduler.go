// Package scheduler chooses a node for each pod that names the default scheduler.
//
// Callers can count on these things:
//   - No pod is bound where it breaks one of its own requirements, or one of a pod already there.
//   - No pod waits while a node would fit it, unless that room is held for a pod that preempted for it.
//   - Pods are placed in order of priority, and evict only pods of lower priority.
//   - Pods that are equivalent for scheduling share one evaluation.
//   - A pod that does not fit is tried again only after a change that could help it. Nothing polls.
//
// One goroutine owns all state. Watches post changes to it, and writes leave it through pools of
// workers, so a decision never waits for the disk.
package scheduler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/client/events"
	"github.com/proa-project/proa/internal/object"
)

// Config is what a scheduler needs.
type Config struct {
	Client client.Client
	Log    *slog.Logger
	// Pack fills the busiest nodes first, so that others can empty. By default pods are spread.
	Pack bool
	// Metrics may be nil.
	Metrics prometheus.Registerer
}

const (
	// writers is how many bindings are written at once, and so can share a disk sync.
	writers = 128
	// maxUnwritten keeps decisions from running so far ahead of the disk that an urgent pod would
	// queue behind them.
	maxUnwritten = 4 * writers
)

type scheduler struct {
	Config
	ctx      context.Context
	events   *events.Recorder
	metrics  *metrics
	random   *rand.Rand
	inbox    inbox
	bindings pool
	reports  pool
	// following holds the resources that are watched only since some pod came to depend on them.
	following map[client.Resource]bool

	cluster
	queue
	selections selections
	placements map[string]*placement
	storage    storage
	ledger     ledger
	budgets    map[types.UID]*budget
	candidates []candidate // scratch space for one decision
	lower      []*pod      // and for one preemption plan
	cursor     int         // the node at which the next search starts
}

// Run schedules pods until ctx ends, and then returns nil.
func Run(ctx context.Context, config Config) error { return newScheduler(ctx, config).run() }

func (s *scheduler) run() error {
	ctx, cancel := context.WithCancel(s.ctx)
	s.ctx = ctx
	s.bindings = pool{ctx: ctx, size: writers, relieved: s.inbox.nudge}
	s.reports = pool{ctx: ctx, size: writers}
	var recording sync.WaitGroup
	recording.Go(func() { _ = s.events.Run(ctx) })
	defer func() {
		cancel()
		s.bindings.workers.Wait()
		s.reports.workers.Wait()
		recording.Wait()
	}()

	err := errors.Join(
		client.Nodes(s.Client).Watch(ctx, object.Query{}, func(before, after *corev1.Node) {
			name := cmp.Or(after, before).Name
			s.inbox.post(func() { s.refreshNode(name) })
		}),
		client.Pods(s.Client).Watch(ctx, object.Query{}, func(before, after *corev1.Pod) {
			s.inbox.post(func() { s.podChanged(before, after) })
		}),
	)
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("start the scheduler: %w", err)
	}
	s.loop()
	return nil
}

func newScheduler(ctx context.Context, config Config) *scheduler {
	if config.Log == nil {
		config.Log = slog.New(slog.DiscardHandler)
	}
	return &scheduler{
		Config:     config,
		ctx:        ctx,
		events:     events.New(config.Client, corev1.DefaultSchedulerName, "", config.Log),
		metrics:    newMetrics(config.Metrics),
		random:     rand.New(rand.NewPCG(rand.Uint64(), 0)),
		inbox:      inbox{ready: make(chan struct{}, 1)},
		following:  map[client.Resource]bool{},
		cluster:    newCluster(),
		queue:      newQueue(),
		selections: newSelections(),
		placements: map[string]*placement{},
		storage:    storage{users: index[object.Key, *pod]{}, promised: map[types.UID]*choice{}},
		budgets:    map[types.UID]*budget{},
	}
}

func (s *scheduler) loop() {
	var batch []func()
	for s.ctx.Err() == nil {
		batch = s.inbox.take(batch)
		for _, apply := range batch {
			apply()
		}
		if len(s.active) > 0 && s.bindings.backlog() < maxUnwritten {
			s.scheduleNext()
			continue
		}
		s.metrics.waiting(&s.queue)
		clear(batch) // so that an idle scheduler keeps no old objects alive
		select {
		case <-s.inbox.ready:
		case <-s.ctx.Done():
		}
	}
}

// follow watches a resource from now on, unless it does already. changed runs in the scheduler's
// goroutine, also for the objects that exist already.
func follow[T object.Object](s *scheduler, resource client.Typed[T], changed func(before, after T)) {
	if s.following[resource.Resource] {
		return
	}
	err := resource.Watch(s.ctx, object.Query{}, func(before, after T) {
		s.inbox.post(func() { changed(before, after) })
	})
	s.following[resource.Resource] = err == nil
	s.logFailure(err, "watch "+resource.Resource.Resource)
}

// after runs f in the scheduler's goroutine once delay has passed.
func (s *scheduler) after(delay time.Duration, f func()) {
	time.AfterFunc(delay, func() { s.inbox.post(f) })
}

func (s *scheduler) logFailure(err error, doing string, args ...any) {
	if err != nil && s.ctx.Err() == nil {
		s.Log.Warn("the scheduler could not "+doing, append(args, "error", err)...)
	}
}
