package network

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"

	"github.com/proa-project/proa/internal/client"
)

// resolves waits for an answer: its records' data in order with commas between, or else its code.
func (h *host) resolves(protocol, name string, kind uint16, want string) {
	h.rig.Helper()
	eventually(h.rig, func() error {
		conn, err := h.dial(protocol, h.rig.config.Ranges.DNS(), 53, time.Second)
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close() }()
		reply, _, err := new(dns.Client).ExchangeWithConn(new(dns.Msg).SetQuestion(name, kind), &dns.Conn{Conn: conn})
		if err != nil {
			return err
		}
		var data []string
		for _, record := range reply.Answer {
			data = append(data, strings.TrimPrefix(record.String(), record.Header().String()))
		}
		if slices.Sort(data); len(data) == 0 {
			data = []string{dns.RcodeToString[reply.Rcode]}
		}
		if got := strings.Join(data, ", "); got != want {
			return fmt.Errorf("%s %s over %s: got %q, want %q", dns.TypeToString[kind], name, protocol, got, want)
		}
		return nil
	})
}

// resolver answers every question with one address.
func resolver(t *testing.T, at, answer string) {
	conn, err := net.ListenPacket("udp", at)
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	go func() {
		_ = dns.ActivateAndServe(nil, conn, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
			reply := new(dns.Msg).SetReply(query)
			reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: query.Question[0].Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 60}, A: net.ParseIP(answer)}}
			_ = w.WriteMsg(reply)
		}))
	}()
}

func TestDNSFollowsTheSpecification(t *testing.T) {
	r := newRig(t, func(c *Config) {
		c.StubDomains = map[string][]Upstream{"corp.example": {{netip.MustParseAddrPort("127.0.0.54:53")}}}
	})
	resolver(t, "127.0.0.53:53", "203.0.113.1")
	resolver(t, "127.0.0.54:53", "203.0.113.2")
	a, b := r.pod("a"), r.pod("b")
	web := clusterIPs(r.service("web", corev1.ServiceSpec{}, a))
	r.service("set", corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone}, a, b)
	_, err := client.Services(r.api).Create(t.Context(), &corev1.Service{
		Namespace: "default", Name: "alias",
		Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "www.example"},
	})
	check(t, err)
	reverse := func(addr netip.Addr) string { name, _ := dns.ReverseAddr(addr.String()); return name }
	const suffix = ".default.svc.cluster.local."
	for _, q := range []struct {
		name string
		kind uint16
		want string
	}{
		{"kubernetes" + suffix, dns.TypeA, "10.96.0.1"},
		{"kubernetes" + suffix, dns.TypeAAAA, "NOERROR"},
		{"kube-dns.kube-system.svc.cluster.local.", dns.TypeA, "10.96.0.10"},
		{"WEB" + suffix, dns.TypeA, web[0].String()},
		{"web" + suffix, dns.TypeAAAA, web[1].String()},
		{"_udp._udp.web" + suffix, dns.TypeSRV, "0 100 80 web" + suffix},
		{reverse(web[0]), dns.TypePTR, "web" + suffix},
		{reverse(web[1]), dns.TypePTR, "web" + suffix},
		{"set" + suffix, dns.TypeA, "10.244.0.2, 10.244.0.3"},
		{"b.set" + suffix, dns.TypeAAAA, b.addrs[1].String()},
		{"_tcp._tcp.set" + suffix, dns.TypeSRV, "0 100 8080 a.set" + suffix + ", 0 100 8080 b.set" + suffix},
		{reverse(a.addrs[0]), dns.TypePTR, "a.set" + suffix},
		{"10-244-0-9.default.pod.cluster.local.", dns.TypeA, "10.244.0.9"},
		{"alias" + suffix, dns.TypeA, "203.0.113.1, www.example."},
		{"dns-version.cluster.local.", dns.TypeTXT, `"1.1.0"`},
		{"missing" + suffix, dns.TypeA, "NXDOMAIN"},
		{"www.example.", dns.TypeA, "203.0.113.1"},
		{"db.corp.example.", dns.TypeA, "203.0.113.2"},
	} {
		a.resolves("udp", q.name, q.kind, q.want)
		a.resolves("tcp", q.name, q.kind, q.want)
	}
	r.node.resolves("udp", "web"+suffix, dns.TypeA, web[0].String())
	r.outside.resolves("udp", "web"+suffix, dns.TypeA, "REFUSED")
}
