package apiserver

import (
	"cmp"
	"slices"

	discoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"

	"github.com/proa-project/proa/internal/kinds"
)

// priority places a version in discovery. Where a name such as "events" is in two groups, clients
// take the first.
type priority struct{ group, version int32 }

func priorityOf(gv schema.GroupVersion) priority {
	p, builtIn := builtInPriorities[gv.Group]
	switch {
	case !builtIn:
		return priority{1000, 100}
	case gv.Version == "v2":
		p.version *= 2
	}
	return p
}

var builtInPriorities = map[string]priority{
	"": {18000, 1}, "apiregistration.k8s.io": {18000, 15}, "apps": {17800, 15}, "events.k8s.io": {17750, 15},
	"authentication.k8s.io": {17700, 15}, "authorization.k8s.io": {17600, 15}, "autoscaling": {17500, 15},
	"batch": {17400, 15}, "certificates.k8s.io": {17300, 15}, "networking.k8s.io": {17200, 15}, "policy": {17100, 15},
	"rbac.authorization.k8s.io": {17000, 15}, "storage.k8s.io": {16800, 15}, "admissionregistration.k8s.io": {16700, 15},
	"apiextensions.k8s.io": {16700, 15}, "scheduling.k8s.io": {16600, 15}, "coordination.k8s.io": {16500, 15},
	"node.k8s.io": {16300, 15}, "discovery.k8s.io": {16200, 15}, "resource.k8s.io": {16200, 21},
	"flowcontrol.apiserver.k8s.io": {16100, 21}, "storagemigration.k8s.io": {15800, 15},
}

// catalog is all that is being served at one moment, in the order of discovery. It never changes.
type catalog struct {
	generation uint64
	versions   []*servedVersion
}

type servedVersion struct {
	schema.GroupVersion
	priority  priority
	discovery discoveryv2.APIVersionDiscovery
	kinds     []*kinds.Kind
}

func (v *servedVersion) path() string {
	if v.Group == "" {
		return "api/" + v.Version
	}
	return "apis/" + v.String()
}

func (c *catalog) version(gv schema.GroupVersion) *servedVersion {
	if i := slices.IndexFunc(c.versions, func(v *servedVersion) bool { return v.GroupVersion == gv }); i >= 0 {
		return c.versions[i]
	}
	return nil
}

func (s *Server) currentCatalog() *catalog {
	generation := s.api.Kinds().Generation() // first, so that a catalog is never older than it claims
	if c := s.catalog.Load(); c != nil && c.generation == generation {
		return c
	}
	c := &catalog{generation: generation}
	for _, k := range s.api.Kinds().All() {
		v := c.version(k.Version)
		if v == nil {
			v = &servedVersion{GroupVersion: k.Version, priority: priorityOf(k.Version)}
			v.discovery.Version, v.discovery.Freshness = v.Version, discoveryv2.DiscoveryFreshnessCurrent
			c.versions = append(c.versions, v)
		}
		v.kinds = append(v.kinds, k)
	}
	for _, v := range c.versions {
		slices.SortFunc(v.kinds, func(a, b *kinds.Kind) int { return cmp.Compare(a.Plural, b.Plural) })
		for _, k := range v.kinds {
			v.discovery.Resources = append(v.discovery.Resources, s.discoveryOf(k))
		}
	}
	c.sort()
	s.catalog.Store(c)
	return c
}

func (c *catalog) sort() {
	highest := map[string]int32{}
	for _, v := range c.versions {
		highest[v.Group] = max(highest[v.Group], v.priority.group)
	}
	slices.SortFunc(c.versions, func(a, b *servedVersion) int {
		if a.Group != b.Group {
			return cmp.Or(cmp.Compare(highest[b.Group], highest[a.Group]), cmp.Compare(a.Group, b.Group))
		}
		return cmp.Or(cmp.Compare(b.priority.version, a.priority.version), version.CompareKubeAwareVersionStrings(b.Version, a.Version))
	})
}

func (s *Server) discoveryOf(k *kinds.Kind) discoveryv2.APIResourceDiscovery {
	// A built-in kind names its group and version only if they are not its resource's.
	responseKind := func(body *kinds.Kind) *metav1.GroupVersionKind {
		if body.Version == k.Version && k.Custom == nil {
			return &metav1.GroupVersionKind{Kind: body.Kind}
		}
		return new(metav1.GroupVersionKind(body.GroupVersionKind()))
	}
	r := discoveryv2.APIResourceDiscovery{
		Resource: k.Plural, ResponseKind: responseKind(k), Scope: discoveryv2.ScopeCluster, SingularResource: k.Singular,
		Verbs: verbsOf(k), ShortNames: k.Short, Categories: k.Categories,
	}
	if k.Namespaced {
		r.Scope = discoveryv2.ScopeNamespace
	}
	for _, sub := range s.api.Subresources(k) {
		r.Subresources = append(r.Subresources, discoveryv2.APISubresourceDiscovery{Subresource: sub.Name, ResponseKind: responseKind(sub.Kind), Verbs: sub.Verbs})
	}
	for _, c := range connectorsOf(k) {
		r.Subresources = append(r.Subresources, discoveryv2.APISubresourceDiscovery{Subresource: c.name, ResponseKind: &metav1.GroupVersionKind{Kind: c.kind}, Verbs: c.verbs})
	}
	slices.SortFunc(r.Subresources, func(a, b discoveryv2.APISubresourceDiscovery) int { return cmp.Compare(a.Subresource, b.Subresource) })
	return r
}
