package main

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// schemas reads the types of objects from upstream's OpenAPI documents.
type schemas struct {
	from   server
	prefix string
	types  map[string]*spec.Schema
}

// of returns the type of a resource's bodies.
func (s *schemas) of(r *resource) (place, error) {
	if s.prefix != r.prefix {
		document, err := fetch[spec3.OpenAPI](s.from, "/openapi/v3"+r.prefix)
		if err != nil {
			return place{}, err
		}
		s.prefix, s.types = r.prefix, document.Components.Schemas
	}
	for _, t := range s.types {
		var kinds []schema.GroupVersionKind
		if err := t.Extensions.GetObject("x-kubernetes-group-version-kind", &kinds); err != nil {
			return place{}, err
		}
		if slices.Contains(kinds, r.kind()) {
			return place{Schema: t, id: r.Kind, typeName: r.Kind, types: s.types}, nil
		}
	}
	return place{}, fmt.Errorf("upstream has no schema for %s", r.kind())
}

// place is a field of a type, wherever in an object that type is used.
type place struct {
	*spec.Schema
	// id is as in Container.image. A list's items share its id, and a map's values add [key].
	id       string
	typeName string
	types    map[string]*spec.Schema
}

func (p place) inner(id string, s *spec.Schema) place {
	p.id, p.typeName, p.Schema = id, id, s
	if len(s.AllOf) == 1 {
		s = &s.AllOf[0]
	}
	if name := path.Base(s.Ref.String()); p.types[name] != nil {
		p.Schema, p.typeName = p.types[name], name[strings.LastIndexByte(name, '.')+1:]
	}
	return p
}

func (p place) fields() []string { return slices.Sorted(maps.Keys(p.Properties)) }

func (p place) field(name string) place {
	return p.inner(p.typeName+"."+name, new(p.Properties[name]))
}

func (p place) item() place { return p.inner(p.id, p.Items.Schema) }

func (p place) entry(key string) place {
	return p.inner(p.id+"["+key+"]", p.AdditionalProperties.Schema)
}

// form names the sort of value that a place holds. Those of scalars are also keys in values.yaml.
func (p place) form() string {
	switch {
	case slices.Contains([]string{"Quantity", "IntOrString", "Time", "MicroTime", "Duration"}, p.typeName):
		return p.typeName
	case len(p.Properties) > 0:
		return "struct"
	case p.AdditionalProperties != nil && p.AdditionalProperties.Schema != nil:
		return "map"
	case p.Items != nil && p.Items.Schema != nil:
		return "list"
	case p.Format == "byte" || p.Format == "int64":
		return p.Format
	case len(p.Type) == 1:
		return p.Type[0]
	}
	return "object"
}
