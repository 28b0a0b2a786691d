package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/storage/names"

	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

// nameAttempts makes a clash of generated names a one in a thousand event at a million objects.
const nameAttempts = 8

// Create takes over o. It stores it, or for a review or a subresource hands it to the action.
// The item has no object if the action answers with none.
func (a *API) Create(ctx context.Context, req *Request, o object.Object) (Item, error) {
	if err := a.receive(ctx, req, o); err != nil {
		return Item{}, err
	}
	if req.Subresource == "" {
		clearServerFields(o)
	}
	if req.Subresource != "" || !req.Kind.Stored() {
		return a.act(ctx, req, o)
	}
	if err := a.track(req, o, nil); err != nil {
		return Item{}, err
	}
	item, err := a.create(ctx, req, o)
	if errors.Is(err, store.ErrConflict) {
		err = a.alreadyExists(req, o)
	}
	return item, err
}

func clearServerFields(o object.Object) {
	o.SetUID("")
	o.SetCreationTimestamp(metav1.Time{})
	o.SetDeletionTimestamp(nil)
	o.SetDeletionGracePeriodSeconds(nil)
	o.SetSelfLink("")
}

// create stores an object whose fields have been tracked, or returns [store.ErrConflict].
func (a *API) create(ctx context.Context, req *Request, o object.Object) (Item, error) {
	if _, err := a.openHomes(req, o); err != nil {
		return Item{}, err
	}
	if err := a.mutate(ctx, req, admission.Create, o, nil); err != nil {
		return Item{}, err
	}
	if o.GetNamespace() != req.Key.Namespace {
		return Item{}, apierrors.NewBadRequest("the namespace of the provided object does not match the namespace sent on the request")
	}
	clearServerFields(o)
	o.SetUID(uuid.NewUUID())
	o.SetCreationTimestamp(metav1.Now())
	if o.GetName() == "" && o.GetGenerateName() != "" {
		for range nameAttempts {
			o.SetName(names.SimpleNameGenerator.GenerateName(o.GetGenerateName()))
			if a.store.Get(req.Kind.StoredAs(), object.KeyOf(o)) == nil {
				break
			}
		}
	}
	if req.Kind.Stamp != nil {
		req.Kind.Stamp(o, req.User)
	}
	return a.finish(ctx, req, nil, o, nil)
}

// insert stores a new object only while its namespace and definition are open, however closely they
// race. So once either is terminating, emptying it once is enough.
func (a *API) insert(ctx context.Context, req *Request, stored object.Object) (*store.Record, error) {
	for {
		guards, err := a.openHomes(req, stored)
		if err != nil {
			return nil, err
		}
		record, err := a.store.Put(ctx, req.Kind.StoredAs(), stored, nil, store.PutOptions{Guards: guards})
		if !errors.Is(err, store.ErrGuard) {
			return record, err
		}
	}
}

// openHomes returns guards on the definition and the namespace that o is to be created in, if it has them.
func (a *API) openHomes(req *Request, o object.Object) (guards []store.Guard, err error) {
	if custom := req.Kind.Custom; custom != nil {
		definition := a.store.Get(Definitions, object.KeyOf(custom.Definition))
		if definition == nil || definition.Object.GetDeletionTimestamp() != nil {
			return nil, apierrors.NewForbidden(req.resource(), o.GetName(), errors.New("create not allowed while custom resource definition is terminating"))
		}
		guards = append(guards, store.Guard{Resource: Definitions, Key: definition.Key, Revision: definition.Revision})
	}
	if !req.Kind.Namespaced {
		return guards, nil
	}
	name := req.Key.Namespace
	namespace := a.store.Get(namespacesResource, object.Key{Name: name})
	if namespace == nil {
		return nil, apierrors.NewNotFound(namespacesResource, name)
	}
	if namespace.Object.GetDeletionTimestamp() != nil {
		err := apierrors.NewForbidden(req.resource(), cmp.Or(o.GetName(), o.GetGenerateName()),
			fmt.Errorf("unable to create new content in namespace %s because it is being terminated", name))
		err.ErrStatus.Details.Causes = []metav1.StatusCause{{
			Type: corev1.NamespaceTerminatingCause, Message: fmt.Sprintf("namespace %s is being terminated", name), Field: "metadata.namespace",
		}}
		return nil, err
	}
	return append(guards, store.Guard{Resource: namespacesResource, Key: namespace.Key, Revision: namespace.Revision}), nil
}

func (a *API) alreadyExists(req *Request, o object.Object) error {
	err := apierrors.NewAlreadyExists(req.resource(), o.GetName())
	if other := a.store.Get(req.Kind.StoredAs(), object.KeyOf(o)); other != nil && other.Object.GetDeletionTimestamp() != nil {
		err.ErrStatus.Message = fmt.Sprintf("object is being deleted: %s", err.ErrStatus.Message)
	}
	return err
}
