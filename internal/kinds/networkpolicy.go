package kinds

import (
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	netutils "k8s.io/utils/net"
)

type networkPolicy = networkingv1.NetworkPolicy

func networkPolicies() *Kind {
	return Def[*networkPolicy]{
		Version: networkingv1.SchemeGroupVersion, Plural: "networkpolicies", Short: []string{"netpol"}, Namespaced: true,
		Default:    defaultNetworkPolicy,
		Generation: specChanged[*networkPolicy],
		Validate:   checkNetworkPolicy,
		Table: Table[*networkPolicy]{Columns: []Column[*networkPolicy]{
			textColumn("Pod-Selector", "The pods that the policy applies to.", func(p *networkPolicy) string {
				return metav1.FormatLabelSelector(&p.Spec.PodSelector)
			}),
		}},
	}.Build()
}

// eachPolicyRule visits the rules of both directions. peerList is the place of the peers.
func eachPolicyRule(spec Check, s *networkingv1.NetworkPolicySpec,
	visit func(rule, peerList Check, ports []networkingv1.NetworkPolicyPort, peers []networkingv1.NetworkPolicyPeer),
) {
	for i, r := range s.Ingress {
		c := spec.At("ingress").Index(i)
		visit(c, c.At("from"), r.Ports, r.From)
	}
	for i, r := range s.Egress {
		c := spec.At("egress").Index(i)
		visit(c, c.At("to"), r.Ports, r.To)
	}
}

func defaultNetworkPolicy(p *networkPolicy) {
	s := &p.Spec
	if len(s.PolicyTypes) == 0 {
		s.PolicyTypes = []networkingv1.PolicyType{networkingv1.PolicyTypeIngress}
		if len(s.Egress) > 0 {
			s.PolicyTypes = append(s.PolicyTypes, networkingv1.PolicyTypeEgress)
		}
	}
	eachPolicyRule(Check{}, s, func(_, _ Check, ports []networkingv1.NetworkPolicyPort, _ []networkingv1.NetworkPolicyPeer) {
		for i := range ports {
			orDefault(&ports[i].Protocol, corev1.ProtocolTCP)
		}
	})
}

func checkNetworkPolicy(c Check, p, _ *networkPolicy) {
	c, s := c.At("spec"), &p.Spec
	c.At("podSelector").Selector(&s.PodSelector)
	eachPolicyRule(c, s, func(rule, peerList Check, ports []networkingv1.NetworkPolicyPort, peers []networkingv1.NetworkPolicyPeer) {
		for i := range ports {
			checkPolicyPort(rule.At("ports").Index(i), &ports[i])
		}
		for i := range peers {
			checkPolicyPeer(peerList.Index(i), &peers[i])
		}
	})
	if len(s.PolicyTypes) > 2 {
		c.At("policyTypes").Invalid(s.PolicyTypes, "may not specify more than two policyTypes")
		return
	}
	for i, t := range s.PolicyTypes {
		oneOf(c.At("policyTypes").Index(i), t, networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress)
	}
}

func checkPolicyPort(c Check, p *networkingv1.NetworkPolicyPort) {
	optionalOneOf(c.At("protocol"), p.Protocol, corev1.ProtocolTCP, corev1.ProtocolUDP, corev1.ProtocolSCTP)
	if p.Port != nil {
		c.At("port").PortOrName(*p.Port)
	}
	switch c := c.At("endPort"); {
	case p.EndPort == nil:
	case p.Port == nil:
		c.Invalid(*p.EndPort, "may not be specified when `port` is not specified")
	case p.Port.Type == intstr.String:
		c.Invalid(*p.EndPort, "may not be specified when `port` is non-numeric")
	default:
		if *p.EndPort < p.Port.IntVal {
			c.Invalid(*p.EndPort, "must be greater than or equal to `port`")
		}
		c.Port(*p.EndPort)
	}
}

func checkPolicyPeer(c Check, p *networkingv1.NetworkPolicyPeer) {
	c.At("podSelector").Selector(p.PodSelector)
	c.At("namespaceSelector").Selector(p.NamespaceSelector)
	if p.IPBlock != nil {
		checkIPBlock(c.At("ipBlock"), p.IPBlock)
	}
	switch selects := p.PodSelector != nil || p.NamespaceSelector != nil; {
	case !selects && p.IPBlock == nil:
		c.Required("must specify a peer")
	case selects && p.IPBlock != nil:
		c.Forbidden("may not specify both ipBlock and another peer")
	}
}

func checkIPBlock(c Check, b *networkingv1.IPBlock) {
	parse := func(c Check, cidr string) (netip.Prefix, bool) {
		c.CIDR(cidr)
		c.WarnCIDR(cidr)
		_, network, err := netutils.ParseCIDRSloppy(cidr)
		if err != nil {
			return netip.Prefix{}, false
		}
		prefix, _ := netip.ParsePrefix(network.String())
		return prefix, true
	}
	if !c.At("cidr").NotEmpty(b.CIDR) {
		return
	}
	whole, ok := parse(c.At("cidr"), b.CIDR)
	if !ok {
		return
	}
	for i, except := range b.Except {
		c := c.At("except").Index(i)
		if part, ok := parse(c, except); ok && (!whole.Contains(part.Addr()) || part.Bits() <= whole.Bits()) {
			c.Invalid(except, "must be a strict subset of `cidr`")
		}
	}
}
