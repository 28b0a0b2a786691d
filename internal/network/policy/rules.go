//go:build linux

package policy

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/google/nftables"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/proa-project/proa/internal/network/cidr"
	"github.com/proa-project/proa/internal/network/nft"
	"github.com/proa-project/proa/internal/network/proxy"
)

// isolatedMap names the map from each local pod that is isolated in a direction to its chain.
func isolatedMap(d direction, f nft.Family) string { return f.Name(strings.ToLower(string(d))) }

func (e *Enforcer) serves(f nft.Family) bool {
	return slices.ContainsFunc(e.Pods, func(p netip.Prefix) bool { return nft.FamilyOf(p.Addr()) == f })
}

// base sends each new connection through the chains of its two ends. It sees them after redirection,
// so policies apply to a Service's endpoints and not to its address.
func (e *Enforcer) base() nft.Fragment {
	var fragment nft.Fragment
	if len(e.policies) == 0 {
		return fragment
	}
	forward := []nft.Rule{nft.All(nft.Established(), nft.Accept())}
	input := []nft.Rule{forward[0], nft.All(nft.NeighbourDiscovery(), nft.Accept())}
	for _, pods := range e.Pods {
		f := nft.FamilyOf(pods.Addr())
		source, destination := nft.Key{f.Source()}, nft.Key{f.Destination()}
		leaving := nft.All(f.Only(), source.Dispatch(isolatedMap(egress, f)))
		forward = append(forward,
			nft.All(f.Only(), nft.Key{f.Source(), f.Destination()}.In(f.Name(proxy.HairpinSet)), nft.Accept()),
			leaving,
			nft.All(f.Only(), destination.Dispatch(isolatedMap(ingress, f))))
		input = append(input, leaving)
		fragment.Sets = append(fragment.Sets,
			nft.Set{Name: isolatedMap(egress, f), Key: source, ToChains: true},
			nft.Set{Name: isolatedMap(ingress, f), Key: destination, ToChains: true})
		for _, g := range e.groups {
			fragment.Sets = append(fragment.Sets, nft.Set{Name: f.Name(g.name), Key: g.key(f.Destination())})
		}
	}
	filter := *nftables.ChainPriorityFilter
	fragment.Chains = []nft.Chain{
		nft.Base("policy-forward", nftables.ChainTypeFilter, nftables.ChainHookForward, filter, forward...),
		nft.Base("policy-input", nftables.ChainTypeFilter, nftables.ChainHookInput, filter, input...),
	}
	if e.PodLinks != "" {
		// Policies know a pod by its address, so it may use no other.
		fragment.Chains = append(fragment.Chains, nft.Base("policy-prerouting", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, *nftables.ChainPriorityRaw,
			nft.All(nft.From(e.PodLinks), nft.Spoofed(), nft.Drop())))
	}
	return fragment
}

func (g *group) key(address nft.Field) nft.Key {
	if g.port.name != "" {
		return nft.Key{address, nft.Port()}
	}
	return nft.Key{address}
}

// memberships puts a pod in each group that selects it.
func (e *Enforcer) memberships(m member) nft.Fragment {
	var fragment nft.Fragment
	for _, addr := range m.addrs {
		f := nft.FamilyOf(addr)
		for _, g := range e.groups {
			switch {
			case !e.serves(f) || !g.has(m, e.namespaces[m.namespace]):
			case g.port.name == "":
				fragment.Elements = append(fragment.Elements, nft.Element{Set: f.Name(g.name), Key: nft.Addr(addr)})
			default:
				for _, number := range g.port.numbers(m) {
					fragment.Elements = append(fragment.Elements, nft.Element{Set: f.Name(g.name), Key: nft.Addr(addr).Port(number)})
				}
			}
		}
	}
	return fragment
}

// isolation returns a local pod's chains, and its memberships, which so need not wait for its status.
// Pods with the same grants share a chain.
func (e *Enforcer) isolation(id string) nft.Fragment {
	m := e.sandboxes[id].member
	m.addrs = slices.DeleteFunc(slices.Clone(m.addrs), func(a netip.Addr) bool { return e.guarded[a] != id || !e.serves(nft.FamilyOf(a)) })
	fragment := e.memberships(m)
	for _, d := range []direction{ingress, egress} {
		var isolated bool
		grants := map[string]grant{}
		for _, p := range e.policies {
			if all, isolates := p.grants[d]; isolates && p.namespace == m.namespace && p.selector.Matches(m.labels) {
				isolated = true
				for _, g := range all {
					for _, resolved := range e.resolve(g, d, m) {
						grants[resolved.String()] = resolved
					}
				}
			}
		}
		if !isolated {
			continue
		}
		order := slices.Sorted(maps.Keys(grants))
		for _, addr := range m.addrs {
			f := nft.FamilyOf(addr)
			name := isolatedMap(d, f) + "-" + nft.Digest(strings.Join(order, "\n"))
			fragment.Elements = append(fragment.Elements, nft.Element{Set: isolatedMap(d, f), Key: nft.Addr(addr), Data: nft.Value(name)})
			fragment.Chains = append(fragment.Chains, nft.Chain{Name: name, Rules: func() (rules []nft.Rule) {
				for _, key := range order {
					rules = append(rules, grants[key].rules(d, f)...)
				}
				return append(rules, nft.Drop())
			}})
		}
	}
	return fragment
}

// resolve adapts a grant to a local pod: it numbers the pod's own named ports, and admits the
// built-in name server wherever a pod of the usual one would be admitted.
func (e *Enforcer) resolve(g grant, d direction, m member) []grant {
	if d == ingress && g.name != "" {
		var grants []grant
		for _, number := range g.numbers(m) {
			grants = append(grants, grant{g.peer, port{protocol: g.protocol, first: number, last: number}})
		}
		return grants
	}
	grants := []grant{g}
	if d == ingress || !e.DNS.IsValid() {
		return grants
	}
	server := member{namespace: metav1.NamespaceSystem, labels: labels.Set{"k8s-app": "kube-dns"}, ports: []corev1.ContainerPort{
		{Name: "dns", Protocol: corev1.ProtocolUDP, ContainerPort: 53}, {Name: "dns-tcp", Protocol: corev1.ProtocolTCP, ContainerPort: 53},
	}}
	// The usual server has a pod's address, so a block that covers the pods covers it.
	if !g.covers(e.DNS) && !g.covers(e.Pods[0].Addr()) || g.group != nil && !g.group.has(server, e.namespaces[server.namespace]) {
		return grants
	}
	listener := e.DNSListener
	for _, p := range server.ports {
		if g.protocol == "" || g.protocol == p.Protocol && (g.name == p.Name || g.name == "" && (g.first == 0 || g.first <= 53 && 53 <= g.last)) {
			grants = append(grants, grant{
				peer{block: netip.PrefixFrom(listener.Addr(), listener.Addr().BitLen())},
				port{protocol: p.Protocol, first: listener.Port(), last: listener.Port()},
			})
		}
	}
	return grants
}

func (g grant) String() string {
	var group string
	if g.group != nil {
		group = g.group.name
	}
	return fmt.Sprint(group, g.block, g.except, g.port)
}

// rules returns what lets the grant's traffic out of a pod's chain.
func (g grant) rules(d direction, f nft.Family) []nft.Rule {
	far := f.Source()
	if d == egress {
		far = f.Destination()
	}
	rule := f.Only()
	switch {
	case g.first != 0:
		rule = nft.All(rule, nft.Ports(nft.ProtocolNumber(g.protocol), g.first, g.last))
	case g.protocol != "":
		rule = nft.All(rule, nft.Protocol().Is(nft.ProtocolNumber(g.protocol)))
	}
	if g.group != nil {
		rule = nft.All(rule, g.group.key(far).In(f.Name(g.group.name)))
	}
	if !g.block.IsValid() {
		return []nft.Rule{nft.All(rule, nft.Return())}
	}
	if nft.FamilyOf(g.block.Addr()) != f {
		return nil
	}
	var rules []nft.Rule
	for _, piece := range cidr.Subtract(g.block, g.except) {
		rules = append(rules, nft.All(rule, far.Within(piece), nft.Return()))
	}
	return rules
}
