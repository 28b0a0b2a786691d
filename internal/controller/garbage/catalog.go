package garbage

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
)

// lastWords is how long the watch of a resource outlives it, to deliver the deletions of its objects.
const lastWords = time.Minute

// catalog is what the collector knows of resources, as opposed to objects.
type catalog struct {
	mu      sync.RWMutex
	served  map[client.Resource]client.Served
	byKind  map[schema.GroupKind]client.Served
	watches map[client.Resource]context.CancelFunc
	// dependents lists, for each kind, the resources that have ever named it as an owner. It spares
	// most deletions a search. Its slices are never edited.
	dependents map[string][]client.Resource
}

// followResources watches each resource that is served, and no other.
func (c *collector) followResources(ctx context.Context) error {
	served, err := c.Client.Resources(ctx)
	if err != nil {
		return err
	}
	served = slices.DeleteFunc(slices.Clone(served), func(s client.Served) bool {
		return s.Kind == "Event" && (s.Resource.Group == "" || s.Resource.Group == "events.k8s.io")
	})
	unwatched := c.catalog.update(served)
	for _, s := range unwatched {
		// Objects may have been waiting to learn whether an owner of this kind exists.
		for _, r := range c.catalog.dependentResources(s.Kind) {
			dependents, _ := c.Client.List(ctx, r, object.Query{Filter: func(o object.Object) bool {
				return slices.ContainsFunc(o.GetOwnerReferences(), func(ref metav1.OwnerReference) bool { return ref.Kind == s.Kind })
			}})
			for _, o := range dependents {
				c.wake(node{r, o})
			}
		}
	}
	var failures []error
	for _, s := range unwatched {
		watchCtx, stop := context.WithCancel(ctx)
		if err := c.Client.Watch(watchCtx, s.Resource, object.Query{}, func(before, after object.Object) { c.changed(ctx, s, before, after) }); err != nil {
			stop()
			failures = append(failures, fmt.Errorf("watch %s: %w", s.Resource.Resource, err))
			continue
		}
		c.catalog.watching(s.Resource, stop)
	}
	return errors.Join(failures...)
}

// owner looks up the object that one of a dependent's references names.
func (c *collector) owner(ctx context.Context, dependent metav1.Object, ref metav1.OwnerReference) (ownerState, node, error) {
	s, ok := c.catalog.find(schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind())
	key := object.Key{Name: ref.Name}
	switch {
	case !ok:
		return unknown, node{}, nil
	case s.Namespaced && dependent.GetNamespace() == "":
		return misplaced, node{}, nil
	case s.Namespaced:
		key.Namespace = dependent.GetNamespace()
	}
	o, err := c.Client.Get(ctx, s.Resource, key)
	switch {
	case apierrors.IsNotFound(err):
		return absent, node{}, nil
	case err != nil:
		return unknown, node{}, err
	case o.GetUID() != ref.UID:
		return absent, node{}, nil
	case awaitingDependents(o):
		return waiting, node{s.Resource, o}, nil
	}
	return present, node{s.Resource, o}, nil
}

// update records what is served, and returns the resources that have no watch.
func (k *catalog) update(served []client.Served) (unwatched []client.Served) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.served, k.byKind = make(map[client.Resource]client.Served, len(served)), make(map[schema.GroupKind]client.Served, len(served))
	for _, s := range served {
		k.served[s.Resource], k.byKind[schema.GroupKind{Group: s.Resource.Group, Kind: s.Kind}] = s, s
		if k.watches[s.Resource] == nil {
			unwatched = append(unwatched, s)
		}
	}
	k.endWatches(func(r client.Resource) bool { _, ok := k.served[r]; return !ok })
	return unwatched
}

// retire ends the watch for a definition that was deleted, even if another has taken its name.
func (k *catalog) retire(definition string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if definition != "" {
		k.endWatches(func(r client.Resource) bool { return r.GroupResource().String() == definition })
	}
}

func (k *catalog) endWatches(ended func(client.Resource) bool) {
	for r, stop := range k.watches {
		if ended(r) {
			time.AfterFunc(lastWords, stop)
			delete(k.watches, r)
		}
	}
}

func (k *catalog) watching(r client.Resource, stop context.CancelFunc) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.watches == nil {
		k.watches = map[client.Resource]context.CancelFunc{}
	}
	k.watches[r] = stop
}

func (k *catalog) find(kind schema.GroupKind) (client.Served, bool) {
	k.mu.RLock()
	defer k.mu.RUnlock()
	s, ok := k.byKind[kind]
	return s, ok
}

func (k *catalog) namespaced(r client.Resource) bool {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return k.served[r].Namespaced
}

func (k *catalog) resources() []client.Resource {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return slices.Collect(maps.Keys(k.served))
}

func (k *catalog) dependentResources(ownerKind string) []client.Resource {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return k.dependents[ownerKind]
}

func (k *catalog) noteDependent(ownerKind string, r client.Resource) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.dependents == nil {
		k.dependents = map[string][]client.Resource{}
	}
	if known := k.dependents[ownerKind]; !slices.Contains(known, r) {
		k.dependents[ownerKind] = append(slices.Clip(known), r)
	}
}
