package api

import (
	"encoding/json"
	"fmt"
	"reflect"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/proa-project/proa/internal/api/limits"
	"github.com/proa-project/proa/internal/kinds"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

// Codec is how objects are stored: one byte that names the encoding, and then the object. Built-in
// kinds are protobuf, and custom ones JSON. Releases depend on this, so it can only be added to.
type Codec struct{}

const (
	storedProtobuf = 'p'
	storedJSON     = 'j'
)

// message is what the generated types have in common.
type message interface {
	Size() int
	MarshalToSizedBuffer([]byte) (int, error)
	Unmarshal([]byte) error
}

// Encode implements [store.Codec].
func (Codec) Encode(o object.Object) ([]byte, error) {
	if custom, ok := o.(*unstructured.Unstructured); ok {
		data, err := json.Marshal(custom.Object)
		if err == nil {
			err = limits.CheckStoredJSON(data)
		}
		return append([]byte{storedJSON}, data...), err
	}
	m := o.(message)
	data := make([]byte, 1+m.Size())
	data[0] = storedProtobuf
	_, err := m.MarshalToSizedBuffer(data[1:])
	return data, err
}

var storedKinds = sync.OnceValue(func() map[store.Resource]*kinds.Kind {
	stored := map[store.Resource]*kinds.Kind{}
	for _, k := range kinds.BuiltIn() {
		if k.Storage == nil {
			stored[k.StoredAs()] = k
		}
	}
	return stored
})

// Decode implements [store.Codec].
func (Codec) Decode(r store.Resource, data []byte) (object.Object, error) {
	k := storedKinds()[r]
	switch {
	case data[0] == storedJSON:
		o := &unstructured.Unstructured{}
		return o, o.UnmarshalJSON(data[1:])
	case data[0] == storedProtobuf && k != nil:
		o := newObject(k)
		return o, o.(message).Unmarshal(data[1:])
	}
	return nil, fmt.Errorf("this release does not know that resource in encoding %q", data[0])
}

var (
	timeType      = reflect.TypeFor[metav1.Time]()
	microTimeType = reflect.TypeFor[metav1.MicroTime]()
	quantityType  = reflect.TypeFor[resource.Quantity]()
)

// normalize makes a built-in object what it would be after a trip to the disk: times lose their
// fractions, and empty lists and maps become nil. Unlike such a trip it keeps the memory that the
// object shares with others, to which it never writes, since that is normal already.
func normalize(o object.Object) {
	if _, custom := o.(*unstructured.Unstructured); !custom {
		normalizeValue(reflect.ValueOf(o).Elem())
	}
}

func normalizeValue(v reflect.Value) (changed bool) {
	switch v.Kind() {
	case reflect.Pointer:
		return !v.IsNil() && normalizeValue(v.Elem())
	case reflect.Struct:
		switch v.Type() {
		case timeType:
			return truncate(&v.Addr().Interface().(*metav1.Time).Time, time.Second)
		case microTimeType:
			return truncate(&v.Addr().Interface().(*metav1.MicroTime).Time, time.Microsecond)
		case quantityType:
			return false
		}
		for _, i := range unsettledFields(v.Type()) {
			changed = normalizeValue(v.Field(i)) || changed
		}
	case reflect.Slice, reflect.Map:
		switch {
		case v.IsNil(), isBytes(v.Type()):
		case v.Len() == 0:
			v.SetZero()
			return true
		case v.Type().Elem().Kind() == reflect.String, v.Type().Elem() == quantityType:
		case v.Kind() == reflect.Map:
			return normalizeMap(v)
		default:
			for i := range v.Len() {
				changed = normalizeValue(v.Index(i)) || changed
			}
		}
	}
	return changed
}

var unsettled sync.Map // reflect.Type → []int

// unsettledFields lists the fields of a struct that are, or lead to, more than a plain value.
func unsettledFields(t reflect.Type) []int {
	if known, ok := unsettled.Load(t); ok {
		return known.([]int)
	}
	var indexes []int
	for field := range t.Fields() {
		inner := field.Type
		if inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		if kind := inner.Kind(); kind == reflect.Struct || kind == reflect.Slice || kind == reflect.Map {
			indexes = append(indexes, field.Index[0])
		}
	}
	unsettled.Store(t, indexes)
	return indexes
}

func normalizeMap(m reflect.Value) (changed bool) {
	value := reflect.New(m.Type().Elem()).Elem()
	for entry := m.MapRange(); entry.Next(); {
		value.SetIterValue(entry)
		if value.Kind() == reflect.Slice && value.Len() == 0 { // in a map, these decode as empty rather than nil
			if !value.IsNil() {
				continue
			}
			value.Set(reflect.MakeSlice(value.Type(), 0, 0))
		} else if !normalizeValue(value) {
			continue
		}
		m.SetMapIndex(entry.Key(), value)
		changed = true
	}
	return changed
}

func isBytes(t reflect.Type) bool {
	return t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8
}

func truncate(t *time.Time, precision time.Duration) (changed bool) {
	var stored time.Time
	if !t.IsZero() {
		stored = t.Truncate(precision).Local()
	}
	if changed = *t != stored; changed {
		*t = stored
	}
	return changed
}
