package auth

import (
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/object"
)

// DefaultRoles returns new copies of the roles and bindings that a cluster starts with. They are
// already defaulted, and admin, edit and view already have the rules that they aggregate.
func DefaultRoles() []object.Object {
	var p policy
	p.addStandard()
	p.addControllers()
	return p
}

// policy collects roles and bindings.
type policy []object.Object

const read = "get list watch"

// allow makes a rule from lists that are separated by spaces. The core group is written "core".
func allow(verbs, groups, resources string, names ...string) rbacv1.PolicyRule {
	rule := rbacv1.PolicyRule{Verbs: strings.Fields(verbs), APIGroups: strings.Fields(groups), Resources: strings.Fields(resources), ResourceNames: names}
	if i := slices.Index(rule.APIGroups, "core"); i >= 0 {
		rule.APIGroups[i] = ""
	}
	return rule
}

func paths(verbs, urls string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: strings.Fields(verbs), NonResourceURLs: strings.Fields(urls)}
}

func recordEvents() rbacv1.PolicyRule {
	return allow("create patch update", "core events.k8s.io", "events")
}

func group(name string) rbacv1.Subject {
	return rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: name}
}

func person(name string) rbacv1.Subject {
	return rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: name}
}

func systemAccount(name string) rbacv1.Subject {
	return rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: metav1.NamespaceSystem, Name: name}
}

func (p *policy) add(kind, namespace, name string, o object.Object) {
	o.GetObjectKind().SetGroupVersionKind(rbacv1.SchemeGroupVersion.WithKind(kind))
	o.SetNamespace(namespace)
	o.SetName(name)
	o.SetLabels(map[string]string{"kubernetes.io/bootstrapping": "rbac-defaults"})
	o.SetAnnotations(map[string]string{rbacv1.AutoUpdateAnnotationKey: "true"})
	*p = append(*p, o)
}

func (p *policy) clusterRole(name string, rules ...rbacv1.PolicyRule) *rbacv1.ClusterRole {
	role := &rbacv1.ClusterRole{Rules: make([]rbacv1.PolicyRule, len(rules))}
	for i := range rules {
		rules[i].DeepCopyInto(&role.Rules[i])
	}
	p.add("ClusterRole", "", name, role)
	return role
}

// aggregate adds a role that gathers the rules of its parts, in order of their names.
func (p *policy) aggregate(name string, parts ...*rbacv1.ClusterRole) *rbacv1.ClusterRole {
	label := "rbac.authorization.k8s.io/aggregate-to-" + name
	slices.SortFunc(parts, func(a, b *rbacv1.ClusterRole) int { return strings.Compare(a.Name, b.Name) })
	var rules []rbacv1.PolicyRule
	for _, part := range parts {
		part.Labels[label] = "true"
		rules = append(rules, part.Rules...)
	}
	role := p.clusterRole(name, rules...)
	role.AggregationRule = &rbacv1.AggregationRule{ClusterRoleSelectors: []metav1.LabelSelector{{MatchLabels: map[string]string{label: "true"}}}}
	return role
}

func (p *policy) bindEverywhere(role string, subjects ...rbacv1.Subject) {
	ref := rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role}
	p.add("ClusterRoleBinding", "", role, &rbacv1.ClusterRoleBinding{RoleRef: ref, Subjects: subjects})
}

func (p *policy) controller(name string, rules ...rbacv1.PolicyRule) {
	p.bindEverywhere(p.clusterRole("system:controller:"+name, rules...).Name, systemAccount(name))
}

func (p *policy) role(namespace, name string, rules ...rbacv1.PolicyRule) {
	p.add("Role", namespace, name, &rbacv1.Role{Rules: rules})
}

func (p *policy) bind(namespace, name, role string, subjects ...rbacv1.Subject) {
	ref := rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: role}
	p.add("RoleBinding", namespace, name, &rbacv1.RoleBinding{RoleRef: ref, Subjects: subjects})
}
