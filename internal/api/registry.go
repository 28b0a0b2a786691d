package api

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/proa-project/proa/internal/kinds"
)

// Definitions is the resource of CustomResourceDefinitions.
var Definitions = schema.GroupResource{Group: "apiextensions.k8s.io", Resource: "customresourcedefinitions"}

// Registry is the set of kinds being served. Reading it takes no lock.
type Registry struct {
	view    atomic.Pointer[registryView]
	refresh func()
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
	r := &Registry{refresh: func() {}}
	r.view.Store(&registryView{})
	r.SetCustom(nil)
	return r
}

// Lookup returns nil if the resource is not served.
func (r *Registry) Lookup(resource schema.GroupVersionResource) *kinds.Kind {
	return r.current().byResource[resource]
}

// LookupKind is Lookup by apiVersion and kind. It also finds the bodies of subresources.
func (r *Registry) LookupKind(gvk schema.GroupVersionKind) *kinds.Kind {
	return r.current().byKind[gvk]
}

// All returns the kinds, built-in ones first. The slice is shared.
func (r *Registry) All() []*kinds.Kind { return r.current().all }

// Generation rises with every change, and so suits a cache key.
func (r *Registry) Generation() uint64 { return r.current().generation }

// RefreshWith has refresh called before every look at the registry, so that it can call SetCustom
// if need be. It is for setting up, before the registry is in use.
func (r *Registry) RefreshWith(refresh func()) { r.refresh = refresh }

func (r *Registry) current() *registryView {
	r.refresh()
	return r.view.Load()
}

// SetCustom replaces the custom kinds, and ends the watches on those that go. A built-in resource
// cannot be displaced. Calls must not overlap.
func (r *Registry) SetCustom(custom []*kinds.Kind) {
	candidates := slices.Concat(kinds.BuiltIn(), custom)
	old := r.view.Load()
	view := &registryView{
		generation: old.generation + 1,
		byResource: make(map[schema.GroupVersionResource]*kinds.Kind, len(candidates)),
		byKind:     make(map[schema.GroupVersionKind]*kinds.Kind, len(candidates)),
		state:      make(map[*kinds.Kind]*kindState, len(candidates)),
	}
	for _, body := range []*kinds.Kind{kinds.Scale(), kinds.Eviction(), kinds.TokenRequest()} {
		view.byKind[body.GroupVersionKind()], view.state[body] = body, cmp.Or(old.state[body], &kindState{})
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
	state := r.current().state[k]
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
