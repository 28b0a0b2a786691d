//go:build linux

package proxy

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/proa-project/proa/internal/network/nft"
)

// flows forgets the UDP flows that lead elsewhere than to their frontend's endpoints. UDP has no
// reset, so a client that keeps sending would never be routed again.
type flows struct {
	log  *slog.Logger
	wake chan struct{}

	mu      sync.Mutex
	changed map[Frontend][]netip.AddrPort
}

func newFlows(log *slog.Logger) *flows {
	return &flows{log: log, wake: make(chan struct{}, 1), changed: map[Frontend][]netip.AddrPort{}}
}

func (f *flows) check(endpoints map[Frontend][]netip.AddrPort) {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.Copy(f.changed, endpoints)
	select {
	case f.wake <- struct{}{}:
	default:
	}
}

// Run removes stale UDP flows after each commit that may have left some, until ctx ends.
func (r *Router) Run(ctx context.Context) error {
	f := r.flows
	handle, err := netlink.NewHandle(unix.NETLINK_NETFILTER)
	if err != nil {
		return err
	}
	defer handle.Close()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-f.wake:
		}
		started := time.Now()
		f.mu.Lock()
		stale := staleFlows{endpoints: f.changed, own: sync.OnceValue(ownAddresses)}
		f.changed = map[Frontend][]netip.AddrPort{}
		f.mu.Unlock()
		for _, pods := range r.layout.Pods {
			// The families have the same numbers in netfilter as in sockets.
			_, err := handle.ConntrackDeleteFilters(netlink.ConntrackTable, netlink.InetFamily(nft.FamilyOf(pods.Addr())), stale)
			if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
				f.log.Warn("cannot remove stale UDP flows", "error", err)
			}
		}
		// Each pass reads every tracked connection, so passes get a tenth of the time at most.
		select {
		case <-ctx.Done():
		case <-time.After(9 * time.Since(started)):
		}
	}
}

func ownAddresses() []netip.Addr {
	all, _ := netlink.AddrList(nil, netlink.FAMILY_ALL) // a partial list still helps
	addrs := make([]netip.Addr, len(all))
	for i, a := range all {
		addrs[i] = addrOf(a.IP)
	}
	return addrs
}

func addrOf(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}

type staleFlows struct {
	endpoints map[Frontend][]netip.AddrPort
	own       func() []netip.Addr
}

// MatchConntrackFlow reports whether a flow is stale.
func (s staleFlows) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	frontend := Frontend{addrOf(flow.Forward.DstIP), flow.Forward.Protocol, flow.Forward.DstPort}
	endpoints, changed := s.endpoints[frontend]
	if !changed {
		addr := frontend.Addr
		frontend.Addr = nft.FamilyOf(addr).Unspecified()
		if endpoints, changed = s.endpoints[frontend]; !changed || !slices.Contains(s.own(), addr) {
			return false
		}
	}
	return !slices.Contains(endpoints, netip.AddrPortFrom(addrOf(flow.Reverse.SrcIP), flow.Reverse.SrcPort))
}
