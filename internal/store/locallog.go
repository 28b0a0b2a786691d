package store

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
)

// Disk keeps the objects of a log that has one server.
type Disk interface {
	// Load returns every object, and the last ceiling that was saved, or 0.
	Load() (objects []*Write, ceiling int64, err error)
	// Save makes the writes and the ceiling durable, all or none. After an error it is unknown which.
	Save(writes []*Write, ceiling int64) error
	Close() error
}

const (
	// revisionBlock is how many revisions are reserved at once. Volatile writes use revisions that the
	// disk never sees, so a restart begins above all that were reserved, and none is used twice.
	revisionBlock = 1 << 20
	// maxBatchBytes bounds what one sync carries, and with it the memory that the disk needs.
	maxBatchBytes = 4 << 20
)

// localLog commits in groups. A writer that finds nobody syncing does so itself, for all that are
// queued, and then passes the turn on. So a lone write waits for no other goroutine.
type localLog struct {
	disk Disk
	sink Sink

	mu      sync.Mutex
	queue   []*pending
	syncing bool
	crowded bool // the last batch had several writes
	closed  bool
	writers sync.WaitGroup

	// These belong to whoever has the turn.
	revision, ceiling int64
	doubted           []place // where the disk may hold a write that failed
}

type pending struct {
	*Write
	err  error
	wake chan bool // true passes the turn, and false says that the write is settled
}

// NewLog returns a log for one server, on a disk.
func NewLog(disk Disk) Log { return &localLog{disk: disk} }

// NewMemoryLog returns a log that keeps nothing.
func NewMemoryLog() Log { return NewLog(noDisk{}) }

type noDisk struct{}

func (noDisk) Load() ([]*Write, int64, error) { return nil, 0, nil }
func (noDisk) Save([]*Write, int64) error     { return nil }
func (noDisk) Close() error                   { return nil }

func (l *localLog) Start(_ context.Context, sink Sink) error {
	objects, ceiling, err := l.disk.Load()
	if err != nil {
		return err
	}
	// No object takes the first revision: a list must have one even before anything is written.
	l.sink, l.revision, l.ceiling = sink, ceiling+1, ceiling
	return sink.Restore(objects, l.revision)
}

// Revision is trivial here, because a write is applied before it is acknowledged.
func (l *localLog) Revision(context.Context) (int64, error) { return 0, nil }

func (l *localLog) Commit(_ context.Context, w *Write) error {
	p := &pending{Write: w}
	l.mu.Lock()
	if l.closed {
		l.mu.Unlock()
		return ErrClosed
	}
	l.writers.Add(1)
	defer l.writers.Done()
	l.queue = append(l.queue, p)
	if l.syncing {
		p.wake = make(chan bool, 1)
		l.mu.Unlock()
		if myTurn := <-p.wake; !myTurn {
			return p.err
		}
		l.mu.Lock()
	}
	l.syncing = true
	if l.crowded { // others are likely to be about to write, and a sync costs the same for all of them
		l.mu.Unlock()
		runtime.Gosched()
		l.mu.Lock()
	}
	batch := l.takeBatch()
	l.crowded = len(batch) > 1
	l.mu.Unlock()

	l.settle(batch)

	for _, other := range batch[1:] {
		other.wake <- false
	}
	l.mu.Lock()
	if l.syncing = len(l.queue) > 0; l.syncing {
		l.queue[0].wake <- true
	}
	l.mu.Unlock()
	return p.err
}

func (l *localLog) takeBatch() []*pending {
	n, size := 0, 0
	for ; n < len(l.queue) && size < maxBatchBytes; n++ {
		size += len(l.queue[n].Data)
	}
	batch := l.queue[:n:n]
	l.queue = append([]*pending(nil), l.queue[n:]...)
	return batch
}

// settle numbers the writes whose expectations hold, saves them and publishes them.
func (l *localLog) settle(batch []*pending) {
	taken := map[place]bool{}
	accepted := make([]*Write, 0, len(batch))
	for _, p := range batch {
		if slices.ContainsFunc(p.Guards, func(g Guard) bool {
			return taken[place{g.Resource, g.Key}] || l.sink.RevisionOf(g.Resource, g.Key) != g.Revision
		}) {
			p.err = ErrGuard
			continue
		}
		if at := (place{p.Resource, p.Key}); !p.Resource.Empty() {
			// A second write to one place cannot have seen the first, which is not yet published.
			if taken[at] || l.sink.RevisionOf(p.Resource, p.Key) != p.Expect {
				p.err = ErrConflict
				continue
			}
			taken[at] = true
		}
		l.revision++
		p.Revision = l.revision
		accepted = append(accepted, p.Write)
	}
	failure := l.save(accepted)
	if failure != nil {
		// Heartbeats go on while the disk is full, so that no node seems to have gone.
		accepted = slices.DeleteFunc(accepted, func(w *Write) bool { return !w.Volatile || w.Revision > l.ceiling })
	}
	if len(accepted) > 0 {
		if err := l.sink.Apply(accepted); err != nil {
			failure, accepted = err, nil
		}
	}
	if failure != nil {
		for _, p := range batch {
			if !slices.Contains(accepted, p.Write) {
				p.err = failure
			}
		}
	}
}

func (l *localLog) save(writes []*Write) error {
	durable := make([]*Write, 0, len(writes))
	for _, w := range writes {
		if !w.Volatile {
			durable = append(durable, w)
		}
	}
	ceiling := l.ceiling
	if len(writes) > 0 && l.revision > ceiling {
		ceiling = l.revision + revisionBlock
	} else if len(durable) == 0 {
		return nil
	}
	if err := l.undoDoubted(); err != nil {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	if err := l.disk.Save(durable, ceiling); err != nil {
		for _, w := range durable {
			l.doubted = append(l.doubted, place{w.Resource, w.Key})
		}
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	l.ceiling = ceiling
	return nil
}

// undoDoubted makes the disk agree with memory again, so that nothing is built on a failed write.
func (l *localLog) undoDoubted() error {
	if l.doubted == nil {
		return nil
	}
	writes := make([]*Write, len(l.doubted))
	for i, at := range l.doubted {
		var err error
		if writes[i], err = l.sink.Published(at.resource, at.key); err != nil {
			return err
		}
	}
	err := l.disk.Save(writes, l.ceiling)
	if err == nil {
		l.doubted = nil
	}
	return err
}

func (l *localLog) Close() error {
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	l.writers.Wait()
	_ = l.undoDoubted() // or else a write that was never acknowledged may show at the next start
	return l.disk.Close()
}
