// Package dns is the cluster's name server, to the Kubernetes DNS specification.
//
// Names in the cluster's domain are answered from memory, and are current as soon as the catalog is.
// Other names are forwarded. Clients outside the cluster are refused.
package dns

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"runtime"
	"sync"

	"github.com/miekg/dns"
	"golang.org/x/net/netutil"

	"github.com/proa-project/proa/internal/network/catalog"
	"github.com/proa-project/proa/internal/network/cidr"
)

const (
	// maxDatagram is the largest answer that we send over UDP: one that no path fragments.
	maxDatagram = 1232
	// maxWaiting bounds TCP connections, and UDP questions that wait for another server.
	maxWaiting = 1000
	// maxAliases bounds a chain of ExternalName Services.
	maxAliases = 8
)

// Config describes a server.
type Config struct {
	Domain string
	// Address is where clients believe the server to be.
	Address netip.Addr
	// Admits reports whether a client may ask.
	Admits func(netip.Addr) bool
	// Own are the cluster's ranges. Other servers know nothing of their addresses, so are not asked.
	Own []netip.Prefix
	// Forwarders, if set, replace the servers that ResolvConf names.
	Forwarders  []netip.AddrPort
	ResolvConf  string
	StubDomains map[string][]netip.AddrPort
}

// Server answers over UDP and TCP.
type Server struct {
	config    Config
	zone      *zone
	forwarder *forwarder
}

// New subscribes to the catalog.
func New(c *catalog.Catalog, config Config) *Server {
	return &Server{config: config, zone: newZone(c, config.Domain, config.Address), forwarder: newForwarder(config)}
}

// Serve answers until ctx ends, and closes both sockets.
func (s *Server) Serve(ctx context.Context, udp *net.UDPConn, tcp net.Listener) {
	var running sync.WaitGroup
	waiting := make(chan struct{}, maxWaiting)
	// Readers of one socket wake each other for every question, which pays only with CPUs to spare.
	for range min(1+runtime.GOMAXPROCS(0)/4, 4) {
		running.Go(func() { s.serveDatagrams(ctx, udp, &running, waiting) })
	}
	started := make(chan struct{})
	streams := &dns.Server{
		Listener: netutil.LimitListener(tcp, maxWaiting), MaxTCPQueries: -1, NotifyStartedFunc: func() { close(started) },
		Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
			reply, rest := s.answer(query, w.RemoteAddr().(*net.TCPAddr).AddrPort().Addr())
			if rest != nil {
				s.forwarder.complete(ctx, *rest, query, reply)
			}
			_ = w.WriteMsg(fit(reply, query, dns.MaxMsgSize))
		}),
	}
	running.Go(func() { _ = streams.ActivateAndServe() })
	<-started
	<-ctx.Done()
	_ = udp.Close()
	_ = streams.Shutdown()
	running.Wait()
}

// serveDatagrams answers the cluster's own names in place, which saves a goroutine for each.
func (s *Server) serveDatagrams(ctx context.Context, conn *net.UDPConn, running *sync.WaitGroup, waiting chan struct{}) {
	in, out := make([]byte, dns.DefaultMsgSize), make([]byte, dns.DefaultMsgSize)
	for {
		n, from, err := conn.ReadFromUDPAddrPort(in)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		query := new(dns.Msg)
		if err != nil || query.Unpack(in[:n]) != nil || query.Response {
			continue
		}
		reply, rest := s.answer(query, from.Addr())
		send := func(buffer []byte) {
			size := dns.MinMsgSize
			if options := query.IsEdns0(); options != nil {
				size = min(int(options.UDPSize()), maxDatagram)
			}
			if packed, err := fit(reply, query, size).PackBuffer(buffer); err == nil {
				_, _ = conn.WriteToUDPAddrPort(packed, from)
			}
		}
		if rest == nil {
			send(out)
			continue
		}
		select {
		case waiting <- struct{}{}:
			running.Go(func() {
				s.forwarder.complete(ctx, *rest, query, reply)
				send(nil)
				<-waiting
			})
		default:
			reply.Rcode = dns.RcodeServerFailure
			send(out)
		}
	}
}

// answer does what needs no waiting. It returns the question, if any, that is left for another server.
func (s *Server) answer(query *dns.Msg, from netip.Addr) (reply *dns.Msg, rest *dns.Question) {
	reply = new(dns.Msg)
	switch {
	case !s.config.Admits(from.Unmap()):
		return reply.SetRcode(query, dns.RcodeRefused), nil
	case query.Opcode != dns.OpcodeQuery:
		return reply.SetRcode(query, dns.RcodeNotImplemented), nil
	case len(query.Question) != 1:
		return reply.SetRcode(query, dns.RcodeFormatError), nil
	}
	q := query.Question[0]
	if q.Qclass != dns.ClassINET || q.Qtype == dns.TypeAXFR || q.Qtype == dns.TypeIXFR {
		return reply.SetRcode(query, dns.RcodeRefused), nil
	}
	reply.SetReply(query).RecursionAvailable = true
	for range maxAliases {
		var part dns.Msg
		if !s.zone.answer(q, &part) {
			if q.Qtype == dns.TypePTR && cidr.Contains(s.config.Own, reversed(dns.CanonicalName(q.Name))) {
				reply.Rcode = dns.RcodeNameError
				return reply, nil
			}
			return reply, new(q)
		}
		reply.Authoritative, reply.Rcode = true, part.Rcode
		reply.Answer, reply.Ns, reply.Extra = append(reply.Answer, part.Answer...), part.Ns, part.Extra
		if len(part.Answer) != 1 || part.Answer[0].Header().Rrtype != dns.TypeCNAME || q.Qtype == dns.TypeCNAME {
			return reply, nil
		}
		q.Name = part.Answer[0].(*dns.CNAME).Target
	}
	reply.Answer, reply.Rcode = nil, dns.RcodeServerFailure
	return reply, nil
}

// fit makes the reply no longer than size, and tells a client that uses EDNS that we do too.
func fit(reply, query *dns.Msg, size int) *dns.Msg {
	if options := query.IsEdns0(); options != nil {
		reply.SetEdns0(maxDatagram, options.Do())
	}
	reply.Truncate(size)
	return reply
}
