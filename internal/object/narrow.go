package object

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Selection says whether a field, by its JSON name, is wanted, and which of its own fields are. A nil
// Selection wants everything.
type Selection func(name string) (wanted bool, within Selection)

// Narrow returns a shallow copy of o without some of the fields that are not selected, so that costly
// work can be done on the rest alone. restore gives the result of that work a copy of what was left out.
func Narrow(o Object, selected Selection) (part Object, restore func(result Object)) {
	part = Shallow(o)
	if _, custom := o.(*unstructured.Unstructured); custom || selected == nil {
		return part, func(Object) {}
	}
	omitted := omit(reflect.ValueOf(part).Elem(), selected, make([]int, 0, 8), nil)
	return part, func(result Object) {
		whole := Shallow(o)
		whole.SetManagedFields(nil) // these are large, and are replaced rather than edited
		whole = Copy(whole)
		whole.SetManagedFields(o.GetManagedFields())
		to, from := reflect.ValueOf(result).Elem(), reflect.ValueOf(whole).Elem()
		for _, path := range omitted {
			to.FieldByIndex(path).Set(from.FieldByIndex(path))
		}
	}
}

// omit follows no pointer, since what those lead to is shared.
func omit(v reflect.Value, selected Selection, path []int, omitted [][]int) [][]int {
	for i, name := range fieldNames(v.Type()) {
		field := v.Field(i)
		if name == "" || field.IsZero() {
			continue
		}
		if wanted, within := selected(name); !wanted {
			field.SetZero()
			omitted = append(omitted, slices.Clone(append(path, i)))
		} else if within != nil && field.Kind() == reflect.Struct {
			omitted = omit(field, within, append(path, i), omitted)
		}
	}
	return omitted
}

var namesByType sync.Map // reflect.Type → []string

// fieldNames gives an inline field no name, and a type that encodes itself no fields.
func fieldNames(t reflect.Type) (names []string) {
	if known, ok := namesByType.Load(t); ok {
		return known.([]string)
	}
	if !t.Implements(reflect.TypeFor[json.Marshaler]()) {
		for field := range t.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			names = append(names, name)
		}
	}
	namesByType.Store(t, names)
	return names
}
