package api

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/audit"
	clientscheme "k8s.io/client-go/kubernetes/scheme"

	"github.com/proa-project/proa/internal/object"
)

// Admit appends plugins to the chain. They may edit the new object when mutating, and never the old.
func (a *API) Admit(plugins ...admission.Interface) {
	for _, p := range plugins {
		if mutator, ok := p.(admission.MutationInterface); ok {
			a.mutators = append(a.mutators, mutator)
		}
		if validator, ok := p.(admission.ValidationInterface); ok {
			a.validators = append(a.validators, validator)
		}
	}
}

// Meter is the last check of a write to a namespace. It either refuses, or calls commit and returns
// its error, and so knows when the write is no longer on its way.
type Meter func(attributes admission.Attributes, commit func() error) error

// Meter sets the meter.
func (a *API) Meter(m Meter) { a.meter = m }

// approveAndCommit runs the validating plugins, and then commit by leave of the meter.
func (a *API) approveAndCommit(ctx context.Context, req *Request, op admission.Operation, o, old object.Object, commit func() error) error {
	if req.admitted {
		return commit()
	}
	attributes := a.attributes(req, op, o, old)
	if err := a.runValidators(ctx, attributes); err != nil {
		return err
	}
	if a.meter == nil || !req.Kind.Namespaced {
		return commit()
	}
	return a.meter(attributes, commit)
}

// AdmitConnect asks admission about an exec, attach, port-forward or proxy with these options.
func (a *API) AdmitConnect(ctx context.Context, req *Request, options runtime.Object) error {
	gvks, _, err := clientscheme.Scheme.ObjectKinds(options)
	if err != nil {
		return err
	}
	options.GetObjectKind().SetGroupVersionKind(gvks[0])
	attributes := admission.NewAttributesRecord(options, nil, gvks[0], req.Key.Namespace, req.Key.Name,
		req.Kind.Resource(), req.Subresource, admission.Connect, nil, false, req.User)
	if err := a.runMutators(ctx, attributes); err != nil {
		return err
	}
	return a.runValidators(ctx, attributes)
}

// mutate runs the mutating plugins, which edit o in place.
func (a *API) mutate(ctx context.Context, req *Request, op admission.Operation, o, old object.Object) error {
	if req.admitted {
		return nil
	}
	return a.runMutators(ctx, a.attributes(req, op, o, old))
}

// approve runs the validating plugins.
func (a *API) approve(ctx context.Context, req *Request, op admission.Operation, o, old object.Object) error {
	if req.admitted {
		return nil
	}
	return a.runValidators(ctx, a.attributes(req, op, o, old))
}

func (a *API) runMutators(ctx context.Context, attributes admission.Attributes) error {
	defer auditAnnotations(ctx, attributes)
	for again := attributes.GetReinvocationContext(); ; again.SetIsReinvoke() {
		for _, p := range a.mutators {
			if p.Handles(attributes.GetOperation()) {
				if err := p.Admit(ctx, attributes, scheme{a}); err != nil {
					return err
				}
			}
		}
		// A webhook that changed the object gives those before it one more turn.
		if again.IsReinvoke() || !again.ShouldReinvoke() {
			return nil
		}
	}
}

func (a *API) runValidators(ctx context.Context, attributes admission.Attributes) error {
	defer auditAnnotations(ctx, attributes)
	for _, p := range a.validators {
		if p.Handles(attributes.GetOperation()) {
			if err := p.Validate(ctx, attributes, scheme{a}); err != nil {
				return err
			}
		}
	}
	return nil
}

// auditAnnotations puts what the plugins have noted in the request's audit event, if it has one.
// The library shows those notes only to its own decorator, so that is run around nothing.
func auditAnnotations(ctx context.Context, attributes admission.Attributes) {
	if audit.AuditContextFrom(ctx) != nil {
		nothing := admission.NewChainHandler(admission.NewHandler(attributes.GetOperation()))
		_ = admission.WithAudit(nothing).(admission.ValidationInterface).Validate(ctx, attributes, nil)
	}
}

func (a *API) attributes(req *Request, op admission.Operation, o, old object.Object) admission.Attributes {
	name := req.Key.Name
	if name == "" && o != nil {
		name = o.GetName()
	}
	namespace := req.Key.Namespace
	if req.resource() == namespacesResource && req.Key.Name != "" {
		namespace = name // a namespace's URL lies within itself
	}
	return admission.NewAttributesRecord(o, old, a.BodyKind(req.Kind, req.Subresource).GroupVersionKind(), namespace, name,
		req.Kind.Resource(), req.Subresource, op, optionsFor(req, op), req.DryRun, req.User)
}

var namespacesResource = schema.GroupResource{Resource: "namespaces"}

// optionsFor returns the options of the operation that admission is told of, which for a patch is
// a create or an update.
func optionsFor(req *Request, op admission.Operation) runtime.Object {
	var dryRun []string
	if req.DryRun {
		dryRun = []string{metav1.DryRunAll}
	}
	var manager string
	switch given := req.Options.(type) {
	case *metav1.CreateOptions:
		manager = given.FieldManager
	case *metav1.UpdateOptions:
		manager = given.FieldManager
	case *metav1.PatchOptions:
		manager = given.FieldManager
	case *metav1.DeleteOptions:
		options := *given
		options.TypeMeta = optionsType("DeleteOptions")
		return &options
	}
	if op == admission.Create {
		return &metav1.CreateOptions{TypeMeta: optionsType("CreateOptions"), DryRun: dryRun, FieldManager: manager, FieldValidation: req.Validation}
	}
	return &metav1.UpdateOptions{TypeMeta: optionsType("UpdateOptions"), DryRun: dryRun, FieldManager: manager, FieldValidation: req.Validation}
}

func optionsType(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: kind}
}
