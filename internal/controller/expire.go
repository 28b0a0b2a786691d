package controller

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
)

// Expire deletes each object, by the given policy, at the time that expiry returns for it, until ctx
// ends. Zero means never.
func Expire[T object.Object](ctx context.Context, env Env, objects client.Typed[T], policy metav1.DeletionPropagation, expiry func(T) time.Time) error {
	loop := NewLoop("expiry of "+objects.Resource.Resource, env.Log, func(ctx context.Context, key object.Key) (Next, error) {
		o, err := objects.Find(ctx, key)
		if IsNil(o) || o.GetDeletionTimestamp() != nil {
			return Next{}, err
		}
		if at := expiry(o); at.IsZero() || at.After(time.Now()) {
			return Next{At: at}, nil
		}
		return Next{}, objects.Delete(ctx, o, metav1.DeleteOptions{Preconditions: Unchanged(o), PropagationPolicy: &policy})
	})
	return loop.Run(ctx, Self(loop, objects))
}
