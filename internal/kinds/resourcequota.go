package kinds

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

func resourceQuotas() *Kind {
	type quota = corev1.ResourceQuota
	usage := func(limits bool) func(*quota) string {
		return func(q *quota) string {
			var parts []string
			for _, name := range slices.Sorted(maps.Keys(q.Status.Hard)) {
				if used, hard := q.Status.Used[name], q.Status.Hard[name]; strings.HasPrefix(string(name), "limits.") == limits {
					parts = append(parts, string(name)+": "+used.String()+"/"+hard.String())
				}
			}
			return strings.Join(parts, ", ")
		}
	}
	return Def[*quota]{
		Version: corev1.SchemeGroupVersion, Plural: "resourcequotas", Short: []string{"quota"}, Namespaced: true,
		ReturnDeleted: true,
		Default:       func(q *quota) { roundUp(q.Spec.Hard, q.Status.Hard, q.Status.Used) },
		Validate:      checkQuota,
		Status: &Sub[*quota]{Validate: func(c Check, q, _ *quota) {
			checkQuotaAmounts(c.At("status", "hard"), q.Status.Hard)
			checkQuotaAmounts(c.At("status", "used"), q.Status.Used)
		}},
		Table: Table[*quota]{Columns: []Column[*quota]{
			textColumn("Request", "What is used of each allowance for requests and counts.", usage(false)),
			textColumn("Limit", "What is used of each allowance for limits.", usage(true)),
		}},
	}.Build()
}

func checkQuota(c Check, q, old *corev1.ResourceQuota) {
	c, s := c.At("spec"), &q.Spec
	checkQuotaAmounts(c.At("hard"), s.Hard)
	for _, scope := range s.Scopes {
		checkQuotaScope(c.At("scopes"), c.At("scopes"), scope, s.Scopes, s)
	}
	checkScopesAgree(c.At("scopes"), s.Scopes)

	var selected []corev1.ResourceQuotaScope
	expressions := c.At("scopeSelector", "matchExpressions")
	for _, r := range orZero(s.ScopeSelector).MatchExpressions {
		selected = append(selected, r.ScopeName)
		checkQuotaScope(expressions.At("scopeName"), expressions, r.ScopeName, r.ScopeName, s)
		checkScopeOperator(expressions, r)
	}
	checkScopesAgree(expressions, selected)

	if old != nil && !sets.New(s.Scopes...).Equal(sets.New(old.Spec.Scopes...)) {
		c.At("scopes").Unchanged(s.Scopes, old.Spec.Scopes)
	}
	if old == nil {
		warnRequestsOverLimits(c, s.Hard)
	}
}

func checkQuotaAmounts(c Check, list corev1.ResourceList) {
	for name, q := range list {
		c := c.Key(string(name))
		if checkResourceName(c, name); !strings.Contains(string(name), "/") && !isQuotaResource(name) {
			c.Invalid(name, "must be a standard resource for quota")
		}
		checkResourceAmount(c, name, q)
	}
}

func checkQuotaScope(name, list Check, scope corev1.ResourceQuotaScope, blamed any, s *corev1.ResourceQuotaSpec) {
	var counts []corev1.ResourceName
	switch scope {
	case corev1.ResourceQuotaScopeBestEffort:
		counts = []corev1.ResourceName{corev1.ResourcePods}
	case corev1.ResourceQuotaScopeVolumeAttributesClass:
		counts = []corev1.ResourceName{corev1.ResourcePersistentVolumeClaims, corev1.ResourceRequestsStorage}
	case corev1.ResourceQuotaScopeTerminating, corev1.ResourceQuotaScopeNotTerminating, corev1.ResourceQuotaScopeNotBestEffort,
		corev1.ResourceQuotaScopePriorityClass, corev1.ResourceQuotaScopeCrossNamespacePodAffinity:
		counts = []corev1.ResourceName{
			corev1.ResourcePods, corev1.ResourceCPU, corev1.ResourceMemory,
			corev1.ResourceLimitsCPU, corev1.ResourceLimitsMemory, corev1.ResourceRequestsCPU, corev1.ResourceRequestsMemory,
		}
	default:
		name.Invalid(blamed, "unsupported scope")
		return
	}
	for resource := range s.Hard {
		if isQuotaResource(resource) && !slices.Contains(counts, resource) {
			list.Invalid(s.Scopes, "unsupported scope applied to resource")
		}
	}
}

func checkScopeOperator(c Check, r corev1.ScopedResourceSelectorRequirement) {
	switch r.ScopeName {
	case corev1.ResourceQuotaScopeBestEffort, corev1.ResourceQuotaScopeNotBestEffort, corev1.ResourceQuotaScopeTerminating,
		corev1.ResourceQuotaScopeNotTerminating, corev1.ResourceQuotaScopeCrossNamespacePodAffinity:
		if r.Operator != corev1.ScopeSelectorOpExists {
			c.At("operator").Invalid(r.Operator, "must be 'Exists' when scope is any of ResourceQuotaScopeTerminating, ResourceQuotaScopeNotTerminating, "+
				"ResourceQuotaScopeBestEffort, ResourceQuotaScopeNotBestEffort or ResourceQuotaScopeCrossNamespacePodAffinity")
		}
	}
	switch r.Operator {
	case corev1.ScopeSelectorOpIn, corev1.ScopeSelectorOpNotIn:
		if len(r.Values) == 0 {
			c.At("values").Required("must be at least one value when `operator` is 'In' or 'NotIn' for scope selector")
		}
	case corev1.ScopeSelectorOpExists, corev1.ScopeSelectorOpDoesNotExist:
		if len(r.Values) > 0 {
			c.At("values").Invalid(r.Values, "must be no value when `operator` is 'Exist' or 'DoesNotExist' for scope selector")
		}
	default:
		c.At("operator").Invalid(r.Operator, "not a valid selector operator")
	}
}

func checkScopesAgree(c Check, scopes []corev1.ResourceQuotaScope) {
	for _, scope := range []corev1.ResourceQuotaScope{corev1.ResourceQuotaScopeBestEffort, corev1.ResourceQuotaScopeTerminating} {
		if slices.Contains(scopes, scope) && slices.Contains(scopes, "Not"+scope) {
			c.Invalid(scopes, "conflicting scopes")
		}
	}
}

func warnRequestsOverLimits(c Check, hard corev1.ResourceList) {
	c.path = nil
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceStorage, corev1.ResourceEphemeralStorage} {
		requested := "requests." + name
		if _, ok := hard[requested]; !ok && (name == corev1.ResourceCPU || name == corev1.ResourceMemory) {
			requested = name
		}
		request, hasRequest := hard[requested]
		if limit, ok := hard["limits."+name]; ok && hasRequest && compare(request, limit) > 0 {
			c.Warn("ResourceQuota %s (%s) should be less than limits.%s (%s)", requested, request.String(), name, limit.String())
		}
	}
}
