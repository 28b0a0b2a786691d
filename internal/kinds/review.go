package kinds

import (
	"fmt"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/proa-project/proa/internal/object"
)

// question declares a kind that is only ever posted, and is answered without being stored.
func question[T object.Object](version schema.GroupVersion, plural string, namespaced bool, validate func(Check, T)) Def[T] {
	d := Def[T]{
		Version: version, Plural: plural, Namespaced: namespaced,
		Verbs: []string{"create"},
	}
	if validate != nil {
		d.Validate = func(c Check, o, _ T) { validate(c, o) }
	}
	return d
}

func authenticationReviews() []*Kind {
	version := authenticationv1.SchemeGroupVersion
	return []*Kind{
		question[*authenticationv1.SelfSubjectReview](version, "selfsubjectreviews", false, nil).Build(),
		question[*authenticationv1.TokenReview](version, "tokenreviews", false, nil).Build(),
	}
}

func authorizationReviews() []*Kind {
	version := authorizationv1.SchemeGroupVersion
	return []*Kind{
		question(version, "localsubjectaccessreviews", true, checkLocalAccessReview).Build(),
		question(version, "selfsubjectaccessreviews", false, func(c Check, r *authorizationv1.SelfSubjectAccessReview) {
			checkReviewedAccess(c.At("spec"), r.Spec.ResourceAttributes, r.Spec.NonResourceAttributes)
			checkReviewMetadata(c, r.ObjectMeta, "must be empty")
		}).Build(),
		question[*authorizationv1.SelfSubjectRulesReview](version, "selfsubjectrulesreviews", false, nil).Build(),
		question(version, "subjectaccessreviews", false, func(c Check, r *authorizationv1.SubjectAccessReview) {
			checkAccessReviewSpec(c.At("spec"), &r.Spec)
			checkReviewMetadata(c, r.ObjectMeta, "must be empty")
		}).Build(),
	}
}

func checkLocalAccessReview(c Check, r *authorizationv1.LocalSubjectAccessReview) {
	checkAccessReviewSpec(c.At("spec"), &r.Spec)
	rest := r.ObjectMeta
	rest.Namespace = ""
	checkReviewMetadata(c, rest, "must be empty except for namespace")
	if a := r.Spec.ResourceAttributes; a != nil && a.Namespace != r.Namespace {
		c.At("spec.resourceAttributes.namespace").Invalid(a.Namespace, "must match metadata.namespace")
	}
	if a := r.Spec.NonResourceAttributes; a != nil {
		c.At("spec.nonResourceAttributes").Invalid(a, "disallowed on this kind of request")
	}
}

func checkReviewMetadata(c Check, m metav1.ObjectMeta, why string) {
	m.ManagedFields = nil
	if !same(&m, &metav1.ObjectMeta{}) {
		c.At("metadata").Invalid(m, why)
	}
}

func checkAccessReviewSpec(c Check, s *authorizationv1.SubjectAccessReviewSpec) {
	checkReviewedAccess(c, s.ResourceAttributes, s.NonResourceAttributes)
	if s.User == "" && len(s.Groups) == 0 {
		c.At("user").Invalid(s.User, "at least one of user or group must be specified")
	}
}

func checkReviewedAccess(c Check, r *authorizationv1.ResourceAttributes, other *authorizationv1.NonResourceAttributes) {
	if (r == nil) == (other == nil) {
		c.Invalid(nil, "exactly one of nonResourceAttributes or resourceAttributes must be specified")
	}
	if r == nil {
		return
	}
	if s := r.FieldSelector; s != nil {
		c := c.At("resourceAttributes", "fieldSelector")
		checkReviewedSelector(c, s.RawSelector, len(s.Requirements))
		for i, requirement := range s.Requirements {
			options := metavalidation.FieldSelectorValidationOptions{AllowUnknownOperatorInRequirement: true}
			c.Add(metavalidation.ValidateFieldSelectorRequirement(requirement, options, c.At("requirements").Index(i).Path())...)
		}
	}
	if s := r.LabelSelector; s != nil {
		c := c.At("resourceAttributes", "labelSelector")
		checkReviewedSelector(c, s.RawSelector, len(s.Requirements))
		for i, requirement := range s.Requirements {
			options := metavalidation.LabelSelectorValidationOptions{AllowUnknownOperatorInRequirement: true}
			c.Add(metavalidation.ValidateLabelSelectorRequirement(requirement, options, c.At("requirements").Index(i).Path())...)
		}
	}
}

func checkReviewedSelector(c Check, raw string, requirements int) {
	switch {
	case raw != "" && requirements > 0:
		c.At("rawSelector").Invalid(raw, "may not specified at the same time as requirements")
	case raw == "" && requirements == 0:
		c.At("requirements").Required(fmt.Sprintf("when %s is specified, requirements or rawSelector is required", c.Path()))
	}
}
