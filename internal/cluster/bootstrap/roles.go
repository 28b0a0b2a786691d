package bootstrap

import (
	"context"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/component-helpers/auth/rbac/validation"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
)

// Roles makes the default roles and bindings, whose namespaces must exist. To one that is already
// there it adds what a new release needs, and takes nothing away, unless it has been annotated
// rbac.authorization.kubernetes.io/autoupdate=false.
func Roles(ctx context.Context, c client.Client, defaults []object.Object) error {
	fixtures := make([]fixture, len(defaults))
	for i, o := range defaults {
		switch want := o.(type) {
		case *rbacv1.ClusterRole:
			fixtures[i] = keep(client.ClusterRoles(c), want, func(have, want *rbacv1.ClusterRole) bool {
				return updatable(have) && have.AggregationRule == nil && addRules(&have.Rules, want.Rules)
			})
		case *rbacv1.Role:
			fixtures[i] = keep(client.Roles(c), want, func(have, want *rbacv1.Role) bool {
				return updatable(have) && addRules(&have.Rules, want.Rules)
			})
		case *rbacv1.ClusterRoleBinding:
			fixtures[i] = keep(client.ClusterRoleBindings(c), want, func(have, want *rbacv1.ClusterRoleBinding) bool {
				return updatable(have) && have.RoleRef == want.RoleRef && addSubjects(&have.Subjects, want.Subjects)
			})
		case *rbacv1.RoleBinding:
			fixtures[i] = keep(client.RoleBindings(c), want, func(have, want *rbacv1.RoleBinding) bool {
				return updatable(have) && have.RoleRef == want.RoleRef && addSubjects(&have.Subjects, want.Subjects)
			})
		}
	}
	return ensureAll(ctx, fixtures)
}

func updatable(o object.Object) bool {
	return o.GetAnnotations()[rbacv1.AutoUpdateAnnotationKey] != "false"
}

func addRules(have *[]rbacv1.PolicyRule, want []rbacv1.PolicyRule) bool {
	covered, missing := validation.Covers(*have, want)
	*have = append(*have, missing...)
	return !covered
}

func addSubjects(have *[]rbacv1.Subject, want []rbacv1.Subject) bool {
	missing := slices.DeleteFunc(want, func(s rbacv1.Subject) bool { return slices.Contains(*have, s) })
	*have = append(*have, missing...)
	return len(missing) > 0
}
