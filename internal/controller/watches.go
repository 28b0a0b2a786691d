package controller

import (
	"context"
	"sync"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
)

// Watches holds watches that a key needs only for a while, so that no other write pays for them.
// The zero value holds none. Calls for one key must not overlap, as a loop's syncs do not.
type Watches[K comparable] struct {
	mu   sync.Mutex
	open map[K]map[client.Resource]context.CancelFunc
}

// Set makes key watch what q selects of exactly these resources, until ctx ends or it is next called.
// It reports whether it started a watch, in which case changes before now may have gone unheard.
func (w *Watches[K]) Set(ctx context.Context, c client.Client, key K, q object.Query, resources []client.Resource, handle client.Handler[object.Object]) (started bool, err error) {
	w.mu.Lock()
	old := w.open[key]
	w.mu.Unlock()

	wanted := make(map[client.Resource]context.CancelFunc, len(resources))
	for _, r := range resources {
		if _, done := wanted[r]; done || err != nil {
			continue
		}
		if stop, ok := old[r]; ok {
			wanted[r] = stop
			delete(old, r)
			continue
		}
		watchCtx, stop := context.WithCancel(ctx)
		if err = c.Watch(watchCtx, r, q, handle); err != nil {
			stop()
			continue
		}
		wanted[r], started = stop, true
	}
	for _, stop := range old {
		stop()
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if delete(w.open, key); len(wanted) > 0 {
		if w.open == nil {
			w.open = map[K]map[client.Resource]context.CancelFunc{}
		}
		w.open[key] = wanted
	}
	return started, err
}

// Stop ends the watches of key.
func (w *Watches[K]) Stop(key K) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, stop := range w.open[key] {
		stop()
	}
	delete(w.open, key)
}
