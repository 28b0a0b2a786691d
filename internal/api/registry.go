package api

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/proa-project/proa/internal/kinds"
)

// Registry is the set of kinds being served. Reading it takes no lock.
type Registry struct {
	view atomic.Pointer[registryView]

	mu     sync.Mutex
	custom map[string][]*kinds.Kind // by who declared them
}

type registryView struct {
	generation uint64
	all        []*kinds.Kind
	byResource map[schema.GroupVersionResource]*kinds.Kind
	byKind     map[schema.GroupVersionKind]*kinds.Kind // subresources' bodies too
	state      map[*kinds.Kind]*kindState
}

// kindState is what serving a kind builds up.
type kindState struct {
	trackers  sync.Map // subresource → *ownership.Tracker
	withdrawn chan struct{}
}

func newRegistry() *Registry {
	r := &Registry{custom: map[string][]*kinds.Kind{}}
	r.view.Store(&registryView{})
	r.Set("", nil)
	return r
}

// Lookup returns nil if the resource is not served.
func (r *Registry) Lookup(resource schema.GroupVersionResource) *kinds.Kind {
	return r.view.Load().byResource[resource]
}

// LookupKind is Lookup by apiVersion and kind. It also finds the bodies of subresources.
func (r *Registry) LookupKind(gvk schema.GroupVersionKind) *kinds.Kind {
	return r.view.Load().byKind[gvk]
}

// All returns the kinds, built-in ones first. The slice is shared.
func (r *Registry) All() []*kinds.Kind { return r.view.Load().all }

// Generation rises with every change, and so suits a cache key.
func (r *Registry) Generation() uint64 { return r.view.Load().generation }

// Set replaces the kinds that an owner has declared, and ends the watches on those that go.
// A built-in resource cannot be displaced.
func (r *Registry) Set(owner string, declared []*kinds.Kind) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.custom[owner] = declared; declared == nil {
		delete(r.custom, owner)
	}
	candidates := slices.Clone(kinds.BuiltIn())
	for _, owner := range slices.Sorted(maps.Keys(r.custom)) {
		candidates = append(candidates, r.custom[owner]...)
	}

	old := r.view.Load()
	view := &registryView{
		generation: old.generation + 1,
		byResource: make(map[schema.GroupVersionResource]*kinds.Kind, len(candidates)),
		byKind:     make(map[schema.GroupVersionKind]*kinds.Kind, len(candidates)),
		state:      make(map[*kinds.Kind]*kindState, len(candidates)),
	}
	for _, body := range []*kinds.Kind{kinds.Scale(), kinds.Eviction(), kinds.TokenRequest()} {
		view.byKind[body.GroupVersionKind()] = body
	}
	builtIn := map[schema.GroupResource]bool{}
	for _, k := range candidates {
		if resource := k.Resource().GroupResource(); k.Custom == nil {
			builtIn[resource] = true
		} else if builtIn[resource] || view.byKind[k.GroupVersionKind()] != nil {
			continue
		}
		view.all = append(view.all, k)
		view.byResource[k.Resource()], view.byKind[k.GroupVersionKind()] = k, k
		if view.state[k] = old.state[k]; view.state[k] == nil {
			view.state[k] = &kindState{withdrawn: make(chan struct{})}
		}
	}
	r.view.Store(view)
	for k, state := range old.state {
		if view.state[k] == nil {
			close(state.withdrawn)
		}
	}
}

// stateOf also serves a request that is still running when its kind is withdrawn.
func (r *Registry) stateOf(k *kinds.Kind) *kindState {
	state := r.view.Load().state[k]
	if state == nil {
		state = &kindState{withdrawn: make(chan struct{})}
		close(state.withdrawn)
	}
	return state
}

// versionsOf returns the kinds that serve the same objects as k, k included.
func (r *Registry) versionsOf(k *kinds.Kind) []*kinds.Kind {
	var versions []*kinds.Kind
	for _, other := range r.All() {
		if other.StoredAs() == k.StoredAs() {
			versions = append(versions, other)
		}
	}
	return versions
}
