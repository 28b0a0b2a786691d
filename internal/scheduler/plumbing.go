package scheduler

import (
	"context"
	"sync"
)

// inbox carries work to the scheduler's goroutine. Posting never blocks.
type inbox struct {
	ready chan struct{}
	mu    sync.Mutex
	work  []func()
}

func (in *inbox) post(f func()) {
	in.mu.Lock()
	in.work = append(in.work, f)
	in.mu.Unlock()
	in.nudge()
}

func (in *inbox) nudge() {
	select {
	case in.ready <- struct{}{}:
	default:
	}
}

// take returns all that was posted, in exchange for a batch that is done with.
func (in *inbox) take(done []func()) []func() {
	clear(done)
	in.mu.Lock()
	defer in.mu.Unlock()
	work := in.work
	in.work = done[:0]
	return work
}

// pool runs jobs in order on at most size goroutines, and has none while it is idle.
type pool struct {
	ctx  context.Context
	size int
	// relieved, if set, is called when the backlog has fallen to size.
	relieved func()
	workers  sync.WaitGroup

	mu      sync.Mutex
	jobs    []func()
	running int
}

func (p *pool) do(job func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.jobs = append(p.jobs, job)
	if p.running < p.size {
		p.running++
		p.workers.Go(func() {
			for job := p.next(); job != nil; job = p.next() {
				job()
			}
		})
	}
}

func (p *pool) next() func() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.jobs) == 0 || p.ctx.Err() != nil {
		p.running--
		return nil
	}
	job := p.jobs[0]
	p.jobs[0] = nil
	p.jobs = p.jobs[1:]
	if len(p.jobs) == p.size && p.relieved != nil {
		p.relieved()
	}
	return job
}

// backlog is the number of jobs that have not started.
func (p *pool) backlog() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.jobs)
}

// set is a set that needs no making.
type set[T comparable] map[T]struct{}

func (s *set[T]) add(member T) {
	if *s == nil {
		*s = set[T]{}
	}
	(*s)[member] = struct{}{}
}

// index files things under keys, and keeps no key that has nothing under it.
type index[K, T comparable] map[K]set[T]

func (x index[K, T]) add(key K, member T) {
	members := x[key]
	if members == nil {
		members = set[T]{}
		x[key] = members
	}
	members[member] = struct{}{}
}

func (x index[K, T]) remove(key K, member T) {
	members := x[key]
	if delete(members, member); len(members) == 0 {
		delete(x, key)
	}
}

// addTo adds delta to a count, and keeps no count of zero.
func addTo[K comparable, N int | int32 | int64](counts map[K]N, key K, delta N) {
	if sum := counts[key] + delta; sum != 0 {
		counts[key] = sum
	} else {
		delete(counts, key)
	}
}
