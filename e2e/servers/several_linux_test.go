package servers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/cluster/join"
	"github.com/proa-project/proa/internal/cluster/pki"
	"github.com/proa-project/proa/internal/object"
)

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }

// node is a machine that has joined. It runs no containers, and its API says only its name.
type node struct {
	*join.Member
	dir  string
	stop func()
}

const nodeName = "worker"

func joinNode(t *testing.T, server *host, dir, token string) *node {
	member, err := join.Join(t.Context(), join.Config{Server: server.url(), Token: token, Node: nodeName, DataDir: dir, Log: slog.New(slog.DiscardHandler)})
	must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	var serving sync.WaitGroup
	serving.Go(func() {
		_ = member.Serve(ctx, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, nodeName) }))
	})
	n := &node{member, dir, func() { cancel(); serving.Wait() }}
	t.Cleanup(n.stop)
	room := corev1.ResourceList{corev1.ResourcePods: resource.MustParse("1000")}
	_, err = client.Nodes(member.Client).Create(ctx, &corev1.Node{ObjectMeta: named(nodeName), Status: corev1.NodeStatus{
		Capacity: room, Allocatable: room, Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
	}})
	if !apierrors.IsAlreadyExists(err) {
		must(t, err)
	}
	return n
}

// worksWith waits until the node can read from the cluster, and each server can reach it.
func (n *node) worksWith(t *testing.T, servers ...*host) {
	t.Helper()
	eventually(t, func(ctx context.Context) error {
		_, err := client.Nodes(n.Client).Get(ctx, object.Key{Name: nodeName})
		for _, server := range servers {
			answer, failure := server.CoreV1().RESTClient().Get().AbsPath("/api/v1/nodes", nodeName, "proxy/healthz").DoRaw(ctx)
			if string(answer) != nodeName {
				err = errors.Join(err, fmt.Errorf("through %s: %v: %s", server.name, failure, answer))
			}
		}
		return err
	})
}

// schedules waits until a server takes a new pod, and shows it on a node.
func schedules(t *testing.T, server *host) {
	pods := server.CoreV1().Pods("default")
	var pod *corev1.Pod
	eventually(t, func(ctx context.Context) (err error) {
		pod, err = pods.Create(ctx, &corev1.Pod{GenerateName: "p-",
			Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "c", Image: "none"}}}}, metav1.CreateOptions{})
		return err
	})
	eventually(t, func(ctx context.Context) error {
		if now, err := pods.Get(ctx, pod.Name, metav1.GetOptions{}); err != nil || now.Spec.NodeName == "" {
			return fmt.Errorf("the pod has no node: %v", err)
		}
		return nil
	})
}

func hasEndpoints(t *testing.T, server *host, want int) {
	eventually(t, func(ctx context.Context) error {
		slice, err := server.DiscoveryV1().EndpointSlices("default").Get(ctx, "kubernetes", metav1.GetOptions{})
		if err == nil && len(slice.Endpoints) != want {
			err = fmt.Errorf("the endpoints are %v", slice.Endpoints)
		}
		return err
	})
}

// survivesItsLeader returns the servers with the dead one first.
func survivesItsLeader(t *testing.T, servers []*host) ([]*host, *node) {
	servers = leader(t, servers)
	hasEndpoints(t, servers[0], 3)
	n := joinNode(t, servers[0], t.TempDir(), servers[1].run("token"))
	n.worksWith(t, servers...)
	schedules(t, servers[1])

	servers[0].kill()
	killed := time.Now()
	schedules(t, servers[1])
	t.Logf("writes and scheduling were back after %s", time.Since(killed).Round(time.Millisecond))
	n.worksWith(t, servers[1:]...)
	return servers, n
}

// dead is a server that has stopped, and must stay out once it has been removed.
func staysRemoved(t *testing.T, dead, live *host) {
	live.refuses("is this server", "server", "remove", live.name)
	eventually(t, func(context.Context) error {
		_, err := live.try("server", "remove", dead.name)
		return err
	})
	if listing := live.run("server", "list"); strings.Contains(listing, dead.name) {
		t.Errorf("the servers are:\n%s", listing)
	}
	hasEndpoints(t, live, 2)
	dead.refuses("removed from the cluster", dead.serverArgs("up")...)
}

func TestOneServerGrowsToThreeAndOutlivesTheirLoss(t *testing.T) {
	first := newHost(t).up()
	populate(t, first)
	before := everything(t, first)
	second := newHost(t)
	second.refuses("--etcd embedded", second.serverArgs("join", first.url(), "--server", "--token", first.run("token", "--server"))...)
	first.stop()
	first.up("--etcd", "embedded")
	wantSame(t, before, everything(t, first))
	second.refuses("proa token --server", second.serverArgs("join", first.url(), "--server", "--token", first.run("token"))...)
	servers := []*host{first, second.join(first), newHost(t).join(second)}
	wantSame(t, before, everything(t, servers[2]))
	wantPorts(t, second, 2380, 6443)
	second.run("server", "rotate-key")

	servers, n := survivesItsLeader(t, servers)
	servers[1].refuses("every server must be running", "server", "rotate-key")
	staysRemoved(t, servers[0], servers[1])
	servers[0].run("server", "leave")
	servers[0].join(servers[1])

	// The node is with one of these two, and must leave it once that has lost the others.
	for _, server := range servers[1:] {
		heal := server.cutOff(servers)
		n.worksWith(t, servers[0])
		heal()
	}

	for _, server := range servers {
		server.kill()
	}
	servers[1].run("server", "alone")
	servers[1].up()
	wantSame(t, before, everything(t, servers[1]))
	n.worksWith(t, servers[1])
	wantPrivate(t, servers[1])
}

// externalEtcd runs one in the test, for clients with a certificate, and returns the flags that reach it.
func externalEtcd(t *testing.T) []string {
	_, err := bridge()
	must(t, err)
	dir, ip := t.TempDir(), addressOf(254).IP.String()
	authority, err := pki.NewAuthority("etcd")
	must(t, err)
	serving, errServing := authority.Issue(pki.Server("etcd", ip))
	calling, errCalling := authority.Issue(pki.Client("proa"))
	must(t, errors.Join(errServing, errCalling))
	file := func(name, text string) string {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		return filepath.Join(dir, name)
	}
	ca, server, caller := file("ca", string(authority.CertificatePEM())), file("server", serving.PEM()), file("caller", calling.PEM())
	c := embed.NewConfig()
	c.Dir, c.ZapLoggerBuilder, c.EnableGRPCGateway = filepath.Join(dir, "data"), embed.NewZapLoggerBuilder(zap.NewNop()), false
	c.ListenClientUrls = []url.URL{{Scheme: "https", Host: net.JoinHostPort(ip, "2379")}}
	c.AdvertiseClientUrls, c.ListenPeerUrls = c.ListenClientUrls, nil
	c.ClientTLSInfo = transport.TLSInfo{CertFile: server, KeyFile: server, TrustedCAFile: ca, ClientCertAuth: true}
	e, err := embed.StartEtcd(c)
	must(t, err)
	t.Cleanup(e.Close)
	<-e.Server.ReadyNotify()
	return []string{"--etcd", c.ListenClientUrls[0].String(), "--etcd-ca", ca, "--etcd-cert", caller, "--etcd-key", caller}
}

func TestThreeServersShareAnExternalEtcd(t *testing.T) {
	flags := externalEtcd(t)
	servers := threeServers(t, flags...)
	stranger := newHost(t)
	stranger.refuses("proa join --server", stranger.serverArgs(append([]string{"up"}, flags...)...)...)
	wantPorts(t, servers[0], 6443)
	t.Run("a quota and a node port hold across them", func(t *testing.T) { holdAcross(t, servers) })

	populate(t, servers[1])
	file := filepath.Join(t.TempDir(), "backup")
	servers[2].run("backup", file)
	stranger.run("restore", file)
	wantSame(t, everything(t, servers[0]), everything(t, stranger.up()))

	servers, _ = survivesItsLeader(t, servers)
	staysRemoved(t, servers[0], servers[1])
}

func holdAcross(t *testing.T, servers []*host) {
	const namespace, allowed = "kube-public", 5
	quotas := servers[0].CoreV1().ResourceQuotas(namespace)
	hard := corev1.ResourceList{"count/secrets": *resource.NewQuantity(allowed, resource.DecimalSI)}
	_, err := quotas.Create(t.Context(), &corev1.ResourceQuota{ObjectMeta: named("few"), Spec: corev1.ResourceQuotaSpec{Hard: hard}}, metav1.CreateOptions{})
	must(t, err)
	eventually(t, func(ctx context.Context) error {
		if quota, err := quotas.Get(ctx, "few", metav1.GetOptions{}); err != nil || quota.Status.Hard == nil {
			return fmt.Errorf("the quota is not in force: %v", err)
		}
		return nil
	})
	var secrets, services atomic.Int32
	var racing sync.WaitGroup
	for i := range 18 {
		racing.Go(func() {
			api, meta := servers[i%3].CoreV1(), named(fmt.Sprint("racer-", i))
			if _, err := api.Secrets(namespace).Create(t.Context(), &corev1.Secret{ObjectMeta: meta}, metav1.CreateOptions{}); err == nil {
				secrets.Add(1)
			}
			spec := corev1.ServiceSpec{Type: corev1.ServiceTypeNodePort, Ports: []corev1.ServicePort{{Port: 80, NodePort: 30001}}}
			if _, err := api.Services(namespace).Create(t.Context(), &corev1.Service{ObjectMeta: meta, Spec: spec}, metav1.CreateOptions{}); err == nil {
				services.Add(1)
			}
		})
	}
	if racing.Wait(); secrets.Load() != allowed || services.Load() != 1 {
		t.Errorf("%d Secrets fitted a quota of %d, and %d Services got one port", secrets.Load(), allowed, services.Load())
	}
}
