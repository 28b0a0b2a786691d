package network

import (
	"context"
	"fmt"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/clustertest"
	"github.com/proa-project/proa/internal/network/catalog"
	"github.com/proa-project/proa/internal/object"
)

func runControllers(t *testing.T, c *clustertest.Cluster, pods ...string) {
	settings := Settings{Ranges: Ranges{Pods: prefixes(pods...), Services: DefaultRanges().Services}}
	background(t, func(ctx context.Context) error { return RunControllers(ctx, c.Client, settings, c.Log) })
}

// quiet lets the controllers finish, retries included.
func quiet() {
	time.Sleep(time.Second)
	synctest.Wait()
}

func TestNodesGetPodRangesThatNoOtherHas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := clustertest.InMemory(t)
		nodes := client.Nodes(c.Client)
		wantRanges := func(name, want string) {
			t.Helper()
			quiet()
			if node, _ := nodes.Get(t.Context(), object.Key{Name: name}); fmt.Sprint(node.Spec.PodCIDRs) != want {
				t.Errorf("%s has %v, want %s", name, node.Spec.PodCIDRs, want)
			}
		}
		addNode(t, c.Client, "a")
		old, err := nodes.Create(t.Context(), &corev1.Node{Name: "old", Spec: corev1.NodeSpec{PodCIDR: "10.244.0.0/25", PodCIDRs: []string{"10.244.0.0/25"}}})
		check(t, err)
		runControllers(t, c, "10.244.0.0/23", "fd00:244::/56")
		wantRanges("a", "[10.244.1.0/24 fd00:244::/64]")
		addNode(t, c.Client, "b")
		wantRanges("b", "[]")
		check(t, nodes.Delete(t.Context(), old, metav1.DeleteOptions{}))
		wantRanges("b", "[10.244.0.0/24 fd00:244:0:1::/64]")
	})
}

func TestKubeDNSListsTheNodesAndComesBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := clustertest.InMemory(t)
		runControllers(t, c, "10.244.0.0/16")
		addNode(t, c.Client, "a", addrs("192.0.2.1")...)
		for range 2 {
			quiet()
			service, err := client.Services(c.Client).Get(t.Context(), object.Key{Namespace: "kube-system", Name: "kube-dns"})
			check(t, err)
			entry, err := catalog.Read(t.Context(), c.Client, service)
			var targets []netip.AddrPort
			for e := range entry.Endpoints() {
				target, _ := e.Target(&service.Spec.Ports[0])
				targets = append(targets, target)
			}
			if got := fmt.Sprint(service.Spec.ClusterIPs, targets); got != "[10.96.0.10] [192.0.2.1:10053]" {
				t.Errorf("kube-dns is %s", got)
			}
			check(t, err, client.Services(c.Client).Delete(t.Context(), service, metav1.DeleteOptions{}))
		}
	})
}

func TestLoadBalancersShareTheNodesPorts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := clustertest.InMemory(t)
		runControllers(t, c, "10.244.0.0/16")
		addNode(t, c.Client, "a", addrs("192.0.2.1")...)
		addNode(t, c.Client, "b", addrs("192.0.2.2")...)
		services := client.Services(c.Client)
		add := func(name string, port int32, class *string) *corev1.Service {
			s, err := services.Create(t.Context(), &corev1.Service{
				Namespace: "default", Name: name,
				Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, LoadBalancerClass: class, Ports: []corev1.ServicePort{{Port: port}}},
			})
			check(t, err)
			return s
		}
		wantStatus := func(s *corev1.Service, want string) {
			t.Helper()
			quiet()
			s, _ = services.Get(t.Context(), object.KeyOf(s))
			var got []string
			for _, ingress := range s.Status.LoadBalancer.Ingress {
				got = append(got, ingress.IP)
			}
			for _, condition := range s.Status.Conditions {
				got = append(got, condition.Message)
			}
			if fmt.Sprint(got) != want {
				t.Errorf("%s has %v, want %s", s.Name, got, want)
			}
		}
		first := add("web", 80, nil)
		wantStatus(first, "[192.0.2.1 192.0.2.2]")
		second := add("another", 80, nil)
		wantStatus(second, "[port 80/TCP of the nodes belongs to the Service default/web; choose another]")
		wantStatus(add("api", 6443, nil), "[port 6443/TCP of the nodes belongs to the API; choose another]")
		wantStatus(add("theirs", 81, new("example.com/other")), "[]")

		_, err := client.Nodes(c.Client).ModifyStatus(t.Context(), object.Key{Name: "a"}, func(n *corev1.Node) bool {
			n.Status.Conditions[0].Status = corev1.ConditionUnknown
			return true
		})
		check(t, err, services.Delete(t.Context(), first, metav1.DeleteOptions{}))
		wantStatus(second, "[192.0.2.2]")
	})
}
