package crd

import (
	"maps"
	"math"
	"slices"
	"strings"

	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel/model"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/listtype"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/objectmeta"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	"k8s.io/apimachinery/pkg/api/equality"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	"k8s.io/apiserver/pkg/cel/common"

	"github.com/proa-project/proa/internal/kinds"
	"github.com/proa-project/proa/internal/object"
)

func (v *version) prepare(o, old object.Object) {
	content := contentOf(o)
	if old == nil {
		if v.hasStatus() {
			delete(content, "status")
		}
		o.SetGeneration(1)
		return
	}
	if v.hasStatus() {
		copyField(content, contentOf(old), "status")
	}
	now, before := maps.Clone(content), maps.Clone(contentOf(old))
	if now["metadata"], before["metadata"] = nil, nil; !equality.Semantic.DeepEqual(now, before) {
		o.SetGeneration(old.GetGeneration() + 1)
	}
}

// prepareStatus undoes every change but those to the status, and to who owns it.
func prepareStatus(o, old object.Object) {
	sent, kept := contentOf(o), contentOf(object.Shallow(old))
	copyField(kept, sent, "status")
	copyField(metadataOf(kept), metadataOf(sent), "managedFields")
	o.(*unstructured.Unstructured).Object = kept
}

func metadataOf(content map[string]any) map[string]any {
	metadata, _ := content["metadata"].(map[string]any)
	return metadata
}

func copyField(to, from map[string]any, name string) {
	if value, ok := from[name]; ok {
		to[name] = value
	} else {
		delete(to, name)
	}
}

// checks is the part of a version's schema that refuses objects.
type checks struct {
	structure *structural.Structural
	whole     validation.SchemaValidator
	status    validation.SchemaValidator // nil if the schema says nothing of it
	rules     *cel.Validator             // nil if it has none
}

func (v *version) compileChecks() (*checks, error) {
	s, err := v.shape()
	if err != nil {
		return nil, err
	}
	c := &checks{structure: s.Structural, rules: cel.NewValidator(s.Structural, true, celconfig.PerCallLimit)}
	if c.whole, _, err = validation.NewSchemaValidator(s.source); err != nil {
		return nil, err
	}
	if status, ok := s.source.Properties["status"]; ok && v.hasStatus() {
		c.status, _, err = validation.NewSchemaValidator(&status)
	}
	return c, err
}

func (v *version) validate(c kinds.Check, o, old object.Object) {
	schema, err := v.checks()
	if err != nil {
		c.Add(field.InternalError(nil, err))
		return
	}
	content := contentOf(o)
	for name, want := range map[string]string{"kind": v.kind.Kind, "apiVersion": v.apiVersion} {
		if content[name] != want {
			c.At(name).Invalid(content[name], "must be "+want)
		}
	}
	if c.Errors() > 0 {
		return
	}
	errs := v.checkMetadata(c, o, old)
	change := schema.correlate(o, old)
	if old == nil {
		errs = append(errs, validation.ValidateCustomResource(nil, content, schema.whole)...)
	} else {
		errs = append(errs, validation.ValidateCustomResourceUpdate(nil, content, contentOf(old), schema.whole, validation.WithRatcheting(change))...)
	}
	if scale := v.scale(); scale != nil {
		errs = append(errs, checkReplicas(content, scale.SpecReplicasPath)...)
	}
	errs = append(errs, v.checkScaleStatus(content)...)
	errs = append(errs, objectmeta.Validate(c.Context, nil, content, schema.structure, false)...)
	schema.finish(c, errs, o, old, change)
}

func (v *version) validateStatus(c kinds.Check, o, old object.Object) {
	schema, err := v.checks()
	if err != nil {
		c.Add(field.InternalError(nil, err))
		return
	}
	content, change := contentOf(o), schema.correlate(o, old)
	errs := v.checkScaleStatus(content)
	if status, ok := content["status"]; ok {
		errs = append(errs, validation.ValidateCustomResourceUpdate(field.NewPath("status"), status, contentOf(old)["status"], schema.status,
			validation.WithRatcheting(change.Key("status")))...)
	}
	schema.finish(c, errs, o, old, change)
}

func (v *version) checkMetadata(c kinds.Check, o, old object.Object) field.ErrorList {
	path := field.NewPath("metadata")
	metadata, err := typedMetadata(o)
	if err != nil {
		return field.ErrorList{field.Invalid(path, contentOf(o)["metadata"], err.Error())}
	}
	errs := apivalidation.ValidateObjectMeta(metadata, v.kind.Namespaced, apivalidation.NameIsDNSSubdomain, path)
	before := &metav1.ObjectMeta{}
	if old != nil {
		before, _ = typedMetadata(old) // it has passed before
		errs = append(errs, apivalidation.ValidateObjectMetaUpdate(metadata, before, path)...)
	}
	for _, name := range metadata.Finalizers {
		standard := name == metav1.FinalizerOrphanDependents || name == metav1.FinalizerDeleteDependents
		if !standard && !strings.Contains(name, "/") && !slices.Contains(before.Finalizers, name) {
			advice := "prefer a domain-qualified finalizer name to avoid accidental conflicts with other finalizer writers"
			if strings.Contains(name, ".") {
				advice = "prefer a domain-qualified finalizer name including a path (/) to avoid accidental conflicts with other finalizer writers"
			}
			c.At("metadata", "finalizers").Warn("%q: %s", name, advice)
		}
	}
	return errs
}

func typedMetadata(o object.Object) (*metav1.ObjectMeta, error) {
	metadata, found, err := objectmeta.GetObjectMeta(contentOf(o), false)
	if !found {
		metadata = &metav1.ObjectMeta{}
	}
	return metadata, err
}

// correlate pairs the parts of an object with their earlier values, so that those which an update
// leaves alone pass even if the schema has since become stricter.
func (s *checks) correlate(o, old object.Object) *common.CorrelatedObject {
	if old == nil {
		return nil
	}
	return common.NewCorrelatedObject(contentOf(o), contentOf(old), &model.Structural{Structural: s.structure})
}

// finish reports errs, and then checks lists' keys and the CEL rules.
func (s *checks) finish(c kinds.Check, errs field.ErrorList, o, old object.Object, change *common.CorrelatedObject) {
	c.Add(errs...)
	repeats := listtype.ValidateListSetsAndMaps(nil, s.structure, contentOf(o))
	if len(repeats) > 0 && (old == nil || len(listtype.ValidateListSetsAndMaps(nil, s.structure, contentOf(old))) == 0) {
		c.Add(repeats...)
		errs = append(errs, repeats...)
	}
	if s.rules == nil {
		return
	}
	if slices.ContainsFunc(errs, breaksRules) {
		c.Invalid(nil, "some validation rules were not checked because the object was invalid; correct the existing errors to complete validation")
		return
	}
	var before any
	var options []cel.Option
	if old != nil {
		before, options = contentOf(old), []cel.Option{cel.WithRatcheting(change)}
	}
	broken, _ := s.rules.Validate(c.Context, nil, s.structure, contentOf(o), before, celconfig.RuntimeCELCostBudget, options...)
	c.Add(broken...)
}

// breaksRules reports whether an error undoes what the rules' types and cost estimates assume.
func breaksRules(err *field.Error) bool {
	return slices.Contains([]field.ErrorType{
		field.ErrorTypeNotSupported, field.ErrorTypeRequired, field.ErrorTypeTooLong, field.ErrorTypeTooMany, field.ErrorTypeTypeInvalid,
	}, err.Type)
}

func checkReplicas(content map[string]any, path string) field.ErrorList {
	switch n, _, err := unstructured.NestedInt64(content, fieldsOf(path)...); {
	case err != nil:
		return field.ErrorList{field.Invalid(field.NewPath(path), n, err.Error())}
	case n < 0:
		return field.ErrorList{field.Invalid(field.NewPath(path), n, "should be a non-negative integer")}
	case n > math.MaxInt32:
		return field.ErrorList{field.Invalid(field.NewPath(path), n, "should be less than or equal to 2147483647")}
	}
	return nil
}

func (v *version) checkScaleStatus(content map[string]any) field.ErrorList {
	scale := v.scale()
	if scale == nil {
		return nil
	}
	errs := checkReplicas(content, scale.StatusReplicasPath)
	if path := scale.LabelSelectorPath; path != nil {
		if _, _, err := unstructured.NestedString(content, fieldsOf(*path)...); err != nil {
			errs = append(errs, field.Invalid(field.NewPath(*path), "", err.Error()))
		}
	}
	return errs
}
