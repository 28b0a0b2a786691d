package controller

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
)

// Rule starts a watch that wakes keys until ctx ends.
type Rule func(ctx context.Context) error

// On calls handle for each object of a resource now, and for each change to one.
func On[T object.Object](objects client.Typed[T], handle client.Handler[T]) Rule {
	return OnQuery(objects, object.Query{}, handle)
}

// OnQuery is On for the objects that q selects.
func OnQuery[T object.Object](objects client.Typed[T], q object.Query, handle client.Handler[T]) Rule {
	return func(ctx context.Context) error {
		if err := objects.Watch(ctx, q, handle); err != nil {
			return fmt.Errorf("watch %s: %w", objects.Resource.Resource, err)
		}
		return nil
	}
}

// Self wakes an object's own key whenever it is created, changed or deleted.
func Self[T object.Object](l *Loop[object.Key], objects client.Typed[T]) Rule {
	return On(objects, func(before, after T) { l.Wake(object.KeyOf(Latest(before, after))) })
}

// Owned wakes the key of an object's controller, if that is of the given kind, whenever the object
// is created, changed or deleted.
func Owned[T object.Object](l *Loop[object.Key], objects client.Typed[T], ownerKind string) Rule {
	return On(objects, func(before, after T) {
		for _, o := range Present(before, after) {
			if key, ok := ControllerKey(o, ownerKind); ok {
				l.Wake(key)
			}
		}
	})
}

// ControllerKey returns the key of o's controller, if it has one of the given kind.
func ControllerKey(o metav1.Object, kind string) (object.Key, bool) {
	ref := metav1.GetControllerOfNoCopy(o)
	if ref == nil || ref.Kind != kind {
		return object.Key{}, false
	}
	return object.Key{Namespace: o.GetNamespace(), Name: ref.Name}, true
}

// IsNil reports whether o is the nil that a handler is given, or that Find returns.
func IsNil[T object.Object](o T) bool {
	var none T
	return object.Object(o) == object.Object(none)
}

// Latest returns after, or before if the object is gone.
func Latest[T object.Object](before, after T) T {
	if IsNil(after) {
		return before
	}
	return after
}

// Present returns those of before and after that are not nil.
func Present[T object.Object](before, after T) []T {
	both := []T{before, after}
	switch {
	case IsNil(before):
		return both[1:]
	case IsNil(after):
		return both[:1]
	}
	return both
}
