// Package store holds every API object in memory and numbers all changes with one revision counter.
//
// A write is durable before it returns, and before any reader can see it. Reads take no lock. A
// watch delivers changes in order, each once, or ends with an error; it never skips. Readers share
// objects, so copy one before editing it. Defaults and validation belong to package kinds: the store
// accepts whatever it is handed.
package store

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"log/slog"
	"maps"
	"strconv"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/proa-project/proa/internal/object"
)

// Resource names one collection of objects.
type Resource = schema.GroupResource

// MaxObjectBytes is the most that an encoded object may take.
const MaxObjectBytes = 3 << 20

var (
	// ErrConflict means that an object was not at the revision that a write expected.
	ErrConflict = errors.New("the object has been changed by another write")
	// ErrGuard means that the object that a write was guarded by has changed.
	ErrGuard = errors.New("an object that the write depends on has been changed")
	// ErrCompacted means that the changes since a revision are no longer known.
	ErrCompacted = errors.New("the revision is too old")
	// ErrTooSlow ends a watch whose reader has fallen too far behind.
	ErrTooSlow = errors.New("the watch has fallen behind")
	// ErrTooLarge refuses an object of more than MaxObjectBytes.
	ErrTooLarge = fmt.Errorf("the object takes more than %d bytes", MaxObjectBytes)
	// ErrUnavailable means that the log cannot be reached. A write may or may not have taken effect.
	ErrUnavailable = errors.New("the store is unavailable")
	// ErrClosed is the answer of a store that has been closed.
	ErrClosed = errors.New("the store is closed")
)

// Codec turns objects into the bytes that are made durable, and back.
type Codec interface {
	// Encode gives equal objects equal bytes. The object's resourceVersion is empty.
	Encode(object.Object) ([]byte, error)
	Decode(Resource, []byte) (object.Object, error)
}

// Sealer encrypts the encodings of the resources that it cares for, and returns others as they are.
type Sealer interface {
	Seal(Resource, object.Key, []byte) []byte
	Unseal(Resource, object.Key, []byte) ([]byte, error)
}

// Config is what a store is made of.
type Config struct {
	Log   Log
	Codec Codec
	// Shared says that other servers write to the log too.
	Shared bool
	// Sealer may be nil.
	Sealer Sealer
	// Panics logs a panic in a handler of [Store.Follow]. With none, the panic ends the program.
	Panics *slog.Logger
	// Mutated turns on a costly check for tests. It is told of each shared object that somebody has
	// edited, when the object is replaced or the store is closed.
	Mutated func(Resource, object.Key)
}

// Store is safe for concurrent use.
type Store struct {
	config   Config
	seed     maphash.Seed
	revision atomic.Int64
	shelves  atomic.Pointer[map[Resource]*shelf]

	counted sync.Map // place → Guard

	closed    chan struct{}
	followers sync.WaitGroup

	mu       sync.Mutex // orders changes with the start of watches
	history  history
	advanced chan struct{} // closed at the next change, if somebody waits for one
}

// shelf is everything that the store keeps for one resource.
type shelf struct {
	resource Resource
	table    atomic.Pointer[table]

	// The rest is guarded by Store.mu.
	draft     *table // the copy that a batch is being applied to
	compacted int64  // the newest change that history has dropped
	watchers  map[term]map[*Watcher]struct{}
}

// Open loads what the log holds. The store owns the log from then on.
func Open(ctx context.Context, config Config) (*Store, error) {
	s := &Store{config: config, seed: maphash.MakeSeed(), closed: make(chan struct{})}
	s.shelves.Store(&map[Resource]*shelf{})
	if err := config.Log.Start(ctx, (*sink)(s)); err != nil {
		return nil, errors.Join(err, config.Log.Close())
	}
	return s, nil
}

// Close ends all watches, waits for their handlers and for writes in flight, and closes the log.
func (s *Store) Close() error {
	s.mu.Lock()
	close(s.closed)
	s.mu.Unlock()
	s.followers.Wait()
	err := s.config.Log.Close()
	if s.config.Mutated != nil {
		for resource := range *s.shelves.Load() {
			for r := range s.Snapshot(resource).Select(object.Query{}, object.Key{}) {
				s.checkUnchanged(resource, r)
			}
		}
	}
	return err
}

// Revision is that of the newest change that readers can see.
func (s *Store) Revision() int64 { return s.revision.Load() }

// Changed is the revision of a resource's last change. It suits a cache key, as it is never stale.
func (s *Store) Changed(r Resource) int64 { return s.table(r).changed }

// Get returns nil if there is no such object.
func (s *Store) Get(r Resource, key object.Key) *Record { return s.table(r).get(key) }

// List returns the matching objects in order of their keys.
func (s *Store) List(r Resource, q object.Query) []object.Object {
	var objects []object.Object
	for record := range s.Snapshot(r).Select(q, object.Key{}) {
		objects = append(objects, record.Object)
	}
	return objects
}

// CatchUp returns once readers can see every write that any server has acknowledged.
func (s *Store) CatchUp(ctx context.Context) error {
	revision, err := s.config.Log.Revision(ctx)
	if err != nil {
		return err
	}
	return s.WaitFor(ctx, revision)
}

// WaitFor returns once readers can see a revision.
func (s *Store) WaitFor(ctx context.Context, revision int64) error {
	for s.Revision() < revision {
		s.mu.Lock()
		if s.advanced == nil {
			s.advanced = make(chan struct{})
		}
		advanced, reached := s.advanced, s.Revision() >= revision
		s.mu.Unlock()
		if reached {
			break
		}
		select {
		case <-advanced:
		case <-s.closed:
			return ErrClosed
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// PutOptions qualify a [Store.Put].
type PutOptions struct {
	// Volatile lets the write skip the disk, so that a crash may bring back the object's last
	// durable state. It is for heartbeats, and only replaces an object.
	Volatile bool
	Guards   []Guard
}

// Put stores o in place of old, which is nil for a new object, or fails with [ErrConflict]. It takes
// over o, which must be just as it would decode, and sets its resourceVersion. If o equals old,
// nothing is written and old is returned.
func (s *Store) Put(ctx context.Context, r Resource, o object.Object, old *Record, options PutOptions) (*Record, error) {
	o.SetResourceVersion("")
	data, err := s.config.Codec.Encode(o)
	if err != nil {
		return nil, fmt.Errorf("encode %s %s: %w", r, object.KeyOf(o), err)
	}
	if len(data) > MaxObjectBytes {
		return nil, ErrTooLarge
	}
	record := s.newRecord(o, data)
	w := &Write{Resource: r, Key: record.Key, Data: s.seal(r, record.Key, data), Guards: options.Guards, record: record}
	if old != nil {
		if old.size == record.size && old.sum == record.sum {
			if s.Get(r, old.Key) != old {
				return nil, ErrConflict
			}
			return old, nil
		}
		w.Expect, w.Volatile = old.Revision, options.Volatile
	}
	counted := s.guardCount(w)
	if err := s.commit(ctx, w); counted && errors.Is(err, ErrGuard) {
		return nil, ErrRecount
	} else if err != nil {
		return nil, err
	}
	if record.Revision == 0 { // the log delivered a copy of the write, rather than the write
		record.stamp(w.Revision)
	}
	return record, nil
}

// Equal reports whether storing o in place of old would change nothing.
func (s *Store) Equal(o object.Object, old *Record) bool {
	o = object.Shallow(o)
	o.SetResourceVersion("")
	data, err := s.config.Codec.Encode(o)
	return err == nil && len(data) == old.size && maphash.Bytes(s.seed, data) == old.sum
}

// Delete removes old, or fails with [ErrConflict]. It returns the revision of the deletion.
func (s *Store) Delete(ctx context.Context, r Resource, old *Record) (int64, error) {
	w := &Write{Resource: r, Key: old.Key, Expect: old.Revision}
	err := s.commit(ctx, w)
	return w.Revision, err
}

// Advance takes a revision without changing any object.
func (s *Store) Advance(ctx context.Context) error { return s.commit(ctx, &Write{Volatile: true}) }

func (s *Store) commit(ctx context.Context, w *Write) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	err := s.config.Log.Commit(ctx, w)
	// A refused writer waits too, so that it finds what it lost to when it reads again.
	if err == nil || errors.Is(err, ErrConflict) || errors.Is(err, ErrGuard) {
		if unseen := s.WaitFor(ctx, w.Revision); unseen != nil {
			return unseen
		}
	}
	return err
}

func (s *Store) checkUnchanged(resource Resource, r *Record) {
	if s.config.Mutated == nil {
		return
	}
	if !s.Equal(object.Copy(r.Object), r) || r.Object.GetResourceVersion() != strconv.FormatInt(r.Revision, 10) {
		s.config.Mutated(resource, r.Key)
	}
}

func (s *Store) table(r Resource) *table {
	if sh := (*s.shelves.Load())[r]; sh != nil {
		return sh.table.Load()
	}
	return &emptyTable
}

// shelf returns a resource's shelf, making it if need be. The caller holds s.mu.
func (s *Store) shelf(r Resource) *shelf {
	shelves := *s.shelves.Load()
	sh := shelves[r]
	if sh == nil {
		sh = &shelf{resource: r, watchers: map[term]map[*Watcher]struct{}{}}
		sh.table.Store(&emptyTable)
		shelves = maps.Clone(shelves)
		shelves[r] = sh
		s.shelves.Store(&shelves)
	}
	return sh
}
