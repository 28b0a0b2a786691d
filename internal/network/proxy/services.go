//go:build linux

package proxy

import (
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/network/catalog"
	"github.com/proa-project/proa/internal/network/nft"
	"github.com/proa-project/proa/internal/object"
)

// otherProxyLabel marks a Service that another proxy implements.
const otherProxyLabel = "service.kubernetes.io/service-proxy-name"

// Place is where the proxy runs.
type Place struct {
	Node, Zone string
}

// Services keeps a router in step with a catalog.
type Services struct {
	catalog *catalog.Catalog
	router  *Router
	health  *health
	place   atomic.Pointer[Place]
}

// NewServices subscribes to the catalog.
func NewServices(c *catalog.Catalog, router *Router, place Place, log *slog.Logger) *Services {
	s := &Services{catalog: c, router: router, health: newHealth(log)}
	s.place.Store(&place)
	c.Subscribe(func(key object.Key, _, after catalog.Entry) { s.update(key, after) })
	return s
}

// SetZone tells the proxy which zone its node is in.
func (s *Services) SetZone(zone string) {
	place := *s.place.Load()
	if place.Zone != zone {
		place.Zone = zone
		s.place.Store(&place)
		s.catalog.Each(s.update)
	}
}

// Close stops answering health checks.
func (s *Services) Close() { s.health.close() }

func (s *Services) update(key object.Key, entry catalog.Entry) {
	if entry.Service != nil {
		if _, theirs := entry.Service.Labels[otherProxyLabel]; theirs {
			entry = catalog.Entry{}
		}
	}
	place := *s.place.Load()
	s.router.Set("service "+key.String(), decide(entry, place))
	s.health.update(key, entry, place)
}

// decide returns what a Service needs of the node at place.
func decide(entry catalog.Entry, place Place) Wish {
	wish := Wish{Closed: entry.ClusterIPs()}
	for _, clusterIP := range wish.Closed {
		var endpoints []catalog.Endpoint
		for e := range entry.Endpoints() {
			if e.Addr.Is4() == clusterIP.Is4() {
				endpoints = append(endpoints, e)
				if e.NodeName == nil || place.holds(e) {
					wish.Local = append(wish.Local, e.Addr)
				}
			}
		}
		for i := range entry.Service.Spec.Ports {
			wish.Claims = append(wish.Claims, place.claims(entry.Service, &entry.Service.Spec.Ports[i], clusterIP, endpoints)...)
		}
	}
	return wish
}

func (p Place) holds(e catalog.Endpoint) bool { return ptr.Deref(e.NodeName, "") == p.Node }

// claims returns the frontends of one port of a Service, in the family of clusterIP.
func (p Place) claims(service *corev1.Service, port *corev1.ServicePort, clusterIP netip.Addr, endpoints []catalog.Endpoint) []Claim {
	spec := &service.Spec
	endpoints = catalog.Where(endpoints, func(e catalog.Endpoint) bool { _, ok := e.Target(port); return ok })
	anywhere := targets(p.nearest(catalog.Usable(endpoints)), port)
	here := Route{Endpoints: targets(catalog.Usable(catalog.Where(endpoints, p.holds)), port), Masquerade: Never, Silent: len(anywhere) > 0}

	internal := Claim{
		Frontend:  Frontend{clusterIP, nft.ProtocolNumber(port.Protocol), uint16(port.Port)},
		Endpoints: anywhere, Masquerade: UnlessPods,
		Rank: Allocated, Since: service.CreationTimestamp.Time,
	}
	if spec.SessionAffinity == corev1.ServiceAffinityClientIP {
		seconds := corev1.DefaultClientIPServiceAffinitySeconds
		if c := spec.SessionAffinityConfig; c != nil && c.ClientIP != nil {
			seconds = ptr.Deref(c.ClientIP.TimeoutSeconds, seconds)
		}
		internal.Affinity, internal.AffinityKey = time.Duration(seconds)*time.Second, string(service.UID)+"/"+port.Name
	}
	external := internal
	if spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal {
		external.Outside = &here
	} else {
		external.Masquerade = Always
	}
	if ptr.Deref(spec.InternalTrafficPolicy, "") == corev1.ServiceInternalTrafficPolicyLocal {
		internal.Endpoints, internal.Silent = here.Endpoints, here.Silent
	}

	claims := []Claim{internal}
	if port.NodePort != 0 {
		nodePort := external
		nodePort.Addr, nodePort.Port = nft.FamilyOf(clusterIP).Unspecified(), uint16(port.NodePort)
		claims = append(claims, nodePort)
	}
	external.Rank = External
	expose := func(texts ...string) {
		for _, addr := range catalog.ParseAddrs(texts...) {
			if addr.Is4() == clusterIP.Is4() && addr.IsGlobalUnicast() {
				external.Addr = addr
				claims = append(claims, external)
			}
		}
	}
	expose(spec.ExternalIPs...)
	if spec.Type == corev1.ServiceTypeLoadBalancer {
		external.Sources = sourceRanges(service)
		for _, ingress := range service.Status.LoadBalancer.Ingress {
			if ptr.Deref(ingress.IPMode, corev1.LoadBalancerIPModeVIP) == corev1.LoadBalancerIPModeVIP {
				expose(ingress.IP)
			}
		}
	}
	return claims
}

func sourceRanges(service *corev1.Service) []netip.Prefix {
	texts := service.Spec.LoadBalancerSourceRanges
	if annotation := strings.TrimSpace(service.Annotations[corev1.AnnotationLoadBalancerSourceRangesKey]); len(texts) == 0 && annotation != "" {
		texts = strings.Split(annotation, ",")
	}
	var ranges []netip.Prefix
	for _, text := range texts {
		p, err := netip.ParsePrefix(strings.TrimSpace(text))
		if err != nil {
			p = netip.PrefixFrom(netip.IPv4Unspecified(), 32) // admits nobody, but keeps the list a restriction
		}
		ranges = append(ranges, p)
	}
	return ranges
}

// nearest follows the endpoints' hints for this node, or else its zone, if all are ready and have them.
func (p Place) nearest(endpoints []catalog.Endpoint) []catalog.Endpoint {
	var forNode, forZone []catalog.Endpoint
	byNode, byZone := true, true
	for _, e := range endpoints {
		if e.Hints == nil || !e.Ready() {
			return endpoints
		}
		byNode, byZone = byNode && len(e.Hints.ForNodes) > 0, byZone && len(e.Hints.ForZones) > 0
		if slices.Contains(e.Hints.ForNodes, discoveryv1.ForNode{Name: p.Node}) {
			forNode = append(forNode, e)
		}
		if slices.Contains(e.Hints.ForZones, discoveryv1.ForZone{Name: p.Zone}) {
			forZone = append(forZone, e)
		}
	}
	switch {
	case byNode && len(forNode) > 0:
		return forNode
	case byZone && len(forZone) > 0:
		return forZone
	}
	return endpoints
}

func targets(endpoints []catalog.Endpoint, port *corev1.ServicePort) []netip.AddrPort {
	all := make([]netip.AddrPort, len(endpoints))
	for i, e := range endpoints {
		all[i], _ = e.Target(port)
	}
	return all
}
