package store

import (
	"context"
	"fmt"
	"time"

	"github.com/proa-project/proa/internal/object"
)

// Log orders writes and makes them durable. It alone assigns revisions, one to a write, and memory
// changes only through what it hands to its [Sink]. So it may be shared with other servers.
type Log interface {
	// Start restores the sink to the log's present state, and from then on applies each change to it.
	Start(context.Context, Sink) error
	// Commit sets w.Revision once w is durable, or fails with [ErrConflict] or [ErrGuard]. After any
	// other error it is unknown whether w took effect.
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

// Guard makes a write depend on another object, which must still be at a revision.
type Guard struct {
	Resource Resource
	Key      object.Key
	Revision int64
}

// Sink is the store as its log sees it. Restore and Apply are called one at a time.
type Sink interface {
	// Restore loads all the objects that exist at a revision. Nothing earlier can be watched from.
	Restore(objects []*Write, revision int64) error
	// Apply publishes durable writes, given in order of revision.
	Apply(writes []*Write) error
	// RevisionOf returns an object's published revision, or 0 if it does not exist.
	RevisionOf(Resource, object.Key) int64
}

type sink Store

func (k *sink) RevisionOf(r Resource, key object.Key) int64 {
	if record := (*Store)(k).Get(r, key); record != nil {
		return record.Revision
	}
	return 0
}

func (k *sink) Restore(objects []*Write, revision int64) error {
	s := (*Store)(k)
	if err := s.decode(objects); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.publish(objects)
	s.history.floor = revision
	s.advance(revision)
	return nil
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
			o, err := s.config.Codec.Decode(w.Resource, w.Data)
			if err != nil {
				return fmt.Errorf("decode stored %s %s: %w", w.Resource, w.Key, err)
			}
			w.record = s.newRecord(o, w.Data)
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
