// Package event deletes Events an hour after they were last written.
//
// It keeps nothing for each Event: one timer is set for the oldest, and sweeps up all that are due.
package event

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
)

const (
	// Life is how long an Event is kept.
	Life = time.Hour
	// SweepGap is the least time between sweeps, and so the most that an Event outstays its life.
	SweepGap = time.Minute
)

// Run runs the controller until ctx ends.
func Run(ctx context.Context, env controller.Env) error {
	events := client.Events(env.Client)
	loop := controller.NewLoop("Event", env.Log, func(ctx context.Context, _ struct{}) (next controller.Next, err error) {
		all, err := events.List(ctx, object.Query{})
		if err != nil {
			return next, err
		}
		now := time.Now()
		expired := controller.Filter(all, func(e *corev1.Event) bool {
			at := expiry(e)
			if at.After(now) {
				next.At = controller.Earliest(next.At, at.Add(SweepGap))
			}
			return !at.After(now) && e.DeletionTimestamp == nil
		})
		return next, controller.Each(expired, func(e *corev1.Event) error {
			return events.Delete(ctx, e, metav1.DeleteOptions{Preconditions: controller.Unchanged(e)})
		})
	})
	return loop.Run(ctx, controller.On(events, func(before, after *corev1.Event) {
		if before == nil {
			loop.WakeAt(struct{}{}, expiry(after))
		}
	}))
}

// expiry goes by the server's stamps, since an Event's own times are whatever its sender says.
func expiry(e *corev1.Event) time.Time {
	written := e.CreationTimestamp.Time
	for i := range e.ManagedFields {
		if at := e.ManagedFields[i].Time; at != nil && at.After(written) {
			written = at.Time
		}
	}
	return written.Add(Life)
}
