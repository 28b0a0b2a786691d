package main

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/auth/rbac/validation"
)

const asAggregatedDiscovery = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"

// compareBuiltIn compares what a new cluster says about itself: aggregated discovery, and the default roles.
func (p pair) compareBuiltIn(r *report) error {
	for _, path := range []string{"/api", "/apis"} {
		x := exchange{Request: request{Method: http.MethodGet, Path: path, Accept: asAggregatedDiscovery}}
		x.Upstream, x.Proa = p.do(x.Request, x.Request)
		ours := decode(x.Proa.Body)
		groups, _ := ours["items"].([]any)
		ours["items"] = slices.DeleteFunc(groups, func(group any) bool { return nameOf(group.(tree)) == addOn })
		x.Proa.Body = encode(ours)
		r.add("discovery", compare(x), x)
	}
	for _, plural := range []string{"clusterroles", "roles", "clusterrolebindings", "rolebindings"} {
		theirs, err := grants(p.upstream, plural)
		if err != nil {
			return err
		}
		ours, err := grants(p.proa, plural)
		if err != nil {
			return err
		}
		for _, name := range slices.Sorted(maps.Keys(theirs)) {
			r.add("default roles", compareGrants(plural+" "+name, theirs[name], ours[name]), exchange{})
		}
	}
	return nil
}

// grant is a role or a binding.
type grant struct {
	Metadata        metav1.ObjectMeta
	Rules           []rbacv1.PolicyRule
	AggregationRule *rbacv1.AggregationRule
	RoleRef         rbacv1.RoleRef
	Subjects        []rbacv1.Subject
}

func grants(s server, plural string) (map[string]*grant, error) {
	list, err := fetch[struct{ Items []*grant }](s, "/apis/rbac.authorization.k8s.io/v1/"+plural)
	byName := map[string]*grant{}
	for _, g := range list.Items {
		byName[g.Metadata.Namespace+"/"+g.Metadata.Name] = g
	}
	return byName, err
}

// compareGrants goes by what rules allow, however they are grouped.
func compareGrants(name string, theirs, ours *grant) (found []difference) {
	ours = cmp.Or(ours, &grant{})
	if covered, lacking := validation.Covers(ours.Rules, theirs.Rules); !covered {
		found = append(found, difference{refuses, name + " lacks rights", encode(lacking)})
	}
	if covered, extra := validation.Covers(theirs.Rules, ours.Rules); !covered && theirs.AggregationRule == nil {
		found = append(found, difference{accepts, name + " adds rights", encode(extra)})
	}
	rest := func(g *grant) string {
		return encode([]any{g.Metadata.Labels, g.AggregationRule, g.RoleRef, g.Subjects})
	}
	if rest(theirs) != rest(ours) {
		found = append(found, difference{stores, name, fmt.Sprintf("upstream %s | proa %s", rest(theirs), rest(ours))})
	}
	return found
}
