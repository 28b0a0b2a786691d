package client

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/proa-project/proa/internal/object"
)

// Typed is a [Client] for one resource, whose objects have type T.
type Typed[T object.Object] struct {
	Client   Client
	Resource Resource
}

// as gives an untyped result its type. A nil object becomes a nil T.
func as[T object.Object](o object.Object, err error) (T, error) {
	typed, _ := o.(T)
	return typed, err
}

// Get returns the object, or a NotFound error.
func (t Typed[T]) Get(ctx context.Context, key object.Key) (T, error) {
	return as[T](t.Client.Get(ctx, t.Resource, key))
}

// Find is Get, but returns nil and no error if the object does not exist.
func (t Typed[T]) Find(ctx context.Context, key object.Key) (T, error) {
	o, err := t.Get(ctx, key)
	return o, IgnoreNotFound(err)
}

// List is [Client.List].
func (t Typed[T]) List(ctx context.Context, q object.Query) ([]T, error) {
	objects, err := t.Client.List(ctx, t.Resource, q)
	typed := make([]T, len(objects))
	for i, o := range objects {
		typed[i] = o.(T)
	}
	return typed, err
}

// Watch is [Client.Watch].
func (t Typed[T]) Watch(ctx context.Context, q object.Query, handle Handler[T]) error {
	return t.Client.Watch(ctx, t.Resource, q, func(before, after object.Object) {
		typedBefore, _ := before.(T)
		typedAfter, _ := after.(T)
		handle(typedBefore, typedAfter)
	})
}

// Create takes over o, and returns the object as it was stored.
func (t Typed[T]) Create(ctx context.Context, o T) (T, error) {
	return as[T](t.Client.Create(ctx, t.Target(object.KeyOf(o), ""), o))
}

// Update takes over o, and returns the object as it was stored.
func (t Typed[T]) Update(ctx context.Context, o T) (T, error) {
	return t.UpdateSubresource(ctx, "", o)
}

// UpdateStatus is Update through the status subresource.
func (t Typed[T]) UpdateStatus(ctx context.Context, o T) (T, error) {
	return t.UpdateSubresource(ctx, "status", o)
}

// UpdateSubresource is Update through a subresource of the same type, such as finalize.
func (t Typed[T]) UpdateSubresource(ctx context.Context, subresource string, o T) (T, error) {
	return as[T](t.Client.Update(ctx, t.Target(object.KeyOf(o), subresource), o))
}

// Modify hands a copy of the current object to edit, and writes it back if edit returns true.
// It starts again if somebody else wrote in between, so edit may be called more than once.
func (t Typed[T]) Modify(ctx context.Context, key object.Key, edit func(T) bool) (T, error) {
	return t.modify(ctx, key, "", edit)
}

// ModifyStatus is Modify through the status subresource.
func (t Typed[T]) ModifyStatus(ctx context.Context, key object.Key, edit func(T) bool) (T, error) {
	return t.modify(ctx, key, "status", edit)
}

func (t Typed[T]) modify(ctx context.Context, key object.Key, subresource string, edit func(T) bool) (T, error) {
	var conflict error
	var conflictAt string
	for {
		current, err := t.Get(ctx, key)
		if err != nil {
			return current, err
		}
		if conflict != nil && current.GetResourceVersion() == conflictAt {
			return current, conflict // not a lost race, so trying again would spin
		}
		edited := object.Copy(current)
		if !edit(edited) {
			return current, nil
		}
		written, err := t.UpdateSubresource(ctx, subresource, edited)
		if !apierrors.IsConflict(err) {
			return written, err
		}
		conflict, conflictAt = err, current.GetResourceVersion()
	}
}

// Patch applies a patch to the object, or to its subresource if one is named.
func (t Typed[T]) Patch(ctx context.Context, key object.Key, subresource string, kind types.PatchType, patch []byte) (T, error) {
	return as[T](t.Client.Patch(ctx, t.Target(key, subresource), kind, patch))
}

// Delete deletes o, and never a successor of the same name. It succeeds if o is already gone.
func (t Typed[T]) Delete(ctx context.Context, o T, options metav1.DeleteOptions) error {
	if options.Preconditions != nil {
		return IgnoreNotFound(t.Client.Delete(ctx, t.Resource, object.KeyOf(o), options))
	}
	options.Preconditions = metav1.NewUIDPreconditions(string(o.GetUID()))
	err := t.Client.Delete(ctx, t.Resource, object.KeyOf(o), options)
	if apierrors.IsConflict(err) {
		return nil // the name has passed to another object
	}
	return IgnoreNotFound(err)
}

// Target names an object's subresource, for the untyped calls.
func (t Typed[T]) Target(key object.Key, subresource string) Target {
	return Target{t.Resource, key, subresource}
}

// IgnoreNotFound returns err, unless it says that the object does not exist.
func IgnoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
