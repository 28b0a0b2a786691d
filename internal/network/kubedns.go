package network

import (
	"context"
	"log/slog"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
)

const (
	dnsService = "kube-dns"
	// maxSliceEndpoints is what the API lets one slice hold.
	maxSliceEndpoints = 1000
)

// publishDNS keeps the Service kube-dns, with the nodes as its endpoints, until ctx ends. Pods do not
// depend on it, as each node answers its own, but programs look it up to find the name server.
func publishDNS(ctx context.Context, c client.Client, address netip.Addr, log *slog.Logger) error {
	key := object.Key{Namespace: metav1.NamespaceSystem, Name: dnsService}
	services, slices := client.Services(c), client.EndpointSlices(c)
	loop := controller.NewLoop(dnsService, log, func(ctx context.Context, key object.Key) (controller.Next, error) {
		service, err := services.Find(ctx, key)
		if service == nil && err == nil {
			service, err = services.Create(ctx, newDNSService(address))
		}
		if err != nil {
			return controller.Next{}, err
		}
		nodes, err := client.Nodes(c).List(ctx, object.Query{})
		if err != nil {
			return controller.Next{}, err
		}
		want := newDNSSlice(service, address, nodes)
		have, err := slices.Find(ctx, key)
		switch {
		case err != nil, have == nil && len(want.Endpoints) == 0:
		case have == nil:
			_, err = slices.Create(ctx, want)
		case !equality.Semantic.DeepEqual(have.Endpoints, want.Endpoints) || !metav1.IsControlledBy(have, service):
			err = controller.Update(ctx, slices, have, func(s *discoveryv1.EndpointSlice) {
				s.Endpoints, s.OwnerReferences = want.Endpoints, want.OwnerReferences
			})
		}
		return controller.Next{Examined: len(nodes)}, err
	})
	loop.Wake(key)
	named := object.Query{Namespace: key.Namespace, Name: key.Name}
	return loop.Run(ctx,
		controller.OnQuery(services, named, func(_, _ *corev1.Service) { loop.Wake(key) }),
		controller.OnQuery(slices, named, func(_, _ *discoveryv1.EndpointSlice) { loop.Wake(key) }),
		onUsableNodes(c, func() { loop.Wake(key) }))
}

func newDNSService(address netip.Addr) *corev1.Service {
	return &corev1.Service{
		Namespace: metav1.NamespaceSystem, Name: dnsService,
		Labels: map[string]string{"k8s-app": dnsService, "kubernetes.io/cluster-service": "true", "kubernetes.io/name": "KubeDNS"},
		Spec: corev1.ServiceSpec{ClusterIP: address.String(), Ports: []corev1.ServicePort{
			{Name: "dns", Protocol: corev1.ProtocolUDP, Port: 53, TargetPort: intstr.FromInt32(DNSPort)},
			{Name: "dns-tcp", Protocol: corev1.ProtocolTCP, Port: 53, TargetPort: intstr.FromInt32(DNSPort)},
		}},
	}
}

func newDNSSlice(service *corev1.Service, address netip.Addr, nodes []*corev1.Node) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{
		Namespace: service.Namespace, Name: service.Name, OwnerReferences: []metav1.OwnerReference{controller.Reference(service)},
		Labels:      map[string]string{discoveryv1.LabelServiceName: service.Name, discoveryv1.LabelManagedBy: "proa", "k8s-app": dnsService},
		AddressType: discoveryv1.AddressTypeIPv6,
	}
	if address.Is4() {
		slice.AddressType = discoveryv1.AddressTypeIPv4
	}
	for _, p := range newDNSService(address).Spec.Ports {
		slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: &p.Name, Protocol: &p.Protocol, Port: &p.TargetPort.IntVal})
	}
	for _, node := range nodes {
		if addr := addressOf(node, corev1.NodeInternalIP, address.Is4()); addr.IsValid() && usable(node) && len(slice.Endpoints) < maxSliceEndpoints {
			slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
				Addresses: []string{addr.String()}, NodeName: new(node.Name), Conditions: discoveryv1.EndpointConditions{Ready: new(true)},
			})
		}
	}
	return slice
}
