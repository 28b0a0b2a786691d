package api

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/warning"

	"github.com/proa-project/proa/internal/kinds"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

// deletesAtOnce is how many objects of a collection are deleted together, so as to share disk syncs.
const deletesAtOnce = 64

// Delete removes an object, or marks it for removal once its grace period and finalizers allow.
// It returns the object as it last was, and whether it is gone.
func (a *API) Delete(ctx context.Context, req *Request, options *metav1.DeleteOptions) (item Item, gone bool, err error) {
	if options == nil {
		options = &metav1.DeleteOptions{}
	}
	if errs := metavalidation.ValidateDeleteOptions(options); len(errs) > 0 {
		return Item{}, false, apierrors.NewInvalid(schema.GroupKind{Group: metav1.GroupName, Kind: "DeleteOptions"}, "", errs)
	}
	if options.PropagationPolicy == nil && options.OrphanDependents == nil && req.Kind.OrphanWarning != "" {
		warning.AddWarning(ctx, "", req.Kind.OrphanWarning)
	}
	deleting := *req
	deleting.Options, deleting.DryRun = options, req.DryRun || len(options.DryRun) > 0
	for {
		if item, gone, err = a.tryDelete(ctx, &deleting, options); !errors.Is(err, store.ErrConflict) {
			return item, gone, err
		}
	}
}

func (a *API) tryDelete(ctx context.Context, req *Request, options *metav1.DeleteOptions) (Item, bool, error) {
	record, item, err := a.current(ctx, req)
	if err != nil {
		return Item{}, false, err
	}
	old := item.Object
	if err := a.mutate(ctx, req, admission.Delete, nil, old); err != nil {
		return Item{}, false, err
	}
	if err := checkPreconditions(req, options.Preconditions, old); err != nil {
		return Item{}, false, err
	}
	if err := a.approve(ctx, req, admission.Delete, nil, old); err != nil {
		return Item{}, false, err
	}

	o := markDeleted(req.Kind, old, options, time.Now())
	if o == nil {
		return item, false, nil
	}
	stays := graceOf(o) > 0 || held(req.Kind, o)
	// Those who watch a kind that is deleted gracefully count on seeing the mark before the end.
	if stays || req.Kind.GracePeriod != nil && old.GetDeletionTimestamp() == nil {
		if item, err = a.commit(ctx, req, record, o); err != nil || stays {
			return item, false, err
		}
		return a.removeMarked(ctx, req, item)
	}
	item, err = a.remove(ctx, req, record, old)
	return item, err == nil, err
}

// removeMarked finishes a delete whose mark is stored. Others have seen that mark, and may get in first.
func (a *API) removeMarked(ctx context.Context, req *Request, marked Item) (Item, bool, error) {
	for {
		record := a.store.Get(req.Kind.StoredAs(), req.Key)
		switch {
		case req.DryRun || record == nil || record.Object.GetUID() != marked.Object.GetUID():
			return marked, true, nil
		case held(req.Kind, record.Object):
			return marked, false, nil
		}
		if item, err := a.remove(ctx, req, record, record.Object); !errors.Is(err, store.ErrConflict) {
			return item, err == nil, err
		}
	}
}

// markDeleted returns a copy of old that bears the marks of a delete, or nil if an earlier graceful
// one is to run its course.
func markDeleted(k *kinds.Kind, old object.Object, options *metav1.DeleteOptions, now time.Time) object.Object {
	o := object.Shallow(old)
	requested := options.GracePeriodSeconds
	if requested != nil && *requested < 0 {
		requested = new(int64(1))
	}
	var grace int64
	switch marked := old.GetDeletionTimestamp(); {
	case marked == nil:
		if k.GracePeriod != nil {
			grace = k.GracePeriod(old, requested)
		}
		if k.BeginDeletion != nil {
			o = object.Copy(old)
			k.BeginDeletion(o)
		} else {
			o.SetDeletionGracePeriodSeconds(&grace)
			if generation := o.GetGeneration(); generation > 0 {
				o.SetGeneration(generation + 1)
			}
		}
		o.SetDeletionTimestamp(&metav1.Time{Time: now.Add(time.Duration(grace) * time.Second)})
	case graceOf(old) == 0:
	case requested == nil || *requested >= graceOf(old):
		return nil
	default:
		grace = *requested
		deadline := marked.Add(time.Duration(grace-graceOf(old)) * time.Second)
		if deadline.Before(now) {
			deadline, grace = now, min(grace, 1) // only a request for none removes the object here
		}
		o.SetDeletionTimestamp(&metav1.Time{Time: deadline})
		o.SetDeletionGracePeriodSeconds(&grace)
	}
	if !k.NoGarbageCollection {
		o.SetFinalizers(withPropagation(k, o.GetFinalizers(), options))
	}
	return o
}

// withPropagation returns finalizers that tell the garbage collector what to do with dependents.
func withPropagation(k *kinds.Kind, finalizers []string, options *metav1.DeleteOptions) []string {
	const orphan, foreground = metav1.FinalizerOrphanDependents, metav1.FinalizerDeleteDependents
	ofCollector := func(f string) bool { return f == orphan || f == foreground }
	var want string
	switch policy, orphans := options.PropagationPolicy, options.OrphanDependents; {
	case orphans != nil && *orphans, policy != nil && *policy == metav1.DeletePropagationOrphan:
		want = orphan
	case policy != nil && *policy == metav1.DeletePropagationForeground:
		want = foreground
	case policy != nil || orphans != nil:
	case slices.ContainsFunc(finalizers, ofCollector):
		return finalizers
	case k.OrphanByDefault:
		want = orphan
	}
	finalizers = slices.DeleteFunc(slices.Clone(finalizers), func(f string) bool { return ofCollector(f) && f != want })
	if want != "" && !slices.Contains(finalizers, want) {
		finalizers = append(finalizers, want)
	}
	return finalizers
}

func graceOf(o object.Object) int64 {
	if grace := o.GetDeletionGracePeriodSeconds(); grace != nil {
		return *grace
	}
	return 0
}

func held(k *kinds.Kind, o object.Object) bool {
	return len(o.GetFinalizers()) > 0 || k.Held != nil && k.Held(o)
}

// remove takes an object out of the store, and returns it at the revision of its removal.
func (a *API) remove(ctx context.Context, req *Request, record *store.Record, old object.Object) (Item, error) {
	if req.DryRun {
		return Item{Object: old}, nil
	}
	settle, err := a.reserve(ctx, req, nil, old)
	if err != nil {
		return Item{}, err
	}
	revision, err := a.store.Delete(ctx, req.Kind.StoredAs(), record)
	settle(err)
	old = object.Shallow(old)
	old.SetResourceVersion(strconv.FormatInt(revision, 10))
	return Item{Object: old}, statusOf(err)
}

// DeleteCollection deletes each object that the list options select, and returns them as they were.
func (a *API) DeleteCollection(ctx context.Context, req *Request, selection metav1.ListOptions, options *metav1.DeleteOptions) (*List, error) {
	list, err := a.List(ctx, req, selection)
	if err != nil {
		return nil, err
	}
	var deletes errgroup.Group
	deletes.SetLimit(deletesAtOnce)
	for _, item := range list.Items {
		deletes.Go(func() error {
			one := *req
			one.Key = object.KeyOf(item.Object)
			if _, _, err := a.Delete(ctx, &one, options); !apierrors.IsNotFound(err) {
				return err
			}
			return nil
		})
	}
	return list, deletes.Wait()
}
