package network

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/network/catalog"
	"github.com/proa-project/proa/internal/object"
)

// nodePort is a port on the nodes' own addresses.
type nodePort struct {
	protocol corev1.Protocol
	number   int32
}

// balance gives LoadBalancer Services the nodes' addresses, where each node's proxy then serves
// them, until ctx ends. They compete for ports, so all are decided at once.
func balance(ctx context.Context, c client.Client, log *slog.Logger) error {
	loop := controller.NewLoop("load balancer", log, func(ctx context.Context, _ struct{}) (controller.Next, error) {
		return syncBalancers(ctx, c)
	})
	wake := func() { loop.Wake(struct{}{}) }
	return loop.Run(ctx,
		controller.OnQuery(client.Services(c), object.Query{Filter: balanced}, func(_, _ *corev1.Service) { wake() }),
		controller.On(client.EndpointSlices(c), func(before, after *discoveryv1.EndpointSlice) {
			s, _ := client.Services(c).Find(ctx, catalog.ServiceOf(controller.Latest(before, after))) // reads are from memory
			if s != nil && balanced(s) && s.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal {
				wake()
			}
		}),
		onUsableNodes(c, wake))
}

// balanced reports whether a Service is ours to serve. One that names a class is somebody else's.
func balanced(o object.Object) bool {
	spec := &o.(*corev1.Service).Spec
	return spec.Type == corev1.ServiceTypeLoadBalancer && spec.LoadBalancerClass == nil
}

func balances(node *corev1.Node) bool {
	return usable(node) && !metav1.HasLabel(node.ObjectMeta, corev1.LabelNodeExcludeBalancers)
}

func syncBalancers(ctx context.Context, c client.Client) (controller.Next, error) {
	services, err := client.Services(c).List(ctx, object.Query{Filter: balanced})
	if len(services) == 0 {
		return controller.Next{}, err
	}
	nodes, err := client.Nodes(c).List(ctx, object.Query{Filter: func(o object.Object) bool { return balances(o.(*corev1.Node)) }})
	if err != nil {
		return controller.Next{}, err
	}
	api, err := client.Services(c).Find(ctx, object.Key{Namespace: metav1.NamespaceDefault, Name: "kubernetes"})
	if err != nil {
		return controller.Next{}, err
	}
	refusals := refuseTakenPorts(services, api)
	return controller.Next{Examined: len(services) * len(nodes)}, controller.Each(services, func(s *corev1.Service) error {
		entry, err := catalog.Read(ctx, c, s)
		if err != nil {
			return err
		}
		status := balancerStatus(entry, nodes, refusals[s])
		if equality.Semantic.DeepEqual(status, s.Status) {
			return nil
		}
		return controller.UpdateStatus(ctx, client.Services(c), s, func(s *corev1.Service) { s.Status = status })
	})
}

// refuseTakenPorts says why each Service that cannot have its ports cannot. One that has addresses
// keeps them, and of the others the oldest comes first.
func refuseTakenPorts(services []*corev1.Service, api *corev1.Service) map[*corev1.Service]string {
	holders := map[nodePort]string{
		{corev1.ProtocolTCP, 22}: "SSH", {corev1.ProtocolUDP, OverlayPort}: "the pod network",
		{corev1.ProtocolTCP, DNSPort}: "cluster DNS", {corev1.ProtocolUDP, DNSPort}: "cluster DNS",
	}
	if api != nil {
		for _, p := range api.Spec.Ports {
			holders[nodePort{p.Protocol, p.TargetPort.IntVal}] = "the API"
		}
	}
	served := func(s *corev1.Service) int { return min(len(s.Status.LoadBalancer.Ingress), 1) }
	slices.SortFunc(services, func(a, b *corev1.Service) int { return cmp.Or(served(b)-served(a), controller.Oldest(a, b)) })
	refusals := map[*corev1.Service]string{}
	for _, s := range services {
		for _, p := range s.Spec.Ports {
			if holder, taken := holders[nodePort{p.Protocol, p.Port}]; taken {
				refusals[s] = fmt.Sprintf("port %d/%s of the nodes belongs to %s; choose another", p.Port, p.Protocol, holder)
			}
		}
		for _, p := range s.Spec.Ports {
			if refusals[s] == "" {
				holders[nodePort{p.Protocol, p.Port}] = "the Service " + object.KeyOf(s).String()
			}
		}
	}
	return refusals
}

func balancerStatus(entry catalog.Entry, nodes []*corev1.Node, refusal string) corev1.ServiceStatus {
	s := entry.Service
	status := corev1.ServiceStatus{Conditions: slices.Clone(s.Status.Conditions)}
	if refusal != "" {
		meta.SetStatusCondition(&status.Conditions, metav1.Condition{
			Type: corev1.LoadBalancerPortsError, Status: metav1.ConditionTrue, Reason: "PortTaken", Message: refusal,
		})
		return status
	}
	meta.RemoveStatusCondition(&status.Conditions, corev1.LoadBalancerPortsError)
	serving := map[string]bool{}
	for _, e := range catalog.Usable(slices.Collect(entry.Endpoints())) {
		serving[ptr.Deref(e.NodeName, "")] = true
	}
	for _, clusterIP := range entry.ClusterIPs() {
		for _, node := range nodes {
			addr := addressOf(node, corev1.NodeInternalIP, clusterIP.Is4())
			if addr.IsValid() && (serving[node.Name] || s.Spec.ExternalTrafficPolicy != corev1.ServiceExternalTrafficPolicyLocal) {
				status.LoadBalancer.Ingress = append(status.LoadBalancer.Ingress, corev1.LoadBalancerIngress{IP: addr.String(), IPMode: new(corev1.LoadBalancerIPModeVIP)})
			}
		}
	}
	return status
}
