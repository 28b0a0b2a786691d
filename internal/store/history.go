package store

import (
	"cmp"
	"slices"
	"sync"
	"time"
)

const (
	// HistoryAge is how long changes and kept snapshots are remembered for.
	HistoryAge = 5 * time.Minute
	// historyBytes bounds history by the encoded size of the objects that it keeps alive.
	historyBytes = 16 << 20
	// eventOverhead is about what an event takes besides its object.
	eventOverhead = 256
	maxKept       = 64
)

// Event is one change. Before is nil if the object was created, and After if it was deleted.
type Event struct {
	Revision      int64
	Before, After *Record

	shelf    *shelf
	time     time.Time
	goneOnce sync.Once
	gone     *Record
}

func (e *Event) size() int {
	size := eventOverhead
	if e.Before != nil {
		size += e.Before.size
	}
	return size
}

// history is the recent changes of all resources, oldest first. Store.mu guards it.
type history struct {
	floor  int64 // the revision that the store started at
	events []*Event
	bytes  int
	kept   []keptSnapshot
}

type keptSnapshot struct {
	Snapshot
	since time.Time
}

func (h *history) add(e *Event) {
	h.events = append(h.events, e)
	h.bytes += e.size()
}

func (h *history) trim(now time.Time) {
	for len(h.events) > 0 && (h.bytes > historyBytes || now.Sub(h.events[0].time) > HistoryAge) {
		oldest := h.events[0]
		oldest.shelf.compacted = oldest.Revision
		h.bytes -= oldest.size()
		h.events[0] = nil
		h.events = h.events[1:]
	}
	for len(h.kept) > 0 && (len(h.kept) > maxKept || now.Sub(h.kept[0].since) > HistoryAge) {
		h.kept = slices.Delete(h.kept, 0, 1)
	}
}

// since returns a resource's changes after a revision.
func (h *history) since(sh *shelf, revision int64) ([]*Event, error) {
	if revision < max(h.floor, sh.compacted) {
		return nil, ErrCompacted
	}
	start, _ := slices.BinarySearchFunc(h.events, revision+1, func(e *Event, r int64) int { return cmp.Compare(e.Revision, r) })
	var events []*Event
	for _, e := range h.events[start:] {
		if e.shelf == sh {
			events = append(events, e)
		}
	}
	return events, nil
}

func (h *history) find(r Resource, revision int64) int {
	return slices.IndexFunc(h.kept, func(k keptSnapshot) bool { return k.Revision == revision && k.resource == r })
}

// Oldest returns the earliest revision that a resource can be watched from.
func (s *Store) Oldest(r Resource) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return max(s.history.floor, s.shelf(r).compacted)
}

// Keep lets [Store.At] find this snapshot for [HistoryAge], however many changes follow it.
func (sn Snapshot) Keep() {
	s := sn.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if now := time.Now(); s.history.find(sn.resource, sn.Revision) < 0 {
		s.history.kept = append(s.history.kept, keptSnapshot{sn, now})
		s.history.trim(now)
	}
}

// At returns a resource as it was at a revision that has been reached, or [ErrCompacted].
func (s *Store) At(r Resource, revision int64) (Snapshot, error) {
	s.mu.Lock()
	if i := s.history.find(r, revision); i >= 0 {
		defer s.mu.Unlock()
		return s.history.kept[i].Snapshot, nil
	}
	sh := s.shelf(r)
	later, err := s.history.since(sh, revision)
	t := sh.table.Load().clone()
	s.mu.Unlock()
	for _, e := range slices.Backward(later) {
		t.set(e.key(), e.Before)
	}
	return Snapshot{revision, s, r, t}, err
}
