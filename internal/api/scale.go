package api

import (
	"context"
	"errors"
	"slices"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apiserver/pkg/admission"

	"github.com/proa-project/proa/internal/api/ownership"
	"github.com/proa-project/proa/internal/kinds"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

func scaleOf(k *kinds.Kind, o object.Object) (*autoscalingv1.Scale, error) {
	scale := newObject(kinds.Scale()).(*autoscalingv1.Scale)
	scale.ObjectMeta = metav1.ObjectMeta{
		Name:              o.GetName(),
		Namespace:         o.GetNamespace(),
		UID:               o.GetUID(),
		ResourceVersion:   o.GetResourceVersion(),
		CreationTimestamp: o.GetCreationTimestamp(),
	}
	var err error
	scale.Spec, scale.Status, err = k.Scale.Get(o)
	return scale, err
}

// rescale shows admission the scale, and writes the object that it belongs to.
func (a *API) rescale(ctx context.Context, req *Request, record *store.Record, old object.Object, next revise) (Item, error) {
	oldScale, err := scaleOf(req.Kind, old)
	if err != nil && !errors.Is(err, kinds.ErrNoReplicas) {
		return Item{}, err
	}
	scale, err := next(oldScale)
	if err != nil {
		return Item{}, err
	}
	owners := scale.GetManagedFields() // set by an apply: see applyScale
	scale.SetManagedFields(nil)
	if err := a.mutate(ctx, req, admission.Update, scale, oldScale); err != nil {
		return Item{}, err
	}
	if err := carryOver(req, scale, oldScale); err != nil {
		return Item{}, err
	}
	if err := validate(ctx, kinds.Scale(), &kinds.Scale().Rules, scale, oldScale); err != nil {
		return Item{}, err
	}
	if err := a.approve(ctx, req, admission.Update, scale, oldScale); err != nil {
		return Item{}, err
	}

	o, replicas := object.Copy(old), scale.(*autoscalingv1.Scale).Spec.Replicas
	if err := req.Kind.Scale.Set(o, replicas); err != nil {
		return Item{}, err
	}
	if req.applying {
		o.SetManagedFields(owners)
	} else if err := a.track(req, o, old); err != nil {
		return Item{}, err
	} else if replicas == 0 && oldScale.Spec.Replicas != 0 { // a Scale leaves that out, so nobody owns it
		o.SetManagedFields(slices.DeleteFunc(slices.Clone(o.GetManagedFields()), func(e metav1.ManagedFieldsEntry) bool { return e.Subresource == "scale" }))
	}
	o.SetManagedFields(untimeScalers(o.GetManagedFields()))
	req.Kind.Prepare(o, old)
	if err := validate(ctx, req.Kind, &req.Kind.Rules, o, old); err != nil {
		return Item{}, err
	}
	item, err := a.commit(ctx, req, record, o)
	if err != nil {
		return Item{}, err
	}
	scale, err = scaleOf(req.Kind, item.Object)
	return Item{Object: scale}, err
}

// untimeScalers gives the owners that came by way of the scale no time, and so the first place, as upstream does.
func untimeScalers(entries []metav1.ManagedFieldsEntry) []metav1.ManagedFieldsEntry {
	entries = slices.Clone(entries)
	for i := range entries {
		if entries[i].Subresource == "scale" {
			entries[i].Time = nil
		}
	}
	ownership.Sort(entries)
	return entries
}

// applyScale applies the replicas of a Scale to the object that it belongs to, where their owners
// are recorded. The scale that it returns carries that object's new managedFields.
func (a *API) applyScale(ctx context.Context, req *Request, applied *unstructured.Unstructured) (object.Object, error) {
	_, parent, err := a.current(ctx, req)
	if err != nil {
		return nil, err
	}
	translated := &unstructured.Unstructured{}
	translated.SetGroupVersionKind(req.Kind.GroupVersionKind())
	replicas, found, err := unstructured.NestedInt64(applied.Object, "spec", "replicas")
	if found {
		err = unstructured.SetNestedField(translated.Object, replicas, req.Kind.Scale.Path...)
	}
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	o, err := a.merge(req, translated, parent.Object)
	if err != nil {
		return nil, err
	}
	scale, err := scaleOf(req.Kind, o)
	scale.ManagedFields = o.GetManagedFields()
	if version := applied.GetResourceVersion(); version != "" {
		scale.ResourceVersion = version
	}
	return scale, err
}
