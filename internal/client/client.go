// Package client is how controllers, the scheduler, the node and the network use the API. Package
// local implements it by calls within the process, and package remote over HTTPS.
//
// Callers can count on these things, whichever they are given:
//   - Reads are served from memory, and share their objects: see package object.
//   - A read that follows a write sees that write, or something newer.
//   - A write passes through defaults, admission and validation, and is durable when it returns.
//     Many writes at once share a disk sync, so issue independent ones concurrently.
//   - A write that changes nothing takes no revision and wakes nobody.
//   - Errors are those of k8s.io/apimachinery/pkg/api/errors.
package client

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/proa-project/proa/internal/object"
)

// Resource names a collection, such as apps/v1 deployments.
type Resource = schema.GroupVersionResource

// Target is what a write is aimed at.
type Target struct {
	Resource    Resource
	Key         object.Key
	Subresource string
}

// Served describes a resource whose objects are stored, and so can be listed, watched and deleted.
type Served struct {
	Resource   Resource
	Kind       string
	Namespaced bool
}

// Handler hears of one change. before is nil when the object is new to the query, and after is nil
// when it has been deleted or no longer matches.
type Handler[T object.Object] func(before, after T)

// Client is the untyped interface. Most code reaches it through [Typed], as in Pods(c).Get(ctx, key).
//
// Create and Update take over the object that they are given, and all that it points to: pass a
// deep copy, and do not use it afterwards. What they return is shared.
type Client interface {
	Get(ctx context.Context, r Resource, key object.Key) (object.Object, error)
	// List returns the matching objects, ordered by key, in a slice that the caller may reorder.
	List(ctx context.Context, r Resource, q object.Query) ([]object.Object, error)
	// Watch calls handle for each object that matches now, and returns. From then until ctx ends it
	// calls handle for each change, in order and one at a time. A read made in handle sees that
	// change or something newer. Watches are not ordered among themselves. handle may read, but
	// must not wait for long: changes queue up behind it.
	Watch(ctx context.Context, r Resource, q object.Query, handle Handler[object.Object]) error

	// Create stores a new object, or posts one to a subresource such as binding, eviction or token.
	// It returns nil for a subresource that answers with no object.
	Create(ctx context.Context, t Target, o object.Object) (object.Object, error)
	// Update fails with a conflict if o has a resourceVersion that is not the current one.
	Update(ctx context.Context, t Target, o object.Object) (object.Object, error)
	Patch(ctx context.Context, t Target, kind types.PatchType, patch []byte) (object.Object, error)
	Delete(ctx context.Context, r Resource, key object.Key, options metav1.DeleteOptions) error

	// GetSubresource reads a subresource of another type than its object's, such as scale.
	GetSubresource(ctx context.Context, t Target) (object.Object, error)
	// Resources lists each stored resource once, custom ones included. The list changes only with
	// CustomResourceDefinitions, and is up to date by the time that a watch shows one as established.
	Resources(ctx context.Context) ([]Served, error)
}

// ResourceWatcher is a [Client] whose Resources also change with the extension API servers.
type ResourceWatcher interface {
	// WatchResources calls changed after each such change, until ctx ends. changed must be quick.
	WatchResources(ctx context.Context, changed func())
}
