package network

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/network/catalog"
	"github.com/proa-project/proa/internal/object"
)

const (
	// drainMargin lets other nodes hear what this one has, and connections that are under way arrive.
	drainMargin = 250 * time.Millisecond
	// drainLimit is for a slice that nobody keeps current.
	drainLimit = 2 * time.Second
)

// drains knows which of a node's pods Services are still sending connections to.
type drains struct {
	node string

	mu   sync.Mutex
	pods map[types.UID]*listing
}

// listing counts a pod's serving endpoints, and those of them that are not yet marked as terminating.
type listing struct {
	serving, open int
	closed        chan struct{} // nil once none is open
	closedAt      time.Time
}

func newDrains(c *catalog.Catalog, node string) *drains {
	d := &drains{node: node, pods: map[types.UID]*listing{}}
	c.Subscribe(func(_ object.Key, before, after catalog.Entry) {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.count(after, 1)
		d.count(before, -1)
	})
	return d
}

func (d *drains) count(entry catalog.Entry, delta int) {
	if entry.Service == nil {
		return
	}
	for e := range entry.Endpoints() {
		if e.TargetRef == nil || ptr.Deref(e.NodeName, "") != d.node || !e.Ready() && !e.Draining() {
			continue
		}
		l := d.pods[e.TargetRef.UID]
		if l == nil {
			l = &listing{}
			d.pods[e.TargetRef.UID] = l
		}
		if l.serving += delta; l.serving == 0 {
			delete(d.pods, e.TargetRef.UID)
		}
		if !e.Draining() {
			l.open += delta
		}
		if l.open > 0 && l.closed == nil {
			l.closed = make(chan struct{})
		} else if l.open == 0 && l.closed != nil {
			close(l.closed)
			l.closed, l.closedAt = nil, time.Now()
		}
	}
}

// await returns once no Service should be sending a deleted pod new connections.
func (d *drains) await(ctx context.Context, pod types.UID) {
	ctx, cancel := context.WithTimeout(ctx, drainLimit)
	defer cancel()
	var l listing
	d.mu.Lock()
	if listed := d.pods[pod]; listed != nil {
		l = *listed
	}
	d.mu.Unlock()
	if l.closed != nil {
		select {
		case <-l.closed:
			l.closedAt = time.Now()
		case <-ctx.Done():
		}
	}
	if left := time.Until(l.closedAt.Add(drainMargin)); left > 0 {
		select {
		case <-time.After(left):
		case <-ctx.Done():
		}
	}
}
