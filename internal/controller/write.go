package controller

import (
	"context"
	"log/slog"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/client/events"
	"github.com/proa-project/proa/internal/object"
)

// Env is what a controller works with. Its client and recorder carry its own identity.
type Env struct {
	Client client.Client
	Events *events.Recorder
	Log    *slog.Logger
}

// Update writes an edited copy of o. If o has changed since it was read the result is a conflict,
// which has the loop decide again. An object that is gone needs no update.
func Update[T object.Object](ctx context.Context, objects client.Typed[T], o T, edit func(T)) error {
	return update(ctx, objects, "", o, edit)
}

// UpdateStatus is Update through the status subresource.
func UpdateStatus[T object.Object](ctx context.Context, objects client.Typed[T], o T, edit func(T)) error {
	return update(ctx, objects, "status", o, edit)
}

func update[T object.Object](ctx context.Context, objects client.Typed[T], subresource string, o T, edit func(T)) error {
	edited := object.Copy(o)
	edit(edited)
	_, err := objects.UpdateSubresource(ctx, subresource, edited)
	return client.IgnoreNotFound(err)
}

// Modify edits the latest version of o, but never a successor of the same name. It is for an edit
// that stays right whatever else has changed.
func Modify[T object.Object](ctx context.Context, objects client.Typed[T], o T, edit func(T) bool) error {
	_, err := objects.Modify(ctx, object.KeyOf(o), func(latest T) bool { return latest.GetUID() == o.GetUID() && edit(latest) })
	return client.IgnoreNotFound(err)
}

// HasFinalizer reports whether o carries the finalizer.
func HasFinalizer(o metav1.Object, finalizer string) bool {
	return slices.Contains(o.GetFinalizers(), finalizer)
}

// SetFinalizer adds or removes a finalizer, if o needs that. None can be added to a deleted object.
func SetFinalizer[T object.Object](ctx context.Context, objects client.Typed[T], o T, finalizer string, present bool) error {
	if HasFinalizer(o, finalizer) == present {
		return nil
	}
	return Modify(ctx, objects, o, func(o T) bool {
		switch {
		case HasFinalizer(o, finalizer) == present, present && o.GetDeletionTimestamp() != nil:
			return false
		case present:
			o.SetFinalizers(append(o.GetFinalizers(), finalizer))
		default:
			o.SetFinalizers(slices.DeleteFunc(o.GetFinalizers(), func(f string) bool { return f == finalizer }))
		}
		return true
	})
}

// Unchanged makes a delete fail with a conflict if o has changed since it was read.
func Unchanged(o metav1.Object) *metav1.Preconditions {
	return &metav1.Preconditions{UID: new(o.GetUID()), ResourceVersion: new(o.GetResourceVersion())}
}

// InBackground deletes an object at once, and its dependents after it.
func InBackground() metav1.DeleteOptions {
	return metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}
}

// NamespaceEnding reports whether a create was refused because its namespace is being deleted.
// That is no failure to report or to try again.
func NamespaceEnding(err error) bool {
	return apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)
}

// IgnoreNamespaceEnding returns err, unless [NamespaceEnding] holds for it.
func IgnoreNamespaceEnding(err error) error {
	if NamespaceEnding(err) {
		return nil
	}
	return err
}

// Oldest orders objects by creation, then by name.
func Oldest[T metav1.Object](a, b T) int {
	if order := a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time); order != 0 {
		return order
	}
	return object.KeyOf(a).Compare(object.KeyOf(b))
}

// Filter returns the items that keep accepts, in a new slice.
func Filter[T any](items []T, keep func(T) bool) []T {
	var kept []T
	for _, item := range items {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}
