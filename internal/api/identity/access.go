package identity

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/proa-project/proa/internal/api"
	"github.com/proa-project/proa/internal/auth"
	"github.com/proa-project/proa/internal/object"
)

func (id identity) reviewAccess(ctx context.Context, req *api.Request, body object.Object) (object.Object, error) {
	switch review := body.(type) {
	case *authorizationv1.SelfSubjectAccessReview:
		review.Status = id.decide(ctx, req.User, review.Spec.ResourceAttributes, review.Spec.NonResourceAttributes)
	case *authorizationv1.SubjectAccessReview:
		review.Status = id.decide(ctx, subjectOf(&review.Spec), review.Spec.ResourceAttributes, review.Spec.NonResourceAttributes)
	case *authorizationv1.LocalSubjectAccessReview:
		if asked := review.Spec.ResourceAttributes; asked == nil || asked.Namespace != req.Key.Namespace {
			return nil, apierrors.NewBadRequest("spec.resourceAttributes.namespace must match namespace: " + req.Key.Namespace)
		}
		review.Status = id.decide(ctx, subjectOf(&review.Spec), review.Spec.ResourceAttributes, nil)
	}
	return body, nil
}

func subjectOf(spec *authorizationv1.SubjectAccessReviewSpec) user.Info {
	who := &user.DefaultInfo{Name: spec.User, UID: spec.UID, Groups: spec.Groups, Extra: map[string][]string{}}
	for key, values := range spec.Extra {
		who.Extra[key] = values
	}
	return who
}

func (id identity) decide(ctx context.Context, who user.Info, r *authorizationv1.ResourceAttributes, other *authorizationv1.NonResourceAttributes) authorizationv1.SubjectAccessReviewStatus {
	request := authorizer.AttributesRecord{User: who}
	if r != nil {
		request = authorizer.AttributesRecord{
			User: who, ResourceRequest: true, Verb: r.Verb, Namespace: r.Namespace, APIGroup: r.Group, APIVersion: cmp.Or(r.Version, "*"),
			Resource: r.Resource, Subresource: r.Subresource, Name: r.Name,
		}
		request.FieldSelectorRequirements, request.FieldSelectorParsingErr = fieldRequirements(r.FieldSelector)
		request.LabelSelectorRequirements, request.LabelSelectorParsingErr = labelRequirements(r.LabelSelector)
	} else if other != nil {
		request.Verb, request.Path = other.Verb, other.Path
	}
	decision, reason, err := id.auth.Authorizer.Authorize(ctx, request)
	status := authorizationv1.SubjectAccessReviewStatus{Allowed: decision == authorizer.DecisionAllow, Denied: decision == authorizer.DecisionDeny, Reason: reason}
	var problems []string
	if err != nil {
		problems = append(problems, err.Error())
	}
	ignored := func(selector string, err error, kept int) {
		if err != nil && kept > 0 {
			selector += " partially"
		}
		if err != nil {
			problems = append(problems, "spec.resourceAttributes."+selector+" ignored due to parse error")
		}
	}
	ignored("fieldSelector", request.FieldSelectorParsingErr, len(request.FieldSelectorRequirements))
	ignored("labelSelector", request.LabelSelectorParsingErr, len(request.LabelSelectorRequirements))
	status.EvaluationError = strings.Join(problems, "; ")
	return status
}

// fieldRequirements leaves out what it cannot express, which only makes the request a wider one.
func fieldRequirements(selector *authorizationv1.FieldSelectorAttributes) (requirements fields.Requirements, err error) {
	if selector == nil {
		return nil, nil
	}
	if selector.RawSelector != "" {
		parsed, err := fields.ParseSelector(selector.RawSelector)
		if err != nil {
			return nil, err
		}
		return parsed.Requirements(), nil
	}
	operators := map[metav1.FieldSelectorOperator]selection.Operator{metav1.FieldSelectorOpIn: selection.Equals, metav1.FieldSelectorOpNotIn: selection.NotEquals}
	for _, r := range selector.Requirements {
		if operator, known := operators[r.Operator]; known && len(r.Values) == 1 {
			requirements = append(requirements, fields.Requirement{Field: r.Key, Operator: operator, Value: r.Values[0]})
		} else {
			err = fmt.Errorf("the requirement on field %q is not that it has or lacks one value", r.Key)
		}
	}
	return requirements, err
}

// labelRequirements is [fieldRequirements] for labels.
func labelRequirements(selector *authorizationv1.LabelSelectorAttributes) (requirements labels.Requirements, err error) {
	if selector == nil {
		return nil, nil
	}
	if selector.RawSelector != "" {
		return labels.ParseToRequirements(selector.RawSelector)
	}
	for _, r := range selector.Requirements {
		parsed, problem := metav1.LabelSelectorAsSelector(&metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{r}})
		if problem != nil {
			err = problem
			continue
		}
		one, _ := parsed.Requirements()
		requirements = append(requirements, one...)
	}
	return requirements, err
}

func (id identity) reviewRules(_ context.Context, req *api.Request, body object.Object) (object.Object, error) {
	namespace := body.(*authorizationv1.SelfSubjectRulesReview).Spec.Namespace
	if namespace == "" {
		return nil, apierrors.NewBadRequest("no namespace on request")
	}
	rules, missing := id.auth.RBAC.Rules(req.User, namespace)
	status := authorizationv1.SubjectRulesReviewStatus{ResourceRules: []authorizationv1.ResourceRule{}, NonResourceRules: []authorizationv1.NonResourceRule{}}
	for _, r := range rules {
		if len(r.Resources) > 0 {
			status.ResourceRules = append(status.ResourceRules,
				authorizationv1.ResourceRule{Verbs: r.Verbs, APIGroups: r.APIGroups, Resources: r.Resources, ResourceNames: r.ResourceNames})
		}
		if len(r.NonResourceURLs) > 0 {
			status.NonResourceRules = append(status.NonResourceRules, authorizationv1.NonResourceRule{Verbs: r.Verbs, NonResourceURLs: r.NonResourceURLs})
		}
	}
	if _, node := auth.NodeName(req.User); node {
		status.Incomplete, missing = true, append(missing, errors.New("node authorizer does not support user rule resolution"))
	}
	if len(missing) > 0 {
		status.EvaluationError = utilerrors.NewAggregate(missing).Error()
	}
	return &authorizationv1.SelfSubjectRulesReview{Status: status}, nil
}
