package services

import (
	"context"
	"time"

	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

// sweepEvery is far longer than a write may take.
const sweepEvery = 3 * time.Minute

// orphans returns the claims that no Service holds, with their pools.
func (al *Allocator) orphans() map[*store.Record]store.Resource {
	found := map[*store.Record]store.Resource{}
	for _, pool := range []store.Resource{addressesResource, portsResource} {
		for record := range al.store.Snapshot(pool).Select(object.Query{}, object.Key{}) {
			if key, ours := holderOf(record.Object); ours && al.holds(key, claim{pool, record.Key.Name}) == nil {
				found[record] = pool
			}
		}
	}
	return found
}

// Sweep releases claims that stay without a Service, until ctx ends. It is for a shared store, where
// one may belong to a write that another server has under way.
func (al *Allocator) Sweep(ctx context.Context) error {
	for {
		earlier := al.orphans()
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(sweepEvery):
		}
		for record, pool := range al.orphans() {
			if _, lasting := earlier[record]; lasting {
				_, _ = al.store.Delete(ctx, pool, record) // or else the next round tries
			}
		}
	}
}
