package kinds

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/validation"
	schemavalidation "k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/cel/environment"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/proa-project/proa/internal/object"
)

type definition = extensionsv1.CustomResourceDefinition

func customResourceDefinitions() *Kind {
	return Def[*definition]{
		Version: extensionsv1.SchemeGroupVersion, Plural: "customresourcedefinitions", Short: []string{"crd", "crds"}, Categories: extensionCategories(),
		NeedsResourceVersion: true, NoGarbageCollection: true,
		AnyFinalizer:  true,
		Default:       extensionsv1.SetObjectDefaults_CustomResourceDefinition,
		Prepare:       recordStorageVersion,
		Generation:    specChanged[*definition],
		Validate:      checkDefinition,
		Status:        &Sub[*definition]{Validate: checkDefinitionStatus},
		BeginDeletion: beginDefinitionDeletion,
		Table:         definitionTable(),
	}.Build()
}

func recordStorageVersion(d, _ *definition) {
	if version, err := apihelpers.GetCRDStorageVersion(d); err == nil && !slices.Contains(d.Status.StoredVersions, version) {
		d.Status.StoredVersions = append(slices.Clip(d.Status.StoredVersions), version)
	}
}

// beginDefinitionDeletion keeps a definition until its objects are gone.
func beginDefinitionDeletion(d *definition) {
	if !apihelpers.CRDHasFinalizer(d, extensionsv1.CustomResourceCleanupFinalizer) {
		d.Finalizers = append(slices.Clip(d.Finalizers), extensionsv1.CustomResourceCleanupFinalizer)
	}
	d.Status.Conditions = slices.Clone(d.Status.Conditions)
	apihelpers.SetCRDCondition(d, extensionsv1.CustomResourceDefinitionCondition{
		Type: extensionsv1.Terminating, Status: extensionsv1.ConditionTrue, LastTransitionTime: metav1.Now(),
		Reason: "InstanceDeletionPending", Message: "CustomResourceDefinition marked for deletion; CustomResource deletion will begin soon",
	})
}

// definitionTwin gives a definition the type that the library's validators take, or refuses it.
func definitionTwin(c Check, d *definition) *apiextensions.CustomResourceDefinition {
	twin := &apiextensions.CustomResourceDefinition{}
	if err := extensionsv1.Convert_v1_CustomResourceDefinition_To_apiextensions_CustomResourceDefinition(object.Copy(d), twin, nil); err != nil {
		c.Add(field.InternalError(c.At("spec").Path(), err))
	}
	return twin
}

func checkDefinition(c Check, d, old *definition) {
	twin := definitionTwin(c, d)
	var known []string
	if old == nil {
		c.addNew(validation.ValidateCustomResourceDefinition(c.Context, twin))
	} else {
		oldTwin := definitionTwin(c, old)
		c.addNew(validation.ValidateCustomResourceDefinitionUpdate(c.Context, twin, oldTwin))
		known = schemaWarnings(oldTwin)
	}
	c.Warnings(slices.DeleteFunc(schemaWarnings(twin), func(text string) bool { return slices.Contains(known, text) }))
}

func checkDefinitionStatus(c Check, d, old *definition) {
	withoutSchemas := func(d *definition) *apiextensions.CustomResourceDefinition {
		d = object.Shallow(d)
		d.Spec.Versions = mapped(d.Spec.Versions, func(v extensionsv1.CustomResourceDefinitionVersion) extensionsv1.CustomResourceDefinitionVersion {
			v.Schema = nil
			return v
		})
		return definitionTwin(c, d)
	}
	c.addNew(validation.ValidateUpdateCustomResourceDefinitionStatus(c.Context, withoutSchemas(d), withoutSchemas(old)))
}

// schemaWarnings names what a definition's schemas ask for and will not get.
func schemaWarnings(d *apiextensions.CustomResourceDefinition) (warnings []string) {
	visit := func(s *apiextensions.JSONSchemaProps) bool {
		if s.Format != "" {
			alone := &spec.Schema{Format: s.Format, Type: []string{s.Type}}
			for _, format := range schemavalidation.GetUnrecognizedFormats(alone, environment.DefaultCompatibilityVersion()) {
				warnings = append(warnings, fmt.Sprintf("unrecognized format %q", format))
			}
		}
		if item := orZero(orZero(s.Items).Schema).Type; *orZero(s.XListType) == "set" && (item == "object" || item == "array") {
			warnings = append(warnings,
				fmt.Sprintf("x-kubernetes-list-type: set for items of type %q is not supported by server-side apply or CEL validation rules", item))
		}
		return false
	}
	validation.HasSchemaWith(&d.Spec, func(root *apiextensions.JSONSchemaProps) bool { return validation.SchemaHas(root, visit) })
	return warnings
}

func definitionTable() Table[*definition] {
	return Table[*definition]{NoAge: true, Columns: []Column[*definition]{
		textColumn("Scope", "Cluster or Namespaced.", func(d *definition) string { return string(d.Spec.Scope) }),
		textColumn("Versions", "The versions that are served.", func(d *definition) string {
			var served []string
			for _, v := range d.Spec.Versions {
				if v.Served && v.Storage {
					served = append(served, v.Name+"(storage)")
				} else if v.Served {
					served = append(served, v.Name)
				}
			}
			slices.Sort(served)
			return strings.Join(served, ",")
		}),
		createdAtTable[*definition]().Columns[0],
		textColumn("Group", "The API group.", func(d *definition) string { return d.Spec.Group }).wide(),
		textColumn("Kind", "The kind that it declares.", func(d *definition) string { return d.Spec.Names.Kind }).wide(),
		textColumn("ShortNames", "That kind's short names.", func(d *definition) string { return strings.Join(d.Spec.Names.ShortNames, ",") }).wide(),
		boolColumn("Established", "Whether that kind is served.", func(d *definition) bool {
			return apihelpers.IsCRDConditionTrue(d, extensionsv1.Established)
		}).wide(),
	}}
}
