package network

import (
	"context"
	"testing"
	"time"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
)

// policy creates one in the default namespace, from its spec.
func (r *rig) policy(spec string) *networkingv1.NetworkPolicy {
	r.Helper()
	p := &networkingv1.NetworkPolicy{Namespace: metav1.NamespaceDefault, GenerateName: "p"}
	check(r, yaml.UnmarshalStrict([]byte(spec), &p.Spec))
	p, err := client.NetworkPolicies(r.api).Create(r.Context(), p)
	check(r, err)
	return p
}

// reaches waits until h can call exactly the allowed of these hosts, in both families.
func (h *host) reaches(allowed map[*host]bool) {
	h.rig.Helper()
	for to, may := range allowed {
		want := "dropped"
		if may {
			want = to.name
		}
		for _, addr := range to.addrs {
			h.gets(want, "tcp", addr, servedPort)
		}
	}
}

func TestPeerWithTwoSelectorsMeansBoth(t *testing.T) {
	r := newRig(t)
	web, both, wrongPod, wrongNamespace := r.pod("web"), r.pod("other/friend"), r.pod("other/stranger"), r.pod("friend")
	const peer = `[{podSelector: {matchLabels: {app: friend}}, namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: other}}}]`
	p := r.policy(`{podSelector: {matchLabels: {app: web}}, ingress: [{from: ` + peer + `}], egress: [{to: ` + peer + `}]}`)
	web.reaches(map[*host]bool{wrongPod: false, wrongNamespace: false, r.outside: false, r.node: false})
	web.reaches(map[*host]bool{both: true, web: true})
	for from, may := range map[*host]bool{both: true, wrongPod: false, wrongNamespace: false, r.node: true} {
		from.reaches(map[*host]bool{web: may})
	}
	check(t, client.NetworkPolicies(r.api).Delete(t.Context(), p, metav1.DeleteOptions{}))
	wrongPod.reaches(map[*host]bool{web: true})
}

func TestPolicyHoldsFromAPodsFirstPacket(t *testing.T) {
	r := newRig(t)
	first := r.pod("first")
	r.policy(`{policyTypes: [Egress]}`)
	first.reaches(map[*host]bool{r.outside: false})
	if got := r.pod("late").call("tcp", r.outside.addrs[0], servedPort, silence); got != "dropped" {
		t.Errorf("a new pod's first call got %q", got)
	}
}

// lagging holds up what the watch of all policies hears.
type lagging struct{ client.Client }

func (l lagging) Watch(ctx context.Context, r client.Resource, q object.Query, handle client.Handler[object.Object]) error {
	return l.Client.Watch(ctx, r, q, func(before, after object.Object) {
		if r.Resource == "networkpolicies" && q.Namespace == "" {
			<-time.After(2 * silence)
		}
		handle(before, after)
	})
}

func TestPodWaitsForAPolicyThatItsNodeHasYetToHearOf(t *testing.T) {
	r := newRig(t, func(c *Config) { c.Client = lagging{c.Client} })
	r.policy(`{policyTypes: [Egress]}`)
	if got := r.pod("late").call("tcp", r.outside.addrs[0], servedPort, silence); got != "dropped" {
		t.Errorf("a new pod's first call got %q", got)
	}
}

func TestPolicyPortsAndBlocksApplyBehindServices(t *testing.T) {
	r := newRig(t)
	web, caller, excepted := r.pod("web"), r.pod("caller"), r.pod("excepted")
	s := r.service("web", corev1.ServiceSpec{}, web)
	r.policy(`{podSelector: {matchLabels: {app: web}}, ingress: [{ports: [{port: web}], from: [{ipBlock: {cidr: 10.244.0.0/16, except: [` + alone(excepted.addrs[0]).String() + `]}}]}]}`)
	excepted.gets("dropped", "tcp", clusterIPs(s)[0], 80)
	caller.gets("web", "tcp", clusterIPs(s)[0], 80)
	caller.gets("dropped", "udp", clusterIPs(s)[0], 80)
	caller.gets("dropped", "tcp", clusterIPs(s)[1], 80)
	r.policy(`{podSelector: {matchLabels: {app: web}}, ingress: [{ports: [{protocol: UDP, port: 8000, endPort: 8100}]}]}`)
	caller.gets("web", "udp", clusterIPs(s)[1], 80)
}

func TestUsualDNSPolicyAdmitsTheBuiltInServer(t *testing.T) {
	r := newRig(t)
	caller := r.pod("caller")
	r.policy(`{policyTypes: [Egress]}`)
	caller.gets("dropped", "tcp", r.config.Ranges.DNS(), 53)
	r.policy(`{policyTypes: [Egress], egress: [{ports: [{protocol: UDP, port: 53}], to: [{podSelector: {matchLabels: {k8s-app: kube-dns}}, namespaceSelector: {}}]}]}`)
	caller.resolves("udp", "kubernetes.default.svc.cluster.local.", dns.TypeA, "10.96.0.1")
	caller.gets("dropped", "tcp", r.config.Ranges.DNS(), 53)
	caller.reaches(map[*host]bool{r.node: false})
}
