//go:build linux

package policy

import (
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/network/nft"
)

// direction is ingress or egress.
type direction = networkingv1.PolicyType

const (
	ingress = networkingv1.PolicyTypeIngress
	egress  = networkingv1.PolicyTypeEgress
)

// policy is a NetworkPolicy, with each rule spelt out as pairs of one peer and one port.
type policy struct {
	namespace string
	revision  string
	selector  labels.Selector
	// grants has a key for each direction that the policy isolates.
	grants map[direction][]grant
	groups []*group
}

// grant allows some traffic. Each zero field allows anything.
type grant struct {
	peer
	port
}

type peer struct {
	group  *group
	block  netip.Prefix
	except []netip.Prefix
}

type port struct {
	protocol    corev1.Protocol
	first, last uint16
	name        string
}

// group is the pods that a peer selects, kept in a set of addresses for each family. With a port,
// the set pairs each address with the number that its pod gives to the port's name.
type group struct {
	name             string
	namespace        string // if namespaces is nil
	namespaces, pods labels.Selector
	port             port
}

func (g *group) has(m member, namespaceLabels labels.Set) bool {
	if g.namespaces == nil {
		return m.namespace == g.namespace && g.pods.Matches(m.labels)
	}
	return namespaceLabels != nil && g.namespaces.Matches(namespaceLabels) && g.pods.Matches(m.labels)
}

// numbers returns the ports of m that have p's name and protocol.
func (p port) numbers(m member) []uint16 {
	var numbers []uint16
	for _, c := range m.ports {
		if c.Name == p.name && c.Protocol == p.protocol {
			numbers = append(numbers, uint16(c.ContainerPort))
		}
	}
	return numbers
}

func (p peer) covers(addr netip.Addr) bool {
	return !p.block.IsValid() || p.block.Contains(addr) && !slices.ContainsFunc(p.except, func(x netip.Prefix) bool { return x.Contains(addr) })
}

func compile(from *networkingv1.NetworkPolicy) *policy {
	p := &policy{namespace: from.Namespace, revision: from.ResourceVersion, selector: selector(&from.Spec.PodSelector), grants: map[direction][]grant{}}
	if slices.Contains(from.Spec.PolicyTypes, ingress) {
		p.grants[ingress] = nil
		for _, rule := range from.Spec.Ingress {
			p.allow(ingress, rule.From, rule.Ports)
		}
	}
	if slices.Contains(from.Spec.PolicyTypes, egress) {
		p.grants[egress] = nil
		for _, rule := range from.Spec.Egress {
			p.allow(egress, rule.To, rule.Ports)
		}
	}
	return p
}

func (p *policy) allow(d direction, peers []networkingv1.NetworkPolicyPeer, ports []networkingv1.NetworkPolicyPort) {
	if len(peers) == 0 {
		peers = make([]networkingv1.NetworkPolicyPeer, 1)
	}
	for _, from := range peers {
		for _, port := range portsOf(ports) {
			g := grant{port: port}
			if block := from.IPBlock; block != nil {
				g.block = prefix(block.CIDR)
				for _, text := range block.Except {
					g.except = append(g.except, prefix(text))
				}
				if !g.block.IsValid() || slices.Contains(g.except, netip.Prefix{}) {
					continue // what cannot be read allows nothing
				}
			}
			selects := from.PodSelector != nil || from.NamespaceSelector != nil
			// The number of a named port is the receiver's to say, so on the way out it comes from a group.
			if named := d == egress && port.name != ""; selects || named {
				g.group = &group{pods: selector(from.PodSelector)}
				if from.NamespaceSelector != nil || !selects {
					g.group.namespaces = selector(from.NamespaceSelector)
				} else {
					g.group.namespace = p.namespace
				}
				if named {
					g.group.port = port
				}
				g.group.name = "peers-" + nft.Digest(fmt.Sprintf("%q %q %q %v", g.group.namespace, describe(g.group.namespaces), describe(g.group.pods), g.group.port)) + "-"
				p.groups = append(p.groups, g.group)
			}
			p.grants[d] = append(p.grants[d], g)
		}
	}
}

func describe(s labels.Selector) string {
	if s == nil {
		return "unset"
	}
	return fmt.Sprint(s.Empty(), s)
}

func portsOf(from []networkingv1.NetworkPolicyPort) []port {
	ports := make([]port, max(len(from), 1))
	for i, p := range from {
		ports[i].protocol = ptr.Deref(p.Protocol, corev1.ProtocolTCP)
		switch {
		case p.Port == nil:
		case p.Port.Type == intstr.String:
			ports[i].name = p.Port.StrVal
		default:
			ports[i].first, ports[i].last = uint16(p.Port.IntVal), uint16(ptr.Deref(p.EndPort, p.Port.IntVal))
		}
	}
	return ports
}

func selector(s *metav1.LabelSelector) labels.Selector {
	if s == nil {
		return labels.Everything()
	}
	parsed, err := metav1.LabelSelectorAsSelector(s)
	if err != nil {
		return labels.Nothing()
	}
	return parsed
}

func prefix(text string) netip.Prefix {
	p, _ := netip.ParsePrefix(text)
	return p.Masked()
}
