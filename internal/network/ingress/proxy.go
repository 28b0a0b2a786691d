package ingress

import (
	"context"
	"crypto/tls"
	"errors"
	"log"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/network/catalog"
	"github.com/proa-project/proa/internal/object"
)

const (
	dialTimeout = 5 * time.Second
	// maxAttempts bounds the endpoints that are tried for one request.
	maxAttempts = 3
)

type proxy struct {
	Config
	routes       atomic.Pointer[routes]
	http1, http2 *http.Transport
	buffers      bufferPool
	errorLog     *log.Logger
	selfSigned   func() (*tls.Certificate, error)
}

// unreached is a failure that came before any of a request was sent.
type unreached struct{ error }

func newProxy(config Config) *proxy {
	p := &proxy{Config: config, errorLog: slog.NewLogLogger(config.Log.Handler(), slog.LevelDebug)}
	p.http1 = &http.Transport{
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, dialTimeout)
			defer cancel()
			conn, err := config.Dial(ctx, network, address)
			if err != nil {
				return nil, unreached{err}
			}
			return conn, nil
		},
		MaxIdleConnsPerHost: 100, IdleConnTimeout: time.Minute, DisableCompression: true, TLSHandshakeTimeout: dialTimeout,
		// An Ingress has no way to say which certificate a pod should have.
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
	}
	p.http2 = p.http1.Clone()
	p.http2.Protocols = new(http.Protocols)
	p.http2.Protocols.SetUnencryptedHTTP2(true)
	p.selfSigned = sync.OnceValues(func() (*tls.Certificate, error) {
		certificate, key, err := cert.GenerateSelfSignedCertKey("ingress.invalid", nil, nil)
		if err != nil {
			return nil, err
		}
		pair, err := tls.X509KeyPair(certificate, key)
		return &pair, err
	})
	return p
}

func (p *proxy) closeIdle() {
	p.http1.CloseIdleConnections()
	p.http2.CloseIdleConnections()
}

func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	route := p.routes.Load().match((&url.URL{Host: r.Host}).Hostname(), r.URL.Path)
	if route == nil {
		http.NotFound(w, r)
		return
	}
	to := p.backendOf(r.Context(), route)
	if len(to.endpoints) == 0 {
		http.Error(w, "no endpoint is available", http.StatusServiceUnavailable)
		return
	}
	_ = http.NewResponseController(w).EnableFullDuplex() // a backend may answer while it still reads
	forwarder := httputil.ReverseProxy{
		Transport: to, BufferPool: &p.buffers, ErrorLog: p.errorLog,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.RawQuery = to.scheme, r.In.URL.RawQuery
			r.SetXForwarded()
			r.Out.Header.Set("X-Real-Ip", r.Out.Header.Get("X-Forwarded-For"))
		},
	}
	forwarder.ServeHTTP(w, r)
}

// backend is the endpoints of one port of a Service, and how to speak to them.
type backend struct {
	endpoints []netip.AddrPort
	scheme    string
	transport *http.Transport
}

func (p *proxy) backendOf(ctx context.Context, r *route) backend {
	to := backend{scheme: "http", transport: p.http1}
	if r.service == nil {
		return to
	}
	service, _ := client.Services(p.Client).Find(ctx, object.Key{Namespace: r.namespace, Name: r.service.Name}) // reads are from memory
	if service == nil {
		return to
	}
	i := slices.IndexFunc(service.Spec.Ports, func(port corev1.ServicePort) bool {
		wanted := r.service.Port
		return port.Protocol == corev1.ProtocolTCP && (port.Port == wanted.Number || wanted.Name != "" && port.Name == wanted.Name)
	})
	if i < 0 {
		return to
	}
	port := &service.Spec.Ports[i]
	switch ptr.Deref(port.AppProtocol, "") {
	case "kubernetes.io/h2c", "grpc":
		to.transport = p.http2
	case "https", "kubernetes.io/wss":
		to.scheme = "https"
	}
	entry, _ := catalog.Read(ctx, p.Client, service)
	for _, e := range catalog.Usable(slices.Collect(entry.Endpoints())) {
		if target, ok := e.Target(port); ok && target.Addr().IsGlobalUnicast() {
			to.endpoints = append(to.endpoints, target)
		}
	}
	return to
}

// RoundTrip sends a request to any endpoint, and one without a body to another if that cannot be reached.
func (b backend) RoundTrip(r *http.Request) (response *http.Response, err error) {
	first := rand.IntN(len(b.endpoints))
	for n := range min(len(b.endpoints), maxAttempts) {
		attempt := r.WithContext(r.Context())
		attempt.URL = new(*r.URL)
		attempt.URL.Host = b.endpoints[(first+n)%len(b.endpoints)].String()
		if response, err = b.transport.RoundTrip(attempt); r.Body != nil || !errors.As(err, &unreached{}) {
			break
		}
	}
	return response, err
}

// certificate is a Secret as it was when it was parsed. pair is nil if that failed.
type certificate struct {
	secret *corev1.Secret
	pair   *tls.Certificate
}

func (p *proxy) tlsConfig() *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS12, NextProtos: []string{"h2", "http/1.1"}, GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		routes := p.routes.Load()
		for _, host := range patterns(hello.ServerName) {
			if key, listed := routes.secrets[host]; listed {
				if pair := p.certificateIn(hello.Context(), routes, key); pair != nil {
					return pair, nil
				}
			}
		}
		return p.selfSigned()
	}}
}

func (p *proxy) certificateIn(ctx context.Context, routes *routes, key object.Key) *tls.Certificate {
	secret, _ := client.Secrets(p.Client).Find(ctx, key)
	if secret == nil {
		return nil
	}
	if known, ok := routes.parsed.Load(key); ok && known.(certificate).secret.ResourceVersion == secret.ResourceVersion {
		return known.(certificate).pair
	}
	parsed := certificate{secret: secret}
	if pair, err := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey]); err == nil {
		parsed.pair = &pair
	} else {
		p.Log.Warn("an Ingress's Secret holds no usable certificate", "secret", key, "error", err)
	}
	routes.parsed.Store(key, parsed)
	return parsed.pair
}

type bufferPool struct{ pool sync.Pool }

const bufferSize = 32 << 10

func (b *bufferPool) Get() []byte {
	if buffer, ok := b.pool.Get().(*[bufferSize]byte); ok {
		return buffer[:]
	}
	return make([]byte, bufferSize)
}

func (b *bufferPool) Put(buffer []byte) { b.pool.Put((*[bufferSize]byte)(buffer)) }
