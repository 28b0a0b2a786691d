package identity

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/component-helpers/auth/rbac/validation"

	"github.com/proa-project/proa/internal/auth"
	"github.com/proa-project/proa/internal/object"
)

// escalation refuses a role or binding that grants more than its writer has, unless they have the
// verb escalate on the role, or bind on the role that is bound.
type escalation struct{ auth *auth.Auth }

func (escalation) Handles(op admission.Operation) bool {
	return op == admission.Create || op == admission.Update
}

func (e escalation) Validate(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	if a.GetResource().Group != rbacv1.GroupName {
		return nil
	}
	var err error
	switch o := a.GetObject().(type) {
	case *rbacv1.Role:
		err = e.checkRole(ctx, a, o.Rules, false)
	case *rbacv1.ClusterRole:
		old, _ := a.GetOldObject().(*rbacv1.ClusterRole)
		err = e.checkRole(ctx, a, o.Rules, aggregates(o) || aggregates(old))
	case *rbacv1.RoleBinding:
		err = e.checkBinding(ctx, a, o.RoleRef)
	case *rbacv1.ClusterRoleBinding:
		err = e.checkBinding(ctx, a, o.RoleRef)
	}
	switch {
	case err == nil || changesOnlyOwnership(a):
		return nil
	case apierrors.IsNotFound(err):
		return err
	}
	return apierrors.NewForbidden(a.GetResource().GroupResource(), a.GetName(), err)
}

func aggregates(role *rbacv1.ClusterRole) bool {
	return role != nil && role.AggregationRule != nil && len(role.AggregationRule.ClusterRoleSelectors) > 0
}

func (e escalation) may(ctx context.Context, a admission.Attributes, verb, resource, name string) bool {
	decision, _, _ := e.auth.Authorizer.Authorize(ctx, authorizer.AttributesRecord{
		User: a.GetUserInfo(), Verb: verb, ResourceRequest: true, APIGroup: rbacv1.GroupName, APIVersion: "*",
		Resource: resource, Namespace: a.GetNamespace(), Name: name,
	})
	return decision == authorizer.DecisionAllow
}

func (e escalation) checkRole(ctx context.Context, a admission.Attributes, rules []rbacv1.PolicyRule, aggregated bool) error {
	if e.may(ctx, a, "escalate", a.GetResource().Resource, a.GetName()) {
		return nil
	}
	if err := e.holds(a.GetUserInfo(), a.GetNamespace(), rules); err != nil || !aggregated {
		return err
	}
	// Aggregation can gather any rule at all.
	all := []string{"*"}
	if e.holds(a.GetUserInfo(), "", []rbacv1.PolicyRule{{Verbs: all, APIGroups: all, Resources: all}, {Verbs: all, NonResourceURLs: all}}) != nil {
		return errors.New("must have cluster-admin privileges to use the aggregationRule")
	}
	return nil
}

func (e escalation) checkBinding(ctx context.Context, a admission.Attributes, role rbacv1.RoleRef) error {
	if e.may(ctx, a, "bind", strings.ToLower(role.Kind)+"s", role.Name) {
		return nil
	}
	rules, err := e.auth.RBAC.RoleRules(role, a.GetNamespace())
	if err != nil {
		return err
	}
	return e.holds(a.GetUserInfo(), a.GetNamespace(), rules)
}

// maxGrants bounds the check, which looks at each verb on each name of each resource in each group.
const maxGrants = 1 << 18

func (e escalation) holds(who user.Info, namespace string, rules []rbacv1.PolicyRule) error {
	grants := 0.0 // a float cannot overflow
	for _, r := range rules {
		objects := float64(len(r.APIGroups)) * float64(len(r.Resources)) * float64(max(len(r.ResourceNames), 1))
		grants += float64(len(r.Verbs)) * (objects + float64(len(r.NonResourceURLs)))
	}
	if grants > maxGrants {
		return fmt.Errorf("the role grants more than %d permissions, so it takes the verb escalate to write it or bind to bind it", maxGrants)
	}
	held, _ := e.auth.RBAC.Rules(who, namespace) // a missing role grants nothing
	covered, lacking := validation.Covers(held, rules)
	if covered {
		return nil
	}
	return fmt.Errorf("user %q (groups=%q) is attempting to grant RBAC permissions not currently held:\n%s", who.GetName(), who.GetGroups(), describe(lacking))
}

// describe takes rules of one verb and one object each, and gives a line to each object.
func describe(rules []rbacv1.PolicyRule) string {
	verbs := map[string][]string{}
	for _, r := range rules {
		target := fmt.Sprintf("APIGroups:%q, Resources:%q", r.APIGroups, r.Resources)
		if len(r.NonResourceURLs) > 0 {
			target = fmt.Sprintf("NonResourceURLs:%q", r.NonResourceURLs)
		} else if len(r.ResourceNames) > 0 {
			target += fmt.Sprintf(", ResourceNames:%q", r.ResourceNames)
		}
		verbs[target] = append(verbs[target], r.Verbs...)
	}
	var lines []string
	for _, target := range slices.Sorted(maps.Keys(verbs)) {
		lines = append(lines, fmt.Sprintf("{%s, Verbs:%q}", target, verbs[target]))
	}
	return strings.Join(lines, "\n")
}

// changesOnlyOwnership spots the garbage collector's kind of update, which grants nothing.
func changesOnlyOwnership(a admission.Attributes) bool {
	old, ok := a.GetOldObject().(object.Object)
	if !ok {
		return false
	}
	o := object.Shallow(a.GetObject().(object.Object))
	o.SetOwnerReferences(old.GetOwnerReferences())
	o.SetFinalizers(old.GetFinalizers())
	o.SetManagedFields(old.GetManagedFields())
	o.SetResourceVersion(old.GetResourceVersion())
	return equality.Semantic.DeepEqual(o, old)
}
