package aggregator

import (
	"cmp"
	"maps"
	"slices"

	discoveryv2 "k8s.io/api/apidiscovery/v2"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/version"

	"github.com/proa-project/proa/internal/client/aggregated"
)

// stored lists each resource that can be listed, watched and deleted, in its preferred version.
func (remotes Remotes) stored() (resources []aggregated.Resource) {
	preferredFirst := slices.SortedFunc(maps.Keys(remotes), func(a, b schema.GroupVersion) int {
		return cmp.Or(cmp.Compare(remotes[b].Priority.Version, remotes[a].Priority.Version), version.CompareKubeAwareVersionStrings(b.Version, a.Version))
	})
	seen := sets.New[schema.GroupResource]()
	for _, v := range preferredFirst {
		for _, r := range remotes[v].Resources {
			resource := v.WithResource(r.Resource)
			if r.ResponseKind == nil || !sets.New(r.Verbs...).HasAll("list", "watch", "delete") || seen.Has(resource.GroupResource()) {
				continue
			}
			seen.Insert(resource.GroupResource())
			resources = append(resources, aggregated.Resource{
				Resource: resource, Kind: r.ResponseKind.Kind, Namespaced: r.Scope == discoveryv2.ScopeNamespace,
				Available: remotes[v].Available,
			})
		}
	}
	return resources
}
