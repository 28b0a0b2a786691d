package controller

import (
	"context"
	"errors"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
)

// Reference makes owner the controller of the object that is given the result.
func Reference(owner object.Object) metav1.OwnerReference {
	return *metav1.NewControllerRef(owner, owner.GetObjectKind().GroupVersionKind())
}

// Claimable is [Owned], and also wakes the owners in index that could adopt an object.
func Claimable[T object.Object](l *Loop[object.Key], objects client.Typed[T], ownerKind string, index *Selectors) Rule {
	return On(objects, WakeClaimants[T](l, ownerKind, index))
}

// WakeClaimants is the handler of [Claimable].
func WakeClaimants[T object.Object](l *Loop[object.Key], ownerKind string, index *Selectors) client.Handler[T] {
	return func(before, after T) {
		for _, o := range Present(before, after) {
			if key, ok := ControllerKey(o, ownerKind); ok {
				l.Wake(key)
			}
		}
		if !IsNil(after) && adoptable(after) &&
			(IsNil(before) || !adoptable(before) || !maps.Equal(before.GetLabels(), after.GetLabels())) {
			index.Matching(after, l.Wake)
		}
	}
}

func adoptable(o object.Object) bool {
	return o.GetDeletionTimestamp() == nil && metav1.GetControllerOfNoCopy(o) == nil
}

// Controlled lists the objects whose controller is owner.
func Controlled[T object.Object](ctx context.Context, objects client.Typed[T], owner object.Object) ([]T, error) {
	uid := owner.GetUID()
	return objects.List(ctx, object.Query{Namespace: owner.GetNamespace(), Owner: uid, Filter: func(o object.Object) bool {
		ref := metav1.GetControllerOfNoCopy(o)
		return ref != nil && ref.UID == uid
	}})
}

// Claim says which objects an owner should control.
type Claim[T object.Object] struct {
	Owner    object.Object
	Owners   client.Resource
	Selector labels.Selector
	// Member narrows Selector, if it is set.
	Member func(T) bool
	// Finalizer, if it is set, is put on the objects that are adopted and taken off those released.
	Finalizer string
}

// Settle adopts the matching objects that have no controller, releases the owner's that no longer
// match, and returns those that it then controls. An owner that is being deleted does neither.
func (c Claim[T]) Settle(ctx context.Context, objects client.Typed[T]) ([]T, error) {
	owned, err := Controlled(ctx, objects, c.Owner)
	if err != nil {
		return nil, err
	}
	var changing []T
	owned = slices.DeleteFunc(owned, func(o T) bool {
		stray := !c.matches(o)
		if stray {
			changing = append(changing, o)
		}
		return stray
	})
	if c.Owner.GetDeletionTimestamp() != nil {
		return owned, nil
	}
	orphans, err := objects.List(ctx, object.Query{Namespace: c.Owner.GetNamespace(), Labels: c.Selector, Filter: adoptable})
	if err != nil {
		return nil, err
	}
	if changing = append(changing, Filter(orphans, c.matches)...); len(changing) == 0 {
		return owned, nil
	}
	// These may be the very objects that the owner's deletion has orphaned since it was read.
	latest, err := objects.Client.Get(ctx, c.Owners, object.KeyOf(c.Owner))
	if client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	if err != nil || latest.GetUID() != c.Owner.GetUID() || latest.GetDeletionTimestamp() != nil {
		return nil, apierrors.NewConflict(c.Owners.GroupResource(), c.Owner.GetName(), errors.New("it is being deleted"))
	}
	if err := Each(changing, func(o T) error { return Modify(ctx, objects, o, c.adoptOrRelease) }); err != nil {
		return nil, err
	}
	owned, err = Controlled(ctx, objects, c.Owner)
	return Filter(owned, c.matches), err
}

func (c Claim[T]) matches(o T) bool {
	return c.Selector.Matches(labels.Set(o.GetLabels())) && (c.Member == nil || c.Member(o))
}

func (c Claim[T]) adoptOrRelease(o T) bool {
	switch matches := c.matches(o); {
	case matches && adoptable(o):
		RemoveOwner(o, c.Owner.GetUID())
		o.SetOwnerReferences(append(o.GetOwnerReferences(), Reference(c.Owner)))
		if c.Finalizer != "" && !HasFinalizer(o, c.Finalizer) {
			o.SetFinalizers(append(o.GetFinalizers(), c.Finalizer))
		}
		return true
	case !matches && metav1.IsControlledBy(o, c.Owner):
		o.SetFinalizers(slices.DeleteFunc(o.GetFinalizers(), func(f string) bool { return f == c.Finalizer }))
		return RemoveOwner(o, c.Owner.GetUID())
	}
	return false
}

// RemoveOwner removes o's references to the given owners, and reports whether it had any.
func RemoveOwner(o metav1.Object, owners ...types.UID) bool {
	refs := o.GetOwnerReferences()
	kept := Filter(refs, func(ref metav1.OwnerReference) bool { return !slices.Contains(owners, ref.UID) })
	o.SetOwnerReferences(kept)
	return len(kept) != len(refs)
}
