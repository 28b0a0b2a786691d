package network

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/proa-project/proa/internal/network/nft"
)

const podInterface = "eth0"

func podLinkName(sandboxID string) string {
	return podLinkPrefix + nft.Digest(sandboxID)[:unix.IFNAMSIZ-1-len(podLinkPrefix)]
}

func isPodLink(link netlink.Link) bool {
	name := link.Attrs().Name
	return link.Type() == "veth" && len(name) == unix.IFNAMSIZ-1 && strings.HasPrefix(name, podLinkPrefix)
}

// hardwareAddr derives a locally administered address, so that nobody has to publish one.
func hardwareAddr(seed string) net.HardwareAddr {
	sum := sha256.Sum256([]byte(seed))
	return append(net.HardwareAddr{0x02}, sum[:5]...)
}

// connect gives a pod a routed link of its own. With no bridge, every packet between pods passes the
// machine's rules.
func (n *Network) connect(a *attachment, podCIDRs []netip.Prefix) error {
	return inNamespace(a.Netns, func(namespace netns.NsHandle, inside *netlink.Handle) error {
		return n.addLink(a, podCIDRs, namespace, inside)
	})
}

// inNamespace brings up a pod's loopback, and then lets configure do the rest.
func inNamespace(path string, configure func(netns.NsHandle, *netlink.Handle) error) error {
	namespace, err := netns.GetFromPath(path)
	if err != nil {
		return fmt.Errorf("open the network namespace %s: %w", path, err)
	}
	defer func() { _ = namespace.Close() }()
	inside, err := netlink.NewHandleAt(namespace, unix.NETLINK_ROUTE)
	if err != nil {
		return fmt.Errorf("enter the network namespace %s: %w", path, err)
	}
	defer inside.Close()
	const loopbackIndex = 1
	if err := inside.LinkSetUp(&netlink.Device{Index: loopbackIndex}); err != nil {
		return fmt.Errorf("bring up the pod's loopback: %w", err)
	}
	return configure(namespace, inside)
}

func raiseLoopback(path string) error {
	return inNamespace(path, func(netns.NsHandle, *netlink.Handle) error { return nil })
}

func (n *Network) addLink(a *attachment, podCIDRs []netip.Prefix, namespace netns.NsHandle, inside *netlink.Handle) error {
	name := podLinkName(a.SandboxID)
	// One queue each way: by default the kernel makes one for each processor, and then waits to remove them.
	outer := &netlink.Veth{
		Name: name, MTU: n.mtu, Flags: net.FlagUp, HardwareAddr: hardwareAddr(name), TxQLen: -1, NumTxQueues: 1, NumRxQueues: 1,
		PeerName: podInterface, PeerNamespace: netlink.NsFd(namespace), PeerHardwareAddr: hardwareAddr(a.SandboxID),
		PeerTxQLen: -1, PeerNumTxQueues: 1, PeerNumRxQueues: 1,
	}
	err := n.links.LinkAdd(outer)
	if errors.Is(err, unix.EEXIST) && deleteLink(name) == nil {
		err = n.links.LinkAdd(outer)
	}
	if err != nil {
		return fmt.Errorf("make the link %s: %w", name, err)
	}
	if err := tuneLink(name, podCIDRs); err != nil {
		return err
	}
	inner, err := inside.LinkByName(podInterface)
	if err != nil {
		return err
	}
	if err := inside.LinkSetUp(inner); err != nil {
		return fmt.Errorf("bring up the pod's link: %w", err)
	}
	for i, addr := range a.Addrs {
		via := gateway(podCIDRs[i])
		err := errors.Join(
			n.links.AddrAdd(outer, hostAddress(via)),
			n.links.RouteReplace(&netlink.Route{Dst: ipNet(alone(addr)), LinkIndex: outer.Index, Scope: netlink.SCOPE_LINK}),
			inside.AddrAdd(inner, hostAddress(addr)),
			inside.RouteAdd(&netlink.Route{Gw: via.AsSlice(), LinkIndex: inner.Attrs().Index, Flags: unix.RTNH_F_ONLINK}),
		)
		if err == nil && addr.Is6() {
			// Neighbour discovery would wait a second or two for link-local addresses to be checked.
			err = errors.Join(
				n.links.NeighSet(neighbour(outer.Index, addr, outer.PeerHardwareAddr)),
				inside.NeighSet(neighbour(inner.Attrs().Index, via, outer.HardwareAddr)),
			)
		}
		if err != nil {
			return fmt.Errorf("give the pod the address %s: %w", addr, err)
		}
	}
	return nil
}

// tuneLink lets 127.0.0.1 reach node and host ports through a link of ours (guard keeps the far side
// from reaching 127.0.0.1), and keeps the far side from posing as the machine's IPv6 router.
func tuneLink(name string, podCIDRs []netip.Prefix) error {
	ipv6, value := "disable_ipv6", "1"
	if slices.ContainsFunc(podCIDRs, func(p netip.Prefix) bool { return p.Addr().Is6() }) {
		ipv6, value = "accept_ra", "0"
	}
	return errors.Join(writeSysctl("ipv4/conf/"+name+"/route_localnet", "1"), ignoreMissing(writeSysctl("ipv6/conf/"+name+"/"+ipv6, value)))
}

// hostAddress is usable at once, and brings no route with it.
func hostAddress(addr netip.Addr) *netlink.Addr {
	return &netlink.Addr{IPNet: ipNet(alone(addr)), Flags: unix.IFA_F_NODAD | unix.IFA_F_NOPREFIXROUTE}
}

func neighbour(link int, addr netip.Addr, hardware net.HardwareAddr) *netlink.Neigh {
	return &netlink.Neigh{LinkIndex: link, IP: addr.AsSlice(), HardwareAddr: hardware, State: netlink.NUD_PERMANENT}
}

// deleteLink uses a socket of its own, as it takes tens of milliseconds that no Attach should wait for.
func deleteLink(name string) error {
	link, err := netlink.LinkByName(name)
	if err == nil {
		err = netlink.LinkDel(link)
	}
	return ignoreMissing(err)
}
