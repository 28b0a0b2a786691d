package aggregated

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
)

const byOwner = "owner"

func ownersOf(o any) (owners []string, _ error) {
	for _, ref := range o.(object.Object).GetOwnerReferences() {
		owners = append(owners, string(ref.UID))
	}
	return owners, nil
}

// listing has an informer list and then watch, which every extension can serve.
type listing struct{ *cache.ListWatch }

func (listing) IsWatchListSemanticsUnSupported() bool { return true }

func (c extended) Watch(ctx context.Context, r client.Resource, q object.Query, handle client.Handler[object.Object]) (err error) {
	if !c.isRemote(ctx, r) {
		return c.Client.Watch(ctx, r, q, handle)
	}
	api, err := c.reach(r, q.Namespace)
	if err != nil {
		return err
	}
	matching := func(o any) object.Object {
		if missed, ok := o.(cache.DeletedFinalStateUnknown); ok {
			o = missed.Obj
		}
		if o, ok := o.(object.Object); ok && q.Matches(o) {
			return o
		}
		return nil
	}
	report := func(before, after object.Object) {
		if before != nil || after != nil {
			handle(before, after)
		}
	}
	copied, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType: &unstructured.Unstructured{},
		Indexers:   cache.Indexers{byOwner: ownersOf},
		ListerWatcher: listing{&cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				return api.List(ctx, options)
			},
			WatchFuncWithContext: api.Watch,
		}},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(o any) { report(nil, matching(o)) },
			DeleteFunc: func(o any) { report(matching(o), nil) },
			UpdateFunc: func(old, o any) {
				before, after := matching(old), matching(o)
				if before != nil && after != nil && before.GetUID() != after.GetUID() { // replaced while the watch was broken
					report(before, nil)
					before = nil
				}
				report(before, after)
			},
		},
	})
	ctx, stop := context.WithCancel(klog.NewContext(ctx, klog.Logger{})) // the APIService's status tells of failures
	defer func() {
		if err != nil {
			stop()
		}
	}()
	if q.Namespace == "" {
		c.share(ctx, r, copied.(cache.Indexer))
	}
	go informer.RunWithContext(ctx)
	select {
	case <-informer.HasSyncedChecker().Done():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(patience):
		return fmt.Errorf("the server of %s has not listed them in %v", r.GroupResource(), patience)
	}
}

// share lets reads use a watch's copy until ctx ends.
func (e *Extensions) share(ctx context.Context, r client.Resource, copied cache.Indexer) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.copies[r] = copied
	context.AfterFunc(ctx, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		if e.copies[r] == copied {
			delete(e.copies, r)
		}
	})
}

func (e *Extensions) copyOf(r client.Resource) cache.Indexer {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.copies[r]
}

func (e *Extensions) dependents(r client.Resource, owner types.UID) (objects []object.Object, err error) {
	copied := e.copyOf(r)
	if copied == nil {
		return nil, nil
	}
	found, err := copied.ByIndex(byOwner, string(owner))
	for _, o := range found {
		objects = append(objects, o.(object.Object))
	}
	return objects, err
}
