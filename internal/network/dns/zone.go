package dns

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/network/catalog"
	"github.com/proa-project/proa/internal/object"
)

const (
	// ttl is short because asking again is cheap, and a stale answer is not.
	ttl = 5
	// schemaVersion is that of the Kubernetes DNS specification.
	schemaVersion = "1.1.0"
)

// zone derives the cluster's records from the catalog when they are asked for.
type zone struct {
	catalog *catalog.Catalog
	origin  string // such as "cluster.local."
	server  netip.Addr

	mu sync.RWMutex
	// named lists the Services that give each address a name.
	named map[netip.Addr][]object.Key
}

func newZone(c *catalog.Catalog, domain string, server netip.Addr) *zone {
	z := &zone{catalog: c, origin: dns.CanonicalName(domain), server: server, named: map[netip.Addr][]object.Key{}}
	c.Subscribe(func(key object.Key, before, after catalog.Entry) {
		z.mu.Lock()
		defer z.mu.Unlock()
		for _, h := range z.hosts(before) {
			if z.named[h.addr] = slices.DeleteFunc(z.named[h.addr], func(k object.Key) bool { return k == key }); len(z.named[h.addr]) == 0 {
				delete(z.named, h.addr)
			}
		}
		for _, h := range z.hosts(after) {
			z.named[h.addr] = append(z.named[h.addr], key)
		}
	})
	return z
}

type host struct {
	name string
	addr netip.Addr
}

// hosts returns the addresses that a Service's name stands for, each with its canonical name.
func (z *zone) hosts(entry catalog.Entry) []host {
	if entry.Service == nil {
		return nil
	}
	var hosts []host
	name := z.nameOf(entry.Service)
	for _, addr := range entry.ClusterIPs() {
		hosts = append(hosts, host{name, addr})
	}
	if headless(entry.Service) {
		for e := range entry.Endpoints() {
			if e.Ready() {
				hosts = append(hosts, host{hostname(e) + "." + name, e.Addr})
			}
		}
	}
	return hosts
}

func headless(s *corev1.Service) bool { return s.Spec.ClusterIP == corev1.ClusterIPNone }

func (z *zone) nameOf(s *corev1.Service) string {
	return s.Name + "." + s.Namespace + ".svc." + z.origin
}

func hostname(e catalog.Endpoint) string {
	if name := ptr.Deref(e.Hostname, ""); name != "" {
		return name
	}
	return strings.ReplaceAll(strings.ReplaceAll(e.Addr.String(), ".", "-"), ":", "-")
}

// undash reads an address that is written as a label, such as 10-244-0-5.
func undash(label string) (netip.Addr, bool) {
	addr, err := netip.ParseAddr(strings.ReplaceAll(label, "-", "."))
	if err != nil {
		addr, err = netip.ParseAddr(strings.ReplaceAll(label, "-", ":"))
	}
	return addr, err == nil && addr.Zone() == ""
}

func header(name string, kind uint16) dns.RR_Header {
	return dns.RR_Header{Name: name, Rrtype: kind, Class: dns.ClassINET, Ttl: ttl}
}

func addressRecord(name string, addr netip.Addr) dns.RR {
	if addr.Is4() {
		return &dns.A{Hdr: header(name, dns.TypeA), A: addr.AsSlice()}
	}
	return &dns.AAAA{Hdr: header(name, dns.TypeAAAA), AAAA: addr.AsSlice()}
}

func (z *zone) soa() dns.RR {
	return &dns.SOA{
		Hdr: header(z.origin, dns.TypeSOA), Ns: "ns.dns." + z.origin, Mbox: "hostmaster." + z.origin,
		Serial: 1, Refresh: 7200, Retry: 1800, Expire: 86400, Minttl: ttl,
	}
}

// answer fills in the reply and returns true, unless the name is not the cluster's to answer for.
func (z *zone) answer(q dns.Question, reply *dns.Msg) bool {
	name := strings.ToLower(q.Name)
	relative, ours := strings.CutSuffix("."+name, "."+z.origin)
	if !ours {
		return q.Qtype == dns.TypePTR && z.reverse(name, q, reply)
	}
	labels := strings.Split(relative, ".")[1:]
	slices.Reverse(labels)
	reply.Authoritative = true
	if !z.lookUp(labels, q, reply) {
		reply.Rcode = dns.RcodeNameError
	}
	reply.Answer = slices.DeleteFunc(reply.Answer, func(r dns.RR) bool {
		kind := r.Header().Rrtype
		return kind != q.Qtype && kind != dns.TypeCNAME && q.Qtype != dns.TypeANY
	})
	if len(reply.Answer) == 0 {
		reply.Ns = append(reply.Ns, z.soa())
	} else if len(reply.Answer) > 1 {
		reply.Answer, reply.Extra = dns.Dedup(reply.Answer, nil), dns.Dedup(reply.Extra, nil)
		rand.Shuffle(len(reply.Answer), func(i, j int) { reply.Answer[i], reply.Answer[j] = reply.Answer[j], reply.Answer[i] })
	}
	return true
}

// lookUp adds a name's records, given its labels from the origin down, and reports whether it exists.
func (z *zone) lookUp(labels []string, q dns.Question, reply *dns.Msg) bool {
	depth := len(labels)
	switch {
	case depth == 0:
		reply.Answer = append(reply.Answer, z.soa(), &dns.NS{Hdr: header(q.Name, dns.TypeNS), Ns: "ns.dns." + z.origin})
	case depth == 1 && labels[0] == "dns-version":
		reply.Answer = append(reply.Answer, &dns.TXT{Hdr: header(q.Name, dns.TypeTXT), Txt: []string{schemaVersion}})
	case depth == 1:
		return labels[0] == "svc" || labels[0] == "pod" || labels[0] == "dns"
	case depth == 2 && labels[0] == "dns" && labels[1] == "ns":
		reply.Answer = append(reply.Answer, addressRecord(q.Name, z.server))
	case depth == 2:
		return labels[0] == "pod" || labels[0] == "svc" && z.catalog.HasServices(labels[1])
	case depth == 3 && labels[0] == "pod":
		addr, ok := undash(labels[2])
		if ok {
			reply.Answer = append(reply.Answer, addressRecord(q.Name, addr))
		}
		return ok
	case labels[0] == "svc":
		entry := z.catalog.Get(object.Key{Namespace: labels[1], Name: labels[2]})
		return entry.Service != nil && z.service(entry, labels[3:], q, reply)
	default:
		return false
	}
	return true
}

// service is lookUp for the names at and under a Service's.
func (z *zone) service(entry catalog.Entry, labels []string, q dns.Question, reply *dns.Msg) bool {
	switch spec := &entry.Service.Spec; {
	case spec.Type == corev1.ServiceTypeExternalName:
		if len(labels) == 0 {
			reply.Answer = append(reply.Answer, &dns.CNAME{Hdr: header(q.Name, dns.TypeCNAME), Target: dns.Fqdn(spec.ExternalName)})
		}
	case len(labels) == 0 && q.Qtype == dns.TypeSRV:
		z.locate(entry, func(string, corev1.Protocol) bool { return true }, q, reply)
	case len(labels) == 0:
		for _, h := range z.hosts(entry) {
			reply.Answer = append(reply.Answer, addressRecord(q.Name, h.addr))
		}
	case len(labels) <= 2 && strings.HasPrefix(labels[0], "_"):
		z.locate(entry, func(name string, protocol corev1.Protocol) bool {
			return strings.EqualFold(labels[0][1:], string(protocol)) && (len(labels) == 1 || name != "" && labels[1] == "_"+name)
		}, q, reply)
	case len(labels) == 1:
		addr, _ := undash(labels[0])
		for e := range entry.Endpoints() {
			if e.Ready() && (ptr.Deref(e.Hostname, "") == labels[0] || e.Addr == addr) {
				reply.Answer = append(reply.Answer, addressRecord(q.Name, e.Addr))
			}
		}
	}
	return len(reply.Answer) > 0
}

// locate adds the SRV records of the wanted ports, and their targets' addresses.
func (z *zone) locate(entry catalog.Entry, wanted func(name string, protocol corev1.Protocol) bool, q dns.Question, reply *dns.Msg) {
	add := func(h host, port int32) {
		reply.Answer = append(reply.Answer, &dns.SRV{Hdr: header(q.Name, dns.TypeSRV), Weight: 100, Port: uint16(port), Target: h.name})
		if q.Qtype == dns.TypeSRV {
			reply.Extra = append(reply.Extra, addressRecord(h.name, h.addr))
		}
	}
	if !headless(entry.Service) {
		for _, port := range entry.Service.Spec.Ports {
			if wanted(port.Name, port.Protocol) {
				for _, h := range z.hosts(entry) {
					add(h, port.Port)
				}
			}
		}
		return
	}
	for e := range entry.Endpoints() {
		h := host{hostname(e) + "." + z.nameOf(entry.Service), e.Addr}
		if e.Ready() && len(e.Ports) == 0 && wanted("", "") {
			add(h, 0) // StatefulSets find their peers this way, even with no ports
		}
		for _, port := range e.Ports {
			if e.Ready() && wanted(ptr.Deref(port.Name, ""), ptr.Deref(port.Protocol, corev1.ProtocolTCP)) {
				add(h, ptr.Deref(port.Port, 0))
			}
		}
	}
}

func (z *zone) reverse(name string, q dns.Question, reply *dns.Msg) bool {
	addr := reversed(name)
	z.mu.RLock()
	keys := slices.Clone(z.named[addr])
	z.mu.RUnlock()
	for _, key := range keys {
		for _, h := range z.hosts(z.catalog.Get(key)) {
			if h.addr == addr {
				reply.Answer = append(reply.Answer, &dns.PTR{Hdr: header(q.Name, dns.TypePTR), Ptr: h.name})
			}
		}
	}
	reply.Answer = dns.Dedup(reply.Answer, nil)
	reply.Authoritative = len(reply.Answer) > 0
	return reply.Authoritative
}

// reversed returns the address that a name under in-addr.arpa or ip6.arpa stands for, if any.
func reversed(name string) netip.Addr {
	labels := strings.Split(name, ".")
	slices.Reverse(labels)
	switch {
	case len(labels) == 3+4 && !strings.Contains(name, ":") && strings.HasSuffix(name, ".in-addr.arpa."):
		addr, _ := netip.ParseAddr(strings.Join(labels[3:], "."))
		return addr
	case len(labels) == 3+32 && strings.HasSuffix(name, ".ip6.arpa."):
		var bytes [16]byte
		for i, label := range labels[3:] {
			nibble, err := strconv.ParseUint(label, 16, 4)
			if err != nil || len(label) != 1 {
				return netip.Addr{}
			}
			bytes[i/2] = bytes[i/2]<<4 | byte(nibble)
		}
		return netip.AddrFrom16(bytes)
	}
	return netip.Addr{}
}
