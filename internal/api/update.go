package api

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"

	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

// revise makes the next version of an object, or of its scale, from the current one, which is nil if
// there is none. It is called again whenever another write gets in first.
type revise func(old object.Object) (object.Object, error)

// Update takes over o, and puts it in place of the object or its subresource.
func (a *API) Update(ctx context.Context, req *Request, o object.Object) (item Item, created bool, err error) {
	if err := a.receive(ctx, req, o); err != nil {
		return Item{}, false, err
	}
	if err := checkName(req, o); err != nil {
		return Item{}, false, err
	}
	uid, version := o.GetUID(), o.GetResourceVersion()
	conditional := version != "" && version != "0"
	next := func(old object.Object) (object.Object, error) {
		if uid != "" {
			if err := checkPreconditions(req, &metav1.Preconditions{UID: &uid}, old); err != nil {
				return nil, err
			}
		}
		switch {
		case old == nil || !conditional:
			return object.Copy(o), nil // o must stay as it came, for the next attempt
		case version != old.GetResourceVersion():
			return nil, conflict(req)
		}
		return o, nil
	}
	return a.update(ctx, req, req.Kind.CreateOnUpdate, a.tracked(req, next))
}

// tracked adds the tracking of fields to a revise. A scale's are tracked in the object that it scales.
func (a *API) tracked(req *Request, next revise) revise {
	return func(old object.Object) (object.Object, error) {
		o, err := next(old)
		if err != nil || req.Subresource == "scale" {
			return o, err
		}
		return o, a.track(req, o, old)
	}
}

func (a *API) update(ctx context.Context, req *Request, mayCreate bool, next revise) (item Item, created bool, err error) {
	for {
		var record *store.Record
		record, item, err = a.current(ctx, req)
		switch created = record == nil; {
		case created && mayCreate && req.Subresource == "":
			var o object.Object
			if o, err = next(nil); err == nil {
				o.SetResourceVersion("")
				item, err = a.create(ctx, req, o)
			}
		case err != nil:
		case req.Subresource == "scale":
			item, err = a.rescale(ctx, req, record, item.Object, next)
		default:
			item, err = a.replace(ctx, req, record, item.Object, next)
		}
		if !errors.Is(err, store.ErrConflict) {
			return item, created && err == nil, err
		}
	}
}

func (a *API) replace(ctx context.Context, req *Request, record *store.Record, old object.Object, next revise) (Item, error) {
	o, err := next(old)
	if err != nil {
		return Item{}, err
	}
	if err := a.mutate(ctx, req, admission.Update, o, old); err != nil {
		return Item{}, err
	}
	if err := carryOver(req, o, old); err != nil {
		return Item{}, err
	}
	return a.finish(ctx, req, record, o, old)
}

// carryOver checks the version that o claims to follow, and gives it the metadata that the server owns.
func carryOver(req *Request, o, old object.Object) error {
	switch version := o.GetResourceVersion(); {
	case version == old.GetResourceVersion():
	case version != "" && version != "0":
		return conflict(req)
	case req.Kind.NeedsResourceVersion && req.Subresource != "scale":
		return apierrors.NewInvalid(schema.GroupKind{Group: req.Kind.Version.Group, Kind: req.Kind.Plural}, req.Key.Name,
			field.ErrorList{field.Invalid(field.NewPath("metadata", "resourceVersion"), uint64(0), "must be specified for an update")})
	default:
		o.SetResourceVersion(old.GetResourceVersion())
	}
	o.SetGeneration(old.GetGeneration())
	o.SetCreationTimestamp(old.GetCreationTimestamp())
	o.SetSelfLink("")
	if o.GetUID() == "" {
		o.SetUID(old.GetUID())
	}
	if at := old.GetDeletionTimestamp(); at != nil {
		o.SetDeletionTimestamp(at)
	}
	if o.GetDeletionGracePeriodSeconds() == nil {
		o.SetDeletionGracePeriodSeconds(old.GetDeletionGracePeriodSeconds())
	}
	return nil
}

// checkPreconditions accepts a nil o, which meets none.
func checkPreconditions(req *Request, wanted *metav1.Preconditions, o object.Object) error {
	if wanted == nil {
		return nil
	}
	if o == nil {
		o = &metav1.PartialObjectMetadata{}
	}
	var err error
	if wanted.UID != nil && *wanted.UID != o.GetUID() {
		err = fmt.Errorf("Precondition failed: UID in precondition: %s, UID in object meta: %s", *wanted.UID, o.GetUID())
	} else if wanted.ResourceVersion != nil && *wanted.ResourceVersion != o.GetResourceVersion() {
		err = fmt.Errorf("Precondition failed: ResourceVersion in precondition: %s, ResourceVersion in object meta: %s",
			*wanted.ResourceVersion, o.GetResourceVersion())
	}
	if err != nil {
		return apierrors.NewConflict(req.resource(), req.Key.Name, err)
	}
	return nil
}
