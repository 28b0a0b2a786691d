//go:build linux

package policy

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
)

// askLimit is how long a node that is cut off holds up a pod, before it goes by the policies that it has.
const askLimit = 10 * time.Second

// CatchUp returns once the enforcer has the policies that a namespace has now. Watches are not ordered
// among themselves, so a node can hear of a pod before it hears of an older policy.
func (e *Enforcer) CatchUp(ctx context.Context, namespace string) error {
	for {
		e.mu.Lock()
		changed := e.changed
		e.mu.Unlock()
		if e.has(namespace, e.ask(ctx, namespace)) {
			return nil
		}
		select {
		case <-changed:
		case <-time.After(time.Second): // a broken watch never hears of a policy that came and went
		case <-ctx.Done():
			return fmt.Errorf("wait for the NetworkPolicies of %s: %w", namespace, context.Cause(ctx))
		}
	}
}

// ask returns the revision of each of a namespace's policies, or nil if the API is out of reach.
// It opens a watch, as a list would be answered from the copy that is in doubt.
func (e *Enforcer) ask(ctx context.Context, namespace string) map[string]string {
	ctx, cancel := context.WithTimeout(ctx, askLimit)
	defer cancel()
	var mu sync.Mutex
	revisions := map[string]string{}
	err := client.NetworkPolicies(e.Client).Watch(ctx, object.Query{Namespace: namespace}, func(_, p *networkingv1.NetworkPolicy) {
		mu.Lock()
		defer mu.Unlock()
		if p != nil {
			revisions[p.Name] = p.ResourceVersion
		}
	})
	if err != nil {
		return nil
	}
	mu.Lock()
	defer mu.Unlock()
	return maps.Clone(revisions)
}

func (e *Enforcer) has(namespace string, revisions map[string]string) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	known := map[string]string{}
	for key, p := range e.policies {
		if key.Namespace == namespace {
			known[key.Name] = p.revision
		}
	}
	return (len(known) == 0 || e.following) && (revisions == nil || maps.Equal(known, revisions))
}
