package store

import (
	"context"
	"time"

	"github.com/proa-project/proa/internal/object"
)

// Log orders writes and makes them durable. It alone assigns revisions, one to a write, and memory
// changes only through what it hands to its [Sink]. So it may be shared with other servers.
type Log interface {
	// Start restores the sink to the log's present state, and from then on applies each change to it.
	Start(context.Context, Sink) error
	// Commit sets w.Revision once w is durable, or fails with [ErrConflict] or [ErrGuard] and may set
	// w.Revision to one that shows why. After any other error it is unknown whether w took effect.
	Commit(ctx context.Context, w *Write) error
	// Revision returns one that is no older than any write acknowledged so far.
	Revision(context.Context) (int64, error)
	Close() error
}

// Write is a change to one object. One without a resource only takes a revision.
type Write struct {
	Resource Resource
	Key      object.Key
	Data     []byte // nil deletes the object
	Expect   int64  // the revision that the object must be at, or 0 if it must not exist
	Volatile bool   // need not survive a crash
	Guards   []Guard
	Revision int64 // set by the log

	record *Record // saves decoding Data, when the log hands back the write that it was given
}

// Guard makes a write depend on another object, which must still be at a revision. On a shared log,
// one with no name asks that nothing has been created in its namespace since the revision.
type Guard struct {
	Resource Resource
	Key      object.Key
	Revision int64
}

// Sink is the store as its log sees it. Restore and Apply are called one at a time.
type Sink interface {
	// Restore loads all the objects that exist at a revision. Nothing earlier can be watched from.
	// A log that has missed changes calls it again: watches end, and followers get the difference.
	Restore(objects []*Write, revision int64) error
	// Apply publishes durable writes, given in order of revision.
	Apply(writes []*Write) error
	// RevisionOf returns an object's published revision, or 0 if it does not exist.
	RevisionOf(Resource, object.Key) int64
	// Published returns a write that makes an object what readers see it as.
	Published(Resource, object.Key) (*Write, error)
}

type sink Store

func (k *sink) RevisionOf(r Resource, key object.Key) int64 {
	if record := (*Store)(k).Get(r, key); record != nil {
		return record.Revision
	}
	return 0
}

func (k *sink) Published(r Resource, key object.Key) (*Write, error) {
	s := (*Store)(k)
	if record := s.Get(r, key); record != nil {
		return s.written(r, record)
	}
	return &Write{Resource: r, Key: key}, nil
}

func (k *sink) Restore(objects []*Write, revision int64) error {
	s := (*Store)(k)
	if err := s.decode(objects); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.Revision() > 0 {
		objects = s.difference(objects, revision)
		s.endWatches()
	}
	for _, event := range s.publish(objects) {
		s.dispatch(event)
	}
	s.history = history{floor: revision}
	s.advance(revision)
	return nil
}

type place struct {
	resource Resource
	key      object.Key
}

// difference returns the writes that turn what is published into these objects.
func (s *Store) difference(objects []*Write, revision int64) []*Write {
	var writes []*Write
	stays := map[place]bool{}
	for _, w := range objects {
		old := s.Get(w.Resource, w.Key)
		stays[place{w.Resource, w.Key}] = old != nil && old.Object.GetUID() == w.record.Object.GetUID()
		if old == nil || old.Revision != w.Revision {
			writes = append(writes, w)
		}
	}
	var deletions []*Write
	for r := range *s.shelves.Load() {
		for old := range s.Snapshot(r).Select(object.Query{}, object.Key{}) {
			if !stays[place{r, old.Key}] {
				deletions = append(deletions, &Write{Resource: r, Key: old.Key, Revision: revision})
			}
		}
	}
	return append(deletions, writes...)
}

func (k *sink) Apply(writes []*Write) error {
	s := (*Store)(k)
	if err := s.decode(writes); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for _, event := range s.publish(writes) {
		event.time = now
		s.history.add(event)
		s.dispatch(event)
	}
	s.history.trim(now)
	s.advance(writes[len(writes)-1].Revision)
	return nil
}

// decode gives each write that stores an object its record.
func (s *Store) decode(writes []*Write) error {
	for _, w := range writes {
		if w.Data == nil {
			continue
		}
		if w.record == nil {
			o, data, err := s.config.Read(w)
			if err != nil {
				return err
			}
			w.record = s.newRecord(o, data)
		}
		w.record.stamp(w.Revision)
	}
	return nil
}

// publish shows writes to readers, and returns them as events. The caller holds s.mu.
func (s *Store) publish(writes []*Write) []*Event {
	events := make([]*Event, 0, len(writes))
	for _, w := range writes {
		if w.Resource.Empty() {
			continue
		}
		sh := s.shelf(w.Resource)
		if sh.draft == nil {
			sh.draft = sh.table.Load().clone()
		}
		sh.draft.changed = max(sh.draft.changed, w.Revision)
		before := sh.draft.set(w.Key, w.record)
		if before != nil {
			s.checkUnchanged(w.Resource, before)
		}
		events = append(events, &Event{Revision: w.Revision, Before: before, After: w.record, shelf: sh})
	}
	for _, e := range events {
		if e.shelf.draft != nil {
			e.shelf.table.Store(e.shelf.draft)
			e.shelf.draft = nil
		}
	}
	return events
}

func (s *Store) advance(revision int64) {
	s.revision.Store(revision)
	if s.advanced != nil {
		close(s.advanced)
		s.advanced = nil
	}
}
