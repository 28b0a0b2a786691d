// Command generate writes schemas.tsv, the field schemas of the built-in kinds.
package main

import (
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"

	tagged "go.yaml.in/yaml/v2"
	corev1 "k8s.io/api/core/v1"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	extensionsapi "k8s.io/apiextensions-apiserver/pkg/generated/openapi"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/applyconfigurations"
	"k8s.io/client-go/kubernetes/scheme"
	aggregatorv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	aggregatorapi "k8s.io/kube-aggregator/pkg/generated/openapi"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/schemaconv"
	"k8s.io/kube-openapi/pkg/validation/spec"
	"sigs.k8s.io/structured-merge-diff/v6/schema"
	"sigs.k8s.io/yaml"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	types, err := allTypes()
	if err != nil {
		return err
	}
	lines := map[string]string{}
	known := runtime.NewScheme()
	if err := errors.Join(scheme.AddToScheme(known), extensionsv1.AddToScheme(known), aggregatorv1.AddToScheme(known)); err != nil {
		return err
	}
	for gvk := range known.AllKnownTypes() {
		name, _ := known.ToOpenAPIDefinitionName(gvk)
		_, described := types[name]
		stable := gvk.Version == "v1" || gvk.Version == "v2"
		if !described || !stable || !known.Recognizes(gvk.GroupVersion().WithKind(gvk.Kind+"List")) {
			continue
		}
		var used []string
		collect(types, schema.TypeRef{NamedType: &name}, &used)
		lines[gvk.GroupVersion().String()+"/"+gvk.Kind] = strings.Join(used, "\t")
		for _, name := range used {
			if lines[name], err = compactJSON(types[name]); err != nil {
				return err
			}
		}
	}
	var out strings.Builder
	for _, name := range slices.Sorted(maps.Keys(lines)) {
		fmt.Fprintf(&out, "%s\t%s\n", name, lines[name])
	}
	return os.WriteFile("schemas.tsv", []byte(out.String()), 0o644)
}

// allTypes takes those of k8s.io/api from client-go, and the two kinds that live elsewhere from their
// OpenAPI definitions.
func allTypes() (map[string]schema.Atom, error) {
	models := map[string]*spec.Schema{}
	ref := func(name string) spec.Ref { return spec.MustCreateRef("#/definitions/" + name) }
	for _, definitions := range []common.GetOpenAPIDefinitions{extensionsapi.GetOpenAPIDefinitions, aggregatorapi.GetOpenAPIDefinitions} {
		for name, definition := range definitions(ref) {
			models[name] = &definition.Schema
		}
	}
	others, err := schemaconv.ToSchemaFromOpenAPI(models, false)
	if err != nil {
		return nil, err
	}
	sample := &corev1.Pod{APIVersion: "v1", Kind: "Pod"} // every value carries the whole schema
	value, err := applyconfigurations.NewTypeConverter(scheme.Scheme).ObjectToTyped(sample)
	if err != nil {
		return nil, err
	}
	types := map[string]schema.Atom{}
	for _, t := range slices.Concat(others.Types, value.Schema().Types) {
		types[t.Name] = t.Atom
	}
	return types, nil
}

// collect appends the names of the types that ref leads to.
func collect(types map[string]schema.Atom, ref schema.TypeRef, names *[]string) {
	atom := ref.Inlined
	if name := ref.NamedType; name != nil {
		if slices.Contains(*names, *name) {
			return
		}
		var known bool
		if atom, known = types[*name]; !known {
			log.Fatalf("no schema for %s", *name)
		}
		*names = append(*names, *name)
	}
	if atom.List != nil {
		collect(types, atom.List.ElementType, names)
	}
	if atom.Map != nil {
		for _, field := range atom.Fields {
			collect(types, field.Type, names)
		}
		collect(types, atom.Map.ElementType, names)
	}
}

// compactJSON goes by way of YAML, as only that format's tags are on the schema's types.
func compactJSON(atom schema.Atom) (string, error) {
	if atom.Map != nil {
		for i, field := range atom.Fields {
			// Only the defaults of a list's keys matter, and those are scalars.
			if reflect.ValueOf(field.Default).Kind() == reflect.Map {
				atom.Fields[i].Default = nil
			}
		}
	}
	data, err := tagged.Marshal(atom)
	if err == nil {
		data, err = yaml.YAMLToJSON(data)
	}
	return string(data), err
}
