package ingress

import (
	"cmp"
	"path"
	"slices"
	"strings"
	"sync"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
)

// routes is what all the Ingresses say. Where two say the same, the older holds.
type routes struct {
	// Both are by host, which may be a wildcard, or empty for any.
	paths   map[string][]route // best match first
	secrets map[string]object.Key
	// parsed holds a *certificate for each Secret that has been used.
	parsed sync.Map
}

type route struct {
	path      string
	exact     bool
	fallback  bool // a default backend
	namespace string
	service   *networkingv1.IngressServiceBackend // nil for a backend that is not a Service
}

func newRoutes(ingresses []*networkingv1.Ingress) *routes {
	r := &routes{paths: map[string][]route{}, secrets: map[string]object.Key{}}
	for _, i := range slices.SortedFunc(slices.Values(ingresses), controller.Oldest) {
		r.addPaths(i)
		for _, t := range i.Spec.TLS {
			hosts := t.Hosts
			if len(hosts) == 0 {
				hosts = hostsOf(i)
			}
			for _, host := range hosts {
				if _, taken := r.secrets[host]; !taken && t.SecretName != "" {
					r.secrets[host] = object.Key{Namespace: i.Namespace, Name: t.SecretName}
				}
			}
		}
	}
	rank := func(r route) int { return slices.Index([]bool{r.exact, !r.fallback, true}, true) }
	for _, list := range r.paths {
		slices.SortStableFunc(list, func(a, b route) int { return cmp.Or(rank(a)-rank(b), len(b.path)-len(a.path)) })
	}
	return r
}

// hostsOf returns the hosts of an Ingress's rules. With no rules, it is for any host.
func hostsOf(i *networkingv1.Ingress) []string {
	hosts := make([]string, max(len(i.Spec.Rules), 1))
	for n, rule := range i.Spec.Rules {
		hosts[n] = rule.Host
	}
	return hosts
}

func (r *routes) addPaths(i *networkingv1.Ingress) {
	for _, rule := range i.Spec.Rules {
		for _, p := range ptr.Deref(rule.HTTP, networkingv1.HTTPIngressRuleValue{}).Paths {
			next := route{path: p.Path, exact: ptr.Deref(p.PathType, "") == networkingv1.PathTypeExact, namespace: i.Namespace, service: p.Backend.Service}
			if !next.exact {
				next.path = strings.TrimRight(p.Path, "/")
			}
			r.paths[rule.Host] = append(r.paths[rule.Host], next)
		}
	}
	if backend := i.Spec.DefaultBackend; backend != nil {
		for _, host := range append(hostsOf(i), "") {
			r.paths[host] = append(r.paths[host], route{fallback: true, namespace: i.Namespace, service: backend.Service})
		}
	}
}

// patterns returns the hosts under which a name may be listed, the most particular first.
func patterns(name string) [3]string {
	name = strings.TrimSuffix(strings.ToLower(name), ".")
	_, parent, _ := strings.Cut(name, ".")
	return [3]string{name, "*." + parent, ""}
}

// match returns the route for a request, or nil. It reads dot segments as a backend would.
func (r *routes) match(host, requested string) *route {
	clean := path.Clean("/" + requested)
	if clean != "/" && strings.HasSuffix(requested, "/") {
		clean += "/"
	}
	for _, pattern := range patterns(host) {
		for i, candidate := range r.paths[pattern] {
			if rest, ok := strings.CutPrefix(clean, candidate.path); ok && (rest == "" || rest[0] == '/' && !candidate.exact) {
				return &r.paths[pattern][i]
			}
		}
	}
	return nil
}
