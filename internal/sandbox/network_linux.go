package sandbox

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/proa-project/proa/internal/runtime/osthread"
)

const (
	linkName = "eth0"
	// switchPath is where ip(8) finds the bridge, so that "ip -n switch link set node2 down" cuts a node off.
	switchPath = "/run/netns/switch"
	nowhere    = 254 // the default route's gateway, which nobody is
)

// address lies in the range for test networks (RFC 2544).
func address(number int) net.IP { return net.IPv4(198, 18, 0, byte(number)) }

func address6(number int) net.IP { return net.ParseIP(fmt.Sprintf("fd00:198:18::%d", number)) }

// network is a bridge in a namespace of its own, where no node's rules apply.
type network struct {
	handle *netlink.Handle
	bridge *netlink.Bridge
}

func newNetwork() (*network, error) {
	n := &network{bridge: &netlink.Bridge{Name: "switch", Flags: net.FlagUp}}
	return n, osthread.Do(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return err
		}
		if n.handle, err = netlink.NewHandle(unix.NETLINK_ROUTE); err != nil {
			return err
		}
		if err := n.handle.LinkAdd(n.bridge); err != nil {
			return fmt.Errorf("make the sandbox's bridge: %w", err)
		}
		for _, family := range []string{"iptables", "ip6tables"} {
			_ = os.WriteFile("/proc/sys/net/bridge/bridge-nf-call-"+family, []byte("0"), 0) // there only with br_netfilter
		}
		if err := errors.Join(os.Mkdir(filepath.Dir(switchPath), 0o755), os.WriteFile(switchPath, nil, 0o444)); err != nil {
			return err
		}
		return mount("/proc/thread-self/ns/net", switchPath, "", unix.MS_BIND, "")
	})
}

func (n *network) close() { n.handle.Close() }

// plug gives the network namespace of a process its link.
func (n *network) plug(number, pid int) error {
	link := netlink.NewVeth(netlink.LinkAttrs{Name: hostname(number), MasterIndex: n.bridge.Index, Flags: net.FlagUp, TxQLen: -1})
	link.PeerName, link.PeerNamespace = linkName, netlink.NsPid(pid)
	if err := n.handle.LinkAdd(link); err != nil {
		return fmt.Errorf("make the link of %s: %w", hostname(number), err)
	}
	return nil
}

// raiseLinks sets up this node's loopback and link. Without a default route, no packet for a
// Service would reach the rules that redirect it.
func raiseLinks(number int) error {
	link, err := netlink.LinkByName(linkName)
	if err != nil {
		return err
	}
	index := link.Attrs().Index
	err = errors.Join(netlink.LinkSetUp(&netlink.Device{Index: 1}), netlink.LinkSetUp(link),
		netlink.AddrAdd(link, &netlink.Addr{IPNet: &net.IPNet{IP: address(number), Mask: net.CIDRMask(24, 32)}}),
		netlink.RouteAdd(&netlink.Route{LinkIndex: index, Gw: address(nowhere)}))
	if netlink.AddrAdd(link, &netlink.Addr{IPNet: &net.IPNet{IP: address6(number), Mask: net.CIDRMask(64, 128)}, Flags: unix.IFA_F_NODAD}) == nil {
		err = errors.Join(err, netlink.RouteAdd(&netlink.Route{LinkIndex: index, Gw: address6(nowhere)}))
	}
	return err
}
