package ownership

import (
	"bytes"
	"encoding/json"
	"hash/maphash"
	"reflect"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v6/schema"

	"github.com/proa-project/proa/internal/object"
)

// shaper hashes the shape of a change: which fields were added, removed and modified, but not what
// they hold, except where a value is part of a field's path. Two changes with one hash have the same
// effect on ownership. The converse need not hold: when in doubt, it hashes whole values.
type shaper struct {
	seed maphash.Seed
	// keys has the name of every field that identifies the elements of some list in the kind.
	keys map[string]bool
	// structs holds a *layout for each reflect.Type met.
	structs *sync.Map
}

// layout is what a shaper needs to know of a struct type.
type layout struct {
	opaque bool    // it encodes itself
	keys   [][]int // the index paths of the fields that are named as keys
}

// unchanged is the hash of no difference.
const unchanged = 0

var (
	marshalerType = reflect.TypeFor[json.Marshaler]()
	entriesType   = reflect.TypeFor[[]metav1.ManagedFieldsEntry]()
	timeType      = reflect.TypeFor[metav1.Time]()
)

func newShaper(s *schema.Schema, root schema.TypeRef) shaper {
	keys, seen := map[string]bool{}, map[string]bool{}
	var visit func(schema.TypeRef)
	visit = func(ref schema.TypeRef) {
		if ref.NamedType != nil {
			if seen[*ref.NamedType] {
				return
			}
			seen[*ref.NamedType] = true
		}
		atom, _ := s.Resolve(ref)
		if atom.List != nil {
			for _, key := range atom.Keys {
				keys[key] = true
			}
			visit(atom.List.ElementType)
		}
		if atom.Map != nil {
			for _, field := range atom.Fields {
				visit(field.Type)
			}
			visit(atom.Map.ElementType)
		}
	}
	visit(root)
	return shaper{maphash.MakeSeed(), keys, &sync.Map{}}
}

func (s *shaper) change(old, o object.Object) uint64 {
	if custom, ok := o.(*unstructured.Unstructured); ok {
		return s.diff(reflect.ValueOf(old.(*unstructured.Unstructured).Object), reflect.ValueOf(custom.Object))
	}
	return s.diff(reflect.ValueOf(old).Elem(), reflect.ValueOf(o).Elem())
}

// mix never returns [unchanged].
func (s *shaper) mix(a, b, c uint64) uint64 {
	return maphash.Comparable(s.seed, [3]uint64{a, b, c}) | 1
}

// presence tells apart the ways in which two values can be left out of JSON, or be empty in it.
func presence(a, b reflect.Value) (bits uint64) {
	for _, v := range [...]reflect.Value{a, b} {
		bits <<= 2
		if v.IsZero() {
			bits |= 1
		}
		if kind := v.Kind(); (kind == reflect.Slice || kind == reflect.Map) && v.Len() == 0 {
			bits |= 2
		}
	}
	return bits
}

// diff hashes the difference between two values of one type.
func (s *shaper) diff(a, b reflect.Value) uint64 {
	var inner uint64
	switch a.Kind() {
	case reflect.Struct:
		return s.diffStructs(a, b)
	case reflect.Pointer, reflect.Interface:
		inner = s.diffBoxed(a, b)
	case reflect.Slice:
		if a.Type() == entriesType {
			return unchanged
		}
		inner = s.diffLists(a, b)
	case reflect.Map:
		inner = s.diffMaps(a, b)
	default:
		if a.Equal(b) {
			return unchanged
		}
		return s.mix(presence(a, b), 0, 0)
	}
	if inner == unchanged && a.IsNil() == b.IsNil() {
		return unchanged
	}
	return s.mix(presence(a, b), inner, 0)
}

func (s *shaper) diffBoxed(a, b reflect.Value) uint64 {
	a, b = a.Elem(), b.Elem()
	switch {
	case !a.IsValid() && !b.IsValid():
		return unchanged
	case !a.IsValid():
		return s.mix(uint64(b.Kind()), s.diff(reflect.Zero(b.Type()), b), 0)
	case !b.IsValid():
		return s.mix(uint64(a.Kind()), s.diff(a, reflect.Zero(a.Type())), 0)
	case a.Type() != b.Type():
		return s.whole(a, b)
	}
	return s.diff(a, b)
}

func (s *shaper) diffStructs(a, b reflect.Value) (sum uint64) {
	if s.layoutOf(a.Type()).opaque {
		return s.diffOpaque(a, b)
	}
	for i := range a.NumField() {
		if d := s.diff(a.Field(i), b.Field(i)); d != unchanged {
			sum = s.mix(sum, uint64(i), d)
		}
	}
	return sum
}

// diffOpaque compares values that encode themselves, such as times and quantities.
func (s *shaper) diffOpaque(a, b reflect.Value) uint64 {
	if a.Type() == timeType {
		timeA, _ := reflect.TypeAssert[metav1.Time](a)
		timeB, _ := reflect.TypeAssert[metav1.Time](b)
		if timeA.Unix() == timeB.Unix() {
			return unchanged
		}
		return s.mix(presence(a, b), 0, 0)
	}
	if a.IsZero() && b.IsZero() {
		return unchanged
	}
	encodedA, encodedB := encode(a), encode(b)
	switch {
	case bytes.Equal(encodedA, encodedB) && a.IsZero() == b.IsZero():
		return unchanged
	case encodedA[0] == '"' && encodedB[0] == '"' && !bytes.Equal(encodedA, encodedB):
		return s.mix(presence(a, b), 0, 0)
	}
	return s.mix(presence(a, b), maphash.Bytes(s.seed, encodedA), maphash.Bytes(s.seed, encodedB))
}

func (s *shaper) diffMaps(a, b reflect.Value) (sum uint64) {
	if a.UnsafePointer() == b.UnsafePointer() {
		return unchanged
	}
	const removed, added, modified = 1, 2, 3
	zero := reflect.Zero(a.Type().Elem())
	add := func(key reflect.Value, how, d uint64) { sum += s.mix(maphash.String(s.seed, key.String()), how, d) }
	shared := 0
	for entry := a.MapRange(); entry.Next(); {
		key := entry.Key()
		other := b.MapIndex(key)
		if !other.IsValid() {
			add(key, removed, s.diff(entry.Value(), zero))
			continue
		}
		shared++
		if d := s.diff(entry.Value(), other); d != unchanged {
			add(key, modified, d)
		}
	}
	if shared < b.Len() {
		for entry := b.MapRange(); entry.Next(); {
			if key := entry.Key(); !a.MapIndex(key).IsValid() {
				add(key, added, s.diff(zero, entry.Value()))
			}
		}
	}
	return sum
}

// diffLists pairs elements by position, which is right if each pair has the same identity.
func (s *shaper) diffLists(a, b reflect.Value) (sum uint64) {
	if a.Len() == b.Len() && (a.Len() == 0 || a.UnsafePointer() == b.UnsafePointer()) {
		return unchanged
	}
	if a.Type().Elem().Kind() == reflect.Uint8 { // a scalar in JSON
		if bytes.Equal(a.Bytes(), b.Bytes()) {
			return unchanged
		}
		return 1
	}
	zero := reflect.Zero(a.Type().Elem())
	at := func(list reflect.Value, i int) reflect.Value {
		if i < list.Len() {
			return list.Index(i)
		}
		return zero
	}
	length := max(a.Len(), b.Len())
	for i := range length {
		if d := s.diff(at(a, i), at(b, i)); d != unchanged {
			sum = s.mix(sum, uint64(i), d)
		}
	}
	if sum == unchanged && a.Len() == b.Len() {
		return unchanged
	}
	for i := range length {
		identityA, identityB := s.identity(at(a, i)), s.identity(at(b, i))
		if identityA != identityB && i < a.Len() && i < b.Len() {
			return s.whole(a, b)
		}
		sum = s.mix(sum, identityA, identityB)
	}
	return s.mix(sum, uint64(a.Len()), uint64(b.Len()))
}

// identity hashes whatever in a list's element could be part of a path.
func (s *shaper) identity(v reflect.Value) (sum uint64) {
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		if v.IsNil() {
			return 0
		}
		return s.mix(s.identity(v.Elem()), 0, 0)
	case reflect.String:
		return maphash.String(s.seed, v.String())
	case reflect.Int32, reflect.Int64:
		return s.mix(uint64(v.Int()), 1, 0)
	case reflect.Map:
		for entry := v.MapRange(); entry.Next(); {
			if key := entry.Key().String(); s.keys[key] {
				sum += s.mix(maphash.String(s.seed, key), s.identity(entry.Value()), 0)
			}
		}
		return sum
	case reflect.Struct:
		if layout := s.layoutOf(v.Type()); !layout.opaque {
			for _, key := range layout.keys {
				sum = s.mix(sum, s.identity(v.FieldByIndex(key)), 0)
			}
			return sum
		}
	}
	return maphash.Bytes(s.seed, encode(v))
}

func (s *shaper) whole(a, b reflect.Value) uint64 {
	return s.mix(maphash.Bytes(s.seed, encode(a)), maphash.Bytes(s.seed, encode(b)), 1)
}

func encode(v reflect.Value) []byte {
	data, err := json.Marshal(v.Interface())
	if err != nil {
		return []byte("!" + err.Error())
	}
	return data
}

func (s *shaper) layoutOf(t reflect.Type) *layout {
	if known, ok := s.structs.Load(t); ok {
		return known.(*layout)
	}
	l := &layout{opaque: t.Implements(marshalerType)}
	for _, field := range reflect.VisibleFields(t) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); s.keys[name] {
			l.keys = append(l.keys, field.Index)
		}
	}
	s.structs.Store(t, l)
	return l
}
