package network

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/proa-project/proa/internal/network/cidr"
	"github.com/proa-project/proa/internal/network/nft"
)

const (
	linkPrefix    = "proa"
	podLinkPrefix = linkPrefix + "p"
	overlayLink   = linkPrefix + "vxlan"
	// routeProtocol marks the routes that we add to links that are not ours.
	routeProtocol netlink.RouteProtocol = 112
)

// NodeAddresses picks the node's address in each family of the ranges, in their order: the one
// that is given, or else one of the named link, or else one of the link that the default route uses.
func NodeAddresses(given []netip.Addr, linkName string, ranges Ranges) ([]netip.Addr, error) {
	if err := ranges.Check(); err != nil {
		return nil, err
	}
	for _, addr := range given {
		if !slices.ContainsFunc(ranges.Pods, func(p netip.Prefix) bool { return p.Addr().Is4() == addr.Is4() }) {
			return nil, fmt.Errorf("--node-ip %s is of a family that the cluster's ranges %v lack", addr, ranges.Pods)
		}
		if _, err := linkOf(addr); err != nil {
			return nil, err
		}
	}
	var link netlink.Link
	if linkName != "" {
		var err error
		if link, err = netlink.LinkByName(linkName); err != nil {
			return nil, fmt.Errorf("--interface %s: %w (ip link lists them)", linkName, err)
		}
	}
	var addrs []netip.Addr
	for _, pods := range ranges.Pods {
		family := nft.FamilyOf(pods.Addr())
		var addr netip.Addr
		if i := slices.IndexFunc(given, func(a netip.Addr) bool { return nft.FamilyOf(a) == family }); i >= 0 {
			addr = given[i]
		} else if addr = bestAddress(link, family); !addr.IsValid() {
			return nil, fmt.Errorf("%s has no %s address for the node: add one, or choose with --node-ip or --interface",
				cmp.Or(linkName, "this machine"), family.Name("IPv"))
		}
		if cidr.Contains(slices.Concat(ranges.Pods, ranges.Services), addr) {
			return nil, fmt.Errorf("the node's address %s lies in the cluster's pod or Service range (%v, %v): choose other ranges", addr, ranges.Pods, ranges.Services)
		}
		addrs = append(addrs, addr)
	}
	return addrs, nil
}

// bestAddress prefers the default route's link, and an address that is there to stay.
func bestAddress(only netlink.Link, family nft.Family) netip.Addr {
	addrs, _ := complete(func() ([]netlink.Addr, error) { return netlink.AddrList(only, int(family)) })
	addrs = slices.DeleteFunc(addrs, func(a netlink.Addr) bool {
		if !a.IP.IsGlobalUnicast() || a.Flags&(unix.IFA_F_DEPRECATED|unix.IFA_F_DADFAILED) != 0 {
			return true
		}
		link, err := netlink.LinkByIndex(a.LinkIndex)
		return err != nil || link.Attrs().Flags&net.FlagUp == 0 || strings.HasPrefix(link.Attrs().Name, linkPrefix)
	})
	if len(addrs) == 0 {
		return netip.Addr{}
	}
	route := cmp.Or(defaultRoute(family), defaultRoute(nft.IPv4), &netlink.Route{})
	uplink := route.LinkIndex
	if len(route.MultiPath) > 0 {
		uplink = route.MultiPath[0].LinkIndex
	}
	rank := func(a netlink.Addr) int {
		return slices.Index([]bool{a.IP.Equal(route.Src) && family == nft.IPv4, a.LinkIndex == uplink && a.Flags&unix.IFA_F_TEMPORARY == 0, a.LinkIndex == uplink, true}, true)
	}
	return addrOf(slices.MinFunc(addrs, func(a, b netlink.Addr) int { return rank(a) - rank(b) }).IP)
}

func defaultRoute(family nft.Family) *netlink.Route {
	routes, _ := complete(func() ([]netlink.Route, error) {
		return netlink.RouteListFiltered(int(family), &netlink.Route{Type: unix.RTN_UNICAST}, netlink.RT_FILTER_DST|netlink.RT_FILTER_TYPE)
	})
	if len(routes) == 0 {
		return nil
	}
	return new(slices.MinFunc(routes, func(a, b netlink.Route) int { return a.Priority - b.Priority }))
}

// linkOf returns the link that has the address.
func linkOf(addr netip.Addr) (netlink.Link, error) {
	addrs, err := complete(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, int(nft.FamilyOf(addr))) })
	if err != nil {
		return nil, err
	}
	for _, a := range addrs {
		if addrOf(a.IP) == addr {
			return netlink.LinkByIndex(a.LinkIndex)
		}
	}
	return nil, fmt.Errorf("no link of this machine has the node's address %s (ip address lists them)", addr)
}

// complete repeats a listing that a change interrupted.
func complete[T any](list func() ([]T, error)) ([]T, error) {
	for {
		if all, err := list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			return all, err
		}
	}
}

// prepareHost makes the machine a router.
func (n *Network) prepareHost() error {
	for i, services := range n.Ranges.Services {
		family := nft.FamilyOf(services.Addr())
		if err := enableForwarding(family); err != nil {
			return err
		}
		// The machine's own connections to a Service need some route before a rule can redirect them.
		if defaultRoute(family) == nil && !n.NoProxy {
			link, err := linkOf(n.NodeIPs[i])
			if err != nil {
				return err
			}
			if err := n.links.RouteReplace(&netlink.Route{Dst: ipNet(services), LinkIndex: link.Attrs().Index, Protocol: routeProtocol}); err != nil {
				return fmt.Errorf("route %s: %w", services, err)
			}
		}
	}
	return nil
}

func enableForwarding(family nft.Family) error {
	if family == nft.IPv4 {
		return ensureSysctl("ipv4/ip_forward", "1")
	}
	if readSysctl("ipv6/conf/all/forwarding") == "1" {
		return nil
	}
	// A router ignores advertisements unless told otherwise, and would lose its default route.
	links, _ := complete(netlink.LinkList)
	for _, link := range links {
		if key := "ipv6/conf/" + link.Attrs().Name + "/accept_ra"; readSysctl(key) == "1" {
			if err := writeSysctl(key, "2"); err != nil {
				return err
			}
		}
	}
	return writeSysctl("ipv6/conf/all/forwarding", "1")
}

// tuneTracking keeps the kernel from losing track of live connections, which then escape translation
// and are reset: when a segment comes late, or a minute after one side has finished sending.
func tuneTracking() error {
	const closeWait = "netfilter/nf_conntrack_tcp_timeout_close_wait"
	err := ensureSysctl("netfilter/nf_conntrack_tcp_be_liberal", "1")
	if seconds, _ := strconv.Atoi(readSysctl(closeWait)); seconds < 3600 {
		err = errors.Join(err, writeSysctl(closeWait, "3600"))
	}
	return err
}

func readSysctl(key string) string {
	value, _ := os.ReadFile("/proc/sys/net/" + key)
	return strings.TrimSpace(string(value))
}

func writeSysctl(key, value string) error {
	return os.WriteFile("/proc/sys/net/"+key, []byte(value), 0)
}

// ensureSysctl works where /proc/sys is read-only, if the value is right already.
func ensureSysctl(key, value string) error {
	if readSysctl(key) == value {
		return nil
	}
	return writeSysctl(key, value)
}

// Reset removes every link, route and rule that a network made. Forwarding stays on, as other
// programs may have come to rely on it.
func Reset() error {
	links, err := complete(netlink.LinkList)
	errs := []error{err, nft.Remove()}
	for _, link := range links {
		if isPodLink(link) || link.Attrs().Name == overlayLink {
			errs = append(errs, ignoreMissing(netlink.LinkDel(link)))
		}
	}
	routes, err := complete(func() ([]netlink.Route, error) {
		return netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Protocol: routeProtocol}, netlink.RT_FILTER_PROTOCOL)
	})
	for _, route := range routes {
		errs = append(errs, ignoreMissing(netlink.RouteDel(&route)))
	}
	return errors.Join(append(errs, err)...)
}

func ignoreMissing(err error) error {
	if errors.Is(err, unix.ENODEV) || errors.Is(err, unix.ESRCH) || errors.Is(err, os.ErrNotExist) || errors.As(err, &netlink.LinkNotFoundError{}) {
		return nil
	}
	return err
}

func addrOf(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}

func ipNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}

func alone(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, addr.BitLen()) }

// gateway is the node's own address among its pods.
func gateway(podCIDR netip.Prefix) netip.Addr { return podCIDR.Addr().Next() }
