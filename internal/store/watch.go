package store

import (
	"context"
	"runtime/debug"
	"slices"
	"sync"

	"github.com/proa-project/proa/internal/object"
)

// maxBacklogBytes is how far a watcher may fall behind, in encoded size, before it is ended.
const maxBacklogBytes = 64 << 20

// Change is an event as one watcher sees it: the object may have entered or left its query.
type Change struct {
	*Event
	Matched, Matches bool
}

// Gone returns the object as it was before the event, but at the event's revision.
func (e *Event) Gone() *Record {
	e.goneOnce.Do(func() {
		e.gone = &Record{Object: object.Shallow(e.Before.Object), Key: e.Before.Key}
		e.gone.stamp(e.Revision)
	})
	return e.gone
}

func (e *Event) key() object.Key {
	if e.After != nil {
		return e.After.Key
	}
	return e.Before.Key
}

// Watcher receives the changes that concern one query. One goroutine reads it.
type Watcher struct {
	store   *Store
	shelf   *shelf
	query   object.Query
	term    term
	after   int64 // earlier changes are not wanted
	bounded bool
	wake    chan struct{}

	mu      sync.Mutex
	queue   []*Event
	backlog int
	err     error
}

// Watch delivers the changes after a revision, or fails with [ErrCompacted]. Stop it when done.
func (s *Store) Watch(r Resource, q object.Query, after int64) (*Watcher, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	missed, err := s.history.since(s.shelf(r), after)
	if err != nil {
		return nil, err
	}
	w := s.register(r, q, true)
	w.after, w.queue = after, missed
	return w, nil
}

// WatchFromNow returns a resource as it is, and a watcher of the changes after that.
func (s *Store) WatchFromNow(r Resource, q object.Query) (Snapshot, *Watcher) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.Snapshot(r), s.register(r, q, true)
}

// Follow calls handle for each object that matches now, and returns. Then, until ctx ends or the
// store closes, it calls handle for each change from a goroutine of its own. It never gives up on a
// slow handler, so it is for code within the process. before or after is nil if it does not match.
func (s *Store) Follow(ctx context.Context, r Resource, q object.Query, handle func(before, after object.Object)) {
	s.mu.Lock()
	select {
	case <-s.closed:
		s.mu.Unlock()
		return
	default:
	}
	snapshot, w := s.Snapshot(r), s.register(r, q, false)
	s.followers.Add(1)
	s.mu.Unlock()

	handle = s.contained(r, handle)
	for record := range snapshot.Select(q, object.Key{}) {
		handle(nil, record.Object)
	}
	go func() {
		defer s.followers.Done()
		defer w.Stop()
		for {
			changes, err := w.Next(ctx)
			if err != nil {
				return
			}
			for _, c := range changes {
				if ctx.Err() != nil {
					return
				}
				var before, after object.Object
				if c.Matched {
					before = c.Before.Object
				}
				if c.Matches {
					after = c.After.Object
				}
				handle(before, after)
			}
		}
	}()
}

// contained keeps one object that a handler cannot cope with from ending the server.
func (s *Store) contained(r Resource, handle func(before, after object.Object)) func(before, after object.Object) {
	if s.config.Panics == nil {
		return handle
	}
	return func(before, after object.Object) {
		defer func() {
			if cause := recover(); cause != nil {
				s.config.Panics.Error("the handler of a change panicked", "resource", r, "panic", cause, "stack", string(debug.Stack()))
			}
		}()
		handle(before, after)
	}
}

// endWatches ends those that may not skip a change. The caller holds s.mu.
func (s *Store) endWatches() {
	for _, sh := range *s.shelves.Load() {
		for _, peers := range sh.watchers {
			for w := range peers {
				if w.bounded {
					w.mu.Lock()
					w.queue, w.err = nil, ErrTooSlow
					w.mu.Unlock()
					w.signal()
				}
			}
		}
	}
}

// register adds a watcher. The caller holds s.mu.
func (s *Store) register(r Resource, q object.Query, bounded bool) *Watcher {
	w := &Watcher{store: s, shelf: s.shelf(r), query: q, term: s.watchTerm(&q), bounded: bounded, wake: make(chan struct{}, 1)}
	if w.shelf.watchers[w.term] == nil {
		w.shelf.watchers[w.term] = map[*Watcher]struct{}{}
	}
	w.shelf.watchers[w.term][w] = struct{}{}
	return w
}

// Stop releases the watcher.
func (w *Watcher) Stop() {
	w.store.mu.Lock()
	defer w.store.mu.Unlock()
	peers := w.shelf.watchers[w.term]
	if delete(peers, w); len(peers) == 0 {
		delete(w.shelf.watchers, w.term)
	}
}

// dispatch queues an event for the watchers that it may concern. Each matches it against its query
// when it reads, which keeps that work out from under s.mu.
func (s *Store) dispatch(e *Event) {
	if len(e.shelf.watchers) == 0 {
		return
	}
	key := e.key()
	terms := append(make([]term, 0, 16), everything, s.term(byName, "", key.Name), s.term(byNamespace, "", key.Namespace))
	for _, r := range [...]*Record{e.Before, e.After} {
		if r != nil {
			terms = append(terms, r.terms...)
		}
	}
	slices.Sort(terms)
	for _, term := range slices.Compact(terms) {
		for w := range e.shelf.watchers[term] {
			if e.Revision > w.after && (w.query.Namespace == "" || w.query.Namespace == key.Namespace) {
				w.push(e)
			}
		}
	}
}

func (w *Watcher) push(e *Event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err != nil {
		return
	}
	w.queue = append(w.queue, e)
	if w.backlog += e.size(); e.After != nil {
		w.backlog += e.After.size
	}
	if w.bounded && w.backlog > maxBacklogBytes {
		w.queue, w.err = nil, ErrTooSlow
	}
	w.signal()
}

func (w *Watcher) signal() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// Poll returns the changes that are waiting, and a revision up to which none is outstanding.
func (w *Watcher) Poll() (changes []Change, upTo int64, err error) {
	upTo = w.store.Revision() // first: events are queued before the revision that covers them
	w.mu.Lock()
	events, err := w.queue, w.err
	w.queue, w.backlog = nil, 0
	w.mu.Unlock()

	for _, e := range events {
		c := Change{e, e.Before != nil && w.query.Matches(e.Before.Object), e.After != nil && w.query.Matches(e.After.Object)}
		if c.Matched || c.Matches {
			changes = append(changes, c)
		}
		upTo = max(upTo, e.Revision)
	}
	return changes, max(upTo, w.after), err
}

// Woken has a value when [Watcher.Poll] may have something new.
func (w *Watcher) Woken() <-chan struct{} { return w.wake }

// Closed is closed when the store is.
func (s *Store) Closed() <-chan struct{} { return s.closed }

// Next waits for at least one change, and returns all that are waiting.
func (w *Watcher) Next(ctx context.Context) ([]Change, error) {
	for {
		if changes, _, err := w.Poll(); len(changes) > 0 || err != nil {
			return changes, err
		}
		select {
		case <-w.wake:
		case <-w.store.closed:
			return nil, ErrClosed
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
