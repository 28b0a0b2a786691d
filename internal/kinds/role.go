package kinds

import (
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func roles() *Kind {
	return Def[*rbacv1.Role]{
		Version: rbacv1.SchemeGroupVersion, Plural: "roles", Namespaced: true,
		CreateOnUpdate: true,
		ValidName:      anyPathSegment,
		Validate:       func(c Check, r, _ *rbacv1.Role) { checkRoleRules(c.At("rules"), r.Rules, true) },
		Table:          createdAtTable[*rbacv1.Role](),
	}.Build()
}

func clusterRoles() *Kind {
	return Def[*rbacv1.ClusterRole]{
		Version: rbacv1.SchemeGroupVersion, Plural: "clusterroles",
		CreateOnUpdate: true,
		ValidName:      anyPathSegment,
		Validate: func(c Check, r, _ *rbacv1.ClusterRole) {
			checkRoleRules(c.At("rules"), r.Rules, false)
			if r.AggregationRule != nil {
				checkRoleAggregation(c.At("aggregationRule", "clusterRoleSelectors"), r.AggregationRule.ClusterRoleSelectors)
			}
		},
		Table: createdAtTable[*rbacv1.ClusterRole](),
	}.Build()
}

func checkRoleRules(c Check, rules []rbacv1.PolicyRule, namespaced bool) {
	for i, rule := range rules {
		c := c.Index(i)
		if len(rule.Verbs) == 0 {
			c.At("verbs").Required("")
		}
		if len(rule.NonResourceURLs) > 0 {
			if namespaced {
				c.At("nonResourceURLs").Invalid(rule.NonResourceURLs, "namespaced rules cannot apply to non-resource URLs")
			}
			if len(rule.APIGroups)+len(rule.Resources)+len(rule.ResourceNames) > 0 {
				c.At("nonResourceURLs").Invalid(rule.NonResourceURLs, "rules cannot apply to both regular resources and non-resource URLs")
			}
			continue
		}
		if len(rule.APIGroups) == 0 {
			c.At("apiGroups").Required("resource rules must supply at least one api group")
		}
		if len(rule.Resources) == 0 {
			c.At("resources").Required("resource rules must supply at least one resource")
		}
	}
}

func checkRoleAggregation(c Check, selectors []metav1.LabelSelector) {
	if len(selectors) == 0 {
		c.Required("at least one clusterRoleSelector required if aggregationRule is non-nil")
	}
	for i := range selectors {
		c.Index(i).Selector(&selectors[i])
		if selector, err := metav1.LabelSelectorAsSelector(&selectors[i]); err != nil {
			c.Index(i).Invalid(selector, "invalid label selector.")
		}
	}
}
