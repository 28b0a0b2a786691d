// Package aggregated extends a client to the objects that extension API servers store, so that
// controllers collect, count and scale those as they do any other.
//
// Such objects are unstructured, and the promises of package client hold less well for them: a read
// may be a request, may fail, and may lag behind a write. A resource whose server is down or gone
// gives an error, and never looks empty. They cannot be created.
package aggregated

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/proa-project/proa/internal/client"
)

// Resource is one that an extension stores.
type Resource struct {
	client.Served
	Available bool
}

// Extensions is what is known of the extension servers. It is safe for concurrent use.
type Extensions struct {
	api  func() (dynamic.Interface, error)
	view atomic.Pointer[view]

	mu        sync.Mutex
	listeners map[*func()]struct{}
	// copies holds the objects of each resource that is watched as a whole.
	copies map[client.Resource]cache.Indexer
}

type view struct {
	served []client.Served
	// available also has, as false, each resource that was served once.
	available map[client.Resource]bool
}

// New returns extensions that serve nothing yet. They are reached through the API server, and
// connect is not called until one is needed.
func New(connect func() (*rest.Config, error)) *Extensions {
	e := &Extensions{listeners: map[*func()]struct{}{}, copies: map[client.Resource]cache.Indexer{}}
	e.view.Store(&view{})
	e.api = sync.OnceValues(func() (dynamic.Interface, error) {
		config, err := connect()
		if err != nil {
			return nil, err
		}
		config.WarningHandler = rest.NoWarnings{}
		return dynamic.NewForConfig(config)
	})
	return e
}

// Set says what the extensions store now.
func (e *Extensions) Set(resources []Resource) {
	e.mu.Lock()
	next := &view{available: map[client.Resource]bool{}}
	for r := range e.view.Load().available {
		next.available[r] = false
	}
	for _, r := range resources {
		next.served, next.available[r.Resource] = append(next.served, r.Served), r.Available
	}
	e.view.Store(next)
	listeners := slices.Collect(maps.Keys(e.listeners))
	e.mu.Unlock()
	for _, changed := range listeners {
		(*changed)()
	}
}

// Extend returns a client that passes to inner whatever is not an extension's.
func (e *Extensions) Extend(inner client.Client) client.Client { return extended{inner, e} }

type extended struct {
	client.Client
	*Extensions
}

func (c extended) Resources(ctx context.Context) ([]client.Served, error) {
	served, err := c.Client.Resources(ctx)
	return append(served, c.view.Load().served...), err
}

// WatchResources implements [client.ResourceWatcher].
func (e *Extensions) WatchResources(ctx context.Context, changed func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.listeners[&changed] = struct{}{}
	context.AfterFunc(ctx, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.listeners, &changed)
	})
}

// isRemote stays true after an extension has gone, unless a definition has taken over its resource.
func (c extended) isRemote(ctx context.Context, r client.Resource) bool {
	available, known := c.view.Load().available[r]
	if !known || available {
		return known
	}
	here, _ := c.Client.Resources(ctx)
	return !slices.ContainsFunc(here, func(s client.Served) bool { return s.Resource == r })
}

func (e *Extensions) reach(r client.Resource, namespace string) (dynamic.ResourceInterface, error) {
	if !e.view.Load().available[r] {
		return nil, apierrors.NewServiceUnavailable(fmt.Sprintf("the server of %s is not available", r.GroupResource()))
	}
	api, err := e.api()
	if err != nil {
		return nil, err
	}
	return api.Resource(r).Namespace(namespace), nil
}
