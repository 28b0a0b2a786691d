// Package kinds says what is particular to each kind of object: its names, defaults, validation,
// warnings, columns, field selectors and subresources. One file declares one kind, as a [Def].
//
// Everything here is a pure function of the objects that it is given. Rules that look at other
// objects belong to admission, and the order in which all of them run belongs to package api.
package kinds

import (
	"context"
	"errors"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/proa-project/proa/internal/object"
)

// Names are how clients address a kind.
type Names struct {
	Version    schema.GroupVersion
	Kind       string // a Def takes it from its Go type
	Plural     string
	Singular   string // a Def takes it from Kind
	ListKind   string // a Def takes it from Kind
	Short      []string
	Categories []string
	Namespaced bool
}

// GroupVersionKind is the apiVersion and kind that objects carry.
func (n *Names) GroupVersionKind() schema.GroupVersionKind { return n.Version.WithKind(n.Kind) }

// Resource is the collection that the kind is served at.
func (n *Names) Resource() schema.GroupVersionResource { return n.Version.WithResource(n.Plural) }

// Traits are the small ways in which the write path differs between kinds.
type Traits struct {
	// Verbs is set only for a kind that is not stored, such as a review, whose only verb is create.
	Verbs []string
	// NoDeleteCollection withholds that one verb.
	NoDeleteCollection bool
	// CreateOnUpdate lets an update of a missing object create it.
	CreateOnUpdate bool
	// NeedsResourceVersion refuses an update that carries none.
	NeedsResourceVersion bool
	// ReturnDeleted answers a completed delete with the object instead of a Status.
	ReturnDeleted bool
	// OrphanByDefault keeps an object's dependents when a delete names no propagation policy.
	OrphanByDefault bool
	// OrphanWarning is sent in answer to such a delete.
	OrphanWarning string
	// NoGarbageCollection ignores a delete's propagation policy.
	NoGarbageCollection bool
	// Deprecation is sent as a warning with every request.
	Deprecation string
}

// Rules govern the writes to one endpoint: an object itself, or one of its subresources.
// In both functions old is nil on a create, and must not be changed.
type Rules struct {
	// Prepare runs after mutating admission. It sets what the server owns and undoes what this
	// endpoint may not change. It may make o point into old.
	Prepare func(o, old object.Object)
	// Validate checks metadata too.
	Validate func(c Check, o, old object.Object)
	// Resets lists the field paths that Prepare undoes, so that no writer comes to own them.
	Resets [][]string
}

// Kind is one resource at one version, built in or custom. Functions may be nil unless they say not.
type Kind struct {
	Names
	Traits
	Rules

	// New returns an empty object. It is never nil.
	New func() object.Object
	// Default fills in unset fields, and may be run any number of times. It is never nil.
	Default func(object.Object)
	// Malformed finds what makes an object unreadable, though it could be decoded.
	Malformed func(object.Object) error
	// Stamp records in a new object who is creating it.
	Stamp func(o object.Object, by user.Info)

	// Subresources are those that are written as the object itself is, such as status.
	Subresources map[string]*Rules
	// Scale serves the scale subresource.
	Scale *Scaler[object.Object]

	// GracePeriod gives the seconds that a deleted object is kept for, given those asked for.
	GracePeriod func(o object.Object, requested *int64) int64
	// BeginDeletion edits an object that is about to be deleted, and may add finalizers.
	BeginDeletion func(object.Object)
	// Held reports whether something besides its finalizers keeps a deleted object.
	Held func(object.Object) bool

	// Fields are the field selectors that it has besides metadata.name and metadata.namespace.
	Fields map[string]func(object.Object) string
	// Columns and Row make its table. Row is never nil for a stored kind.
	Columns []metav1.TableColumnDefinition
	Row     func(object.Object) metav1.TableRow

	// Storage is set when objects are not stored just as this kind serves them.
	Storage *Storage
	// Custom is set for a kind that a CustomResourceDefinition declares.
	Custom *Custom
}

// Stored reports whether the kind has objects, rather than only answering requests.
func (k *Kind) Stored() bool { return k.Verbs == nil }

// StoredAs is the resource that the store keeps this kind's objects under.
func (k *Kind) StoredAs() schema.GroupResource {
	if k.Storage != nil {
		return k.Storage.Resource
	}
	return k.Resource().GroupResource()
}

// Storage converts between a served version and the stored one. Neither function changes its
// input, and each result has its apiVersion and kind set, and may share memory with the input.
type Storage struct {
	Resource schema.GroupResource
	To, From func(context.Context, object.Object) (object.Object, error)
	// FromAll is From for many objects at once, where that is cheaper. It may be nil.
	FromAll func(context.Context, []object.Object) ([]object.Object, error)
}

// Custom is what the API needs to know of a custom kind, and knows of a built-in one by its Go type.
type Custom struct {
	// Definition is the stored object that declares the kind. OpenAPI documents are made from it.
	Definition *apiextensionsv1.CustomResourceDefinition
	// Prune removes from a decoded object the fields that its schema lacks, and returns their paths.
	Prune func(object.Object) (unknown []string, err error)
	// Types gives the schemas that field ownership is tracked by, for every version.
	Types func() (managedfields.TypeConverter, error)
	// Convert returns a copy of an object in another version.
	Convert func(object.Object, schema.GroupVersion) (object.Object, error)
}

// ErrNoReplicas is wrapped by [Scaler.Get] for an object that has no size yet, but can be given one.
var ErrNoReplicas = errors.New("does not exist")

// Scaler reads and writes an object's size.
type Scaler[T object.Object] struct {
	Get func(T) (autoscalingv1.ScaleSpec, autoscalingv1.ScaleStatus, error)
	Set func(o T, replicas int32) error
	// Path leads to the field that Set writes.
	Path []string
}
