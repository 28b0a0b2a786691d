package join_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/cluster"
	"github.com/proa-project/proa/internal/cluster/join"
	"github.com/proa-project/proa/internal/cluster/pki"
	"github.com/proa-project/proa/internal/network"
	"github.com/proa-project/proa/internal/object"
)

type server struct {
	*cluster.Server
	t     *testing.T
	admin *rest.Config
	link  *link
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func startServer(t *testing.T) *server {
	s := &server{t: t, Server: must(cluster.Start(t.Context(), cluster.Options{
		Listen: "127.0.0.1:0", Network: network.Settings{Ranges: network.DefaultRanges(), Domain: "example.internal"},
		Log: slog.New(slog.NewTextHandler(t.Output(), nil)),
	}))}
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	s.admin = must(s.Config("admin", "system:masters"))
	s.link = newLink(t, strings.TrimPrefix(s.admin.Host, "https://"))
	return s
}

// link is a way to the server that can be cut.
type link struct {
	net.Listener
	mu    sync.Mutex
	down  bool
	conns []net.Conn
}

func newLink(t *testing.T, to string) *link {
	l := &link{Listener: must(net.Listen("tcp", "127.0.0.1:0"))}
	t.Cleanup(func() { _ = l.Close(); l.setDown(true) })
	go func() {
		for near, err := l.Accept(); err == nil; near, err = l.Accept() {
			l.mu.Lock()
			if far, err := net.Dial("tcp", to); err == nil {
				l.conns = append(l.conns, near, far)
				go func() { _, _ = io.Copy(far, near); _ = far.Close() }()
				go func() { _, _ = io.Copy(near, far); _ = near.Close() }()
			}
			if l.down {
				_ = near.Close()
			}
			l.mu.Unlock()
		}
	}()
	return l
}

func (l *link) setDown(down bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.down = down; down {
		for _, conn := range l.conns {
			_ = conn.Close()
		}
	}
}

func (s *server) token() string { return join.NewToken(s.Keys, time.Now().Add(time.Hour)) }

func (s *server) join(node, token, dir string) (*join.Member, error) {
	return join.Join(s.t.Context(), join.Config{
		Server: "https://" + s.link.Addr().String(), Token: token, Node: node, DataDir: dir, Log: slog.New(slog.DiscardHandler),
	})
}

// node joins a machine, which registers.
func (s *server) node(name, dir string) *join.Member {
	m := must(s.join(name, s.token(), dir))
	must(client.Nodes(m.Client).Create(s.t.Context(), &corev1.Node{Name: name}))
	return m
}

func key(name string) object.Key { return object.Key{Namespace: "default", Name: name} }

// pod makes one on a node, and a Secret of the same name that it uses.
func (s *server) pod(name, node string) *corev1.Pod {
	meta := metav1.ObjectMeta{Namespace: "default", Name: name, Labels: map[string]string{"app": name}}
	must(client.Secrets(s.Admin()).Create(s.t.Context(), &corev1.Secret{ObjectMeta: *meta.DeepCopy()}))
	return must(client.Pods(s.Admin()).Create(s.t.Context(), &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{
		NodeName:   node,
		Containers: []corev1.Container{{Name: "main", Image: "none", Env: []corev1.EnvVar{{Name: "PASSWORD", Value: "hunter2"}}}},
		Volumes:    []corev1.Volume{{Name: "secret", Secret: &corev1.SecretVolumeSource{SecretName: name}}},
	}}))
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v, want one with %q", err, want)
	}
}

func TestBadTokensAreRefusedWithTheReason(t *testing.T) {
	s := startServer(t)
	good := s.token()
	parts := strings.Split(good, ".")
	for token, want := range map[string]string{
		"":                 "needs --token",
		"abcdef.012345":    "not one that `proa token` prints",
		good[:len(good)-1]: "the token is wrong",
		strings.Replace(good, parts[2], "9999999999", 1):              "the token is wrong",
		join.NewToken(s.Keys, time.Unix(1e9, 0)):                      "expired at 2001-09-09",
		join.NewToken(must(pki.NewKeys()), time.Now().Add(time.Hour)): "for another cluster",
	} {
		_, err := s.join("a", token, t.TempDir())
		wantError(t, err, want)
	}
	if m := must(s.join("a", good+"\r\n", t.TempDir())); m.Network.Domain != "example.internal" {
		t.Errorf("the node was given the settings %+v", m.Network)
	}
}

func TestNameBelongsToTheMachineThatHasIt(t *testing.T) {
	s := startServer(t)
	dir := t.TempDir()
	s.node("a", dir)
	must(s.join("unregistered", s.token(), t.TempDir()))
	s.ServeNode("server", http.NotFoundHandler())
	for name, want := range map[string]string{"a": "belongs to another machine", "server": "belongs to another machine", "unregistered": "has just joined", "A B": "cannot name a node"} {
		_, err := s.join(name, s.token(), t.TempDir())
		wantError(t, err, want)
	}
	_, err := s.join("b", "", dir)
	wantError(t, err, "not a member")
	for _, token := range []string{"", join.NewToken(s.Keys, time.Unix(0, 0))} {
		if _, err := s.join("a", token, dir); err != nil {
			t.Errorf("a member cannot come back: %v", err)
		}
	}
	_, err = startServer(t).join("a", "", dir)
	wantError(t, err, "not of the cluster that this machine joined")
}

func TestNodeReadsOnlyWhatItsPodsNeed(t *testing.T) {
	s, ctx := startServer(t), t.Context()
	m := s.node("a", t.TempDir())
	s.pod("mine", "a")
	s.pod("theirs", "b")
	if pods := must(client.Pods(m.Client).List(ctx, object.Query{Node: "a"})); len(pods) != 1 || pods[0].Kind != "Pod" {
		t.Errorf("its pods are %v", pods)
	}
	must(client.Secrets(m.Client).Get(ctx, key("mine")))
	_, secretErr := client.Secrets(m.Client).Get(ctx, key("theirs"))
	_, podErr := client.Pods(m.Client).Get(ctx, key("theirs"))
	for _, err := range []error{secretErr, podErr, client.Pods(m.Client).Watch(ctx, object.Query{}, func(_, _ *corev1.Pod) {})} {
		if !apierrors.IsForbidden(err) {
			t.Errorf("got %v, want Forbidden", err)
		}
	}
	var seen []string
	err := client.Pods(m.NetworkClient).Watch(ctx, object.Query{}, func(_, pod *corev1.Pod) {
		if seen = append(seen, pod.Labels["app"]); strings.Contains(pod.String(), "hunter2") {
			t.Errorf("the network is shown %v", pod)
		}
	})
	if err != nil || fmt.Sprint(seen) != "[mine theirs]" {
		t.Errorf("the network saw %v, and %v", seen, err)
	}
	err = client.Pods(m.NetworkClient).Watch(ctx, object.Query{Namespace: "other"}, func(_, pod *corev1.Pod) { t.Errorf("%s is not in that namespace", pod.Name) })
	if err != nil {
		t.Errorf("watching one namespace: %v", err)
	}
	if err := client.Secrets(m.NetworkClient).Watch(ctx, object.Query{}, func(_, _ *corev1.Secret) {}); !apierrors.IsNotFound(err) {
		t.Errorf("watching Secrets as the network: %v", err)
	}
}

func TestReadsFollowWritesWhileTheWatchLags(t *testing.T) {
	s, ctx := startServer(t), t.Context()
	pods := client.Pods(s.node("a", t.TempDir()).Client)
	pod := s.pod("web", "a")
	err := pods.Watch(ctx, object.Query{Node: "a"}, func(before, _ *corev1.Pod) {
		if before != nil {
			<-ctx.Done()
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	for i := range 3 {
		must(client.Pods(s.Admin()).Modify(ctx, key("web"), func(p *corev1.Pod) bool { p.Labels["round"] = fmt.Sprint(i); return true }))
		must(pods.ModifyStatus(ctx, key("web"), func(p *corev1.Pod) bool { p.Status.Message = fmt.Sprint(i); return true }))
		got, listed := must(pods.Get(ctx, key("web"))), must(pods.List(ctx, object.Query{Node: "a"}))
		if got.Status.Message != fmt.Sprint(i) || listed[0].ResourceVersion != got.ResourceVersion {
			t.Fatalf("after write %d, read %q and listed %q", i, got.Status.Message, listed[0].Status.Message)
		}
	}
	if err := pods.Delete(ctx, pod, *metav1.NewDeleteOptions(0)); err != nil {
		t.Fatal(err)
	}
	if left := must(pods.Find(ctx, key("web"))); left != nil {
		t.Error("a deleted pod is still read")
	}
}

func TestCutOffNodeKeepsItsCopyAndCatchesUp(t *testing.T) {
	s, ctx := startServer(t), t.Context()
	m := s.node("a", t.TempDir())
	s.pod("kept", "a")
	gone := s.pod("gone", "a")
	changes := make(chan string, 10)
	err := client.Pods(m.Client).Watch(ctx, object.Query{Node: "a"}, func(before, after *corev1.Pod) {
		if after == nil {
			changes <- "-" + before.Name
		} else {
			changes <- "+" + after.Name
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	s.link.setDown(true)
	s.pod("new", "a")
	if err := client.Pods(s.Admin()).Delete(ctx, gone, *metav1.NewDeleteOptions(0)); err != nil {
		t.Fatal(err)
	}
	must(client.Pods(m.Client).Get(ctx, key("gone")))
	s.link.setDown(false)
	for _, want := range []string{"+gone", "+kept", "-gone", "+new"} {
		if got := <-changes; got != want {
			t.Fatalf("heard %s, want %s", got, want)
		}
	}
}

func TestServerReachesANodeThroughItsTunnelUntilItIsExpelled(t *testing.T) {
	s, dir := startServer(t), t.TempDir()
	m := s.node("a", dir)
	var serving sync.WaitGroup
	defer serving.Wait()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	serving.Go(func() {
		_ = m.Serve(ctx, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = fmt.Fprint(w, "a serves ", r.URL.Path) }))
	})
	ask := func() string {
		response := must(must(rest.HTTPClientFor(s.admin)).Get(s.admin.Host + "/api/v1/nodes/a/proxy/pods")) //nolint:bodyclose // must hides that it is
		defer func() { _ = response.Body.Close() }()
		return string(must(io.ReadAll(response.Body)))
	}
	await := func(want string) {
		t.Helper()
		for deadline := time.Now().Add(time.Minute); !strings.Contains(ask(), want); <-time.After(10 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("got %q, want %q", ask(), want)
			}
		}
	}
	<-m.Connected()
	if got := ask(); got != "a serves /pods" {
		t.Fatalf("got %q", got)
	}
	s.link.setDown(true)
	await("node a is not connected")
	s.link.setDown(false)
	await("a serves /pods")

	if err := s.Admin().Delete(ctx, client.Secrets(nil).Resource, object.Key{Namespace: "kube-system", Name: "proa-node-a"}, metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	await("node a is not connected")
	_, err := s.join("a", "", dir)
	wantError(t, err, "not a member")
}
