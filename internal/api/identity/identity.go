// Package identity is the part of the API that is about who its users are and what they may do:
// tokens for service accounts, the reviews, and the rule that nobody grants a right that they lack.
package identity

import (
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/proa-project/proa/internal/api"
	"github.com/proa-project/proa/internal/auth"
	"github.com/proa-project/proa/internal/kinds"
)

type identity struct {
	api  *api.API
	auth *auth.Auth
}

// Install adds the actions, and appends the escalation check to admission.
func Install(a *api.API, authority *auth.Auth) {
	id := identity{a, authority}
	a.HandleSubresource(corev1.Resource("serviceaccounts"), "token", kinds.TokenRequest(), id.issueToken)
	a.Handle(authenticationv1.Resource("tokenreviews"), id.reviewToken)
	a.Handle(authenticationv1.Resource("selfsubjectreviews"), reviewSelf)
	for _, resource := range []string{"subjectaccessreviews", "localsubjectaccessreviews", "selfsubjectaccessreviews"} {
		a.Handle(authorizationv1.Resource(resource), id.reviewAccess)
	}
	a.Handle(authorizationv1.Resource("selfsubjectrulesreviews"), id.reviewRules)
	a.Admit(escalation{authority})
}
