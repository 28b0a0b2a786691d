package ingress

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/yaml"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/clustertest"
	"github.com/proa-project/proa/internal/network/catalog"
	"github.com/proa-project/proa/internal/object"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func parse(name, spec string) *networkingv1.Ingress {
	i := &networkingv1.Ingress{ObjectMeta: meta(name)}
	must(0, yaml.UnmarshalStrict([]byte(spec), &i.Spec))
	return i
}

func meta(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "default", Name: name} }

func to(service string) string { return `{service: {name: ` + service + `, port: {number: 80}}}` }

func rule(host, kind, path, service string) string {
	return fmt.Sprintf(`{host: %q, http: {paths: [{pathType: %s, path: %q, backend: %s}]}},`, host, kind, path, to(service))
}

func TestRequestsTakeTheBestMatch(t *testing.T) {
	routes := newRoutes([]*networkingv1.Ingress{
		parse("a", `{defaultBackend: `+to("default")+`, rules: [`+rule("a.test", "Prefix", "/", "root")+rule("a.test", "Prefix", "/app/", "app")+
			rule("a.test", "Exact", "/app", "exact")+rule("a.test", "Prefix", "/app/deep", "deep")+`]}`),
		parse("b", `{rules: [`+rule("a.test", "Prefix", "/app", "younger")+rule("*.b.test", "Prefix", "/", "wild")+rule("", "Exact", "/any", "any")+`]}`),
	})
	for request, want := range map[string]string{
		"a.test/": "root", "A.test./application": "root", "a.test/app": "exact", "a.test/app/": "app", "a.test/app/x": "app",
		"a.test/app/deep/x": "deep", "a.test/app/deep/../x": "app", "a.test//app//deep": "deep",
		"x.b.test/": "wild", "b.test/": "default", "x.y.b.test/": "default", "other/any": "any", "other/any/": "default",
	} {
		host, path, _ := strings.Cut(request, "/")
		if got := routes.match(host, "/"+path).service.Name; got != want {
			t.Errorf("%s went to %s, want %s", request, got, want)
		}
	}
}

// rig stands a port on loopback in for each port of the machine, and for each pod.
type rig struct {
	*testing.T
	api    client.Client
	places sync.Map // an address as the proxy knows it → the real one
	pods   int
}

func newRig(t *testing.T) *rig {
	c := clustertest.InMemory(t)
	r := &rig{T: t, api: c.Client}
	ended := make(chan error)
	go func() {
		ended <- Run(t.Context(), Config{
			Client: c.Client, Log: c.Log, Addresses: catalog.ParseAddrs("127.0.0.1"), Dial: r.dial,
			Listen: func(port int) (net.Listener, error) {
				listener := must(net.Listen("tcp", "127.0.0.1:0"))
				r.places.Store(fmt.Sprint("a.test:", port), listener.Addr().String())
				return listener, nil
			},
		})
	}()
	t.Cleanup(func() { must(0, <-ended) })
	return r
}

func (r *rig) dial(ctx context.Context, network, address string) (net.Conn, error) {
	place, open := r.places.Load(address)
	if !open {
		return nil, fmt.Errorf("nothing is at %s", address)
	}
	return new(net.Dialer).DialContext(ctx, network, place.(string))
}

// service makes one with a working endpoint and a dead one.
func (r *rig) service(name string, appProtocol *string, handler http.HandlerFunc) {
	pod := httptest.NewUnstartedServer(handler)
	pod.Config.Protocols = new(http.Protocols)
	pod.Config.Protocols.SetHTTP1(true)
	pod.Config.Protocols.SetUnencryptedHTTP2(true)
	pod.Start()
	r.Cleanup(pod.Close)
	r.pods++
	address := fmt.Sprint("10.244.0.", r.pods)
	r.places.Store(address+":8080", pod.Listener.Addr().String())
	must(client.Services(r.api).Create(r.Context(), &corev1.Service{ObjectMeta: meta(name), Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80, AppProtocol: appProtocol}}}}))
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: meta(name), AddressType: discoveryv1.AddressTypeIPv4, Ports: []discoveryv1.EndpointPort{{Port: new(int32(8080))}},
		Endpoints: []discoveryv1.Endpoint{{Addresses: []string{address}}, {Addresses: []string{"10.244.1.1"}}},
	}
	slice.Labels = map[string]string{discoveryv1.LabelServiceName: name}
	must(client.EndpointSlices(r.api).Create(r.Context(), slice))
}

// ingress makes one, and waits for its address.
func (r *rig) ingress(spec string) *networkingv1.Ingress {
	ctx, done := context.WithCancel(r.Context())
	defer done()
	created := must(client.Ingresses(r.api).Create(ctx, parse("web", spec)))
	must(0, client.Ingresses(r.api).Watch(ctx, object.Query{Name: "web"}, func(_, i *networkingv1.Ingress) {
		if i != nil && len(i.Status.LoadBalancer.Ingress) == 1 {
			done()
		}
	}))
	<-ctx.Done()
	return created
}

func (r *rig) get(url string, trusting []byte) string {
	transport := &http.Transport{DialContext: r.dial, ForceAttemptHTTP2: true, TLSClientConfig: &tls.Config{}}
	transport.TLSClientConfig.RootCAs, _ = cert.NewPoolFromBytes(trusting)
	defer transport.CloseIdleConnections()
	request := must(http.NewRequestWithContext(r.Context(), http.MethodGet, url, nil))
	request.Header.Set("X-Forwarded-For", "203.0.113.1")
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err.Error()
	}
	defer func() { _ = response.Body.Close() }()
	return fmt.Sprint(response.Proto, " ", response.StatusCode, " ", strings.TrimSpace(string(must(io.ReadAll(response.Body)))))
}

func describe(w http.ResponseWriter, r *http.Request) {
	_, _ = fmt.Fprintln(w, r.Proto, r.Header.Get("X-Forwarded-Proto"), r.Host+r.RequestURI, r.Header.Get("X-Forwarded-For"))
}

func TestIngressServesHTTPAndTLS(t *testing.T) {
	r := newRig(t)
	r.service("web", nil, describe)
	r.service("rpc", new("kubernetes.io/h2c"), describe)
	r.ingress(`{tls: [{secretName: tls}], rules: [` + rule("a.test", "Prefix", "/web", "web") + rule("a.test", "Prefix", "/rpc", "rpc") + rule("a.test", "Prefix", "/none", "none") + `]}`)
	must(client.Secrets(r.api).Create(t.Context(), &corev1.Secret{ObjectMeta: meta("tls")}))
	for range 2 { // the second is a renewal
		certificate, key, err := cert.GenerateSelfSignedCertKey("a.test", nil, nil)
		must(0, err)
		must(client.Secrets(r.api).Update(t.Context(), &corev1.Secret{ObjectMeta: meta("tls"), Data: map[string][]byte{"tls.crt": certificate, "tls.key": key}}))
		for url, want := range map[string]string{
			"http://a.test/web/a%2Fb?x=1;y": "HTTP/1.1 200 HTTP/1.1 http a.test/web/a%2Fb?x=1;y 127.0.0.1",
			"https://a.test/web":            "HTTP/2.0 200 HTTP/1.1 https a.test/web 127.0.0.1",
			"https://a.test/rpc":            "HTTP/2.0 200 HTTP/2.0 https a.test/rpc 127.0.0.1",
			"http://a.test/none":            "HTTP/1.1 503 no endpoint is available",
			"http://a.test/other":           "HTTP/1.1 404 404 page not found",
		} {
			if got := r.get(url, certificate); got != want {
				t.Errorf("%s: got %q, want %q", url, got, want)
			}
		}
	}
}

func TestUpgradedConnectionsPassBothWays(t *testing.T) {
	r := newRig(t)
	r.service("web", nil, func(w http.ResponseWriter, _ *http.Request) {
		conn, in, _ := http.NewResponseController(w).Hijack()
		_, _ = fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
		_, _ = io.Copy(conn, in)
		_ = conn.Close()
	})
	r.ingress(`{defaultBackend: ` + to("web") + `}`)
	request := must(http.NewRequestWithContext(t.Context(), http.MethodGet, "http://a.test/", nil))
	request.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}}
	response := must((&http.Transport{DialContext: r.dial}).RoundTrip(request)) //nolint:bodyclose // must hides that it is
	defer func() { _ = response.Body.Close() }()
	must(fmt.Fprintln(response.Body.(io.Writer), "echo"))
	if got := must(bufio.NewReader(response.Body).ReadString('\n')); got != "echo\n" {
		t.Errorf("got %q", got)
	}
}

func TestPortsAreOpenOnlyForAnIngressOfOurClass(t *testing.T) {
	r := newRig(t)
	r.service("web", nil, describe)
	theirs := must(client.Ingresses(r.api).Create(t.Context(), parse("theirs", `{ingressClassName: other, defaultBackend: `+to("web")+`}`)))
	ours := r.ingress(`{rules: [` + rule("a.test", "Exact", "/web", "web") + `]}`)
	if got := r.get("http://a.test/", nil); !strings.Contains(got, "404") {
		t.Errorf("another class's backend answered: %s", got)
	}
	if now := must(client.Ingresses(r.api).Get(t.Context(), object.KeyOf(theirs))); now.ResourceVersion != theirs.ResourceVersion {
		t.Errorf("another class's Ingress was changed to %v", now)
	}
	must(0, client.Ingresses(r.api).Delete(t.Context(), ours, metav1.DeleteOptions{}))
	for deadline := time.Now().Add(time.Minute); !strings.Contains(r.get("http://a.test/", nil), "refused"); <-time.After(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("port 80 is still open")
		}
	}
}
