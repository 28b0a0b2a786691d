package api

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/warning"

	"github.com/proa-project/proa/internal/api/ownership"
	"github.com/proa-project/proa/internal/kinds"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

// Reserver claims what a write needs from a shared pool, such as a Service's address, and records
// it in o. o is nil for a delete and old for a create. settle is told whether the write took effect,
// so that it can release what is no longer needed. It is not called if that is unknown.
type Reserver func(ctx context.Context, req *Request, o, old object.Object) (settle func(stored bool), err error)

// Reserve has a resource's writes pass through a reserver, between Prepare and Validate.
func (a *API) Reserve(resource schema.GroupResource, r Reserver) { a.reservers[resource] = r }

func (a *API) reserve(ctx context.Context, req *Request, o, old object.Object) (settle func(error), err error) {
	reserver := a.reservers[req.resource()]
	if reserver == nil || req.Subresource != "" && o != nil {
		return func(error) {}, nil
	}
	done, err := reserver(ctx, req, o, old)
	return func(err error) {
		var refusal apierrors.APIStatus
		if err == nil || errors.Is(err, store.ErrConflict) || errors.As(err, &refusal) && !errors.Is(err, store.ErrUnavailable) {
			done(err == nil)
		}
	}, err
}

// receive readies an object that has come from a client for the write path.
func (a *API) receive(ctx context.Context, req *Request, o object.Object) error {
	k := a.BodyKind(req.Kind, req.Subresource)
	if k == nil {
		return apierrors.NewNotFound(req.resource(), req.Key.Name+"/"+req.Subresource)
	}
	if k.Custom == nil {
		o.GetObjectKind().SetGroupVersionKind(k.GroupVersionKind())
	}
	switch namespace := o.GetNamespace(); {
	case namespace == req.Key.Namespace:
	case namespace == "" || !req.Kind.Namespaced:
		o.SetNamespace(req.Key.Namespace)
	default:
		return apierrors.NewBadRequest("the namespace of the provided object does not match the namespace sent on the request")
	}
	if k.Malformed != nil {
		if err := k.Malformed(o); err != nil {
			return apierrors.NewBadRequest(fmt.Sprintf("%s in version %q cannot be handled as a %[1]s: %[3]v", k.Kind, k.Version.Version, err))
		}
	}
	k.Default(o)
	dropRepeatedOwners(ctx, o)
	return nil
}

func checkName(req *Request, o object.Object) error {
	if name := o.GetName(); name != req.Key.Name {
		return apierrors.NewBadRequest(fmt.Sprintf("the name of the object (%s) does not match the name on the URL (%s)", name, req.Key.Name))
	}
	return nil
}

func dropRepeatedOwners(ctx context.Context, o object.Object) {
	owners := o.GetOwnerReferences()
	if len(owners) < 2 {
		return
	}
	var kept []metav1.OwnerReference
	var repeated []string
	first := map[string]metav1.OwnerReference{}
	for _, owner := range owners {
		if earlier, seen := first[string(owner.UID)]; seen && reflect.DeepEqual(earlier, owner) {
			repeated = append(repeated, string(owner.UID))
			continue
		}
		first[string(owner.UID)] = owner
		kept = append(kept, owner)
	}
	if repeated != nil {
		o.SetOwnerReferences(kept)
		warning.AddWarning(ctx, "", ".metadata.ownerReferences contains duplicate entries; API server dedups owner references "+
			"in 1.20+, and may reject such requests as early as 1.24; please fix your requests; duplicate UID(s) observed: "+
			strings.Join(repeated, ", "))
	}
}

func rulesFor(req *Request) *kinds.Rules {
	if rules := req.Kind.Subresources[req.Subresource]; rules != nil {
		return rules
	}
	return &req.Kind.Rules
}

// tracker returns what keeps managedFields for the endpoint of a request.
func (a *API) tracker(req *Request) (*ownership.Tracker, error) {
	trackers := &a.registry.stateOf(req.Kind).trackers
	if t, ok := trackers.Load(req.Subresource); ok {
		return t.(*ownership.Tracker), nil
	}
	config := ownership.Config{
		Empty:       newObject(req.Kind),
		Subresource: req.Subresource,
		Resets:      rulesFor(req).Resets,
		Types:       ownership.BuiltInTypes(),
		Scheme:      scheme{a},
	}
	var err error
	if req.Kind.Custom != nil {
		if config.Types, err = req.Kind.Custom.Types(); err != nil {
			return nil, err
		}
	}
	t, err := ownership.New(config)
	if err == nil {
		trackers.Store(req.Subresource, t)
	}
	return t, err
}

// track makes the request's manager the owner of what o changes. old is nil on a create.
func (a *API) track(req *Request, o, old object.Object) error {
	if req.Manager == "" {
		return nil
	}
	t, err := a.tracker(req)
	if err == nil {
		t.Update(o, old, req.Manager)
	}
	return err
}

func validate(ctx context.Context, k *kinds.Kind, rules *kinds.Rules, o, old object.Object) error {
	var report kinds.Report
	rules.Validate(report.Check(ctx), o, old)
	if len(report.Errors) > 0 && k == kinds.Binding() {
		return report.Errors.ToAggregate() // as upstream, whose answer is a bare 500
	} else if len(report.Errors) > 0 {
		return apierrors.NewInvalid(k.GroupVersionKind().GroupKind(), o.GetName(), report.Errors)
	}
	for _, text := range report.Warnings {
		warning.AddWarning(ctx, "", text)
	}
	return nil
}

// finish is the part of the write path that follows mutating admission. record and old are nil on
// a create. It returns [store.ErrConflict] if another write got in first.
func (a *API) finish(ctx context.Context, req *Request, record *store.Record, o, old object.Object) (item Item, err error) {
	op := admission.Update
	if old == nil {
		op = admission.Create
	}
	rules := rulesFor(req)
	rules.Prepare(o, old)
	settle, err := a.reserve(ctx, req, o, old)
	if err != nil {
		return Item{}, err
	}
	defer func() { settle(err) }()
	if err := validate(ctx, req.Kind, rules, o, old); err != nil {
		return Item{}, err
	}
	err = a.approveAndCommit(ctx, req, op, o, old, func() (err error) {
		if old != nil && old.GetDeletionTimestamp() != nil && graceOf(old) == 0 && !held(req.Kind, o) {
			item = Item{Object: o}
			_, err = a.remove(ctx, req, record, old)
		} else {
			item, err = a.commit(ctx, req, record, o)
		}
		return err
	})
	return item, err
}

// commit stores o in place of record, which is nil for a new object.
func (a *API) commit(ctx context.Context, req *Request, record *store.Record, o object.Object) (Item, error) {
	if version := o.GetResourceVersion(); record == nil && version != "" && version != "0" {
		return Item{}, apierrors.NewInternalError(errors.New("resourceVersion should not be set on objects to be created"))
	}
	normalize(o)
	if req.DryRun {
		if record == nil && a.store.Get(req.Kind.StoredAs(), object.KeyOf(o)) != nil {
			return Item{}, store.ErrConflict
		}
		if req.Kind.Storage == nil {
			return Item{Object: o}, nil
		}
	}
	stored, err := storedForm(ctx, req.Kind, o)
	if err != nil {
		return Item{}, err
	}
	if req.DryRun { // the stored version may have defaults of its own
		stored.SetResourceVersion("")
		served, err := req.Kind.Storage.From(ctx, stored)
		if err == nil {
			served.SetResourceVersion(o.GetResourceVersion())
		}
		return Item{Object: served}, err
	}
	if stored != o {
		normalize(stored)
	}
	if record == nil {
		record, err = a.insert(ctx, req, stored)
	} else {
		if a.differsOnlyInOwnershipTimes(stored, record) {
			stored.SetManagedFields(record.Object.GetManagedFields())
		}
		record, err = a.store.Put(ctx, req.Kind.StoredAs(), stored, record, store.PutOptions{Volatile: a.isHeartbeat(req, stored, record)})
	}
	if err != nil {
		return Item{}, statusOf(err)
	}
	return itemOf(ctx, req.Kind, record)
}

// differsOnlyInOwnershipTimes spots a write whose changes were all undone after they were tracked.
func (a *API) differsOnlyInOwnershipTimes(o object.Object, old *store.Record) bool {
	entries, oldEntries := o.GetManagedFields(), old.Object.GetManagedFields()
	retimed := false
	for _, e := range entries {
		i := slices.IndexFunc(oldEntries, func(was metav1.ManagedFieldsEntry) bool { return ownership.SameButForTime(&e, &was) })
		if i < 0 {
			return false
		}
		retimed = retimed || !e.Time.Equal(oldEntries[i].Time)
	}
	if !retimed || len(entries) != len(oldEntries) {
		return false
	}
	if was := old.Object; o.GetGeneration() != was.GetGeneration() || !maps.Equal(o.GetLabels(), was.GetLabels()) {
		return false // the usual changes, found without encoding the object
	}
	o = object.Shallow(o)
	o.SetManagedFields(oldEntries)
	return a.store.Equal(o, old)
}

// isHeartbeat spots a node renewing its own Lease, the one write that need not reach the disk.
func (a *API) isHeartbeat(req *Request, o object.Object, old *store.Record) bool {
	lease, ok := o.(*coordinationv1.Lease)
	if !ok || lease.Namespace != corev1.NamespaceNodeLease || req.User.GetName() != "system:node:"+lease.Name {
		return false
	}
	was := old.Object.(*coordinationv1.Lease)
	lease = object.Shallow(lease)
	lease.Spec.RenewTime, lease.ManagedFields = was.Spec.RenewTime, was.ManagedFields
	return a.store.Equal(lease, old)
}

// amend edits a stored object for the server's own ends, with no admission, validation or change
// of ownership. edit is given a shallow copy.
func amend[T object.Object](ctx context.Context, a *API, req *Request, edit func(T) error) error {
	for {
		record, item, err := a.current(ctx, req)
		if err != nil {
			return err
		}
		o := object.Shallow(item.Object.(T))
		if err := edit(o); err != nil {
			return err
		}
		if _, err := a.commit(ctx, req, record, o); !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}
