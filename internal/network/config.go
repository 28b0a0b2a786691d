// Package network connects the pods of one node: to each other, to other nodes' pods, to Services
// and to cluster DNS. It speaks netlink, runs no helper program, and knows the cluster only through
// a client.
//
// Callers can count on these things:
//   - Stopping leaves everything in place. The next run takes over without dropping a connection,
//     keeps each pod's addresses, and removes what no longer belongs.
//   - A pod's host ports and NetworkPolicies are in force when Attach returns.
//   - Every rule lies in the nftables table "inet proa", and comes back if somebody removes it.
//   - Every link's name starts with "proa".
//
// What runs once a cluster, [RunControllers], is built on every system; the rest only on Linux.
package network

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/proa-project/proa/internal/client"
)

// Ports that the network takes on each node.
const (
	// DNSPort is where cluster DNS really listens, which leaves port 53 to the machine.
	DNSPort     = 10053
	OverlayPort = 8472
)

// DefaultDomain is the DNS suffix of Services.
const DefaultDomain = "cluster.local"

// Config describes one node's network.
type Config struct {
	Client   client.Client
	Log      *slog.Logger
	NodeName string
	// NodeIPs come from NodeAddresses: one for each family of Ranges, in the same order.
	NodeIPs []netip.Addr
	// RunDir holds a record of each attached pod. It need not outlive a reboot.
	RunDir string
	Settings
	CNI CNI
}

// Settings are what all the nodes of a cluster must agree on.
type Settings struct {
	Ranges Ranges `json:"ranges"`
	// Domain is DefaultDomain if empty.
	Domain string `json:"domain,omitempty"`
	// Forwarders answer for names outside the cluster, in place of the machine's resolvers.
	Forwarders []Upstream `json:"forwarders,omitempty"`
	// StubDomains names the servers that answer for particular domains.
	StubDomains map[string][]Upstream `json:"stubDomains,omitempty"`
	// NameServers, if set, are what pods ask in place of the built-in server.
	NameServers []netip.Addr `json:"nameServers,omitempty"`

	NoProxy        bool `json:"noProxy,omitempty"`
	NoPolicy       bool `json:"noPolicy,omitempty"`
	NoDNS          bool `json:"noDNS,omitempty"`
	NoIngress      bool `json:"noIngress,omitempty"`
	NoLoadBalancer bool `json:"noLoadBalancer,omitempty"`
}

// Upstream is a name server outside the cluster. In text, its port may be left out.
type Upstream struct{ netip.AddrPort }

// UnmarshalText reads "192.0.2.1", "2001:db8::1" or "[2001:db8::1]:5353".
func (u *Upstream) UnmarshalText(text []byte) error {
	if addr, err := netip.ParseAddr(string(text)); err == nil {
		u.AddrPort = netip.AddrPortFrom(addr, 53)
	} else if u.AddrPort, err = netip.ParseAddrPort(string(text)); err != nil || u.Port() == 0 {
		return fmt.Errorf("%q is not a name server's address, such as 192.0.2.1 or 192.0.2.1:5353", text)
	}
	return nil
}

// PodNameServers returns the cluster's name servers. With none, pods use the machine's.
func (s Settings) PodNameServers() []netip.Addr {
	if len(s.NameServers) > 0 || s.NoDNS {
		return s.NameServers
	}
	return []netip.Addr{s.Ranges.DNS()}
}

// Check reports each setting that is wrong, by name.
func (s Settings) Check() error {
	var errs []error
	refuse := func(setting string, why ...string) {
		if len(why) > 0 {
			errs = append(errs, fmt.Errorf("setting network.%s: %s", setting, strings.Join(why, "; ")))
		}
	}
	if err := s.Ranges.Check(); err != nil {
		refuse("ranges", err.Error())
	}
	if s.Domain != "" {
		refuse("domain", validation.IsDNS1123Subdomain(s.Domain)...)
	}
	if slices.Contains(s.Forwarders, Upstream{}) {
		refuse("forwarders", "an entry is empty")
	}
	for domain, servers := range s.StubDomains {
		refuse("stubDomains."+domain, validation.IsDNS1123SubdomainWithUnderscore(strings.ToLower(strings.TrimSuffix(domain, ".")))...)
		if len(servers) == 0 || slices.Contains(servers, Upstream{}) {
			refuse("stubDomains."+domain, "must list servers' addresses")
		}
	}
	if len(s.NameServers) > 3 || slices.Contains(s.NameServers, netip.Addr{}) {
		refuse("nameServers", "must list at most three addresses")
	}
	if s.NoDNS && len(s.Forwarders)+len(s.StubDomains) > 0 {
		refuse("noDNS", "forwarders and stubDomains are for the built-in server, which this switches off")
	}
	return errors.Join(errs...)
}

// CNI hands pod networking to CNI plugins, if it is enabled. Empty folders mean the usual places.
type CNI struct {
	Enabled bool     `json:"enabled"`
	ConfDir string   `json:"confDir"`
	BinDirs []string `json:"binDirs"`
}

// Ranges are a cluster's addresses: one prefix of each kind for each family, the primary first.
type Ranges struct {
	Pods     []netip.Prefix `json:"pods"`
	Services []netip.Prefix `json:"services"`
}

// DefaultRanges are those of an IPv4 cluster.
func DefaultRanges() Ranges {
	return Ranges{
		Pods:     []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")},
		Services: []netip.Prefix{netip.MustParsePrefix("10.96.0.0/12")},
	}
}

// API returns the address of the Service default/kubernetes.
func (r Ranges) API() netip.Addr { return r.Services[0].Addr().Next() }

// DNS returns where pods ask the built-in name server: the address of the Service kube-system/kube-dns.
func (r Ranges) DNS() netip.Addr {
	addr := r.Services[0].Addr()
	for range 10 {
		addr = addr.Next()
	}
	return addr
}

// Check reports why a cluster cannot use r.
func (r Ranges) Check() error {
	if len(r.Pods) == 0 || len(r.Pods) > 2 || len(r.Pods) != len(r.Services) {
		return errors.New("give one pod range and one Service range, or for dual-stack two of each")
	}
	for _, p := range slices.Concat(r.Pods, r.Services) {
		switch {
		case !p.IsValid() || p.Addr().Is4In6():
			return fmt.Errorf("%s is not an address range", p)
		case p != p.Masked():
			return fmt.Errorf("the range %s does not start at its first address: write %s", p, p.Masked())
		case p.Addr().BitLen()-p.Bits() < 4:
			return fmt.Errorf("the range %s is too small: it needs at least 16 addresses", p)
		}
	}
	if len(r.Pods) == 2 && r.Pods[0].Addr().Is4() == r.Pods[1].Addr().Is4() {
		return fmt.Errorf("the pod ranges %s and %s are of one family: dual-stack needs one IPv4 and one IPv6", r.Pods[0], r.Pods[1])
	}
	for i, pods := range r.Pods {
		switch services := r.Services[i]; {
		case pods.Addr().Is4() != services.Addr().Is4():
			return fmt.Errorf("the pod range %s and the Service range %s differ in family: list both in the same order", pods, services)
		case pods.Overlaps(services):
			return fmt.Errorf("the pod range %s overlaps the Service range %s", pods, services)
		}
	}
	return nil
}
