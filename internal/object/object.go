// Package object is the vocabulary that the store, the API and their clients share: what an API
// object is, how one is named, and how a set of them is asked for.
//
// An object that was read is shared with every other reader. Copy it before editing it, and copy a
// resource.Quantity before calling its pointer methods (Cmp, Add, String and Value write to it).
package object

import (
	"cmp"
	"maps"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// Object is a pointer to a k8s.io/api type, or an *unstructured.Unstructured for a custom resource.
type Object interface {
	runtime.Object
	metav1.Object
}

// Key names an object among those of its resource. Namespace is empty for a cluster-wide one.
type Key struct {
	Namespace, Name string
}

// KeyOf returns the key of o.
func KeyOf(o metav1.Object) Key {
	return Key{o.GetNamespace(), o.GetName()}
}

func (k Key) String() string {
	if k.Namespace == "" {
		return k.Name
	}
	return k.Namespace + "/" + k.Name
}

// Compare orders keys as lists do: by namespace, then by name.
func (k Key) Compare(other Key) int {
	if k.Namespace != other.Namespace {
		return cmp.Compare(k.Namespace, other.Namespace)
	}
	return cmp.Compare(k.Name, other.Name)
}

// Copy returns a deep copy of o, which the caller may edit.
func Copy[T Object](o T) T {
	return o.DeepCopyObject().(T)
}

// Shallow returns a copy of o whose own fields, and those of its metadata, may be set. Whatever
// they point to is still shared with o.
func Shallow[T Object](o T) T {
	if custom, ok := Object(o).(*unstructured.Unstructured); ok {
		content := maps.Clone(custom.Object)
		if metadata, ok := content["metadata"].(map[string]any); ok {
			content["metadata"] = maps.Clone(metadata)
		}
		return Object(&unstructured.Unstructured{Object: content}).(T)
	}
	from := reflect.ValueOf(o).Elem()
	to := reflect.New(from.Type())
	to.Elem().Set(from)
	return to.Interface().(T)
}
