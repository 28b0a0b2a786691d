package crd

import (
	"fmt"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/objectmeta"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"

	"github.com/proa-project/proa/internal/object"
)

// shape is the part of a version's schema that says which fields there are, and their defaults.
type shape struct {
	*structural.Structural
	source *apiextensions.JSONSchemaProps
}

func (v *version) compileShape() (_ *shape, err error) {
	s := &shape{source: &apiextensions.JSONSchemaProps{}}
	err = extensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(v.Schema.OpenAPIV3Schema, s.source, nil)
	if err == nil {
		s.Structural, err = structural.NewStructural(s.source)
	}
	if err == nil {
		err = defaulting.PruneDefaults(s.Structural)
	}
	if err != nil {
		return nil, fmt.Errorf("read the schema of %s, version %s: %w", v.family.definition.Name, v.Name, err)
	}
	return s, nil
}

// prune is [kinds.Custom.Prune]. It refuses metadata that is malformed.
func (v *version) prune(o object.Object) (unknown []string, err error) {
	s, err := v.shape()
	if err != nil {
		return nil, err
	}
	content := contentOf(o)
	if unknown, err = coerceMetadata(content); err != nil {
		return nil, err
	}
	unknown = append(unknown, pruning.PruneWithOptions(content, s.Structural, true, structural.UnknownFieldPathOptions{TrackUnknownFieldPaths: true})...)
	defaulting.PruneNonNullableNullsWithoutDefaults(content, s.Structural)
	malformed, embedded := objectmeta.CoerceWithOptions(nil, content, s.Structural, false, objectmeta.CoerceOptions{ReturnUnknownFieldPaths: true})
	if malformed != nil {
		return nil, malformed
	}
	return append(unknown, embedded...), nil
}

func coerceMetadata(content map[string]any) (unknown []string, err error) {
	metadata, found, unknown, err := objectmeta.GetObjectMetaWithOptions(content, objectmeta.ObjectMetaOptions{ReturnUnknownFieldPaths: true})
	if err != nil || !found {
		return nil, err
	}
	return unknown, objectmeta.SetObjectMeta(content, metadata)
}

// fit silently drops what the schema lacks, from an object whose metadata is sound.
func (s *shape) fit(content map[string]any) {
	pruning.Prune(content, s.Structural, true)
	defaulting.PruneNonNullableNullsWithoutDefaults(content, s.Structural)
	_ = objectmeta.Coerce(nil, content, s.Structural, false, true) // it drops what it could refuse
}

func (s *shape) fill(content map[string]any) { defaulting.Default(content, s.Structural) }

func (v *version) applyDefaults(o object.Object) {
	if s, err := v.shape(); err == nil { // validation reports the error
		s.fill(contentOf(o))
	}
}
