package network

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/proa-project/proa/internal/network/nft"
)

const (
	overlayID = 1
	nodeSet   = "nodes"
)

// peer is another node, as the overlay sees it.
type peer struct {
	addr     netip.Addr
	podCIDRs []netip.Prefix
}

// overlayOverhead is what VXLAN adds to a packet between nodes with addresses like addr.
func overlayOverhead(addr netip.Addr) int {
	if addr.Is4() {
		return 50
	}
	return 70
}

func (n *Network) nodeChanged(before, after *corev1.Node) {
	if after != nil && after.Name == n.NodeName && n.services != nil {
		n.services.SetZone(after.Labels[corev1.LabelTopologyZone])
	}
	var now peer
	if after != nil {
		before = after
		now.podCIDRs = n.Ranges.partsOf(after)
		now.addr = addressOf(after, corev1.NodeInternalIP, n.NodeIPs[0].Is4())
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	switch old, known := n.peers[before.Name]; {
	case before.Name == n.NodeName:
		if len(now.podCIDRs) == 0 || slices.Equal(n.podCIDRs, now.podCIDRs) {
			return
		}
		if n.podCIDRs == nil {
			close(n.hasPodCIDRs)
		}
		n.podCIDRs = now.podCIDRs
	case !now.addr.IsValid() || len(now.podCIDRs) == 0 || now.addr == n.NodeIPs[0]:
		if !known {
			return
		}
		delete(n.peers, before.Name)
	case old.addr == now.addr && slices.Equal(old.podCIDRs, now.podCIDRs):
		return
	default:
		n.peers[before.Name] = now
	}
	signal(n.peersChanged)
}

// keepOverlay follows the nodes until ctx ends.
func (n *Network) keepOverlay(ctx context.Context) {
	var retry <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-n.peersChanged:
		case <-retry:
		}
		retry = nil
		if err := n.syncOverlay(); err != nil {
			n.Log.Error("pods on other nodes may be out of reach", "error", err)
			retry = time.After(5 * time.Second)
		}
	}
}

// guardOverlay admits VXLAN from the known nodes alone. It returns them, and this node's own ranges.
func (n *Network) guardOverlay() ([]peer, []netip.Prefix) {
	n.mu.Lock()
	peers, own := slices.Collect(maps.Values(n.peers)), n.podCIDRs
	n.mu.Unlock()
	f := nft.FamilyOf(n.NodeIPs[0])
	loopback := netip.MustParsePrefix("127.0.0.0/8")
	early := *nftables.ChainPriorityRaw
	guard := nft.Fragment{Chains: []nft.Chain{nft.Base("guard-loopback", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, early,
		nft.All(nft.IPv4.Only(), nft.IPv4.Destination().Within(loopback), nft.From(linkPrefix), nft.Drop()),
		nft.All(nft.IPv4.Only(), nft.IPv4.Source().Within(loopback), nft.From(linkPrefix), nft.Drop()),
	)}}
	if len(peers) > 0 {
		vxlan := nft.Ports(unix.IPPROTO_UDP, OverlayPort, OverlayPort)
		fromPeer, toPeer := nft.All(f.Only(), nft.Key{f.Source()}.In(nodeSet)), nft.All(f.Only(), nft.Key{f.Destination()}.In(nodeSet))
		guard.Sets = []nft.Set{{Name: nodeSet, Key: nft.Key{f.Source()}}}
		guard.Chains = append(guard.Chains,
			nft.Base("overlay-prerouting", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, early,
				nft.All(vxlan, nft.From(linkPrefix), fromPeer, nft.Drop()),
				nft.All(vxlan, fromPeer, f.Destination().Is(n.NodeIPs[0].AsSlice()...), nft.Untracked(), nft.Accept())),
			nft.Base("overlay-input", nftables.ChainTypeFilter, nftables.ChainHookInput, *nftables.ChainPriorityFilter,
				nft.All(vxlan, fromPeer, nft.Accept()), nft.All(vxlan, nft.Drop())),
			nft.Base("overlay-output", nftables.ChainTypeFilter, nftables.ChainHookOutput, early, nft.All(vxlan, toPeer, nft.Untracked())),
			// Masquerading would make a pod's packet look like this node's.
			nft.Base("overlay-postrouting", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, *nftables.ChainPriorityNATSource-1,
				nft.All(vxlan, toPeer, nft.FromElsewhere(), nft.Drop())),
		)
		for _, p := range peers {
			guard.Elements = append(guard.Elements, nft.Element{Set: nodeSet, Key: nft.Addr(p.addr)})
		}
	}
	n.table.Put(map[string]nft.Fragment{"overlay": guard})
	return peers, own
}

// syncOverlay routes each other node's pods through VXLAN. A lone node has no such link, and so no open port.
func (n *Network) syncOverlay() error {
	n.mu.Lock()
	lonely := len(n.peers) == 0
	n.mu.Unlock()
	if lonely {
		if err := deleteLink(overlayLink); err != nil {
			return err
		}
	}
	peers, own := n.guardOverlay()
	if err := n.table.Commit(); err != nil {
		return err
	}
	for _, podCIDR := range own {
		// Without this, packets for a pod that has gone would leave by the default route.
		if err := n.links.RouteReplace(&netlink.Route{Dst: ipNet(podCIDR), Type: unix.RTN_BLACKHOLE, Protocol: routeProtocol}); err != nil {
			return fmt.Errorf("route %s: %w", podCIDR, err)
		}
	}
	if len(peers) == 0 || len(own) == 0 {
		return nil
	}
	link, err := n.overlay(own)
	if err != nil {
		return fmt.Errorf("make the link %s: %w", overlayLink, err)
	}
	index := link.Attrs().Index
	routes, neighbours := map[string]*netlink.Route{}, map[string]*netlink.Neigh{}
	for _, p := range peers {
		hardware := hardwareAddr(p.podCIDRs[0].String())
		forwarding := neighbour(index, p.addr, hardware)
		forwarding.Family, forwarding.Flags = unix.AF_BRIDGE, netlink.NTF_SELF
		neighbours[neighbourKey(forwarding)] = forwarding
		for _, podCIDR := range p.podCIDRs {
			next := neighbour(index, gateway(podCIDR), hardware)
			neighbours[neighbourKey(next)] = next
			route := &netlink.Route{Dst: ipNet(podCIDR), Gw: next.IP, LinkIndex: index, Flags: unix.RTNH_F_ONLINK, Protocol: routeProtocol}
			routes[routeKey(route)] = route
		}
	}
	oldRoutes, routesErr := complete(func() ([]netlink.Route, error) {
		return n.links.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{LinkIndex: index, Protocol: routeProtocol}, netlink.RT_FILTER_OIF|netlink.RT_FILTER_PROTOCOL)
	})
	oldNext, nextErr := complete(func() ([]netlink.Neigh, error) { return n.links.NeighList(index, netlink.FAMILY_ALL) })
	oldForwarding, forwardingErr := complete(func() ([]netlink.Neigh, error) { return n.links.NeighList(index, unix.AF_BRIDGE) })
	oldNeighbours := slices.DeleteFunc(append(oldNext, oldForwarding...), func(e netlink.Neigh) bool { return e.State&netlink.NUD_PERMANENT == 0 })
	return errors.Join(routesErr, nextErr, forwardingErr,
		converge(oldNeighbours, neighbours, neighbourKey, n.links.NeighDel, n.links.NeighSet),
		converge(oldRoutes, routes, routeKey, n.links.RouteDel, n.links.RouteReplace))
}

func neighbourKey(e *netlink.Neigh) string { return fmt.Sprint(e.IP, e.HardwareAddr) }
func routeKey(r *netlink.Route) string     { return fmt.Sprint(r.Dst, r.Gw) }

// converge removes what is there and not wanted, and adds what is wanted and not there.
func converge[T any](present []T, wanted map[string]*T, key func(*T) string, remove, add func(*T) error) error {
	var errs []error
	for i := range present {
		if k := key(&present[i]); wanted[k] != nil {
			delete(wanted, k)
		} else if err := ignoreMissing(remove(&present[i])); err != nil {
			errs = append(errs, fmt.Errorf("remove %s: %w", k, err))
		}
	}
	for k, item := range wanted {
		if err := add(item); err != nil {
			errs = append(errs, fmt.Errorf("add %s: %w", k, err))
		}
	}
	return errors.Join(errs...)
}

// overlay returns the VXLAN link, keeping an earlier run's if that still fits.
func (n *Network) overlay(own []netip.Prefix) (netlink.Link, error) {
	want := &netlink.Vxlan{
		Name: overlayLink, MTU: n.mtu, HardwareAddr: hardwareAddr(own[0].String()), TxQLen: -1,
		VxlanId: overlayID, SrcAddr: n.NodeIPs[0].AsSlice(), Port: OverlayPort, UDPCSum: true,
	}
	link, _ := n.links.LinkByName(overlayLink)
	if have, ok := link.(*netlink.Vxlan); ok && have.SrcAddr.Equal(want.SrcAddr) && have.MTU == want.MTU &&
		slices.Equal(have.HardwareAddr, want.HardwareAddr) && have.Flags&net.FlagUp != 0 {
		return have, nil
	}
	if err := errors.Join(deleteLink(overlayLink), n.links.LinkAdd(want)); err != nil {
		return nil, err
	}
	errs := []error{tuneLink(overlayLink, own)}
	for _, podCIDR := range own {
		errs = append(errs, n.links.AddrAdd(want, hostAddress(gateway(podCIDR))))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	if err := n.links.LinkSetUp(want); err != nil {
		return nil, fmt.Errorf("%w; does another overlay use UDP port %d?", err, OverlayPort)
	}
	return want, nil
}
