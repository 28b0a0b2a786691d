// Package admission holds the rules that look beyond the object being written: the plugins that
// Kubernetes enables by default, NodeRestriction, and the webhooks and policies that users add.
//
// The built-in rules read the store itself, so they never act on stale data. That a namespace must
// be open for objects to be created in it is part of package api.
package admission

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

// builtIn makes the rules.
type builtIn struct {
	store      *store.Store
	authorizer authorizer.UnconditionalAuthorizer
}

// BuiltIn returns the rules that come before webhooks and policies, in order.
func BuiltIn(s *store.Store, authz authorizer.UnconditionalAuthorizer) []admission.Interface {
	b := builtIn{s, authz}
	return slices.Concat(
		[]admission.Interface{keepSystemNamespaces()},
		b.limitRanges(),
		[]admission.Interface{b.serviceAccounts(), b.mountableSecrets(), b.nodeRestriction(), taintNewNodes(), b.podSecurity()},
		b.priorities(),
		[]admission.Interface{defaultTolerations()},
		b.storage(),
		[]admission.Interface{b.runtimeClasses()},
		b.certificates(),
		b.devices(),
		[]admission.Interface{b.defaultIngressClass(), b.topologyLabels(), b.nodeHasFeatures(), b.resizeFitsNode()},
	)
}

// write is a request to one resource. Object is nil on a delete, and Old on a create.
type write[T object.Object] struct {
	admission.Attributes
	Object, Old T
}

func (w write[T]) creating() bool { return w.GetOperation() == admission.Create }

// rule is a plugin for one resource. An error of its that is not a status forbids the request.
type rule[T object.Object] struct {
	resource schema.GroupResource
	// subresources is nil for the object itself alone, which is named as "".
	subresources     []string
	on               []admission.Operation
	mutate, validate func(context.Context, write[T]) error
}

var (
	onCreate = []admission.Operation{admission.Create}
	onUpdate = []admission.Operation{admission.Update}
	onWrite  = []admission.Operation{admission.Create, admission.Update}

	podsResource       = corev1.Resource("pods")
	nodesResource      = corev1.Resource("nodes")
	namespacesResource = corev1.Resource("namespaces")
	claimsResource     = corev1.Resource("persistentvolumeclaims")
)

func (r *rule[T]) Handles(op admission.Operation) bool { return slices.Contains(r.on, op) }

func (r *rule[T]) Admit(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	return r.run(ctx, a, r.mutate)
}

func (r *rule[T]) Validate(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	return r.run(ctx, a, r.validate)
}

func (r *rule[T]) run(ctx context.Context, a admission.Attributes, step func(context.Context, write[T]) error) error {
	if step == nil || a.GetResource().GroupResource() != r.resource {
		return nil
	}
	if sub := a.GetSubresource(); !slices.Contains(r.subresources, sub) && (r.subresources != nil || sub != "") {
		return nil
	}
	w := write[T]{Attributes: a}
	w.Object, _ = a.GetObject().(T)
	w.Old, _ = a.GetOldObject().(T)
	return forbid(a, step(ctx, w))
}

func forbid(a admission.Attributes, err error) error {
	if _, isStatus := err.(apierrors.APIStatus); err == nil || isStatus {
		return err
	}
	return admission.NewForbidden(a, err)
}

// find returns nil if there is no such object.
func find[T object.Object](s *store.Store, r store.Resource, namespace, name string) (o T) {
	if record := s.Get(r, object.Key{Namespace: namespace, Name: name}); record != nil {
		o = record.Object.(T)
	}
	return o
}

func list[T object.Object](s *store.Store, r store.Resource, namespace string) []T {
	var all []T
	for record := range s.Snapshot(r).Select(object.Query{Namespace: namespace}, object.Key{}) {
		all = append(all, record.Object.(T))
	}
	return all
}

// newestMarked returns the newest object that has one of the annotations set to "true", or nil.
func newestMarked(s *store.Store, r store.Resource, annotations ...string) (newest object.Object) {
	for _, o := range s.List(r, object.Query{}) {
		marked := slices.ContainsFunc(annotations, func(key string) bool { return o.GetAnnotations()[key] == "true" })
		if marked && (newest == nil || o.GetCreationTimestamp().After(newest.GetCreationTimestamp().Time)) {
			newest = o
		}
	}
	return newest
}
