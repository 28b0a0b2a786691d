// Package namespace empties a deleted namespace, and then lets it go.
//
// Pods go first, and nothing else is deleted until the last has, so that none runs on without its
// network policies or its configuration. While anything remains, the conditions say what.
package namespace

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
)

type deleter struct {
	controller.Env
	namespaces client.Typed[*corev1.Namespace]
	loop       *controller.Loop[string]
	lingering  controller.Watches[string]
}

// item is one object in a namespace.
type item struct {
	resource client.Resource
	object.Object
}

// Run runs the controller until ctx ends.
func Run(ctx context.Context, env controller.Env) error {
	d := &deleter{Env: env, namespaces: client.Namespaces(env.Client)}
	d.loop = controller.NewLoop("Namespace", env.Log, d.sync)
	deleted := object.Query{Filter: func(o object.Object) bool { return o.GetDeletionTimestamp() != nil }}
	return d.loop.Run(ctx,
		controller.OnQuery(d.namespaces, deleted, func(before, after *corev1.Namespace) { d.loop.Wake(controller.Latest(before, after).Name) }),
		controller.OnDefinitions(env.Client, func(string) { // a server that kept one waiting may be back, or gone
			ending, _ := d.namespaces.List(ctx, deleted) // reads are from memory
			for _, ns := range ending {
				d.loop.Wake(ns.Name)
			}
		}))
}

func (d *deleter) sync(ctx context.Context, name string) (controller.Next, error) {
	ns, err := d.namespaces.Find(ctx, object.Key{Name: name})
	if ns == nil || ns.DeletionTimestamp == nil || !slices.Contains(ns.Spec.Finalizers, corev1.FinalizerKubernetes) {
		d.lingering.Stop(name)
		return controller.Next{}, err
	}
	remaining, failure := d.empty(ctx, name, []client.Resource{client.Pods(d.Client).Resource})
	if len(remaining) == 0 && failure == nil {
		resources, err := d.namespaced(ctx)
		if err != nil {
			return controller.Next{}, err
		}
		remaining, failure = d.empty(ctx, name, resources)
	}
	if len(remaining) == 0 && failure == nil {
		return controller.Next{}, d.finalize(ctx, ns)
	}
	return controller.Next{Examined: len(remaining)}, cmp.Or(d.await(ctx, name, remaining), d.report(ctx, ns, remaining, failure), failure)
}

func (d *deleter) namespaced(ctx context.Context) ([]client.Resource, error) {
	served, err := d.Client.Resources(ctx)
	var resources []client.Resource
	for _, s := range served {
		if s.Namespaced {
			resources = append(resources, s.Resource)
		}
	}
	return resources, err
}

// empty deletes all at once what these resources hold, and returns what is still there afterwards.
func (d *deleter) empty(ctx context.Context, namespace string, resources []client.Resource) ([]item, error) {
	items, listErr := d.list(ctx, namespace, resources)
	doomed := controller.Filter(items, func(i item) bool { return i.GetDeletionTimestamp() == nil })
	if len(doomed) == 0 {
		return items, listErr
	}
	deleteErr := controller.Each(doomed, func(i item) error {
		return controller.Untyped(d.Client, i.resource).Delete(ctx, i.Object, controller.InBackground())
	})
	items, listErr = d.list(ctx, namespace, resources)
	return items, cmp.Or(deleteErr, listErr)
}

// list goes on past a resource that cannot be read, as when its conversion webhook is down.
func (d *deleter) list(ctx context.Context, namespace string, resources []client.Resource) (items []item, failure error) {
	for _, r := range resources {
		objects, err := d.Client.List(ctx, r, object.Query{Namespace: namespace})
		failure = cmp.Or(failure, client.IgnoreNotFound(err))
		for _, o := range objects {
			items = append(items, item{r, o})
		}
	}
	return items, failure
}

// await has the namespace woken when anything that remains in it changes.
func (d *deleter) await(ctx context.Context, name string, remaining []item) error {
	var resources []client.Resource
	for _, i := range remaining {
		resources = append(resources, i.resource)
	}
	started, err := d.lingering.Set(ctx, d.Client, name, object.Query{Namespace: name}, slices.Compact(resources), func(_, _ object.Object) { d.loop.Wake(name) })
	if started {
		d.loop.Wake(name)
	}
	return err
}

func (d *deleter) report(ctx context.Context, ns *corev1.Namespace, remaining []item, failure error) error {
	conditions := decideConditions(ns.Status.Conditions, remaining, failure, time.Now())
	if equality.Semantic.DeepEqual(conditions, ns.Status.Conditions) {
		return nil
	}
	return controller.UpdateStatus(ctx, d.namespaces, ns, func(ns *corev1.Namespace) { ns.Status.Conditions = conditions })
}

func (d *deleter) finalize(ctx context.Context, ns *corev1.Namespace) error {
	// If other finalizers keep the namespace, its conditions must stop blaming its contents.
	if len(ns.Spec.Finalizers) > 1 || len(ns.Finalizers) > 0 {
		if conditions := decideConditions(ns.Status.Conditions, nil, nil, time.Now()); !equality.Semantic.DeepEqual(conditions, ns.Status.Conditions) {
			return d.report(ctx, ns, nil, nil) // which wakes it again
		}
	}
	ns = object.Copy(ns)
	ns.Spec.Finalizers = slices.DeleteFunc(ns.Spec.Finalizers, func(f corev1.FinalizerName) bool { return f == corev1.FinalizerKubernetes })
	_, err := d.namespaces.UpdateSubresource(ctx, "finalize", ns)
	return client.IgnoreNotFound(err)
}
