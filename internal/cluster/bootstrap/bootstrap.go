// Package bootstrap makes the objects that every cluster has, and puts them back if they go.
package bootstrap

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
)

const apiName = "kubernetes"

// Config describes the cluster.
type Config struct {
	Client        client.Client
	Log           *slog.Logger
	ServiceRanges []netip.Prefix
	// Endpoint is where pods reach the API. If it is unset or on loopback, they are not told.
	Endpoint netip.AddrPort
	// OtherEndpoints are those of the other servers. Pods are told of the ones with the same port and family.
	OtherEndpoints []netip.AddrPort
	// ClientCA and FrontProxyCA are PEM, for extension API servers to check their callers against.
	ClientCA, FrontProxyCA []byte
	FrontProxyName         string
}

// fixture is one object that should exist.
type fixture struct {
	resource client.Resource
	key      object.Key
	ensure   func(context.Context) error
}

// keep makes a fixture. mend, which may be nil, corrects an existing object and says if it had to.
func keep[T object.Object](c client.Typed[T], want T, mend func(have, want T) bool) fixture {
	key := object.KeyOf(want)
	return fixture{c.Resource, key, func(ctx context.Context) error {
		_, err := c.Modify(ctx, key, func(have T) bool { return mend != nil && mend(have, object.Copy(want)) })
		if apierrors.IsNotFound(err) {
			_, err = c.Create(ctx, object.Copy(want))
		}
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return fmt.Errorf("make %s %s: %w", c.Resource.Resource, key, err)
		}
		return nil
	}}
}

func ensureAll(ctx context.Context, fixtures []fixture) error {
	return controller.Each(fixtures, func(f fixture) error { return f.ensure(ctx) })
}

// Create makes what is missing. It takes two rounds, as some objects must exist before others can.
func Create(ctx context.Context, c Config) error {
	if err := ensureAll(ctx, c.foundations()); err != nil {
		return err
	}
	return controller.All(
		func() error { return ensureAll(ctx, c.dependents()) },
		func() error { return restampLeases(ctx, c.Client) },
	)
}

// Keep restores the objects of [Create] whenever they are deleted or edited, until ctx ends.
func Keep(ctx context.Context, c Config) error {
	fixtures := append(c.foundations(), c.dependents()...)
	loop := controller.NewLoop("bootstrap", c.Log, func(ctx context.Context, i int) (controller.Next, error) {
		return controller.Next{}, fixtures[i].ensure(ctx)
	})
	for i, f := range fixtures {
		err := c.Client.Watch(ctx, f.resource, object.Query{Namespace: f.key.Namespace, Name: f.key.Name}, func(_, _ object.Object) { loop.Wake(i) })
		if err != nil {
			return err
		}
	}
	return loop.Run(ctx)
}

func (c *Config) foundations() []fixture {
	var fixtures []fixture
	for _, name := range []string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic, corev1.NamespaceNodeLease} {
		fixtures = append(fixtures, keep(client.Namespaces(c.Client), &corev1.Namespace{Name: name}, nil))
	}
	priority := func(name string, value int32, where string) fixture {
		return keep(client.PriorityClasses(c.Client), &schedulingv1.PriorityClass{
			Name: name, Value: value, Description: "Used for system critical pods that must " + where,
		}, nil)
	}
	ranges := &networkingv1.ServiceCIDR{Name: apiName}
	for _, r := range c.ServiceRanges {
		ranges.Spec.CIDRs = append(ranges.Spec.CIDRs, r.String())
	}
	return append(fixtures,
		priority("system-node-critical", 2000001000, "not be moved from their current node."),
		priority("system-cluster-critical", 2000000000, "run in the cluster, but can be moved to another node if necessary."),
		keep(client.ServiceCIDRs(c.Client), ranges, func(have, want *networkingv1.ServiceCIDR) bool {
			// The API lets it grow to two families, and refuses any other change by name.
			return set(&have.Spec.CIDRs, want.Spec.CIDRs)
		}))
}

// set reports whether it had to change a field.
func set[V any](field *V, want V) bool {
	if equality.Semantic.DeepEqual(*field, want) {
		return false
	}
	*field = want
	return true
}

func (c *Config) dependents() []fixture {
	named := func(labels map[string]string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: apiName, Labels: labels}
	}
	address, port := c.Endpoint.Addr(), int32(c.Endpoint.Port())
	service := &corev1.Service{
		ObjectMeta: named(map[string]string{"component": "apiserver", "provider": "kubernetes"}),
		Spec: corev1.ServiceSpec{
			ClusterIP: c.ServiceRanges[0].Addr().Next().String(),
			Ports:     []corev1.ServicePort{{Name: "https", Protocol: corev1.ProtocolTCP, Port: 443, TargetPort: intstr.FromInt32(port)}},
		},
	}
	authentication := &corev1.ConfigMap{
		Namespace: metav1.NamespaceSystem, Name: "extension-apiserver-authentication",
		Data: map[string]string{
			"client-ca-file":                     string(c.ClientCA),
			"requestheader-client-ca-file":       string(c.FrontProxyCA),
			"requestheader-allowed-names":        fmt.Sprintf("[%q]", c.FrontProxyName),
			"requestheader-username-headers":     `["X-Remote-User"]`,
			"requestheader-uid-headers":          `["X-Remote-Uid"]`,
			"requestheader-group-headers":        `["X-Remote-Group"]`,
			"requestheader-extra-headers-prefix": `["X-Remote-Extra-"]`,
		},
	}
	fixtures := []fixture{
		keep(client.Services(c.Client), service, func(have, want *corev1.Service) bool { return set(&have.Spec.Ports, want.Spec.Ports) }),
		keep(client.ConfigMaps(c.Client), authentication, func(have, want *corev1.ConfigMap) bool { return set(&have.Data, want.Data) }),
	}
	if !address.IsGlobalUnicast() {
		return fixtures
	}

	type endpoints = corev1.Endpoints
	legacy := &endpoints{ObjectMeta: named(map[string]string{discoveryv1.LabelSkipMirror: "true"})}
	legacy.Subsets = append(legacy.Subsets, corev1.EndpointSubset{
		Ports: []corev1.EndpointPort{{Name: "https", Port: port, Protocol: corev1.ProtocolTCP}},
	})
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta:  named(map[string]string{discoveryv1.LabelServiceName: apiName}),
		AddressType: discoveryv1.AddressTypeIPv4,
		Ports:       []discoveryv1.EndpointPort{{Name: new("https"), Port: &port, Protocol: new(corev1.ProtocolTCP)}},
	}
	for _, e := range slices.SortedFunc(slices.Values(append([]netip.AddrPort{c.Endpoint}, c.OtherEndpoints...)), netip.AddrPort.Compare) {
		if ip := e.Addr(); e.Port() == c.Endpoint.Port() && ip.Is6() == address.Is6() && ip.IsGlobalUnicast() {
			legacy.Subsets[0].Addresses = append(legacy.Subsets[0].Addresses, corev1.EndpointAddress{IP: ip.String()})
			slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{ip.String()}, Conditions: discoveryv1.EndpointConditions{Ready: new(true)}})
		}
	}
	if address.Is6() {
		slice.AddressType = discoveryv1.AddressTypeIPv6
	}
	return append(fixtures,
		keep(client.Endpoints(c.Client), legacy, func(have, want *endpoints) bool { return set(&have.Subsets, want.Subsets) }),
		keep(client.EndpointSlices(c.Client), slice, func(have, want *discoveryv1.EndpointSlice) bool {
			moved := set(&have.Endpoints, want.Endpoints)
			return set(&have.Ports, want.Ports) || moved
		}))
}

// restampLeases makes up for the renewals that never reached the disk, so that no node seems to have
// been silent since the last that did.
func restampLeases(ctx context.Context, c client.Client) error {
	leases, err := client.Leases(c).List(ctx, object.Query{Namespace: corev1.NamespaceNodeLease})
	if err != nil {
		return err
	}
	return controller.Each(leases, func(lease *coordinationv1.Lease) error {
		_, err := client.Leases(c).Modify(ctx, object.KeyOf(lease), func(lease *coordinationv1.Lease) bool {
			lease.Spec.RenewTime = new(metav1.NowMicro())
			return true
		})
		if apierrors.IsServiceUnavailable(err) { // a full disk must not keep the server from starting
			return nil
		}
		return client.IgnoreNotFound(err)
	})
}
