package crd

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/proa-project/proa/internal/object"
)

// rememberedConversions spares a webhook from being asked about one change by each of its watchers.
const rememberedConversions = 256

type conversionKey struct {
	uid                         types.UID
	resourceVersion, apiVersion string
}

func apiVersionOf(o object.Object) string { return o.(*unstructured.Unstructured).GetAPIVersion() }

// toStored returns a copy in the storage version, which fits that version's schema and has its defaults.
func (v *version) toStored(_ context.Context, o object.Object) (object.Object, error) {
	to := v.family.storage
	s, err := to.shape()
	if err != nil {
		return nil, err
	}
	if v == to {
		o = object.Copy(o)
		s.fit(contentOf(o)) // admission may have added to it
	} else if o, err = v.family.convertOne(o, to.kind.Version); err != nil {
		return nil, err
	}
	s.fill(contentOf(o))
	_, err = coerceMetadata(contentOf(o))
	return o, err
}

func (v *version) fromStored(ctx context.Context, o object.Object) (object.Object, error) {
	all, err := v.allFromStored(ctx, []object.Object{o})
	if err != nil {
		return nil, err
	}
	return all[0], nil
}

// allFromStored returns the very objects that it is given, where they need no change.
func (v *version) allFromStored(_ context.Context, stored []object.Object) ([]object.Object, error) {
	f, results := v.family, make([]object.Object, len(stored))
	key := func(o object.Object) conversionKey {
		return conversionKey{o.GetUID(), o.GetResourceVersion(), v.apiVersion}
	}
	var foreign []object.Object
	for i, o := range stored {
		native := apiVersionOf(o) == v.apiVersion
		if !native && f.converted != nil {
			if known, ok := f.converted.Get(key(o)); ok {
				results[i] = known.(object.Object)
				continue
			}
		}
		o, err := f.upToDate(o)
		if err != nil {
			return nil, err
		}
		if native {
			results[i] = o
		} else {
			foreign = append(foreign, o)
		}
	}
	converted, err := f.convert(foreign, v)
	if err != nil {
		return nil, err
	}
	for i := range results {
		if results[i] != nil {
			continue
		}
		if results[i], converted = converted[0], converted[1:]; f.converted != nil && revisionOf(stored[i]) != 0 { // a dry run has no revision
			f.converted.Add(key(stored[i]), results[i])
		}
	}
	return results, nil
}

// upToDate gives a stored object the fields and defaults that its version has now.
func (f *family) upToDate(o object.Object) (object.Object, error) {
	v := f.versions[apiVersionOf(o)]
	if v == nil {
		return nil, fmt.Errorf("%s is stored in version %s, which its definition no longer has", object.KeyOf(o), apiVersionOf(o))
	}
	if revisionOf(o) > f.since {
		return o, nil
	}
	s, err := v.shape()
	if err != nil {
		return nil, err
	}
	fresh := object.Copy(o)
	s.fit(contentOf(fresh))
	if s.fill(contentOf(fresh)); reflect.DeepEqual(contentOf(fresh), contentOf(o)) {
		return o, nil
	}
	return fresh, nil
}

// convertOne is [kinds.Custom.Convert].
func (f *family) convertOne(o object.Object, target schema.GroupVersion) (object.Object, error) {
	to := f.versions[target.String()]
	if to == nil {
		// By this error the field manager knows to forget the owners in a version that is gone.
		return nil, runtime.NewNotRegisteredErrForKind("proa", target.WithKind(f.storage.kind.Kind))
	}
	converted, err := f.convert([]object.Object{o}, to)
	if err != nil {
		return nil, err
	}
	return converted[0], nil
}

// convert returns copies in another version, with one call of the webhook if there is one.
func (f *family) convert(objects []object.Object, to *version) ([]object.Object, error) {
	if len(objects) == 0 {
		return nil, nil
	}
	s, err := to.shape()
	if err != nil {
		return nil, err
	}
	results := slices.Clone(objects)
	if f.webhook == nil {
		for i, o := range objects {
			results[i] = object.Copy(o)
			contentOf(results[i])["apiVersion"] = to.apiVersion
		}
	} else if err := f.askWebhook(results, to); err != nil {
		return nil, err
	}
	for _, o := range results {
		s.fit(contentOf(o))
	}
	return results, nil
}

// askWebhook replaces each object in a list with its conversion.
func (f *family) askWebhook(objects []object.Object, to *version) error {
	webhook, err := f.webhook()
	if err != nil {
		return err
	}
	list := &unstructured.UnstructuredList{Items: make([]unstructured.Unstructured, len(objects))}
	list.SetGroupVersionKind(objects[0].GetObjectKind().GroupVersionKind()) // which errors then name
	for i, o := range objects {
		list.Items[i].Object = contentOf(o)
	}
	answer, err := webhook.ConvertToVersion(list, to.kind.Version)
	if err != nil {
		return err
	}
	for i, item := range answer.(*unstructured.UnstructuredList).Items {
		objects[i] = &item
	}
	return nil
}
