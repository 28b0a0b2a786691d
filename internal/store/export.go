package store

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/proa-project/proa/internal/object"
)

// Export returns every object as a log would hold it, all at one revision.
func (s *Store) Export() (revision int64, objects iter.Seq2[*Write, error]) {
	var snapshots []Snapshot
	s.mu.Lock()
	defer s.mu.Unlock()
	for r := range *s.shelves.Load() {
		snapshots = append(snapshots, s.Snapshot(r))
	}
	return s.Revision(), func(yield func(*Write, error) bool) {
		for _, snapshot := range snapshots {
			for record := range snapshot.Select(object.Query{}, object.Key{}) {
				if !yield(s.written(snapshot.resource, record)) {
					return
				}
			}
		}
	}
}

// written returns a write that stores a record again.
func (s *Store) written(r Resource, record *Record) (*Write, error) {
	o := object.Shallow(record.Object)
	o.SetResourceVersion("")
	data, err := s.config.Codec.Encode(o)
	if err != nil {
		return nil, fmt.Errorf("encode %s %s: %w", r, record.Key, err)
	}
	return &Write{Resource: r, Key: record.Key, Data: s.seal(r, record.Key, data), Revision: record.Revision}, nil
}

// Reseal writes an object again unchanged, so that the sealer's present key covers it.
func (s *Store) Reseal(ctx context.Context, r Resource, key object.Key) error {
	for record := s.Get(r, key); record != nil; record = s.Get(r, key) {
		w, err := s.written(r, record)
		if err != nil {
			return err
		}
		w.Expect, w.Revision = record.Revision, 0
		if err := s.commit(ctx, w); !errors.Is(err, ErrConflict) {
			return err
		}
	}
	return nil
}

func (s *Store) seal(r Resource, key object.Key, data []byte) []byte {
	if s.config.Sealer == nil {
		return data
	}
	return s.config.Sealer.Seal(r, key, data)
}

// Read returns the object that a log's write stores, and its encoding.
func (c *Config) Read(w *Write) (o object.Object, data []byte, err error) {
	if data = w.Data; c.Sealer != nil {
		data, err = c.Sealer.Unseal(w.Resource, w.Key, data)
	}
	if err == nil && len(data) == 0 {
		err = errors.New("it is empty")
	}
	if err == nil {
		o, err = c.Codec.Decode(w.Resource, data)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("read the stored %s %s: %w", w.Resource, w.Key, err)
	}
	return o, data, nil
}
