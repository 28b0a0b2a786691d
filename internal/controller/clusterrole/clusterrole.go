// Package clusterrole gives each ClusterRole that has an aggregation rule the rules of the roles
// that it selects, directly or through other such roles, and no others.
package clusterrole

import (
	"context"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
)

// Run runs the controller until ctx ends.
func Run(ctx context.Context, env controller.Env) error {
	roles := client.ClusterRoles(env.Client)
	loop := controller.NewLoop("ClusterRole", env.Log, func(ctx context.Context, _ struct{}) (controller.Next, error) {
		all, err := roles.List(ctx, object.Query{})
		if err != nil {
			return controller.Next{}, err
		}
		aggregates := controller.Filter(all, func(role *rbacv1.ClusterRole) bool { return role.AggregationRule != nil })
		return controller.Next{Examined: len(all)}, controller.Each(aggregates, func(role *rbacv1.ClusterRole) error {
			rules := Rules(role, all)
			if slices.EqualFunc(rules, role.Rules, sameRule) {
				return nil
			}
			return controller.Update(ctx, roles, role, func(role *rbacv1.ClusterRole) {
				role.Rules = (&rbacv1.ClusterRole{Rules: rules}).DeepCopy().Rules
			})
		})
	})
	return loop.Run(ctx, controller.On(roles, func(_, _ *rbacv1.ClusterRole) { loop.Wake(struct{}{}) }))
}

// Rules returns the rules that an aggregate should have, given all roles in order of name. They
// share memory with those roles. Following other aggregates to their sources, rather than copying
// their rules, takes one write for a chain, and lets a rule leave a cycle.
func Rules(aggregate *rbacv1.ClusterRole, all []*rbacv1.ClusterRole) []rbacv1.PolicyRule {
	var rules []rbacv1.PolicyRule
	visited := map[string]bool{aggregate.Name: true}
	var gather func(*rbacv1.AggregationRule)
	gather = func(rule *rbacv1.AggregationRule) {
		for i := range rule.ClusterRoleSelectors {
			selector := controller.Selector(&rule.ClusterRoleSelectors[i])
			for _, role := range all {
				if visited[role.Name] || !selector.Matches(labels.Set(role.Labels)) {
					continue
				}
				visited[role.Name] = true
				if role.AggregationRule != nil {
					gather(role.AggregationRule)
					continue
				}
				for _, r := range role.Rules {
					if !slices.ContainsFunc(rules, func(have rbacv1.PolicyRule) bool { return sameRule(have, r) }) {
						rules = append(rules, r)
					}
				}
			}
		}
	}
	gather(aggregate.AggregationRule)
	return rules
}

func sameRule(a, b rbacv1.PolicyRule) bool {
	return slices.Equal(a.Resources, b.Resources) && slices.Equal(a.Verbs, b.Verbs) && slices.Equal(a.APIGroups, b.APIGroups) &&
		slices.Equal(a.ResourceNames, b.ResourceNames) && slices.Equal(a.NonResourceURLs, b.NonResourceURLs)
}
