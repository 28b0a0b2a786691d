package store

import (
	"errors"

	"github.com/proa-project/proa/internal/object"
)

// ErrRecount refuses a new object that [Store.Counted] covers, when the count may be out of date.
var ErrRecount = errors.New("another server has created such an object meanwhile")

// Shared reports whether other servers write to the store too.
func (s *Store) Shared() bool { return s.config.Shared }

// Counted makes this server's creations of a resource in a namespace, until done is called, depend
// on no other having been made since now. So a count of them that is taken from here on holds when
// one commits. Calls for one resource and namespace must not overlap.
func (s *Store) Counted(r Resource, namespace string) (done func()) {
	if !s.Shared() {
		return func() {}
	}
	at := place{r, object.Key{Namespace: namespace}}
	s.counted.Store(at, Guard{r, at.key, s.Revision()})
	return func() { s.counted.Delete(at) }
}

// guardCount adds the guard of [Store.Counted] to a write, if one applies.
func (s *Store) guardCount(w *Write) bool {
	if !s.Shared() || w.Expect != 0 {
		return false
	}
	guard, counted := s.counted.Load(place{w.Resource, object.Key{Namespace: w.Key.Namespace}})
	if counted {
		w.Guards = append(w.Guards[:len(w.Guards):len(w.Guards)], guard.(Guard))
	}
	return counted
}
