package fairness

import (
	"slices"
	"strings"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/proa-project/proa/internal/auth"
)

func matches(schema *flowcontrolv1.FlowSchema, request *authorizer.AttributesRecord) bool {
	for i := range schema.Spec.Rules {
		rule := &schema.Spec.Rules[i]
		if slices.ContainsFunc(rule.Subjects, func(s flowcontrolv1.Subject) bool { return names(s, request.User) }) && covers(rule, request) {
			return true
		}
	}
	return false
}

func names(s flowcontrolv1.Subject, who user.Info) bool {
	switch {
	case s.User != nil:
		return s.User.Name == flowcontrolv1.NameAll || s.User.Name == who.GetName()
	case s.Group != nil:
		return s.Group.Name == flowcontrolv1.NameAll || slices.Contains(who.GetGroups(), s.Group.Name)
	case s.ServiceAccount != nil:
		account, isAccount := strings.CutPrefix(who.GetName(), serviceaccount.ServiceAccountUsernamePrefix)
		namespace, name, _ := strings.Cut(account, serviceaccount.ServiceAccountUsernameSeparator)
		return isAccount && namespace == s.ServiceAccount.Namespace && (s.ServiceAccount.Name == flowcontrolv1.NameAll || s.ServiceAccount.Name == name)
	}
	return false
}

func covers(rule *flowcontrolv1.PolicyRulesWithSubjects, request *authorizer.AttributesRecord) bool {
	if !request.ResourceRequest {
		return slices.ContainsFunc(rule.NonResourceRules, func(r flowcontrolv1.NonResourcePolicyRule) bool {
			return auth.Listed(r.Verbs, request.Verb) && slices.ContainsFunc(r.NonResourceURLs, func(url string) bool {
				return url == request.Path || strings.HasPrefix(request.Path, strings.TrimRight(url, "/*")+"/")
			})
		})
	}
	resource := request.Resource
	if request.Subresource != "" {
		resource += "/" + request.Subresource
	}
	return slices.ContainsFunc(rule.ResourceRules, func(r flowcontrolv1.ResourcePolicyRule) bool {
		inScope := request.Namespace == "" && r.ClusterScope || request.Namespace != "" && auth.Listed(r.Namespaces, request.Namespace)
		return inScope && auth.Listed(r.Verbs, request.Verb) && auth.Listed(r.APIGroups, request.APIGroup) && auth.Listed(r.Resources, resource)
	})
}
