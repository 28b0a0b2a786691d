package auth

import (
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

// RBAC answers from the roles and bindings in the store.
type RBAC struct {
	store               *store.Store
	cluster, namespaced atomic.Pointer[bindingIndex]
}

// bindingIndex holds the bindings of one resource for as long as none of them changes. It is filled
// a namespace at a time, so a change costs only those namespaces that are asked about afterwards.
type bindingIndex struct {
	changed    int64
	namespaces sync.Map // namespace → grants
}

type grants map[grantee][]grant

type grantee struct {
	group bool
	name  string
}

// grant is one subject of one binding.
type grant struct {
	role   rbacv1.RoleRef
	reason string
}

// grantsIn returns the role bindings of a namespace, or with none the cluster's.
func (r *RBAC) grantsIn(namespace string) grants {
	current, resource := &r.namespaced, store.Resource{Group: rbacv1.GroupName, Resource: "rolebindings"}
	if namespace == "" {
		current, resource.Resource = &r.cluster, "clusterrolebindings"
	}
	// The revision is read before the bindings, so an index is never older than it claims.
	index, changed := current.Load(), r.store.Changed(resource)
	if index == nil || index.changed != changed {
		index = &bindingIndex{changed: changed}
		current.Store(index)
	}
	if known, ok := index.namespaces.Load(namespace); ok {
		return known.(grants)
	}
	bindings := r.store.List(resource, object.Query{Namespace: namespace})
	if len(bindings) == 0 {
		return nil // not remembered, as callers choose the namespace
	}
	found := grants{}
	for _, o := range bindings {
		switch b := o.(type) {
		case *rbacv1.ClusterRoleBinding:
			found.add(fmt.Sprintf("ClusterRoleBinding %q", b.Name), "", b.RoleRef, b.Subjects)
		case *rbacv1.RoleBinding:
			found.add(fmt.Sprintf("RoleBinding %q", b.Name+"/"+namespace), namespace, b.RoleRef, b.Subjects)
		}
	}
	index.namespaces.Store(namespace, found)
	return found
}

func (g grants) add(binding, namespace string, role rbacv1.RoleRef, subjects []rbacv1.Subject) {
	for _, s := range subjects {
		to, shown := grantee{s.Kind == rbacv1.GroupKind, s.Name}, s.Name
		if s.Kind == rbacv1.ServiceAccountKind {
			if s.Namespace == "" {
				s.Namespace = namespace
			}
			to.name, shown = serviceaccount.MakeUsername(s.Namespace, s.Name), s.Name+"/"+s.Namespace
		}
		reason := fmt.Sprintf("RBAC: allowed by %s of %s %q to %s %q", binding, role.Kind, role.Name, s.Kind, shown)
		g[to] = append(g[to], grant{role, reason})
	}
}

// grantsTo yields what is granted to a user across the cluster, and then within a namespace.
func (r *RBAC) grantsTo(who user.Info, namespace string) iter.Seq[*grant] {
	return func(yield func(*grant) bool) {
		each := func(list []grant) bool {
			for i := range list {
				if !yield(&list[i]) {
					return false
				}
			}
			return true
		}
		within := func(g grants) bool {
			for _, group := range who.GetGroups() {
				if !each(g[grantee{true, group}]) {
					return false
				}
			}
			return each(g[grantee{false, who.GetName()}])
		}
		if within(r.grantsIn("")) && namespace != "" {
			within(r.grantsIn(namespace))
		}
	}
}

// RoleRules returns the rules of the role that a binding in a namespace refers to.
func (r *RBAC) RoleRules(ref rbacv1.RoleRef, namespace string) ([]rbacv1.PolicyRule, error) {
	if ref.Kind == "Role" {
		if role := find[*rbacv1.Role](r.store, rbacv1.GroupName, "roles", namespace, ref.Name); role != nil {
			return role.Rules, nil
		}
	} else if role := find[*rbacv1.ClusterRole](r.store, rbacv1.GroupName, "clusterroles", "", ref.Name); role != nil {
		return role.Rules, nil
	}
	return nil, apierrors.NewNotFound(rbacv1.Resource(strings.ToLower(ref.Kind)), ref.Name)
}

// Rules returns all that a user may do in a namespace, and an error for each role that is missing.
func (r *RBAC) Rules(who user.Info, namespace string) (rules []rbacv1.PolicyRule, missing []error) {
	seen := map[rbacv1.RoleRef]bool{}
	for g := range r.grantsTo(who, namespace) {
		if seen[g.role] {
			continue
		}
		seen[g.role] = true
		granted, err := r.RoleRules(g.role, namespace)
		if err != nil {
			missing = append(missing, err)
		}
		rules = append(rules, granted...)
	}
	return rules, missing
}

func (r *RBAC) allows(request authorizer.Attributes) (allowed bool, reason string) {
	namespace := request.GetNamespace()
	for g := range r.grantsTo(request.GetUser(), namespace) {
		rules, err := r.RoleRules(g.role, namespace)
		if err != nil {
			reason = "RBAC: " + err.Error()
		}
		if anyAllows(rules, request) {
			return true, g.reason
		}
	}
	return false, reason
}

func anyAllows(rules []rbacv1.PolicyRule, request authorizer.Attributes) bool {
	verb := request.GetVerb()
	if !request.IsResourceRequest() {
		path := request.GetPath()
		return slices.ContainsFunc(rules, func(rule rbacv1.PolicyRule) bool {
			return Listed(rule.Verbs, verb) && slices.ContainsFunc(rule.NonResourceURLs, func(pattern string) bool {
				return pattern == path || strings.HasSuffix(pattern, "*") && strings.HasPrefix(path, strings.TrimRight(pattern, "*"))
			})
		})
	}
	group, resource, subresource, name := request.GetAPIGroup(), request.GetResource(), request.GetSubresource(), request.GetName()
	ofAnyResource := rbacv1.ResourceAll
	if subresource != "" {
		resource, ofAnyResource = resource+"/"+subresource, "*/"+subresource
	}
	for i := range rules {
		rule := &rules[i]
		if Listed(rule.APIGroups, group) && Listed(rule.Verbs, verb) &&
			(Listed(rule.Resources, resource) || slices.Contains(rule.Resources, ofAnyResource)) &&
			(len(rule.ResourceNames) == 0 || slices.Contains(rule.ResourceNames, name)) {
			return true
		}
	}
	return false
}

// Listed reports whether a rule's list has a value, or the wildcard.
func Listed(list []string, value string) bool {
	return slices.Contains(list, value) || slices.Contains(list, "*")
}
