package api

import (
	"context"
	"reflect"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clientscheme "k8s.io/client-go/kubernetes/scheme"

	"github.com/proa-project/proa/internal/kinds"
	"github.com/proa-project/proa/internal/object"
)

// scheme shows the registry to the libraries for admission and field ownership, which expect a
// runtime.Scheme. Objects here always carry their apiVersion and kind, and have no internal form.
type scheme struct{ *API }

func (s scheme) GetObjectCreater() runtime.ObjectCreater                       { return s }
func (s scheme) GetObjectTyper() runtime.ObjectTyper                           { return s }
func (s scheme) GetObjectDefaulter() runtime.ObjectDefaulter                   { return s }
func (s scheme) GetObjectConvertor() runtime.ObjectConvertor                   { return s }
func (s scheme) GetEquivalentResourceMapper() runtime.EquivalentResourceMapper { return s }

func (s scheme) kindOf(o runtime.Object) *kinds.Kind {
	return s.registry.LookupKind(o.GetObjectKind().GroupVersionKind())
}

func newObject(k *kinds.Kind) object.Object {
	o := k.New()
	o.GetObjectKind().SetGroupVersionKind(k.GroupVersionKind())
	return o
}

func (s scheme) New(gvk schema.GroupVersionKind) (runtime.Object, error) {
	if k := s.registry.LookupKind(gvk); k != nil {
		return newObject(k), nil
	}
	return clientscheme.Scheme.New(gvk) // the options of exec and its like
}

func (s scheme) Recognizes(gvk schema.GroupVersionKind) bool {
	return s.registry.LookupKind(gvk) != nil
}

func (s scheme) ObjectKinds(o runtime.Object) ([]schema.GroupVersionKind, bool, error) {
	if gvk := o.GetObjectKind().GroupVersionKind(); !gvk.Empty() {
		return []schema.GroupVersionKind{gvk}, false, nil
	}
	return clientscheme.Scheme.ObjectKinds(o)
}

func (s scheme) Default(o runtime.Object) {
	if k := s.kindOf(o); k != nil {
		k.Default(o.(object.Object))
	}
}

func (s scheme) ConvertFieldLabel(_ schema.GroupVersionKind, label, value string) (string, string, error) {
	return label, value, nil
}

// Convert fills out, which says by its apiVersion what is wanted.
func (s scheme) Convert(in, out, _ any) error {
	from, to := in.(runtime.Object), out.(runtime.Object)
	want := to.GetObjectKind().GroupVersionKind()
	if !want.Empty() && (want != from.GetObjectKind().GroupVersionKind() || reflect.TypeOf(in) != reflect.TypeOf(out)) {
		var err error
		if from, err = s.ConvertToVersion(from, want.GroupVersion()); err != nil {
			return err
		}
		from = from.DeepCopyObject() // out will be edited, and in may be a stored object
	}
	if reflect.TypeOf(from) != reflect.TypeOf(to) {
		return runtime.NewNotRegisteredErrForType("proa", reflect.TypeOf(to))
	}
	reflect.ValueOf(to).Elem().Set(reflect.ValueOf(from).Elem())
	return nil
}

// ConvertToVersion gives a built-in object its Go type, even if it came unstructured.
func (s scheme) ConvertToVersion(in runtime.Object, target runtime.GroupVersioner) (runtime.Object, error) {
	gvk := in.GetObjectKind().GroupVersionKind()
	want, _ := target.KindForGroupVersionKinds([]schema.GroupVersionKind{gvk})
	if version, ok := target.(schema.GroupVersion); ok {
		want = version.WithKind(gvk.Kind) // the versions of Event lie in two groups
	}
	from, to := s.registry.LookupKind(gvk), s.registry.LookupKind(want)
	for _, k := range []*kinds.Kind{from, to} {
		if k != nil && k.Custom != nil {
			if gvk == want {
				return in, nil
			}
			return k.Custom.Convert(in.(object.Object), want.GroupVersion())
		}
	}
	if from == nil || to == nil || from.StoredAs() != to.StoredAs() {
		return nil, runtime.NewNotRegisteredErrForKind("proa", want)
	}

	o := in.(object.Object)
	if loose, ok := in.(*unstructured.Unstructured); ok {
		o = from.New()
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(loose.Object, o); err != nil {
			return nil, err
		}
	}
	if from == to {
		return o, nil
	}
	o, err := storedForm(context.Background(), from, o)
	if err != nil || to.Storage == nil {
		return o, err
	}
	return to.Storage.From(context.Background(), o)
}

func storedForm(ctx context.Context, k *kinds.Kind, o object.Object) (object.Object, error) {
	if k.Storage == nil {
		return o, nil
	}
	return k.Storage.To(ctx, o)
}

func (s scheme) EquivalentResourcesFor(resource schema.GroupVersionResource, subresource string) []schema.GroupVersionResource {
	k := s.registry.Lookup(resource)
	if k == nil {
		return nil
	}
	var resources []schema.GroupVersionResource
	for _, version := range s.registry.versionsOf(k) {
		if s.BodyKind(version, subresource) != nil {
			resources = append(resources, version.Resource())
		}
	}
	return resources
}

func (s scheme) KindFor(resource schema.GroupVersionResource, subresource string) schema.GroupVersionKind {
	if k := s.registry.Lookup(resource); k != nil {
		if body := s.BodyKind(k, subresource); body != nil {
			return body.GroupVersionKind()
		}
	}
	return schema.GroupVersionKind{}
}
