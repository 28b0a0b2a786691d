package kinds

import (
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/proa-project/proa/internal/object"
)

func roleBindings() *Kind {
	return roleBindingKind(Names{Plural: "rolebindings", Namespaced: true},
		func(b *rbacv1.RoleBinding) (*rbacv1.RoleRef, []rbacv1.Subject) { return &b.RoleRef, b.Subjects })
}

func clusterRoleBindings() *Kind {
	return roleBindingKind(Names{Plural: "clusterrolebindings"},
		func(b *rbacv1.ClusterRoleBinding) (*rbacv1.RoleRef, []rbacv1.Subject) { return &b.RoleRef, b.Subjects })
}

func roleBindingKind[T interface {
	object.Object
	comparable
}](names Names, parts func(T) (*rbacv1.RoleRef, []rbacv1.Subject)) *Kind {
	names.Version = rbacv1.SchemeGroupVersion
	subjectColumn := func(name, kind string) Column[T] {
		return textColumn(name, "The subjects of kind "+kind+".", func(b T) string {
			_, subjects := parts(b)
			return roleSubjectNames(subjects, kind)
		}).wide()
	}
	return Def[T]{
		Names:          names,
		CreateOnUpdate: true,
		ValidName:      anyPathSegment,
		Default:        func(b T) { defaultRoleBinding(parts(b)) },
		Validate: func(c Check, b, old T) {
			role, subjects := parts(b)
			checkRoleRef(c.At("roleRef"), role, names.Namespaced)
			for i := range subjects {
				checkRoleSubject(c.At("subjects").Index(i), &subjects[i], names.Namespaced)
			}
			if !isNil(old) {
				if oldRole, _ := parts(old); *role != *oldRole {
					c.At("roleRef").Invalid(*role, "cannot change roleRef")
				}
			}
		},
		Table: Table[T]{Columns: []Column[T]{
			textColumn("Role", "The role that is granted.", func(b T) string {
				role, _ := parts(b)
				return role.Kind + "/" + role.Name
			}),
			subjectColumn("Users", rbacv1.UserKind),
			subjectColumn("Groups", rbacv1.GroupKind),
			subjectColumn("ServiceAccounts", rbacv1.ServiceAccountKind),
		}},
	}.Build()
}

func defaultRoleBinding(role *rbacv1.RoleRef, subjects []rbacv1.Subject) {
	orValue(&role.APIGroup, rbacv1.GroupName)
	for i := range subjects {
		if s := &subjects[i]; s.Kind == rbacv1.UserKind || s.Kind == rbacv1.GroupKind {
			orValue(&s.APIGroup, rbacv1.GroupName)
		}
	}
}

func checkRoleRef(c Check, role *rbacv1.RoleRef, namespaced bool) {
	oneOf(c.At("apiGroup"), role.APIGroup, rbacv1.GroupName)
	if namespaced {
		oneOf(c.At("kind"), role.Kind, "Role", "ClusterRole")
	} else {
		oneOf(c.At("kind"), role.Kind, "ClusterRole")
	}
	c.At("name").requiredPathSegment(role.Name)
}

func checkRoleSubject(c Check, s *rbacv1.Subject, namespaced bool) {
	named := c.At("name").NotEmpty(s.Name)
	if !oneOf(c.At("kind"), s.Kind, rbacv1.ServiceAccountKind, rbacv1.UserKind, rbacv1.GroupKind) {
		return
	}
	if s.Kind != rbacv1.ServiceAccountKind {
		oneOf(c.At("apiGroup"), s.APIGroup, rbacv1.GroupName)
		return
	}
	if named {
		c.At("name").DNSSubdomain(s.Name)
	}
	oneOf(c.At("apiGroup"), s.APIGroup, "")
	if !namespaced {
		c.At("namespace").NotEmpty(s.Namespace)
	}
}

func roleSubjectNames(subjects []rbacv1.Subject, kind string) string {
	var names []string
	for _, s := range subjects {
		switch {
		case s.Kind != kind:
		case kind == rbacv1.ServiceAccountKind:
			names = append(names, s.Namespace+"/"+s.Name)
		default:
			names = append(names, s.Name)
		}
	}
	return strings.Join(names, ", ")
}
