package dns

import (
	"context"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/miekg/dns"
	"k8s.io/utils/lru"
)

const (
	// patience is how long one server gets. Resolvers wait five seconds, so two can be tried.
	patience = 2 * time.Second
	// maxAge bounds how long another server's answer is reused.
	maxAge    = 30 * time.Second
	cacheSize = 2000
)

// forwarder asks other servers. It runs in the machine's own network, so a resolver on loopback works.
type forwarder struct {
	config Config
	stubs  map[string][]netip.AddrPort
	cache  *lru.Cache

	mu       sync.Mutex
	modified time.Time // of ResolvConf, when machine was read from it
	machine  []netip.AddrPort
	silent   map[netip.AddrPort]bool // servers that did not answer when last asked
}

type cacheKey struct {
	dns.Question
	signed, unchecked bool
}

type cached struct {
	reply   *dns.Msg
	expires time.Time
}

func newForwarder(config Config) *forwarder {
	f := &forwarder{config: config, stubs: map[string][]netip.AddrPort{}, cache: lru.New(cacheSize), silent: map[netip.AddrPort]bool{}}
	for domain, servers := range config.StubDomains {
		f.stubs[dns.CanonicalName(domain)] = servers
	}
	return f
}

// complete adds another server's answer to q to the reply, which may hold the aliases that led to q.
func (f *forwarder) complete(ctx context.Context, q dns.Question, query, reply *dns.Msg) {
	options := query.IsEdns0()
	key := cacheKey{q, options != nil && options.Do(), query.CheckingDisabled}
	entry, _ := f.cache.Get(key)
	known, _ := entry.(cached)
	if !time.Now().Before(known.expires) {
		if known.reply = f.ask(ctx, key); known.reply == nil {
			if len(reply.Answer) == 0 {
				reply.Rcode = dns.RcodeServerFailure
			}
			return
		}
		known.expires = time.Now().Add(lifetime(known.reply))
		f.cache.Add(key, known)
	}
	left := uint32(max(time.Until(known.expires).Round(time.Second), 0) / time.Second)
	aged := func(records []dns.RR) (copies []dns.RR) {
		for _, r := range records {
			if r.Header().Rrtype != dns.TypeOPT {
				r = dns.Copy(r)
				r.Header().Ttl = left
				copies = append(copies, r)
			}
		}
		return copies
	}
	reply.Rcode = known.reply.Rcode
	reply.Answer, reply.Ns, reply.Extra = append(reply.Answer, aged(known.reply.Answer)...), aged(known.reply.Ns), aged(known.reply.Extra)
}

func lifetime(reply *dns.Msg) time.Duration {
	records := slices.Concat(reply.Answer, reply.Ns)
	if len(records) == 0 {
		return 0
	}
	age := maxAge
	for _, r := range records {
		age = min(age, time.Duration(r.Header().Ttl)*time.Second)
		if soa, ok := r.(*dns.SOA); ok {
			age = min(age, time.Duration(soa.Minttl)*time.Second)
		}
	}
	return age
}

// ask returns the first server's answer that settles the question, or nil.
func (f *forwarder) ask(ctx context.Context, key cacheKey) *dns.Msg {
	query := new(dns.Msg).SetQuestion(key.Name, key.Qtype).SetEdns0(maxDatagram, key.signed)
	query.CheckingDisabled = key.unchecked
	for _, server := range f.servers(key.Name) {
		reply, err := exchange(ctx, "udp", query, server)
		if reply != nil && reply.Truncated {
			reply, err = exchange(ctx, "tcp", query, server)
		}
		f.mu.Lock()
		f.silent[server] = err != nil
		f.mu.Unlock()
		if err == nil && (reply.Rcode == dns.RcodeSuccess || reply.Rcode == dns.RcodeNameError) {
			return reply
		}
	}
	return nil
}

func exchange(ctx context.Context, network string, query *dns.Msg, server netip.AddrPort) (*dns.Msg, error) {
	client := dns.Client{Net: network, Timeout: patience}
	conn, err := client.DialContext(ctx, server.String())
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	reply, _, err := client.ExchangeWithConnContext(ctx, query, conn)
	return reply, err
}

// servers returns who to ask for a name, those that last answered first.
func (f *forwarder) servers(name string) []netip.AddrPort {
	f.mu.Lock()
	defer f.mu.Unlock()
	var answering, silent []netip.AddrPort
	for _, server := range f.responsible(dns.CanonicalName(name)) {
		switch {
		case server.Addr() == f.config.Address: // that is us
		case f.silent[server]:
			silent = append(silent, server)
		default:
			answering = append(answering, server)
		}
	}
	return append(answering, silent...)
}

func (f *forwarder) responsible(name string) []netip.AddrPort {
	for _, start := range dns.Split(name) {
		if servers, ok := f.stubs[name[start:]]; ok {
			return servers
		}
	}
	if len(f.config.Forwarders) > 0 {
		return f.config.Forwarders
	}
	// The file changes when a laptop changes networks.
	if info, err := os.Stat(f.config.ResolvConf); err == nil && !info.ModTime().Equal(f.modified) {
		if file, err := dns.ClientConfigFromFile(f.config.ResolvConf); err == nil {
			f.modified, f.machine = info.ModTime(), nil
			for _, text := range file.Servers {
				if addr, err := netip.ParseAddr(text); err == nil {
					f.machine = append(f.machine, netip.AddrPortFrom(addr, 53))
				}
			}
		}
	}
	return f.machine
}
