//go:build linux

package proxy

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/nftables"

	"github.com/proa-project/proa/internal/network/cidr"
	"github.com/proa-project/proa/internal/network/nft"
)

const (
	// masqueradeBit is the bit of the packet mark that other network software leaves to Kubernetes.
	masqueradeBit = 0x4000
	// outsideSlots is where the slots of a frontend's outside route start.
	outsideSlots = 1 << 24

	frontendMap = "frontends" // frontend: the chain that picks its endpoint
	outsideMap  = "outside"   // the same, looked at first for clients outside the cluster
	endpointMap = "endpoints" // frontend and slot: endpoint
	closedMap   = "closed"    // address: the chain that refuses
	// HairpinSet holds each local endpoint's address paired with itself.
	HairpinSet = "hairpin"

	refuseChain = "refuse"
)

// Layout is what the rules need to know of the cluster's addresses.
type Layout struct {
	// Pods has a range for each family that is served.
	Pods []netip.Prefix
	// Services are ranges whose unclaimed addresses lead nowhere.
	Services []netip.Prefix
	// Links starts the names of the links to pods, if they are ours. Then we also masquerade what
	// leaves the cluster, and the node's ports answer on 127.0.0.1.
	Links string
}

func (l Layout) pods(f nft.Family) netip.Prefix {
	for _, p := range l.Pods {
		if nft.FamilyOf(p.Addr()) == f {
			return p
		}
	}
	return netip.Prefix{}
}

func (l Layout) serves(addr netip.Addr) bool { return l.pods(nft.FamilyOf(addr)).IsValid() }

func loopback(f nft.Family) netip.Prefix {
	if f == nft.IPv4 {
		return netip.MustParsePrefix("127.0.0.0/8")
	}
	return netip.MustParsePrefix("::1/128")
}

// frontendKey reads a packet's frontend, with the address blanked for those on all the node's addresses.
func frontendKey(f nft.Family, anyAddress bool) nft.Key {
	if anyAddress {
		return nft.Key{f.Destination().Masked(0), nft.Protocol(), nft.Port()}
	}
	return nft.Key{f.Destination(), nft.Protocol(), nft.Port()}
}

func (l Layout) base() nft.Fragment {
	var sets []nft.Set
	var arriving, leaving []nft.Rule
	sources := []nft.Rule{nft.All(nft.TakeMark(masqueradeBit), nft.Masquerade())}
	for _, pods := range l.Pods {
		f := nft.FamilyOf(pods.Addr())
		exact, wild := frontendKey(f, false), frontendKey(f, true)
		pair := nft.Key{f.Source(), f.Destination()}
		sets = append(sets,
			nft.Set{Name: f.Name(frontendMap), Key: exact, ToChains: true},
			nft.Set{Name: f.Name(outsideMap), Key: exact, ToChains: true},
			nft.Set{Name: f.Name(endpointMap), Key: append(frontendKey(f, false), nft.Random(0, 1)), Data: nft.Key{f.Destination(), nft.Port()}},
			nft.Set{Name: f.Name(closedMap), Key: nft.Key{f.Destination()}, ToChains: true},
			nft.Set{Name: f.Name(HairpinSet), Key: pair},
		)
		toNode := nft.All(f.Only(), f.Destination().Outside(loopback(f)), nft.ToThisMachine())
		fromOutside := f.Source().Outside(pods)
		arriving = append(arriving,
			// A neighbour can send us packets for 127.0.0.1, where a host port may be bound.
			nft.All(f.Only(), f.Destination().Within(loopback(f)), nft.Accept()),
			nft.All(f.Only(), fromOutside, exact.Dispatch(f.Name(outsideMap))),
			nft.All(f.Only(), exact.Dispatch(f.Name(frontendMap))),
			nft.All(toNode, fromOutside, wild.Dispatch(f.Name(outsideMap))),
			nft.All(toNode, wild.Dispatch(f.Name(frontendMap))),
		)
		if f == nft.IPv4 && l.Links != "" {
			toNode = nft.All(f.Only(), nft.ToThisMachine())
			sources = append(sources, nft.All(f.Only(), f.Source().Within(loopback(f)), nft.Through(l.Links), nft.Masquerade()))
		}
		leaving = append(leaving,
			nft.All(f.Only(), exact.Dispatch(f.Name(frontendMap))),
			nft.All(toNode, wild.Dispatch(f.Name(frontendMap))),
		)
		sources = append(sources, nft.All(f.Only(), nft.Redirected(), pair.In(f.Name(HairpinSet)), nft.Masquerade()))
		if l.Links != "" {
			sources = append(sources, nft.All(f.Only(), f.Source().Within(pods), f.Destination().Outside(pods), nft.Masquerade()))
		}
	}
	var unclaimed []nft.Rule
	for _, pods := range l.Pods {
		f := nft.FamilyOf(pods.Addr())
		unclaimed = append(unclaimed, nft.All(f.Only(), nft.Key{f.Destination()}.Dispatch(f.Name(closedMap))))
	}
	for _, services := range l.Services {
		f := nft.FamilyOf(services.Addr())
		unclaimed = append(unclaimed, nft.All(f.Only(), f.Destination().Within(services), nft.Drop()))
	}
	return nft.Fragment{Sets: sets, Chains: []nft.Chain{
		{Name: refuseChain, Rules: nft.Refuse},
		nft.Base("nat-prerouting", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, *nftables.ChainPriorityNATDest, slices.Concat(arriving, unclaimed)...),
		nft.Base("nat-output", nftables.ChainTypeNAT, nftables.ChainHookOutput, *nftables.ChainPriorityNATDest, slices.Concat(leaving, unclaimed)...),
		nft.Base("nat-postrouting", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, *nftables.ChainPriorityNATSource, sources...),
	}}
}

func (l Layout) addresses(wish Wish) nft.Fragment {
	var fragment nft.Fragment
	for _, addr := range wish.Local {
		if l.serves(addr) {
			fragment.Elements = append(fragment.Elements, nft.Element{Set: nft.FamilyOf(addr).Name(HairpinSet), Key: nft.Addr(addr).Addr(addr)})
		}
	}
	for _, addr := range wish.Closed {
		if l.serves(addr) {
			fragment.Elements = append(fragment.Elements, nft.Element{Set: nft.FamilyOf(addr).Name(closedMap), Key: nft.Addr(addr), Data: refuseChain})
		}
	}
	return fragment
}

// addRoute adds one of a claim's routes. Its chain depends on how many endpoints there are, not on
// which, so thousands of Services share a handful of chains.
func (l Layout) addRoute(fragment *nft.Fragment, claim *Claim, route Route, outside bool) {
	f, count := nft.FamilyOf(claim.Addr), len(route.Endpoints)
	anyAddress, sources := claim.Addr.IsUnspecified(), claim.Sources
	key := nft.Addr(claim.Addr).Protocol(claim.Protocol).Port(claim.Port)
	dispatch, firstSlot := frontendMap, 0
	if outside {
		dispatch, firstSlot = outsideMap, outsideSlots
	}

	var name string
	var pick func() []nft.Rule
	switch {
	case count == 0 && route.Silent:
		name, pick = "discard", func() []nft.Rule { return nil }
	case count == 0:
		name, pick = "unserved", nft.Refuse
	case claim.Affinity > 0:
		clients := make([]string, count)
		for i, e := range route.Endpoints {
			clients[i] = "clients-" + nft.Digest(fmt.Sprint(claim.AffinityKey, claim.Affinity, e))
			fragment.Sets = append(fragment.Sets, nft.Set{Name: clients[i], Key: nft.Key{f.Source()}, Timeout: claim.Affinity})
		}
		name = "affinity-" + nft.Digest(fmt.Sprint(clients, route.Masquerade))
		pick = func() []nft.Rule {
			return append(l.marking(f, route.Masquerade), stick(f, route.Endpoints, clients)...)
		}
	default:
		for i, e := range route.Endpoints {
			fragment.Elements = append(fragment.Elements, nft.Element{Set: f.Name(endpointMap), Key: key.Number(firstSlot + i), Data: nft.Addr(e.Addr()).Port(e.Port())})
		}
		name = fmt.Sprintf("%s-one-of-%d-%s", f.Name(dispatch), count, route.Masquerade)
		if anyAddress {
			name += "-node"
		}
		masquerade := route.Masquerade
		pick = func() []nft.Rule {
			among := func(n int) nft.Rule {
				return nft.All(f.Only(), append(frontendKey(f, anyAddress), nft.Random(firstSlot, n)).Redirect(f, f.Name(endpointMap)))
			}
			// The second rule catches a packet that was under way while a commit took its slot.
			return append(l.marking(f, masquerade), among(count), among(1))
		}
	}

	if len(sources) > 0 {
		name += "-from-" + nft.Digest(fmt.Sprint(f, sources))
	}
	fragment.Chains = append(fragment.Chains, nft.Chain{Name: name, Rules: func() (rules []nft.Rule) {
		if len(sources) > 0 {
			for _, strangers := range cidr.Subtract(netip.PrefixFrom(f.Unspecified(), 0), sources) {
				rules = append(rules, nft.All(f.Only(), f.Source().Within(strangers), nft.Drop()))
			}
		}
		return slices.Concat(rules, pick(), []nft.Rule{nft.Drop()})
	}})
	fragment.Elements = append(fragment.Elements, nft.Element{Set: f.Name(dispatch), Key: key, Data: nft.Value(name)})
}

func (l Layout) marking(f nft.Family, m Masquerade) []nft.Rule {
	switch m {
	case Always:
		return []nft.Rule{nft.Mark(masqueradeBit)}
	case UnlessPods:
		return []nft.Rule{nft.All(f.Only(), f.Source().Outside(l.pods(f)), nft.Mark(masqueradeBit))}
	}
	return nil
}

// stick sends a client to the endpoint that remembers it, or else to any, each as likely as the next.
func stick(f nft.Family, endpoints []netip.AddrPort, clients []string) []nft.Rule {
	source := nft.Key{f.Source()}
	var known, fresh []nft.Rule
	for i, e := range endpoints {
		known = append(known, nft.All(f.Only(), source.In(clients[i]), source.Remember(clients[i]), nft.RedirectTo(e)))
		fresh = append(fresh, nft.All(f.Only(), nft.Random(0, len(endpoints)-i).Is(0, 0, 0, 0), source.Remember(clients[i]), nft.RedirectTo(e)))
	}
	// A full set fails the rule that adds to it. Its clients are still served, without affinity.
	return slices.Concat(known, fresh, []nft.Rule{nft.All(f.Only(), nft.RedirectTo(endpoints[0]))})
}
