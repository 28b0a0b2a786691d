package crd

import (
	"maps"
	"sync"

	extensionsapi "k8s.io/apiextensions-apiserver/pkg/generated/openapi"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

func referenceTo(name string) spec.Ref { return spec.MustCreateRef("#/definitions/" + name) }

// metadataModels are the schemas of ObjectMeta and of all that it refers to.
var metadataModels = sync.OnceValue(func() map[string]*spec.Schema {
	all, models := extensionsapi.GetOpenAPIDefinitions(referenceTo), map[string]*spec.Schema{}
	for wanted := []string{metav1.ObjectMeta{}.OpenAPIModelName()}; len(wanted) > 0; wanted = wanted[1:] {
		d := all[wanted[0]]
		models[wanted[0]] = &d.Schema
		wanted = append(wanted, d.Dependencies...)
	}
	return models
})

// ownershipTypes is [kinds.Custom.Types].
func (f *family) ownershipTypes() (managedfields.TypeConverter, error) {
	models := maps.Clone(metadataModels())
	for _, v := range f.versions {
		s, err := v.shape()
		if err != nil {
			return nil, err
		}
		model := s.ToKubeOpenAPI()
		addObjectFields(model, true)
		model.AddExtension("x-kubernetes-group-version-kind", []any{
			map[string]any{"group": v.kind.Version.Group, "version": v.Name, "kind": v.kind.Kind},
		})
		models[f.definition.Name+"."+v.Name] = model
	}
	return managedfields.NewTypeConverter(models, false)
}

// addObjectFields declares apiVersion, kind and metadata wherever a schema describes a whole object.
func addObjectFields(s *spec.Schema, isObject bool) {
	if s == nil {
		return
	}
	for name, property := range s.Properties {
		addObjectFields(&property, false)
		s.Properties[name] = property
	}
	if s.Items != nil {
		addObjectFields(s.Items.Schema, false)
	}
	if s.AdditionalProperties != nil {
		addObjectFields(s.AdditionalProperties.Schema, false)
	}
	if embedded, _ := s.Extensions.GetBool("x-kubernetes-embedded-resource"); embedded || isObject {
		s.SetProperty("apiVersion", *spec.StringProperty())
		s.SetProperty("kind", *spec.StringProperty())
		s.SetProperty("metadata", spec.Schema{Ref: referenceTo(metav1.ObjectMeta{}.OpenAPIModelName())})
	}
}
