// Package catalog joins each Service with its EndpointSlices, once for the proxy, DNS and ingress.
//
// An entry never changes once it has been handed out. Subscribers hear of changes in order, one at
// a time.
package catalog

import (
	"context"
	"iter"
	"net/netip"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
)

// Entry is a Service with its slices. Service is nil if there is none of that name.
type Entry struct {
	Service *corev1.Service
	Slices  []*discoveryv1.EndpointSlice
}

// Read returns a Service's entry, for a caller that keeps no catalog.
func Read(ctx context.Context, api client.Client, s *corev1.Service) (Entry, error) {
	selector := labels.SelectorFromValidatedSet(labels.Set{discoveryv1.LabelServiceName: s.Name})
	all, err := client.EndpointSlices(api).List(ctx, object.Query{Namespace: s.Namespace, Labels: selector})
	return Entry{s, all}, err
}

// Catalog is safe for concurrent use.
type Catalog struct {
	subscribers []func(key object.Key, before, after Entry)
	writing     sync.Mutex // held from a change until subscribers have heard of it

	mu       sync.RWMutex
	entries  map[object.Key]Entry
	services map[string]int // by namespace
}

// New returns an empty catalog.
func New() *Catalog {
	return &Catalog{entries: map[object.Key]Entry{}, services: map[string]int{}}
}

// Subscribe must be called before Follow.
func (c *Catalog) Subscribe(changed func(key object.Key, before, after Entry)) {
	c.subscribers = append(c.subscribers, changed)
}

// Follow fills the catalog and returns, then keeps it current until ctx ends.
func (c *Catalog) Follow(ctx context.Context, api client.Client) error {
	// Slices come first, so that subscribers hear of each Service once, complete.
	err := client.EndpointSlices(api).Watch(ctx, object.Query{}, func(before, after *discoveryv1.EndpointSlice) {
		if before != nil && (after == nil || ServiceOf(before) != ServiceOf(after)) {
			c.edit(ServiceOf(before), func(e *Entry) { e.Slices = without(e.Slices, before.Name) })
		}
		if after != nil {
			c.edit(ServiceOf(after), func(e *Entry) { e.Slices = append(without(e.Slices, after.Name), after) })
		}
	})
	if err != nil {
		return err
	}
	return client.Services(api).Watch(ctx, object.Query{}, func(before, after *corev1.Service) {
		if after != nil {
			before = after
		}
		c.edit(object.KeyOf(before), func(e *Entry) { e.Service = after })
	})
}

// ServiceOf names the Service that a slice is for.
func ServiceOf(s *discoveryv1.EndpointSlice) object.Key {
	return object.Key{Namespace: s.Namespace, Name: s.Labels[discoveryv1.LabelServiceName]}
}

func without(all []*discoveryv1.EndpointSlice, name string) []*discoveryv1.EndpointSlice {
	return slices.DeleteFunc(slices.Clone(all), func(s *discoveryv1.EndpointSlice) bool { return s.Name == name })
}

func (c *Catalog) edit(key object.Key, edit func(*Entry)) {
	c.writing.Lock()
	defer c.writing.Unlock()
	c.mu.Lock()
	before := c.entries[key]
	after := before
	edit(&after)
	if after.Service == nil && len(after.Slices) == 0 {
		delete(c.entries, key)
	} else {
		c.entries[key] = after
	}
	if after.Service != nil {
		c.services[key.Namespace]++
	}
	if before.Service != nil {
		if c.services[key.Namespace]--; c.services[key.Namespace] == 0 {
			delete(c.services, key.Namespace)
		}
	}
	c.mu.Unlock()
	if before.Service != nil || after.Service != nil {
		for _, changed := range c.subscribers {
			changed(key, before, after)
		}
	}
}

// Each visits every Service, while nothing changes.
func (c *Catalog) Each(visit func(object.Key, Entry)) {
	c.writing.Lock()
	defer c.writing.Unlock()
	for key, e := range c.entries {
		if e.Service != nil {
			visit(key, e)
		}
	}
}

// Get returns the entry for a Service.
func (c *Catalog) Get(key object.Key) Entry {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.entries[key]
}

// HasServices reports whether any Service is in the namespace.
func (c *Catalog) HasServices(namespace string) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.services[namespace] > 0
}

// ClusterIPs returns the Service's own addresses: none if it is headless or an ExternalName.
func (e Entry) ClusterIPs() []netip.Addr {
	if e.Service == nil {
		return nil
	}
	return ParseAddrs(e.Service.Spec.ClusterIPs...)
}

// ParseAddrs returns those of the texts that are IP addresses.
func ParseAddrs(texts ...string) []netip.Addr {
	addrs := make([]netip.Addr, 0, len(texts))
	for _, text := range texts {
		if addr, err := netip.ParseAddr(text); err == nil {
			addrs = append(addrs, addr.Unmap().WithZone(""))
		}
	}
	return addrs
}

// Endpoint is one address behind a Service.
type Endpoint struct {
	*discoveryv1.Endpoint
	Addr  netip.Addr
	Ports []discoveryv1.EndpointPort
}

// Ready reports whether the endpoint wants new connections.
func (e Endpoint) Ready() bool { return ptr.Deref(e.Conditions.Ready, true) }

// Draining reports whether the endpoint is on its way out, but still serves.
func (e Endpoint) Draining() bool {
	return ptr.Deref(e.Conditions.Serving, true) && ptr.Deref(e.Conditions.Terminating, false)
}

// Target returns where the endpoint serves a port of its Service.
func (e Endpoint) Target(port *corev1.ServicePort) (netip.AddrPort, bool) {
	for _, p := range e.Ports {
		if p.Port != nil && ptr.Deref(p.Name, "") == port.Name && ptr.Deref(p.Protocol, corev1.ProtocolTCP) == port.Protocol {
			return netip.AddrPortFrom(e.Addr, uint16(*p.Port)), true
		}
	}
	return netip.AddrPort{}, false
}

// Endpoints yields every endpoint that has an IP address. One that is moving between slices comes twice.
func (e Entry) Endpoints() iter.Seq[Endpoint] {
	return func(yield func(Endpoint) bool) {
		for _, slice := range e.Slices {
			if _, marked := slice.Labels[corev1.IsHeadlessService]; marked && e.Service != nil && e.Service.Spec.ClusterIP != corev1.ClusterIPNone {
				continue // the label tells proxies to pass it over
			}
			for i := range slice.Endpoints {
				endpoint := &slice.Endpoints[i]
				if len(endpoint.Addresses) == 0 {
					continue
				}
				addr, err := netip.ParseAddr(endpoint.Addresses[0])
				if err == nil && !yield(Endpoint{endpoint, addr.Unmap().WithZone(""), slice.Ports}) {
					return
				}
			}
		}
	}
}

// Usable returns the ready endpoints, or failing any those that are draining.
func Usable(endpoints []Endpoint) []Endpoint {
	if ready := Where(endpoints, Endpoint.Ready); len(ready) > 0 {
		return ready
	}
	return Where(endpoints, Endpoint.Draining)
}

// Where returns the endpoints that pass a test.
func Where(endpoints []Endpoint, test func(Endpoint) bool) []Endpoint {
	return slices.DeleteFunc(slices.Clone(endpoints), func(e Endpoint) bool { return !test(e) })
}
