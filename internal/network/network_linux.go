package network

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/network/catalog"
	"github.com/proa-project/proa/internal/network/cidr"
	"github.com/proa-project/proa/internal/network/dns"
	"github.com/proa-project/proa/internal/network/nft"
	"github.com/proa-project/proa/internal/network/policy"
	"github.com/proa-project/proa/internal/network/proxy"
	"github.com/proa-project/proa/internal/object"
)

// Network is one node's part of the cluster's network.
type Network struct {
	Config
	mtu      int // of the links to pods
	links    *netlink.Handle
	table    *nft.Table
	catalog  *catalog.Catalog
	router   *proxy.Router
	services *proxy.Services  // nil if switched off
	policy   *policy.Enforcer // likewise
	plugins  *plugins
	drains   *drains

	ready, hasPodCIDRs        chan struct{} // closed once true
	peersChanged, sweepWanted chan struct{}

	mu        sync.Mutex
	podCIDRs  []netip.Prefix
	lastGiven map[netip.Prefix]netip.Addr
	attached  map[string]*attachment // by sandbox
	discarded map[string]time.Time   // links, and when to remove each
	peers     map[string]peer
}

// New checks the configuration, and changes nothing on the machine.
func New(config Config) (*Network, error) {
	if err := config.Check(); err != nil {
		return nil, err
	}
	if !slices.EqualFunc(config.NodeIPs, config.Ranges.Pods, func(a netip.Addr, p netip.Prefix) bool { return a.Is4() == p.Addr().Is4() }) {
		return nil, fmt.Errorf("the node's addresses %v do not match the families of the pod ranges %v", config.NodeIPs, config.Ranges.Pods)
	}
	if config.RunDir == "" {
		return nil, errors.New("the network needs a directory for its records")
	}
	uplink, err := linkOf(config.NodeIPs[0])
	if err != nil {
		return nil, err
	}
	config.Domain = cmp.Or(config.Domain, DefaultDomain)
	n := &Network{
		Config: config, table: nft.New(config.Log), catalog: catalog.New(),
		// There is room for VXLAN from the start, as a pod's link cannot shrink when a node joins.
		mtu:   min(uplink.Attrs().MTU, 65535) - overlayOverhead(config.NodeIPs[0]),
		ready: make(chan struct{}), hasPodCIDRs: make(chan struct{}),
		peersChanged: make(chan struct{}, 1), sweepWanted: make(chan struct{}, 1),
		lastGiven: map[netip.Prefix]netip.Addr{}, attached: map[string]*attachment{},
		discarded: map[string]time.Time{}, peers: map[string]peer{},
	}
	n.drains = newDrains(n.catalog, n.NodeName)
	n.plugins = &plugins{CNI: n.CNI, primary: n.NodeIPs[0], podCIDRs: func() []netip.Prefix {
		n.mu.Lock()
		defer n.mu.Unlock()
		return n.podCIDRs
	}}
	layout := proxy.Layout{Pods: n.Ranges.Pods}
	enforced := policy.Config{Client: n.Client, Log: n.Log, Node: n.NodeName, Pods: n.Ranges.Pods}
	if !n.CNI.Enabled {
		layout.Links, enforced.PodLinks = linkPrefix, podLinkPrefix
	}
	if !n.NoProxy {
		layout.Services = n.Ranges.Services
	}
	if !n.NoDNS {
		enforced.DNS, enforced.DNSListener = n.Ranges.DNS(), n.dnsListener()
	}
	n.router = proxy.NewRouter(n.table, layout, n.Log)
	if !n.NoProxy {
		n.services = proxy.NewServices(n.catalog, n.router, proxy.Place{Node: n.NodeName}, n.Log)
	}
	if !n.NoPolicy {
		n.policy = policy.New(n.table, enforced)
	}
	return n, nil
}

// Ready is closed once Services and DNS work.
func (n *Network) Ready() <-chan struct{} { return n.ready }

// Run keeps the node's network in step with the cluster until ctx ends. Call it once.
func (n *Network) Run(ctx context.Context) error {
	var err error
	if n.links, err = netlink.NewHandle(unix.NETLINK_ROUTE); err != nil {
		return fmt.Errorf("open netlink: %w", err)
	}
	defer n.table.Close()
	if n.services != nil {
		defer n.services.Close()
	}
	running, groupCtx := errgroup.WithContext(ctx)
	running.Go(func() error {
		return n.start(groupCtx, func(run func(context.Context) error) { running.Go(func() error { return run(groupCtx) }) })
	})
	if err := running.Wait(); err != nil && ctx.Err() == nil {
		return fmt.Errorf("run the node's network: %w", err)
	}
	return nil
}

// start learns the whole state before its first commit, which then replaces an earlier run's rules in one step.
func (n *Network) start(ctx context.Context, spawn func(func(context.Context) error)) error {
	if err := n.restore(); err != nil {
		return err
	}
	serveDNS, err := n.prepareDNS(ctx)
	if err != nil {
		return err
	}
	var loading errgroup.Group
	loading.Go(n.prepareHost)
	loading.Go(func() error { return n.catalog.Follow(ctx, n.Client) })
	loading.Go(func() error { return client.Nodes(n.Client).Watch(ctx, object.Query{}, n.nodeChanged) })
	if n.policy != nil {
		loading.Go(func() error { return n.policy.Follow(ctx) })
	}
	if err := loading.Wait(); err != nil {
		return err
	}
	spawn(serveDNS)
	if !n.CNI.Enabled {
		n.guardOverlay()
	}
	if err := n.table.Commit(); err != nil {
		return fmt.Errorf("%w; Proa needs Linux 5.13 or later, with nftables, its NAT, and connection tracking", err)
	}
	if err := tuneTracking(); err != nil {
		n.Log.Warn("long downloads through Services may be reset", "error", err)
	}
	spawn(n.router.Run)
	spawn(func(ctx context.Context) error { n.table.Run(ctx); return nil })
	spawn(func(ctx context.Context) error { n.sweep(ctx); return nil })
	if !n.CNI.Enabled {
		signal(n.peersChanged)
		spawn(func(ctx context.Context) error { n.keepOverlay(ctx); return nil })
		spawn(func(ctx context.Context) error { n.watchFirewalls(ctx); return nil })
	}
	close(n.ready)
	return nil
}

func (n *Network) dnsListener() netip.AddrPort { return netip.AddrPortFrom(n.NodeIPs[0], DNSPort) }

// prepareDNS opens the name server's sockets, and has each node answer its own pods.
func (n *Network) prepareDNS(ctx context.Context) (serve func(context.Context) error, err error) {
	if n.NoDNS {
		return func(context.Context) error { return nil }, nil
	}
	at := n.dnsListener()
	udp, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(at))
	var tcp net.Listener
	if err == nil {
		context.AfterFunc(ctx, func() { _ = udp.Close() })
		tcp, err = net.Listen("tcp", at.String())
	}
	if err != nil {
		return nil, fmt.Errorf("start cluster DNS: %w; stop the program on that port (ss -lntup lists it)", err)
	}
	context.AfterFunc(ctx, func() { _ = tcp.Close() })
	var wish proxy.Wish
	for _, protocol := range []uint8{unix.IPPROTO_UDP, unix.IPPROTO_TCP} {
		wish.Claims = append(wish.Claims, proxy.Claim{
			Addr: n.Ranges.DNS(), Protocol: protocol, Port: 53,
			Endpoints: []netip.AddrPort{at}, Masquerade: proxy.Never,
			Rank: proxy.BuiltIn,
		})
	}
	n.router.Set("dns", wish)
	stubs := map[string][]netip.AddrPort{}
	for domain, servers := range n.StubDomains {
		stubs[domain] = addrPorts(servers)
	}
	server := dns.New(n.catalog, dns.Config{
		Domain: n.Domain, Address: n.Ranges.DNS(), Admits: n.inCluster, Own: slices.Concat(n.Ranges.Pods, n.Ranges.Services),
		Forwarders: addrPorts(n.Forwarders), StubDomains: stubs, ResolvConf: "/etc/resolv.conf",
	})
	return func(ctx context.Context) error { server.Serve(ctx, udp, tcp); return nil }, nil
}

func addrPorts(servers []Upstream) (all []netip.AddrPort) {
	for _, server := range servers {
		all = append(all, server.AddrPort)
	}
	return all
}

// inCluster reports whether an address is a pod's, a node's, or any other of this machine.
func (n *Network) inCluster(addr netip.Addr) bool {
	if cidr.Contains(n.Ranges.Pods, addr) || slices.Contains(n.NodeIPs, addr) {
		return true
	}
	n.mu.Lock()
	var known bool
	for _, p := range n.peers {
		known = known || p.addr == addr
	}
	for _, a := range n.attached {
		known = known || slices.Contains(a.Addrs, addr)
	}
	n.mu.Unlock()
	if known {
		return true
	}
	routes, err := n.links.RouteGet(addr.AsSlice())
	return err == nil && len(routes) > 0 && routes[0].Type == unix.RTN_LOCAL
}
