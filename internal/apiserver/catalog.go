package apiserver

import (
	"cmp"
	"net/http"
	"slices"

	discoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"

	"github.com/proa-project/proa/internal/apiserver/aggregator"
	"github.com/proa-project/proa/internal/apiserver/openapi"
	"github.com/proa-project/proa/internal/kinds"
)

// builtInPriorities are Kubernetes' own.
func builtInPriorities() map[schema.GroupVersion]aggregator.Priority {
	groups := map[string]int32{
		"": 18000, "apiregistration.k8s.io": 18000, "apps": 17800, "events.k8s.io": 17750, "authentication.k8s.io": 17700,
		"authorization.k8s.io": 17600, "autoscaling": 17500, "batch": 17400, "certificates.k8s.io": 17300, "networking.k8s.io": 17200,
		"policy": 17100, "rbac.authorization.k8s.io": 17000, "storage.k8s.io": 16800, "admissionregistration.k8s.io": 16700,
		"apiextensions.k8s.io": 16700, "scheduling.k8s.io": 16600, "coordination.k8s.io": 16500, "node.k8s.io": 16300,
		"discovery.k8s.io": 16200, "resource.k8s.io": 16200, "flowcontrol.apiserver.k8s.io": 16100, "storagemigration.k8s.io": 15800,
	}
	versions := map[string]int32{"v1": 1, "autoscaling/v2": 30, "resource.k8s.io/v1": 21, "flowcontrol.apiserver.k8s.io/v1": 21}
	priorities := map[schema.GroupVersion]aggregator.Priority{}
	for _, k := range kinds.BuiltIn() {
		priorities[k.Version] = aggregator.Priority{Group: groups[k.Version.Group], Version: cmp.Or(versions[k.Version.String()], 15)}
	}
	return priorities
}

// catalog is all that is being served at one moment, in the order of discovery. It never changes.
type catalog struct {
	generation uint64
	remotes    *aggregator.Remotes
	versions   []*servedVersion
}

// servedVersion is served from the store, unless it has a remote or a handler.
type servedVersion struct {
	openapi.Group
	priority  aggregator.Priority
	discovery discoveryv2.APIVersionDiscovery
	remote    *aggregator.Remote
	handler   http.Handler
}

func (v *servedVersion) group() string { return v.GroupVersion.Group }

func (c *catalog) find(is func(*servedVersion) bool) *servedVersion {
	if i := slices.IndexFunc(c.versions, is); i >= 0 {
		return c.versions[i]
	}
	return nil
}

func (c *catalog) version(gv schema.GroupVersion) *servedVersion {
	return c.find(func(v *servedVersion) bool { return v.GroupVersion == gv })
}

// at finds a version by its path.
func (c *catalog) at(path string) *servedVersion {
	return c.find(func(v *servedVersion) bool { return v.Path() == path })
}

func (c *catalog) add(gv schema.GroupVersion, priority aggregator.Priority) *servedVersion {
	v := &servedVersion{GroupVersion: gv, priority: priority}
	v.discovery.Version, v.discovery.Freshness = gv.Version, discoveryv2.DiscoveryFreshnessCurrent
	c.versions = append(c.versions, v)
	return v
}

// currentCatalog gives a version to the first that claims it: an APIService, the kinds, a [LocalAPI].
func (s *Server) currentCatalog() *catalog {
	generation, remotes := s.api.Kinds().Generation(), s.aggregator.Remotes() // first, so that a catalog is never older than it claims
	if c := s.catalog.Load(); c != nil && c.generation == generation && c.remotes == remotes {
		return c
	}
	c := &catalog{generation: generation, remotes: remotes}
	for gv, remote := range *remotes {
		v := c.add(gv, remote.Priority)
		if v.remote, v.discovery.Resources = remote, remote.Resources; !remote.Available {
			v.discovery.Freshness = discoveryv2.DiscoveryFreshnessStale
		}
	}
	for _, k := range slices.SortedFunc(slices.Values(s.api.Kinds().All()), func(a, b *kinds.Kind) int { return cmp.Compare(a.Plural, b.Plural) }) {
		v := c.version(k.Version)
		if v == nil {
			v = c.add(k.Version, cmp.Or(s.aggregator.BuiltIn[k.Version], aggregator.CustomPriority()))
		}
		if v.remote == nil {
			r := s.describeKind(k)
			v.Resources, v.discovery.Resources = append(v.Resources, r), append(v.discovery.Resources, discoveryOf(r))
		}
	}
	for _, local := range s.localAPIs {
		if c.version(local.Version) == nil {
			v := c.add(local.Version, aggregator.Priority{Group: 100, Version: 100})
			v.handler, v.discovery.Resources = local.Handler, local.discovery
		}
	}
	c.sort()
	s.catalog.Store(c)
	s.documents.forget(c)
	return c
}

func (c *catalog) sort() {
	highest := map[string]int32{}
	for _, v := range c.versions {
		highest[v.group()] = max(highest[v.group()], v.priority.Group)
	}
	slices.SortFunc(c.versions, func(a, b *servedVersion) int {
		if a.group() != b.group() {
			return cmp.Or(cmp.Compare(highest[b.group()], highest[a.group()]), cmp.Compare(a.group(), b.group()))
		}
		return cmp.Or(cmp.Compare(b.priority.Version, a.priority.Version), version.CompareKubeAwareVersionStrings(b.Version, a.Version))
	})
}

func (s *Server) describeKind(k *kinds.Kind) openapi.Resource {
	r := openapi.Resource{Kind: k, Verbs: verbsOf(k)}
	for _, sub := range s.api.Subresources(k) {
		r.Subresources = append(r.Subresources, openapi.Subresource{Name: sub.Name, Verbs: sub.Verbs, Body: sub.Kind})
	}
	for _, c := range connectorsOf(k) {
		r.Subresources = append(r.Subresources, openapi.Subresource{Name: c.name, Verbs: c.verbs, Options: c.options})
	}
	slices.SortFunc(r.Subresources, func(a, b openapi.Subresource) int { return cmp.Compare(a.Name, b.Name) })
	return r
}

func discoveryOf(r openapi.Resource) discoveryv2.APIResourceDiscovery {
	// A built-in kind names its group and version only if they are not its resource's.
	responseKind := func(body *kinds.Names) *metav1.GroupVersionKind {
		if body.Version == r.Version && r.Custom == nil {
			return &metav1.GroupVersionKind{Kind: body.Kind}
		}
		return new(metav1.GroupVersionKind(body.GroupVersionKind()))
	}
	d := discoveryv2.APIResourceDiscovery{
		Resource: r.Plural, ResponseKind: responseKind(&r.Names), Scope: discoveryv2.ScopeCluster, SingularResource: r.Singular,
		Verbs: r.Verbs, ShortNames: r.Short, Categories: r.Categories,
	}
	if r.Namespaced {
		d.Scope = discoveryv2.ScopeNamespace
	}
	for _, sub := range r.Subresources {
		d.Subresources = append(d.Subresources, discoveryv2.APISubresourceDiscovery{Subresource: sub.Name, ResponseKind: responseKind(sub.NamesIn(r.Kind)), Verbs: sub.Verbs})
	}
	return d
}
