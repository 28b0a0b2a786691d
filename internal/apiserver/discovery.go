package apiserver

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"

	discoveryv2 "k8s.io/api/apidiscovery/v2"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/proa-project/proa/internal/kinds"
)

const discoveryVersion = "apidiscovery.k8s.io/v2"

// serveDiscovery serves /api or /apis, or the group or version beneath it that rest names.
func (x *exchange) serveDiscovery(core bool, rest string) error {
	if err := x.negotiate(func(f format) bool {
		return f.view == "" || rest == "" && f.view == viewDiscovery && f.viewVersion == discoveryVersion
	}); err != nil {
		return err
	}
	c := x.currentCatalog()
	if x.format.view != "" {
		return x.serveAggregatedDiscovery(c.groups(core))
	}
	gv := schema.GroupVersion{Version: rest}
	if !core {
		gv.Group, gv.Version, _ = strings.Cut(rest, "/")
	}
	switch {
	case gv.Version != "":
		if v := c.version(gv); v != nil {
			return x.replyValue(http.StatusOK, v.resourceList())
		}
	case core:
		return x.replyValue(http.StatusOK, &metav1.APIVersions{
			TypeMeta: discoveryType("APIVersions"), Versions: []string{"v1"},
			ServerAddressByClientCIDRs: []metav1.ServerAddressByClientCIDR{{ClientCIDR: "0.0.0.0/0", ServerAddress: cmp.Or(x.config.Address, x.r.Host)}},
		})
	default:
		list := &metav1.APIGroupList{TypeMeta: discoveryType("APIGroupList")}
		for _, g := range c.groups(false) {
			group := legacyGroup(&g)
			if group.Name == gv.Group {
				group.TypeMeta = discoveryType("APIGroup")
				return x.replyValue(http.StatusOK, &group)
			}
			list.Groups = append(list.Groups, group)
		}
		if gv.Group == "" {
			return x.replyValue(http.StatusOK, list)
		}
	}
	return errNoPage
}

func discoveryType(kind string) metav1.TypeMeta { return metav1.TypeMeta{Kind: kind, APIVersion: "v1"} }

// groups returns the core group alone, or all the others.
func (c *catalog) groups(core bool) (groups []discoveryv2.APIGroupDiscovery) {
	for _, v := range c.versions {
		if (v.group() == "") != core {
			continue
		}
		if len(groups) == 0 || groups[len(groups)-1].Name != v.group() {
			groups = append(groups, discoveryv2.APIGroupDiscovery{Name: v.group()})
		}
		last := &groups[len(groups)-1]
		last.Versions = append(last.Versions, v.discovery)
	}
	return groups
}

func (x *exchange) serveAggregatedDiscovery(groups []discoveryv2.APIGroupDiscovery) error {
	e, err := x.format.encodeValue(&discoveryv2.APIGroupDiscoveryList{
		Kind: viewDiscovery, APIVersion: discoveryVersion, Items: groups,
	})
	if err != nil {
		return err
	}
	x.Header().Set("Cache-Control", "public")
	if x.unchanged(hashOf(e.data)) {
		return nil
	}
	b := x.newFormattedBody(http.StatusOK)
	b.contentType += ";g=apidiscovery.k8s.io;v=v2;as=" + viewDiscovery
	b.addEncoded(x.format.encoding, e)
	return b.close(nil)
}

func hashOf(data []byte) string { return fmt.Sprintf("%X", sha256.Sum256(data)) }

// unchanged tags an answer, and sends it without a body if the client has that already.
func (x *exchange) unchanged(hash string) bool {
	tag := `"` + hash + `"`
	x.Header().Set("Etag", tag)
	x.Header().Add("Vary", "Accept")
	if x.header("If-None-Match") != tag {
		return false
	}
	x.WriteHeader(http.StatusNotModified)
	return true
}

func legacyGroup(g *discoveryv2.APIGroupDiscovery) metav1.APIGroup {
	group := metav1.APIGroup{Name: g.Name}
	for _, v := range g.Versions {
		group.Versions = append(group.Versions, metav1.GroupVersionForDiscovery{GroupVersion: g.Name + "/" + v.Version, Version: v.Version})
	}
	group.PreferredVersion = group.Versions[0]
	return group
}

func (v *servedVersion) resourceList() *metav1.APIResourceList {
	list := &metav1.APIResourceList{TypeMeta: discoveryType("APIResourceList"), GroupVersion: v.String()}
	add := func(r metav1.APIResource, kind *metav1.GroupVersionKind) {
		if r.Kind = kind.Kind; kind.Group != v.group() || kind.Version != v.Version {
			r.Group, r.Version = kind.Group, kind.Version
		}
		list.APIResources = append(list.APIResources, r)
	}
	hashes := map[string]string{}
	for _, r := range v.Resources {
		if r.Stored() {
			hashes[r.Plural] = storageVersionHash(r.Kind)
		}
	}
	for _, r := range v.discovery.Resources {
		namespaced := r.Scope == discoveryv2.ScopeNamespace
		add(metav1.APIResource{
			Name: r.Resource, SingularName: r.SingularResource, Namespaced: namespaced, Verbs: r.Verbs, ShortNames: r.ShortNames, Categories: r.Categories,
			StorageVersionHash: hashes[r.Resource],
		}, r.ResponseKind)
		for _, sub := range r.Subresources {
			add(metav1.APIResource{Name: r.Resource + "/" + sub.Subresource, Namespaced: namespaced, Verbs: sub.Verbs}, sub.ResponseKind)
		}
	}
	return list
}

// storageVersionHash changes with the version that objects are stored in, which is how a migrator knows to rewrite them.
func storageVersionHash(k *kinds.Kind) string {
	stored := k.GroupVersionKind()
	if k.Custom != nil {
		stored.Version, _ = apihelpers.GetCRDStorageVersion(k.Custom.Definition) // validation demands one
	} else if k.Storage != nil {
		all := kinds.BuiltIn()
		stored = all[slices.IndexFunc(all, func(o *kinds.Kind) bool { return o.Storage == nil && o.StoredAs() == k.StoredAs() })].GroupVersionKind()
	}
	sum := sha256.Sum256([]byte(stored.Group + "/" + stored.Version + "/" + stored.Kind))
	return base64.StdEncoding.EncodeToString(sum[:8])
}

func (x *exchange) serveIndex() error {
	paths := []string{
		"/.well-known/openid-configuration", "/api", "/apis", "/apis/", "/healthz", "/livez", "/metrics", "/metrics/slis",
		"/openapi/v2", "/openapi/v3", "/openid/v1/jwks", "/readyz", "/version",
	}
	for _, v := range x.currentCatalog().versions {
		if paths = append(paths, "/"+v.Path()); v.group() != "" {
			paths = append(paths, "/apis/"+v.group())
		}
	}
	slices.Sort(paths)
	return x.replyJSON(&metav1.RootPaths{Paths: slices.Compact(paths)})
}
