package kinds

import (
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	plugincel "k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating/patch"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/client-go/util/jsonpath"
)

type (
	validatingPolicy = admissionv1.ValidatingAdmissionPolicy
	mutatingPolicy   = admissionv1.MutatingAdmissionPolicy
)

func validatingAdmissionPolicies() *Kind {
	return Def[*validatingPolicy]{
		Names:                admissionNames("validatingadmissionpolicies"),
		NeedsResourceVersion: true,
		Default: func(p *validatingPolicy) {
			orDefault(&p.Spec.FailurePolicy, admissionv1.Fail)
			defaultMatchResources(p.Spec.MatchConstraints)
		},
		Generation: specChanged[*validatingPolicy],
		Validate:   checkValidatingPolicy,
		Status:     guardedStatus(checkPolicyStatus),
		Table: Table[*validatingPolicy]{Columns: []Column[*validatingPolicy]{
			intColumn("Validations", "The rules that it holds.", func(p *validatingPolicy) int { return len(p.Spec.Validations) }),
			textColumn("ParamKind", "The kind of its parameters.", func(p *validatingPolicy) string { return paramKindText(p.Spec.ParamKind) }),
		}},
	}.Build()
}

func mutatingAdmissionPolicies() *Kind {
	return Def[*mutatingPolicy]{
		Names:                admissionNames("mutatingadmissionpolicies"),
		NeedsResourceVersion: true,
		Default: func(p *mutatingPolicy) {
			orDefault(&p.Spec.FailurePolicy, admissionv1.Fail)
			defaultMatchResources(p.Spec.MatchConstraints)
		},
		Generation: specChanged[*mutatingPolicy],
		Validate:   checkMutatingPolicy,
		Table: Table[*mutatingPolicy]{Columns: []Column[*mutatingPolicy]{
			intColumn("Mutations", "The changes that it makes.", func(p *mutatingPolicy) int { return len(p.Spec.Mutations) }),
			textColumn("ParamKind", "The kind of its parameters.", func(p *mutatingPolicy) string { return paramKindText(p.Spec.ParamKind) }),
		}},
	}.Build()
}

func paramKindText(k *admissionv1.ParamKind) string {
	if k == nil {
		return "<unset>"
	}
	return k.APIVersion + "/" + k.Kind
}

func defaultMatchResources(m *admissionv1.MatchResources) {
	if m == nil {
		return
	}
	defaultMatching(&m.MatchPolicy, &m.NamespaceSelector, &m.ObjectSelector)
	for _, rules := range [][]admissionv1.NamedRuleWithOperations{m.ResourceRules, m.ExcludeResourceRules} {
		for i := range rules {
			orDefault(&rules[i].Scope, admissionv1.AllScopes)
		}
	}
}

func checkMatchResources(c Check, m *admissionv1.MatchResources) {
	if m == nil {
		return
	}
	checkMatching(c, *m.MatchPolicy, m.NamespaceSelector, m.ObjectSelector)
	checkRule := func(c Check, r *admissionv1.NamedRuleWithOperations) {
		for i, name := range r.ResourceNames {
			c.At("resourceNames").Index(i).ObjectName(name, anyPathSegment)
		}
		checkUnique(c.At("resourceNames"), r.ResourceNames, itself)
		checkAdmissionRule(c, &r.RuleWithOperations)
	}
	checkEach(c.At("resourceRules"), m.ResourceRules, checkRule)
	checkEach(c.At("excludeResourceRules"), m.ExcludeResourceRules, checkRule)
}

// checkNoDeletes refuses the one operation that has no object to mutate.
func checkNoDeletes(c Check, m *admissionv1.MatchResources) {
	for _, rule := range orZero(m).ResourceRules {
		for _, operation := range rule.Operations {
			oneOf(c.At("resourceRules", "operations"), operation, "*", "CONNECT", "CREATE", "UPDATE")
		}
	}
}

// checkPolicyScope has the rules that both kinds of policy share.
func checkPolicyScope(c Check, onFailure admissionv1.FailurePolicyType, params *admissionv1.ParamKind, m *admissionv1.MatchResources, conditions []admissionv1.MatchCondition) {
	oneOf(c.At("failurePolicy"), onFailure, admissionv1.Fail, admissionv1.Ignore)
	if params != nil {
		checkParamKind(c.At("paramKind"), params)
	}
	if m == nil {
		c.At("matchConstraints").Required("")
	} else if checkMatchResources(c.At("matchConstraints"), m); len(m.ResourceRules) == 0 {
		c.At("matchConstraints", "resourceRules").Required("")
	}
	checkMatchConditions(c.At("matchConditions"), conditions, params != nil)
}

func checkParamKind(c Check, k *admissionv1.ParamKind) {
	switch c, parts := c.At("apiVersion"), strings.Split(k.APIVersion, "/"); {
	case !c.NotEmpty(k.APIVersion):
	case len(parts) > 2:
		c.Invalid(k.APIVersion, "unexpected GroupVersion string: "+k.APIVersion)
	default:
		if len(parts) == 2 && parts[0] != "" {
			c.DNSSubdomain(parts[0])
		}
		if version := parts[len(parts)-1]; version == "" {
			c.Invalid(k.APIVersion, "version must be specified")
		} else {
			c.Problems(version, validation.IsDNS1035Label(version))
		}
	}
	if problems := validation.IsDNS1035Label(strings.ToLower(k.Kind)); c.At("kind").NotEmpty(k.Kind) && len(problems) > 0 {
		c.At("kind").Invalid(k.Kind, "may have mixed case, but should otherwise match: "+strings.Join(problems, ","))
	}
}

func checkValidatingPolicy(c Check, p, old *validatingPolicy) {
	if old != nil && p.Generation == old.Generation {
		return // compiling is slow, and the spec has passed before
	}
	c, s := c.At("spec"), &p.Spec
	checkPolicyScope(c, *s.FailurePolicy, s.ParamKind, s.MatchConstraints, s.MatchConditions)
	cel := policyExpressions(c, s.Variables, s.ParamKind != nil)
	if len(s.Validations)+len(s.AuditAnnotations) == 0 {
		c.At("validations").Required("validations or auditAnnotations must contain at least one item")
		c.At("auditAnnotations").Required("validations or auditAnnotations must contain at least one item")
	}
	checkEach(c.At("validations"), s.Validations, cel.checkValidation)
	if len(s.AuditAnnotations) > 20 {
		c.At("auditAnnotations").Invalid(s.AuditAnnotations, "must not have more than 20 auditAnnotations")
	}
	var keys seen[string]
	checkEach(c.At("auditAnnotations"), s.AuditAnnotations, func(c Check, a *admissionv1.AuditAnnotation) {
		if c.At("key").LabelKey(p.Name + "/" + a.Key); keys.again(a.Key) {
			c.At("key").Duplicate(a.Key)
		}
		switch c, text := c.At("valueExpression"), strings.TrimSpace(a.ValueExpression); {
		case text == "":
			c.Required("valueExpression is not specified")
		case len(text) > 5<<10:
			c.Required(fmt.Sprintf("must not exceed %d bytes in length", 5<<10))
		default:
			cel.check(c, &validating.AuditAnnotationCondition{ValueExpression: text}, plugincel.OptionalVariableDeclarations{HasAuthorizer: true})
		}
	})
}

func (e expressions) checkValidation(c Check, v *admissionv1.Validation) {
	if c := c.At("expression"); c.NotEmptyBecause(strings.TrimSpace(v.Expression), "expression is not specified") {
		e.check(c, &validating.ValidationCondition{Expression: v.Expression}, plugincel.OptionalVariableDeclarations{HasAuthorizer: true})
	}
	switch c := c.At("messageExpression"); {
	case v.MessageExpression == "":
	case strings.TrimSpace(v.MessageExpression) == "":
		c.Invalid(v.MessageExpression, "must be non-empty if specified")
	default:
		e.check(c, &validating.MessageExpressionCondition{MessageExpression: v.MessageExpression}, plugincel.OptionalVariableDeclarations{})
	}
	if message := strings.TrimSpace(v.Message); message == "" && v.Message != "" {
		c.At("message").Invalid(v.Message, "must be non-empty if specified")
	} else if strings.ContainsAny(message, "\r\n") {
		c.At("message").Invalid(v.Message, "must not contain line breaks")
	}
	optionalOneOf(c.At("reason"), v.Reason, metav1.StatusReasonForbidden, metav1.StatusReasonInvalid, metav1.StatusReasonRequestEntityTooLarge)
}

func checkPolicyStatus(c Check, p, _ *validatingPolicy) {
	c = c.At("status")
	c.At("conditions").Conditions(p.Status.Conditions)
	checkEach(c.At("typeChecking", "expressionWarnings"), orZero(p.Status.TypeChecking).ExpressionWarnings, func(c Check, w *admissionv1.ExpressionWarning) {
		c.At("warning").NotEmpty(w.Warning)
		if c, ref := c.At("fieldRef"), strings.TrimSpace(w.FieldRef); c.NotEmpty(ref) {
			if err := jsonpath.New("spec").Parse("{" + ref + "}"); err != nil {
				c.Invalidf(ref, "invalid JSONPath: %v", err)
			}
		}
	})
}

func checkMutatingPolicy(c Check, p, old *mutatingPolicy) {
	if old != nil && p.Generation == old.Generation {
		return
	}
	c, s := c.At("spec"), &p.Spec
	checkPolicyScope(c, *s.FailurePolicy, s.ParamKind, s.MatchConstraints, s.MatchConditions)
	checkNoDeletes(c.At("matchConstraints"), s.MatchConstraints)
	cel := policyExpressions(c, s.Variables, s.ParamKind != nil)
	if len(s.Mutations) == 0 {
		c.At("mutations").Required("mutations must contain at least one item")
	}
	checkEach(c.At("mutations"), s.Mutations, cel.checkMutation)
	requiredOneOf(c.At("reinvocationPolicy"), s.ReinvocationPolicy, admissionv1.IfNeededReinvocationPolicy, admissionv1.NeverReinvocationPolicy)
}

func (e expressions) checkMutation(c Check, m *admissionv1.Mutation) {
	if !requiredOneOf(c.At("patchType"), m.PatchType, admissionv1.PatchTypeApplyConfiguration, admissionv1.PatchTypeJSONPatch) {
		return
	}
	member := func(name string, of admissionv1.PatchType, set bool, expression plugincel.ExpressionAccessor) {
		switch c := c.At(name); {
		case m.PatchType != of && set:
			c.Invalidf("{"+name+"}", "must not be specified when patchType is %s", m.PatchType)
		case m.PatchType != of:
		case !set:
			c.Required("must be specified when patchType is " + string(of))
		case c.At("expression").NotEmpty(expression.GetExpression()):
			e.check(c.At("expression"), expression, plugincel.OptionalVariableDeclarations{HasAuthorizer: true, HasPatchTypes: true})
		}
	}
	member("jsonPatch", admissionv1.PatchTypeJSONPatch, m.JSONPatch != nil,
		&patch.JSONPatchCondition{Expression: strings.TrimSpace(orZero(m.JSONPatch).Expression)})
	member("applyConfiguration", admissionv1.PatchTypeApplyConfiguration, m.ApplyConfiguration != nil,
		&patch.ApplyConfigurationCondition{Expression: strings.TrimSpace(orZero(m.ApplyConfiguration).Expression)})
}

func validatingAdmissionPolicyBindings() *Kind {
	type binding = admissionv1.ValidatingAdmissionPolicyBinding
	return Def[*binding]{
		Names:                admissionNames("validatingadmissionpolicybindings"),
		NeedsResourceVersion: true,
		Default:              func(b *binding) { defaultMatchResources(b.Spec.MatchResources) },
		Generation:           specChanged[*binding],
		Validate: func(c Check, b, _ *binding) {
			checkPolicyBinding(c.At("spec"), b.Spec.PolicyName, b.Spec.ParamRef, b.Spec.MatchResources)
			checkValidationActions(c.At("spec", "validationActions"), b.Spec.ValidationActions)
		},
		Table: Table[*binding]{Columns: []Column[*binding]{
			textColumn("PolicyName", "The policy that it applies.", func(b *binding) string { return b.Spec.PolicyName }),
			textColumn("ParamRef", "The policy's parameters.", func(b *binding) string { return paramRefText(b.Spec.ParamRef) }),
		}},
	}.Build()
}

func mutatingAdmissionPolicyBindings() *Kind {
	type binding = admissionv1.MutatingAdmissionPolicyBinding
	return Def[*binding]{
		Names:                admissionNames("mutatingadmissionpolicybindings"),
		NeedsResourceVersion: true,
		Default:              func(b *binding) { defaultMatchResources(b.Spec.MatchResources) },
		Generation:           specChanged[*binding],
		Validate: func(c Check, b, _ *binding) {
			checkPolicyBinding(c.At("spec"), b.Spec.PolicyName, b.Spec.ParamRef, b.Spec.MatchResources)
			checkNoDeletes(c.At("spec", "matchResources"), b.Spec.MatchResources)
		},
		Table: Table[*binding]{Columns: []Column[*binding]{
			textColumn("PolicyName", "The policy that it applies.", func(b *binding) string { return b.Spec.PolicyName }),
			textColumn("ParamRef", "The policy's parameters.", func(b *binding) string { return paramRefText(b.Spec.ParamRef) }),
		}},
	}.Build()
}

func paramRefText(r *admissionv1.ParamRef) string {
	switch {
	case r == nil:
		return "<unset>"
	case r.Name == "":
		return r.Selector.String()
	case r.Namespace == "":
		return "*/" + r.Name
	}
	return r.Namespace + "/" + r.Name
}

func checkPolicyBinding(c Check, policy string, r *admissionv1.ParamRef, m *admissionv1.MatchResources) {
	if c.At("policyName").NotEmpty(policy) {
		c.At("policyName").DNSSubdomain(policy)
	}
	checkMatchResources(c.At("matchResources"), m)
	if r == nil {
		return
	}
	c = c.At("paramRef")
	c.At("name").ObjectName(r.Name, anyPathSegment)
	c.At("selector").Selector(r.Selector)
	if r.Name != "" && r.Selector != nil {
		c.At("name").Forbidden("name and selector are mutually exclusive")
		c.At("selector").Forbidden("name and selector are mutually exclusive")
	} else if r.Name == "" && r.Selector == nil {
		c.Required("one of name or selector must be specified")
	}
	requiredOneOf(c.At("parameterNotFoundAction"), *orZero(r.ParameterNotFoundAction), admissionv1.DenyAction, admissionv1.AllowAction)
}

func checkValidationActions(c Check, actions []admissionv1.ValidationAction) {
	if len(actions) == 0 {
		c.Required("at least one validation action is required")
	}
	for i, action := range actions {
		oneOf(c.Index(i), action, admissionv1.Audit, admissionv1.Deny, admissionv1.Warn)
	}
	checkUnique(c, actions, itself)
	if slices.Contains(actions, admissionv1.Deny) && slices.Contains(actions, admissionv1.Warn) {
		c.Invalid(actions, "must not contain both Deny and Warn (repeating the same validation failure information in the API response and headers serves no purpose)")
	}
}
