package ownership

import (
	_ "embed"
	"fmt"
	"reflect"
	"strings"
	"sync"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"sigs.k8s.io/json"
	mergeschema "sigs.k8s.io/structured-merge-diff/v6/schema"
	"sigs.k8s.io/structured-merge-diff/v6/typed"
	"sigs.k8s.io/structured-merge-diff/v6/value"
)

//go:generate go run ./generate

// schemas has a line for each built-in kind (apiVersion/kind, its type's name, then those of all the
// types that it uses) and one for each type (its name, then its definition as JSON), split by tabs.
// So a kind's schema is loaded without parsing any other.
//
//go:embed schemas.tsv
var schemas string

// savedType is a [mergeschema.TypeRef], which itself can be read only by the far slower YAML parser.
type savedType struct {
	NamedType    *string                          `json:"namedType"`
	Relationship *mergeschema.ElementRelationship `json:"elementRelationship"`
	Scalar       *mergeschema.Scalar              `json:"scalar"`
	List         *savedContainer                  `json:"list"`
	Map          *savedContainer                  `json:"map"`
}

type savedContainer struct {
	Element      savedType                       `json:"elementType"`
	Relationship mergeschema.ElementRelationship `json:"elementRelationship"`
	Keys         []string                        `json:"keys"`
	Fields       []struct {
		Name    string    `json:"name"`
		Type    savedType `json:"type"`
		Default any       `json:"default"`
	} `json:"fields"`
}

func (t *savedType) ref() mergeschema.TypeRef {
	ref := mergeschema.TypeRef{NamedType: t.NamedType, ElementRelationship: t.Relationship, Inlined: mergeschema.Atom{Scalar: t.Scalar}}
	if l := t.List; l != nil {
		ref.Inlined.List = &mergeschema.List{ElementType: l.Element.ref(), ElementRelationship: l.Relationship, Keys: l.Keys}
	}
	if m := t.Map; m != nil {
		fields := make([]mergeschema.StructField, len(m.Fields))
		for i, f := range m.Fields {
			fields[i] = mergeschema.StructField{Name: f.Name, Type: f.Type.ref(), Default: f.Default}
		}
		ref.Inlined.Map = &mergeschema.Map{Fields: fields, ElementType: m.Element.ref(), ElementRelationship: m.Relationship}
	}
	return ref
}

// reviewType serves the kinds that are never stored, and so have no published schema. None has a list with keys.
const reviewType = "review"

type builtInTypes struct {
	lines  map[string]string
	parsed sync.Map // schema.GroupVersionKind → typed.ParseableType
}

// BuiltInTypes knows the schemas of the built-in kinds, and loads each on first use.
var BuiltInTypes = sync.OnceValue(func() managedfields.TypeConverter {
	t := &builtInTypes{lines: make(map[string]string, 1024)}
	for line := range strings.Lines(schemas) {
		name, rest, _ := strings.Cut(strings.TrimSpace(line), "\t")
		t.lines[name] = rest
	}
	t.lines[reviewType] = `{"map": {"fields": [{"name": "metadata", "type": {"namedType": "io.k8s.apimachinery.pkg.apis.meta.v1.ObjectMeta"}}],
		"elementType": {"namedType": "__untyped_deduced_"}}}`
	return t
})

func (t *builtInTypes) typeOf(gvk schema.GroupVersionKind) (typed.ParseableType, error) {
	if known, ok := t.parsed.Load(gvk); ok {
		return known.(typed.ParseableType), nil
	}
	line, ok := t.lines[gvk.GroupVersion().String()+"/"+gvk.Kind]
	if gvk.Group == authenticationv1.GroupName || gvk.Group == authorizationv1.GroupName {
		line, ok = reviewType+"\t"+t.lines["apps/v1/ControllerRevision"], true // for the types of metadata and of untyped values
	}
	if !ok {
		return typed.ParseableType{}, runtime.NewNotRegisteredErrForKind("proa", gvk)
	}
	names := strings.Split(line, "\t")
	s := &mergeschema.Schema{Types: make([]mergeschema.TypeDef, len(names))}
	for i, name := range names {
		var definition savedType
		if err := json.UnmarshalCaseSensitivePreserveInts([]byte(t.lines[name]), &definition); err != nil {
			return typed.ParseableType{}, fmt.Errorf("load the schema of %s: %w", name, err)
		}
		s.Types[i] = mergeschema.TypeDef{Name: name, Atom: definition.ref().Inlined}
	}
	known, _ := t.parsed.LoadOrStore(gvk, typed.ParseableType{Schema: s, TypeRef: mergeschema.TypeRef{NamedType: &names[0]}})
	return known.(typed.ParseableType), nil
}

func (t *builtInTypes) ObjectToTyped(o runtime.Object, options ...typed.ValidationOptions) (*typed.TypedValue, error) {
	parseable, err := t.typeOf(o.GetObjectKind().GroupVersionKind())
	if err != nil {
		return nil, err
	}
	if loose, ok := o.(*unstructured.Unstructured); ok {
		return parseable.FromUnstructured(loose.Object, options...)
	}
	fields, err := value.NewValueReflect(o)
	if err != nil {
		return nil, err
	}
	return typed.AsTypedUnvalidated(fields, parseable.Schema, parseable.TypeRef), nil // its Go type has seen to that
}

func (t *builtInTypes) TypedToObject(merged *typed.TypedValue) (runtime.Object, error) {
	content, ok := merged.AsValue().Unstructured().(map[string]any)
	if !ok {
		return nil, fmt.Errorf("a merge gave a %s instead of an object", reflect.TypeOf(merged.AsValue().Unstructured()))
	}
	return &unstructured.Unstructured{Object: content}, nil
}
