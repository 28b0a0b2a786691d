package api

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/proa-project/proa/internal/kinds"
	"github.com/proa-project/proa/internal/object"
)

// queryOf checks the options of a list or watch, and turns its selectors into a query.
func queryOf(ctx context.Context, req *Request, options *metav1.ListOptions) (object.Query, error) {
	q := object.Query{Namespace: req.Key.Namespace, Name: req.Key.Name}
	if errs := validation.ValidateListOptions(&internalversion.ListOptions{
		Watch:                options.Watch,
		AllowWatchBookmarks:  options.AllowWatchBookmarks,
		ResourceVersion:      options.ResourceVersion,
		ResourceVersionMatch: options.ResourceVersionMatch,
		Continue:             options.Continue,
		SendInitialEvents:    options.SendInitialEvents,
	}, true); len(errs) > 0 {
		return q, apierrors.NewInvalid(schema.GroupKind{Group: metav1.GroupName, Kind: "ListOptions"}, "", errs)
	}
	if options.LabelSelector != "" {
		selector, err := labels.Parse(options.LabelSelector)
		if err != nil {
			return q, apierrors.NewBadRequest(err.Error())
		}
		q.Labels = selector
	}
	if options.FieldSelector == "" {
		return q, nil
	}
	selector, err := fields.ParseSelector(options.FieldSelector)
	if err != nil {
		return q, apierrors.NewBadRequest(err.Error())
	}
	for _, r := range selector.Requirements() {
		value := fieldOf(ctx, req.Kind, r.Field)
		if value == nil {
			return q, apierrors.NewBadRequest(fmt.Sprintf("field label not supported: %s", r.Field))
		}
		equal := r.Operator != selection.NotEquals
		if indexed := indexedField(&q, req.Kind, r.Field); indexed != nil && *indexed == "" && equal && r.Value != "" {
			*indexed = r.Value
			continue
		}
		others := q.Filter
		q.Filter = func(o object.Object) bool { return (value(o) == r.Value) == equal && (others == nil || others(o)) }
	}
	return q, nil
}

// indexedField returns the part of a query that serves a field selector, if any does.
func indexedField(q *object.Query, k *kinds.Kind, field string) *string {
	switch {
	case field == "metadata.name":
		return &q.Name
	case field == "metadata.namespace":
		return &q.Namespace
	case field == "spec.nodeName" && k.StoredAs() == podsResource:
		return &q.Node
	}
	return nil
}

// fieldOf returns a function that reads a selectable field from a stored object, or nil.
func fieldOf(ctx context.Context, k *kinds.Kind, field string) func(object.Object) string {
	switch field {
	case "metadata.name":
		return object.Object.GetName
	case "metadata.namespace":
		return object.Object.GetNamespace
	}
	value := k.Fields[field]
	if value == nil || k.Storage == nil {
		return value
	}
	return func(stored object.Object) string {
		o, err := k.Storage.From(ctx, stored)
		if err != nil {
			return ""
		}
		return value(o)
	}
}
