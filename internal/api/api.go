// Package api is the one path by which objects are read and written, whatever their kind and
// whoever asks. It knows nothing of HTTP, and leaves authorization to its callers.
//
// Every write runs in the same order: default, track fields or apply, mutating admission, prepare,
// validate, validating admission, commit. All of that happens outside any lock, and is done again
// if another write got in first. A write that changes nothing takes no revision. Errors are
// Kubernetes' status errors, and warnings go to the recorder in the context.
package api

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/proa-project/proa/internal/api/limits"
	"github.com/proa-project/proa/internal/kinds"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

// API serves the kinds in its registry from a store. Admit, Handle and Reserve set it up, and must
// not be called once it is in use.
type API struct {
	store    *store.Store
	registry *Registry

	mutators   []admission.MutationInterface
	validators []admission.ValidationInterface
	actions    map[endpoint]action
	reservers  map[schema.GroupResource]Reserver
	meter      Meter
}

// New serves the built-in kinds from a store that was opened with [Codec].
func New(s *store.Store) *API {
	a := &API{
		store:     s,
		registry:  newRegistry(),
		actions:   map[endpoint]action{},
		reservers: map[schema.GroupResource]Reserver{},
	}
	a.HandleSubresource(podsResource, "binding", kinds.Binding(), a.bind)
	a.Handle(kinds.Binding().Resource().GroupResource(), a.bind)
	a.HandleSubresource(podsResource, "eviction", kinds.Eviction(), a.evict)
	return a
}

// Store is for code that only reads, and wants no conversion between versions.
func (a *API) Store() *store.Store { return a.store }

// Kinds is what is being served.
func (a *API) Kinds() *Registry { return a.registry }

// Request says who wants what. The verb is the method that it is passed to.
type Request struct {
	Kind        *kinds.Kind
	Subresource string
	// Key has no name when the request is for a collection.
	Key  object.Key
	User user.Info
	// Manager comes to own the fields that the write sets. With none, ownership stays as it was.
	Manager string
	DryRun  bool
	// Force lets a server-side apply take fields from their owners.
	Force bool
	// Validation is one of the metav1.FieldValidation values. Empty means Warn.
	Validation string
	// Options are the request's CreateOptions or the like, to be shown to admission. They may be nil.
	Options runtime.Object

	applying bool // it is a server-side apply
	admitted bool // it carries out another request, which admission has seen
}

func (r *Request) resource() schema.GroupResource { return r.Kind.Resource().GroupResource() }

// Format is an encoding that an [Item] can remember.
type Format = store.Format

// The formats.
const (
	JSON     = store.JSON
	Protobuf = store.Protobuf
)

// Item is an object in an answer. It is shared, and has its apiVersion and kind set.
type Item struct {
	Object object.Object
	record *store.Record // set when Object is the stored one
}

// Encoded returns the object in a format, which is shared with all who ask at about the same time.
func (i Item) Encoded(f Format, encode func(object.Object) ([]byte, error)) ([]byte, error) {
	if i.record == nil {
		return encode(i.Object)
	}
	return i.record.Encoded(f, encode)
}

// itemOf presents a stored object as a kind serves it.
func itemOf(ctx context.Context, k *kinds.Kind, r *store.Record) (Item, error) {
	if k.Storage == nil {
		return Item{r.Object, r}, nil
	}
	o, err := k.Storage.From(ctx, r.Object)
	if o == r.Object {
		return Item{o, r}, err
	}
	return Item{Object: o}, err
}

// itemsOf is [itemOf] for many objects, which a conversion webhook is asked about in one call.
func itemsOf(ctx context.Context, k *kinds.Kind, records []*store.Record) (items []Item, err error) {
	items = make([]Item, len(records))
	if k.Storage == nil || k.Storage.FromAll == nil {
		for i := 0; i < len(records) && err == nil; i++ {
			items[i], err = itemOf(ctx, k, records[i])
		}
		return items, err
	}
	objects := make([]object.Object, len(records))
	for i, r := range records {
		objects[i] = r.Object
	}
	objects, err = k.Storage.FromAll(ctx, objects)
	for i, o := range objects {
		if items[i].Object = o; o == records[i].Object {
			items[i].record = records[i]
		}
	}
	return items, err
}

// statusOf gives a store's error the form that clients know. Conflicts are the caller's to handle.
func statusOf(err error) error {
	switch {
	case errors.Is(err, store.ErrTooLarge):
		return apierrors.NewRequestEntityTooLargeError(err.Error())
	case errors.Is(err, limits.ErrTooDeep):
		return apierrors.NewBadRequest(err.Error())
	case errors.Is(err, store.ErrUnavailable):
		return unavailable{apierrors.NewServiceUnavailable(err.Error())}
	case errors.Is(err, store.ErrClosed):
		return apierrors.NewServiceUnavailable("the server is shutting down")
	}
	return err
}

// unavailable is the one status after which a write may have taken effect.
type unavailable struct{ *apierrors.StatusError }

func (unavailable) Unwrap() error { return store.ErrUnavailable }

func conflict(req *Request) error {
	return apierrors.NewConflict(req.resource(), req.Key.Name,
		errors.New("the object has been modified; please apply your changes to the latest version and try again"))
}
