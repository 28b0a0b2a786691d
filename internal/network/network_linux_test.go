package network

import (
	"bufio"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/network/catalog"
	"github.com/proa-project/proa/internal/network/nft"
	"github.com/proa-project/proa/internal/object"
)

const patient = 30 * time.Second

func clusterIPs(s *corev1.Service) []netip.Addr { return catalog.ParseAddrs(s.Spec.ClusterIPs...) }

// footprint lists our links, their routes, and every chain, set and element of our table.
func footprint(t *testing.T) (all []string) {
	t.Helper()
	links, err := complete(netlink.LinkList)
	check(t, err)
	for _, link := range links {
		if name := link.Attrs().Name; strings.HasPrefix(name, linkPrefix) {
			all = append(all, "link "+name)
		}
	}
	routes, err := complete(func() ([]netlink.Route, error) { return netlink.RouteList(nil, netlink.FAMILY_ALL) })
	check(t, err)
	for _, route := range routes {
		if route.Protocol == routeProtocol {
			all = append(all, "route "+route.Dst.String())
		}
	}
	var conn nftables.Conn
	chains, err := conn.ListChains()
	check(t, err)
	for _, chain := range chains {
		all = append(all, "chain "+chain.Name)
	}
	sets, _ := conn.GetSets(&nftables.Table{Name: nft.TableName, Family: nftables.TableFamilyINet})
	for _, set := range sets {
		elements, _ := conn.GetSetElements(set)
		all = append(all, fmt.Sprint("set ", set.Name, " of ", len(elements)))
	}
	slices.Sort(all)
	return all
}

func TestPodsReachEachOtherTheNodeAndOutside(t *testing.T) {
	r := newRig(t)
	a, b := r.pod("a"), r.pod("b")
	for i := range a.addrs {
		for _, call := range []struct {
			from, to *host
			want     string
		}{
			{a, b, b.seen(a.addrs[i])},
			{r.node, a, "a"},
			{a, r.node, r.node.seen(a.addrs[i])},
			{a, r.outside, r.outside.seen(r.node.addrs[i])},
		} {
			if got := call.from.call("tcp", call.to.addrs[i], servedPort, patient); !strings.HasPrefix(got, call.want) {
				t.Errorf("%s calling %s: got %q, want %q", call.from.name, call.to.addrs[i], got, call.want)
			}
		}
	}
}

func TestServicesAnswerOnClusterIPsAndNodePorts(t *testing.T) {
	r := newRig(t)
	web, caller := r.pod("web"), r.pod("caller")
	s := r.service("web", corev1.ServiceSpec{Type: corev1.ServiceTypeNodePort}, web)
	for _, port := range s.Spec.Ports {
		for i, clusterIP := range clusterIPs(s) {
			caller.gets(web.seen(caller.addrs[i]), port.Name, clusterIP, 80)
			for _, from := range []*host{web, r.node, r.outside} {
				from.gets("web", port.Name, clusterIP, 80)
			}
			for _, from := range []*host{caller, web, r.node, r.outside} {
				from.gets("web", port.Name, r.node.addrs[i], port.NodePort)
			}
		}
		r.node.gets("web", port.Name, netip.MustParseAddr("127.0.0.1"), port.NodePort)
	}
}

func TestNothingIsLeftOfPodsAndServices(t *testing.T) {
	r := newRig(t)
	var before []string
	eventually(t, func() error { // until the node's range and kube-dns have arrived
		if before = footprint(t); !slices.Contains(before, "route fd00:244::/64") || !slices.Contains(before, "set hairpin4 of 1") {
			return fmt.Errorf("the node has only %q", before)
		}
		return nil
	})
	web := r.pod("web", &runtimeapi.PortMapping{HostPort: 81, ContainerPort: servedPort})
	s := r.service("web", corev1.ServiceSpec{Type: corev1.ServiceTypeNodePort, SessionAffinity: corev1.ServiceAffinityClientIP}, web)
	r.node.gets("web", "tcp", clusterIPs(s)[0], 80)

	web.detach()
	check(t, client.Services(r.api).Delete(t.Context(), s, metav1.DeleteOptions{}))
	eventually(t, func() error {
		if after := footprint(t); !slices.Equal(after, before) {
			return fmt.Errorf("there is\n%q\nwhere there was\n%q", after, before)
		}
		return nil
	})
	if records, _ := os.ReadDir(r.config.RunDir); len(records) > 0 {
		t.Errorf("records are left: %v", records)
	}
	r.stop()
	check(t, Reset())
	if left := footprint(t); len(left) > 0 {
		t.Errorf("after a reset there is %q", left)
	}
}

func TestServiceWithoutEndpointsRefuses(t *testing.T) {
	r := newRig(t)
	caller := r.pod("caller")
	s := r.service("empty", corev1.ServiceSpec{Type: corev1.ServiceTypeNodePort})
	for i, clusterIP := range clusterIPs(s) {
		for _, from := range []*host{caller, r.node} {
			from.gets("refused", "tcp", clusterIP, 80)
			from.gets("refused", "tcp", clusterIP, 81)
		}
		caller.gets("refused", "udp", clusterIP, 80)
		r.outside.gets("refused", "tcp", r.node.addrs[i], s.Spec.Ports[0].NodePort)
	}
}

func (h *host) answerers(addr netip.Addr, calls int) []string {
	var names []string
	for range calls {
		name, _, _ := strings.Cut(h.call("tcp", addr, 80, patient), " ")
		names = append(names, name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func TestConnectionsSpreadUnlessClientsHaveAffinity(t *testing.T) {
	r := newRig(t)
	a, b, c, caller := r.pod("a"), r.pod("b"), r.pod("c"), r.pod("caller")
	spread := r.service("spread", corev1.ServiceSpec{}, a, b, c)
	sticky := r.service("sticky", corev1.ServiceSpec{SessionAffinity: corev1.ServiceAffinityClientIP}, a, b, c)
	for i := range caller.addrs {
		caller.gets("a", "tcp", clusterIPs(spread)[i], 80)
		if got := caller.answerers(clusterIPs(spread)[i], 100); !slices.Equal(got, []string{"a", "b", "c"}) {
			t.Errorf("without affinity, answers came from %q", got)
		}
		eventually(t, func() error {
			if got := caller.answerers(clusterIPs(sticky)[i], 30); len(got) != 1 || len(got[0]) != 1 {
				return fmt.Errorf("with affinity, answers came from %q", got)
			}
			return nil
		})
	}
}

func TestAffinityEndsAfterItsTimeout(t *testing.T) {
	r := newRig(t)
	a, b, caller := r.pod("a"), r.pod("b"), r.pod("caller")
	s := r.service("sticky", corev1.ServiceSpec{
		SessionAffinity:       corev1.ServiceAffinityClientIP,
		SessionAffinityConfig: &corev1.SessionAffinityConfig{ClientIP: &corev1.ClientIPConfig{TimeoutSeconds: new(int32(2))}},
	}, a)
	caller.gets("a", "tcp", clusterIPs(s)[0], 80)
	r.endpoints(s, discoveryv1.EndpointConditions{}, a, b)
	remembered := func() bool {
		return slices.ContainsFunc(footprint(t), func(line string) bool {
			return strings.HasPrefix(line, "set clients-") && strings.HasSuffix(line, " of 1")
		})
	}
	eventually(t, func() error {
		if caller.call("tcp", clusterIPs(s)[0], 80, patient); !remembered() {
			return errors.New("the client is not remembered")
		}
		return nil
	})
	eventually(t, func() error {
		if remembered() {
			return errors.New("the client is still remembered")
		}
		return nil
	})
}

func TestUDPFlowFollowsItsService(t *testing.T) {
	r := newRig(t)
	a, b, caller := r.pod("a"), r.pod("b"), r.pod("caller")
	s := r.service("web", corev1.ServiceSpec{Type: corev1.ServiceTypeNodePort})
	for i := range caller.addrs {
		direct, err := caller.dial("udp", clusterIPs(s)[i], 80, patient)
		check(t, err)
		viaNode, err := r.outside.dial("udp", r.node.addrs[i], s.Spec.Ports[1].NodePort, patient)
		check(t, err)
		for _, behind := range []*host{a, b} {
			r.endpoints(s, discoveryv1.EndpointConditions{}, behind)
			eventually(t, func() error {
				first, _ := converse(direct, silence)
				second, _ := converse(viaNode, silence)
				if !strings.HasPrefix(first, behind.name) || !strings.HasPrefix(second, behind.name) {
					return fmt.Errorf("got %q and %q, want %s", first, second, behind.name)
				}
				return nil
			})
		}
		check(t, direct.Close(), viaNode.Close())
	}
}

func TestTerminatingEndpointsServeWhenNoOtherDoes(t *testing.T) {
	r := newRig(t)
	web, caller := r.pod("web"), r.pod("caller")
	s := r.service("web", corev1.ServiceSpec{})
	r.endpoints(s, discoveryv1.EndpointConditions{Ready: new(false), Serving: new(true), Terminating: new(true)}, web)
	caller.gets("web", "tcp", clusterIPs(s)[0], 80)
	r.endpoints(s, discoveryv1.EndpointConditions{Ready: new(false), Serving: new(false), Terminating: new(true)}, web)
	caller.gets("refused", "tcp", clusterIPs(s)[0], 80)
}

func TestLocalTrafficPolicyKeepsTheClientAddress(t *testing.T) {
	r := newRig(t)
	web := r.pod("web")
	external := addrs("198.51.100.1", "2001:db8:1::1")
	s := r.service("web", corev1.ServiceSpec{
		Type: corev1.ServiceTypeLoadBalancer, ExternalTrafficPolicy: corev1.ServiceExternalTrafficPolicyLocal,
		ExternalIPs: []string{external[0].String(), external[1].String()},
	}, web)
	healthIs := func(want int) {
		t.Helper()
		eventually(t, func() error {
			conn, err := r.outside.dial("tcp", r.node.addrs[0], s.Spec.HealthCheckNodePort, patient)
			if err != nil {
				return err
			}
			defer func() { _ = conn.Close() }()
			_, _ = fmt.Fprint(conn, "GET /healthz HTTP/1.0\r\n\r\n")
			status, _ := bufio.NewReader(conn).ReadString('\n')
			if !strings.Contains(status, http.StatusText(want)) {
				return fmt.Errorf("the health check says %q, want %d", status, want)
			}
			return nil
		})
	}
	for i, from := range r.outside.addrs {
		r.outside.gets(web.seen(from), "tcp", external[i], 80)
		r.outside.gets(web.seen(from), "tcp", r.node.addrs[i], 80) // the built-in load balancer
		r.outside.gets(web.seen(from), "udp", r.node.addrs[i], s.Spec.Ports[1].NodePort)
	}
	healthIs(http.StatusOK)

	r.endpoints(s, discoveryv1.EndpointConditions{}, r.outside)
	r.outside.gets("dropped", "tcp", r.node.addrs[0], s.Spec.Ports[0].NodePort)
	web.gets("outside", "tcp", external[0], 80)
	healthIs(http.StatusServiceUnavailable)
}

func TestLoadBalancerAdmitsOnlyItsSourceRanges(t *testing.T) {
	r := newRig(t)
	s := r.service("web", corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, LoadBalancerSourceRanges: []string{"192.0.2.2/32"}}, r.pod("web"))
	r.outside.gets("web", "tcp", r.node.addrs[0], 80)
	r.outside.gets("dropped", "tcp", r.node.addrs[1], 80)
	_, err := client.Services(r.api).Modify(t.Context(), object.KeyOf(s), func(s *corev1.Service) bool {
		s.Spec.LoadBalancerSourceRanges = []string{"192.0.2.3/32"}
		return true
	})
	check(t, err)
	r.outside.gets("dropped", "tcp", r.node.addrs[0], 80)
}

func TestHostPortsWorkOnceAttachReturns(t *testing.T) {
	r := newRig(t)
	var ports []*runtimeapi.PortMapping
	for _, port := range []int32{57119, 55429, 56833} {
		ports = append(ports, &runtimeapi.PortMapping{HostPort: port, ContainerPort: servedPort})
	}
	web := r.pod("web", ports...)
	for _, port := range ports {
		for i, addr := range r.node.addrs {
			if got, want := r.outside.call("tcp", addr, port.HostPort, patient), web.seen(r.outside.addrs[i]); got != want {
				t.Errorf("%s port %d: got %q, want %q", addr, port.HostPort, got, want)
			}
		}
	}
	web.gets("web", "tcp", r.node.addrs[0], 57119)

	loopback := netip.MustParseAddr("127.0.0.1")
	r.pod("private", &runtimeapi.PortMapping{HostIp: loopback.String(), HostPort: 54323, ContainerPort: servedPort})
	r.pod("public", &runtimeapi.PortMapping{HostIp: r.node.addrs[0].String(), HostPort: 54323, ContainerPort: servedPort})
	r.pod("datagrams", &runtimeapi.PortMapping{HostIp: r.node.addrs[0].String(), HostPort: 54323, ContainerPort: servedPort, Protocol: runtimeapi.Protocol_UDP})
	r.node.gets("private", "tcp", loopback, 54323)
	r.node.gets("public", "tcp", r.node.addrs[0], 54323)
	r.node.gets("datagrams", "udp", r.node.addrs[0], 54323)
}

func TestFlushedRulesComeBack(t *testing.T) {
	r := newRig(t)
	web, caller := r.pod("web"), r.pod("caller")
	s := r.service("web", corev1.ServiceSpec{}, web)
	caller.gets("web", "tcp", clusterIPs(s)[0], 80)
	var conn nftables.Conn
	conn.FlushRuleset()
	check(t, conn.Flush())
	caller.gets("web", "tcp", clusterIPs(s)[0], 80)
}

// lines passes on what is logged.
type lines chan string

func (l lines) Write(line []byte) (int, error) {
	select {
	case l <- string(line):
	default:
	}
	return len(line), nil
}

func TestFirewallThatStartsLaterIsNamedWithTheRemedy(t *testing.T) {
	log := make(lines, 100)
	newRig(t, func(c *Config) { c.Log = slog.New(slog.NewTextHandler(log, nil)) })
	var conn nftables.Conn
	table := conn.AddTable(&nftables.Table{Name: "filter", Family: nftables.TableFamilyIPv4})
	conn.AddChain(&nftables.Chain{
		Table: table, Name: "FORWARD", Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookForward,
		Priority: nftables.ChainPriorityFilter, Policy: new(nftables.ChainPolicyDrop),
	})
	check(t, conn.Flush())
	defer func() { conn.DelTable(table); check(t, conn.Flush()) }()
	select {
	case line := <-log:
		if !strings.Contains(line, "iptables -I FORWARD -i proa+ -j ACCEPT") {
			t.Errorf("the log says %s", line)
		}
	case <-time.After(patient):
		t.Error("nothing was logged")
	}
}

func TestRestartKeepsPodsAndDropsStaleRules(t *testing.T) {
	r := newRig(t)
	web, caller := r.pod("web", &runtimeapi.PortMapping{HostPort: 81, ContainerPort: servedPort}), r.pod("caller")
	kept, stale := r.service("kept", corev1.ServiceSpec{}, web), r.service("stale", corev1.ServiceSpec{}, web)
	caller.gets("web", "tcp", clusterIPs(stale)[0], 80)
	r.stop()
	check(t, client.Services(r.api).Delete(t.Context(), stale, metav1.DeleteOptions{}))
	caller.gets("web", "tcp", clusterIPs(kept)[0], 80)

	r.start()
	caller.gets("dropped", "tcp", clusterIPs(stale)[0], 80)
	caller.gets("web", "tcp", clusterIPs(kept)[0], 80)
	r.outside.gets("web", "tcp", r.node.addrs[0], 81)
	if again := web.attach(); !slices.Equal(again, web.addrs) {
		t.Errorf("the pod at %v is now said to be at %v", web.addrs, again)
	}
	if late := r.pod("late").addrs[0]; late == web.addrs[0] || late == caller.addrs[0] {
		t.Errorf("%s was given out twice", late)
	}
}
