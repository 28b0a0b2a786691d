// Package garbage deletes the objects whose owners are all gone, and carries out orphaning and
// foreground deletion, for every stored resource but Events.
//
// It keeps no graph: the store's owner index is one. An object is never deleted for an owner whose
// absence cannot be established, such as one of a kind that is not served.
package garbage

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
)

// task is a key of the loop. The zero task brings the watches up to date.
type task struct {
	resource client.Resource
	key      object.Key
	// gone is set, with its kind, if the task is to collect what a deleted object has left behind.
	gone types.UID
	kind string
}

// node is an object and its resource.
type node struct {
	resource client.Resource
	object.Object
}

type collector struct {
	controller.Env
	loop    *controller.Loop[task]
	catalog catalog
}

// Run runs the collector until ctx ends.
func Run(ctx context.Context, env controller.Env) error {
	c := &collector{Env: env}
	c.loop = controller.NewLoop("garbage", env.Log, c.sync)
	c.loop.Wake(task{})
	return c.loop.Run(ctx, controller.OnDefinitions(env.Client, func(removed string) {
		c.catalog.retire(removed)
		c.loop.Wake(task{})
	}))
}

// changed holds the wake rules. Most changes need no work, and find that out here.
func (c *collector) changed(ctx context.Context, s client.Served, before, after object.Object) {
	var oldRefs, refs []metav1.OwnerReference
	if before != nil {
		oldRefs = before.GetOwnerReferences()
	}
	if after != nil {
		refs = after.GetOwnerReferences()
	}
	if !slices.EqualFunc(oldRefs, refs, func(a, b metav1.OwnerReference) bool {
		return a.UID == b.UID && a.Name == b.Name && a.Kind == b.Kind && a.APIVersion == b.APIVersion && blocks(a) == blocks(b)
	}) {
		for _, ref := range oldRefs {
			if state, owner, _ := c.owner(ctx, before, ref); state == waiting {
				c.wake(owner)
			}
		}
		for _, ref := range refs {
			// In this order: if the owner is deleted after it is seen here, this resource is searched.
			c.catalog.noteDependent(ref.Kind, s.Resource)
			if state, _, err := c.owner(ctx, after, ref); state != present || err != nil {
				c.wake(node{s.Resource, after})
			}
		}
	}
	switch {
	case after == nil && len(c.catalog.dependentResources(s.Kind)) > 0:
		c.loop.Wake(task{key: object.KeyOf(before), gone: before.GetUID(), kind: s.Kind})
	case after != nil && (orphaning(after) || awaitingDependents(after)):
		c.wake(node{s.Resource, after})
	}
}

func (c *collector) wake(n node) {
	c.loop.Wake(task{resource: n.resource, key: object.KeyOf(n)})
}

func (c *collector) sync(ctx context.Context, t task) (controller.Next, error) {
	switch {
	case t == task{}:
		return controller.Next{}, c.followResources(ctx)
	case t.gone != "":
		dependents, err := c.dependents(ctx, c.catalog.dependentResources(t.kind), t.key.Namespace, t.gone)
		if failure := controller.Each(dependents, func(n node) error { return c.collect(ctx, n, t.gone) }); failure != nil {
			err = failure
		}
		return controller.Next{}, err
	}
	o, err := controller.Untyped(c.Client, t.resource).Find(ctx, t.key)
	switch n := (node{t.resource, o}); {
	case o == nil:
		return controller.Next{}, err
	case orphaning(o):
		return controller.Next{}, c.orphanDependents(ctx, n)
	case awaitingDependents(o):
		return c.deleteDependents(ctx, n)
	default:
		return controller.Next{}, c.collect(ctx, n, "")
	}
}

// dependents returns what it could find even if it fails.
func (c *collector) dependents(ctx context.Context, resources []client.Resource, namespace string, owner types.UID) (found []node, failure error) {
	for _, r := range resources {
		if namespace != "" && !c.catalog.namespaced(r) {
			continue
		}
		objects, err := c.Client.List(ctx, r, object.Query{Namespace: namespace, Owner: owner})
		if client.IgnoreNotFound(err) != nil {
			failure = fmt.Errorf("list %s: %w", r.Resource, err)
		}
		for _, o := range objects {
			found = append(found, node{r, o})
		}
	}
	return found, failure
}

// allDependents searches every resource, because the watches may not have caught up with a new one.
func (c *collector) allDependents(ctx context.Context, owner node) ([]node, error) {
	return c.dependents(ctx, c.catalog.resources(), owner.GetNamespace(), owner.GetUID())
}

func (c *collector) objects(n node) client.Typed[object.Object] {
	return controller.Untyped(c.Client, n.resource)
}

func (c *collector) disown(ctx context.Context, n node, owners ...types.UID) error {
	return controller.Modify(ctx, c.objects(n), n.Object, func(o object.Object) bool { return controller.RemoveOwner(o, owners...) })
}

func (c *collector) orphanDependents(ctx context.Context, owner node) error {
	// The owner's controller may be part-way through creating more.
	for {
		dependents, err := c.allDependents(ctx, owner)
		if err != nil {
			return err
		}
		if len(dependents) == 0 {
			return controller.SetFinalizer(ctx, c.objects(owner), owner.Object, metav1.FinalizerOrphanDependents, false)
		}
		if err := controller.Each(dependents, func(n node) error { return c.disown(ctx, n, owner.GetUID()) }); err != nil {
			return err
		}
	}
}

func (c *collector) deleteDependents(ctx context.Context, owner node) (controller.Next, error) {
	dependents, err := c.allDependents(ctx, owner)
	next := controller.Next{Examined: len(dependents)}
	if err != nil {
		return next, err
	}
	blocked := false
	for _, n := range dependents {
		if n.GetDeletionTimestamp() == nil {
			c.wake(n)
		}
		blocked = blocked || blockedBy(n, owner.GetUID())
	}
	if blocked {
		if cycle, err := c.waitsFor(ctx, owner, owner.GetUID(), map[types.UID]bool{}); err != nil || !cycle {
			return next, err
		}
		// Its dependents wait for it in turn. If it stops blocking them, the rest unwinds.
		return next, controller.Modify(ctx, c.objects(owner), owner.Object, unblockOwners)
	}
	return next, controller.SetFinalizer(ctx, c.objects(owner), owner.Object, metav1.FinalizerDeleteDependents, false)
}

// waitsFor reports whether target is among the owners that wait for n, or that wait for those.
func (c *collector) waitsFor(ctx context.Context, n node, target types.UID, visited map[types.UID]bool) (bool, error) {
	for _, ref := range n.GetOwnerReferences() {
		if !blocks(ref) || visited[ref.UID] {
			continue
		}
		visited[ref.UID] = true
		state, owner, err := c.owner(ctx, n, ref)
		if err != nil || state == waiting && ref.UID == target {
			return err == nil, err
		}
		if state == waiting {
			if found, err := c.waitsFor(ctx, owner, target, visited); found || err != nil {
				return found, err
			}
		}
	}
	return false, nil
}

func unblockOwners(o object.Object) bool {
	refs := o.GetOwnerReferences()
	for i := range refs {
		refs[i].BlockOwnerDeletion = new(false)
	}
	o.SetOwnerReferences(refs)
	return true
}

// collect deletes n if it has no owner left, and otherwise drops its references to those it has lost.
// An owner that is known to be gone is named, as its kind may have gone with it.
func (c *collector) collect(ctx context.Context, n node, gone types.UID) error {
	if n.GetDeletionTimestamp() != nil {
		return nil
	}
	refs := n.GetOwnerReferences()
	states := make([]ownerState, len(refs))
	for i, ref := range refs {
		state, _, err := c.owner(ctx, n, ref)
		if err != nil {
			return err
		}
		if state == misplaced {
			c.Events.Warning(n.Object, "OwnerRefInvalidNamespace", "ownerRef [%s/%s, name: %s, uid: %s] is of a namespaced kind, which cannot own a cluster-scoped object",
				ref.APIVersion, ref.Kind, ref.Name, ref.UID)
		} else if state == unknown && ref.UID == gone {
			state = absent
		}
		states[i] = state
	}
	p := decide(n, states)
	if len(p.disown) > 0 {
		return c.disown(ctx, n, p.disown...)
	}
	if p.delete == "" {
		return nil
	}
	if p.ownerWaits {
		// Only an object with dependents of its own need pass the wait on.
		dependents, err := c.allDependents(ctx, n)
		if err != nil {
			return err
		}
		if len(dependents) > 0 {
			p.delete = metav1.DeletePropagationForeground
		}
	}
	return c.objects(n).Delete(ctx, n.Object, metav1.DeleteOptions{Preconditions: controller.Unchanged(n), PropagationPolicy: &p.delete})
}
