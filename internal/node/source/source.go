// Package source reads the API objects that pods are made from, such as Secrets and ConfigMaps.
//
// An object is watched by name, from when a pod first reads it until the last such pod has ended.
// Pods that read one object share one watch, and each is told when the object comes, changes or goes.
package source

import (
	"context"
	"fmt"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
)

// Hub holds the watches of one node.
type Hub struct {
	client client.Client

	mu      sync.Mutex
	watches map[subject]*watch
}

// subject is one object, or with an empty key all the objects of a resource.
type subject struct {
	resource client.Resource
	key      object.Key
}

type watch struct {
	followers map[*Follower]struct{}
	stop      context.CancelFunc
	opened    chan struct{}
	err       error // set before opened is closed
}

// NewHub returns a hub that watches nothing yet.
func NewHub(c client.Client) *Hub {
	return &Hub{client: c, watches: map[subject]*watch{}}
}

// Follower reads on behalf of one pod.
type Follower struct {
	hub      *Hub
	changed  func()
	subjects []subject // guarded by hub.mu
}

// Follower returns a reader that calls changed, which must not block, when anything that it has read changes.
func (h *Hub) Follower(changed func()) *Follower {
	return &Follower{hub: h, changed: changed}
}

// Client returns the client, for reads and writes that need no watch.
func (f *Follower) Client() client.Client {
	return f.hub.client
}

// Changed tells the pod of a change in something that is no API object.
func (f *Follower) Changed() { f.changed() }

// Get returns an object, or a NotFound error, and follows it from now on.
func Get[T object.Object](ctx context.Context, f *Follower, of func(client.Client) client.Typed[T], key object.Key) (T, error) {
	o, err := f.Get(ctx, of(f.hub.client).Resource, key)
	typed, _ := o.(T)
	return typed, err
}

// Get is the untyped form of the function [Get].
func (f *Follower) Get(ctx context.Context, resource client.Resource, key object.Key) (object.Object, error) {
	if err := f.follow(ctx, subject{resource, key}); err != nil {
		return nil, err
	}
	return f.hub.client.Get(ctx, resource, key)
}

// List returns the objects that match, and follows the whole resource from now on.
func List[T object.Object](ctx context.Context, f *Follower, of func(client.Client) client.Typed[T], q object.Query) ([]T, error) {
	typed := of(f.hub.client)
	if err := f.follow(ctx, subject{resource: typed.Resource}); err != nil {
		return nil, err
	}
	return typed.List(ctx, q)
}

func (f *Follower) follow(ctx context.Context, s subject) error {
	h := f.hub
	h.mu.Lock()
	w := h.watches[s]
	if w == nil {
		w = &watch{followers: map[*Follower]struct{}{}, opened: make(chan struct{})}
		var watchCtx context.Context
		watchCtx, w.stop = context.WithCancel(context.WithoutCancel(ctx))
		h.watches[s] = w
		go h.open(watchCtx, s, w)
	}
	if _, known := w.followers[f]; !known {
		w.followers[f] = struct{}{}
		f.subjects = append(f.subjects, s)
	}
	h.mu.Unlock()
	select {
	case <-w.opened:
		return w.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (h *Hub) open(ctx context.Context, s subject, w *watch) {
	query := object.Query{Namespace: s.key.Namespace, Name: s.key.Name}
	err := h.client.Watch(ctx, s.resource, query, func(_, _ object.Object) {
		h.mu.Lock()
		defer h.mu.Unlock()
		select {
		case <-w.opened:
			for f := range w.followers {
				f.changed()
			}
		default: // nobody has read it yet
		}
	})
	h.mu.Lock()
	defer h.mu.Unlock()
	if w.err = err; err != nil && h.watches[s] == w {
		w.stop()
		delete(h.watches, s)
	}
	close(w.opened)
}

// Close stops following everything. The follower may be used again.
func (f *Follower) Close() {
	f.hub.mu.Lock()
	defer f.hub.mu.Unlock()
	for _, s := range f.subjects {
		f.leave(s)
	}
	f.subjects = nil
}

// Forget stops following one object.
func (f *Follower) Forget(resource client.Resource, key object.Key) {
	f.hub.mu.Lock()
	defer f.hub.mu.Unlock()
	f.leave(subject{resource, key})
}

func (f *Follower) leave(s subject) {
	w := f.hub.watches[s]
	if w == nil {
		return
	}
	if delete(w.followers, f); len(w.followers) == 0 {
		w.stop()
		delete(f.hub.watches, s)
	}
}

// Missing words the error of reading an object as clients expect it, and returns nil if the object
// does not exist and is optional.
func Missing(err error, kind, name string, optional bool) error {
	switch {
	case !apierrors.IsNotFound(err):
		return err
	case optional:
		return nil
	}
	return fmt.Errorf("%s %q not found", kind, name)
}
