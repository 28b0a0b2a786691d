package remote

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"sync"

	"github.com/proa-project/proa/internal/object"
)

// doubtful stands in for a revision where only the server can tell.
const doubtful = math.MaxUint64

// mirror is a watch's copy of the objects in its scope. Its reads say which revision they are true
// of, which is zero if they know nothing.
type mirror struct {
	scope object.Query // has only what the server selects by

	mu       sync.Mutex
	objects  map[object.Key]object.Object
	revision uint64
	// ahead holds what our own writes have shown before the watch has. Nil follows a delete, which
	// may or may not have removed the object.
	ahead map[object.Key]object.Object
}

func revisionOf(o object.Object) uint64 {
	revision, _ := strconv.ParseUint(o.GetResourceVersion(), 10, 64)
	return revision
}

// covers reports whether everything that q selects is in scope.
func (m *mirror) covers(q object.Query) bool {
	s := &m.scope
	return (s.Namespace == "" || s.Namespace == q.Namespace) && (s.Name == "" || s.Name == q.Name) &&
		(s.Node == "" || s.Node == q.Node) && (s.Labels == nil || s.Labels.Empty())
}

func (m *mirror) get(key object.Key) (object.Object, uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch o, written := m.ahead[key]; {
	case o != nil:
		return o, revisionOf(o)
	case written:
		return nil, doubtful
	}
	if o := m.objects[key]; o != nil || m.covers(object.Query{Namespace: key.Namespace, Name: key.Name}) {
		return o, m.revision
	}
	return nil, 0
}

func (m *mirror) list(q object.Query) ([]object.Object, uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.revision == 0 || !m.covers(q) {
		return nil, 0
	}
	all := maps.Clone(m.objects)
	for key, o := range m.ahead {
		if o == nil {
			return nil, doubtful
		}
		all[key] = o
	}
	return slices.Collect(maps.Values(all)), m.revision
}

// learn takes note of an object that came in answer to a request.
func (m *mirror) learn(o object.Object) {
	m.mu.Lock()
	defer m.mu.Unlock()
	key := object.KeyOf(o)
	newer := revisionOf(o) > m.revision && (m.ahead[key] == nil || revisionOf(o) > revisionOf(m.ahead[key]))
	if newer && (m.scope.Matches(o) || m.objects[key] != nil) {
		m.ahead[key] = o
	}
}

// doubt takes note of a delete.
func (m *mirror) doubt(key object.Key) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.objects[key] != nil || m.ahead[key] != nil {
		m.ahead[key] = nil
	}
}

// apply takes in an event, and returns what the object was before.
func (m *mirror) apply(o object.Object, deleted bool) object.Object {
	m.mu.Lock()
	defer m.mu.Unlock()
	key := object.KeyOf(o)
	before := m.objects[key]
	if m.objects[key] = o; deleted {
		delete(m.objects, key)
	}
	m.revision = max(m.revision, revisionOf(o))
	if written := m.ahead[key]; written == nil && (deleted || o.GetDeletionTimestamp() != nil) || written != nil && revisionOf(written) <= m.revision {
		delete(m.ahead, key)
	}
	return before
}

// replace takes in the whole state at a revision, and returns the state before.
func (m *mirror) replace(objects map[object.Key]object.Object, revision uint64) map[object.Key]object.Object {
	m.mu.Lock()
	defer m.mu.Unlock()
	before := m.objects
	m.objects, m.revision = objects, max(revision, 1)
	maps.DeleteFunc(m.ahead, func(key object.Key, o object.Object) bool {
		return o == nil && objects[key] == nil || o != nil && revisionOf(o) <= revision
	})
	return before
}
