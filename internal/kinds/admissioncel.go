package kinds

import (
	"strings"
	"sync"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation/field"
	plugincel "k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/matchconditions"
	apiservercel "k8s.io/apiserver/pkg/cel"
	"k8s.io/apiserver/pkg/cel/environment"
)

func admissionEnvironment() *environment.EnvSet {
	return environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion())
}

// plainCompiler compiles the expressions that cannot refer to a policy's variables.
var plainCompiler = sync.OnceValue(func() plugincel.Compiler { return plugincel.NewCompiler(admissionEnvironment()) })

// expressions checks the CEL of one policy or webhook.
type expressions struct {
	compiler  plugincel.Compiler
	hasParams bool
}

// policyExpressions checks a policy's variables, and returns what checks the expressions that use them.
func policyExpressions(spec Check, variables []admissionv1.Variable, hasParams bool) expressions {
	if len(variables) == 0 {
		return expressions{plainCompiler(), hasParams}
	}
	compiler, err := plugincel.NewCompositedCompiler(admissionEnvironment())
	if err != nil {
		spec.Add(field.InternalError(spec.Path(), err))
		return expressions{plainCompiler(), hasParams}
	}
	checkEach(spec.At("variables"), variables, func(c Check, v *admissionv1.Variable) {
		if c := c.At("name"); c.NotEmptyBecause(strings.TrimSpace(v.Name), "name is not specified") && !isCELIdentifier(v.Name) {
			c.Invalid(v.Name, "must be a valid CEL identifier")
		}
		if c := c.At("expression"); c.NotEmptyBecause(strings.TrimSpace(v.Expression), "expression is not specified") {
			declared := plugincel.OptionalVariableDeclarations{HasParams: hasParams, HasAuthorizer: true}
			result := compiler.CompileAndStoreVariable(&validating.Variable{Name: v.Name, Expression: v.Expression}, declared, environment.NewExpressions)
			c.celError(v.Expression, result.Error)
		}
	})
	return expressions{compiler, hasParams}
}

func isCELIdentifier(name string) bool {
	const reserved = " true false null in as break const continue else for function if import let loop package namespace return var void while "
	return len(content.IsCIdentifier(name)) == 0 && !strings.Contains(reserved, " "+name+" ")
}

func (e expressions) check(c Check, expression plugincel.ExpressionAccessor, declared plugincel.OptionalVariableDeclarations) {
	declared.HasParams = e.hasParams
	c.celError(expression.GetExpression(), e.compiler.CompileCELExpression(expression, declared, environment.NewExpressions).Error)
}

func (c Check) celError(expression string, err *apiservercel.Error) {
	switch {
	case err == nil:
	case err.Type == apiservercel.ErrorTypeRequired:
		c.Required(err.Detail)
	case err.Type == apiservercel.ErrorTypeInvalid:
		c.Invalid(expression, err.Detail)
	default:
		c.Add(field.InternalError(c.Path(), err))
	}
}

func checkMatchConditions(c Check, conditions []admissionv1.MatchCondition, hasParams bool) {
	c.MaxItems(len(conditions), 64)
	var names seen[string]
	checkEach(c, conditions, func(c Check, m *admissionv1.MatchCondition) {
		if c, text := c.At("expression"), strings.TrimSpace(m.Expression); c.NotEmpty(text) {
			expressions{plainCompiler(), hasParams}.check(c, &matchconditions.MatchCondition{Expression: text},
				plugincel.OptionalVariableDeclarations{HasAuthorizer: true})
		}
		if c := c.At("name"); c.NotEmpty(m.Name) {
			if c.LabelKey(m.Name); names.again(m.Name) {
				c.Duplicate(m.Name)
			}
		}
	})
}
