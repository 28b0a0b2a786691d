// Package apiserver puts the API on HTTP: routes, credentials, encodings, discovery, OpenAPI, and the
// proxies to nodes, pods and extension servers.
//
// Every request is authenticated and authorized before anything is read for it, except at a path
// given to [Server.HandleOpen]. One route serves every kind, built-in or custom. A panic costs only
// its own request, and a client that stops reading or sending is cut off. What a request means
// belongs to package api, and the listener and its certificates to package cluster.
package apiserver

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"runtime"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/proa-project/proa/internal/api"
	"github.com/proa-project/proa/internal/apiserver/aggregator"
	"github.com/proa-project/proa/internal/apiserver/auditlog"
	"github.com/proa-project/proa/internal/apiserver/fairness"
	"github.com/proa-project/proa/internal/auth"
	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/client/aggregated"
	"github.com/proa-project/proa/internal/controller"
)

// Config is what a server is made of. API, Auth, Client and Log are required.
type Config struct {
	API  *api.API
	Auth *auth.Auth
	// Client writes the objects that the server keeps: APIServices, and those of priority and fairness.
	Client client.Client
	Log    *slog.Logger
	// Release is the N of the version v1.37.2+proa.N.
	Release string
	// Address is the host and port at which clients reach this server.
	Address string
	// Ready says why the server is not ready yet.
	Ready func() error

	// DialNode returns an authenticated connection on which a node serves the kubelet's routes.
	DialNode func(ctx context.Context, node string) (net.Conn, error)
	// Dial reaches the addresses of pods and nodes.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// ProxyCertificate is what this server shows to those that APIServices name.
	ProxyCertificate func() (*tls.Certificate, error)
	// Aggregated, unless it is nil, is told what those store whenever that changes.
	Aggregated func([]aggregated.Resource)

	// AllowsAnonymous says which paths take requests without credentials. If it is nil, all do.
	AllowsAnonymous func(path string) bool
	Audit           *auditlog.Log
	// Metrics is served at /metrics, with the server's own added.
	Metrics *prometheus.Registry
}

// Server is an http.Handler. Give [Server.ConnContext] to the http.Server too, and call [Server.Run].
type Server struct {
	config    Config
	api       *api.API
	routes    request.RequestInfoFactory
	bearer    []authenticator.Request
	mounts    []mount
	localAPIs []LocalAPI

	aggregator *aggregator.Aggregator
	gate       *fairness.Gate
	metrics    *metrics
	streams    streams

	toNodes, toPods *http.Transport
	catalog         atomic.Pointer[catalog]
	documents       documents
}

type mount struct {
	path    string
	open    bool
	handler http.Handler
}

// New does no work that a first request could do.
func New(config Config) *Server {
	if config.Release == "" {
		config.Release = "0"
	}
	if config.Dial == nil {
		config.Dial = (&net.Dialer{}).DialContext
	}
	if config.DialNode == nil {
		config.DialNode = func(_ context.Context, node string) (net.Conn, error) {
			return nil, fmt.Errorf("node %s is not connected to this server", node)
		}
	}
	if config.Metrics == nil {
		config.Metrics = prometheus.NewRegistry()
	}
	return &Server{
		aggregator: aggregator.New(aggregator.Config{
			Client: config.Client, Log: config.Log, BuiltIn: builtInPriorities(),
			Resolve: ServiceResolver{config.API.Store()}.ResolveEndpoint, Dial: config.Dial, Certificate: config.ProxyCertificate,
			Stored: config.Aggregated,
		}),
		gate:    fairness.New(config.API.Store(), fairness.DefaultSeats),
		metrics: newMetrics(config.Metrics),
		config:  config,
		api:     config.API,
		routes:  request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")},
		bearer:  bearerAuthenticators(config.Auth),
		toNodes: nodeTransport(config.DialNode),
		toPods:  podTransport(config.Dial),
	}
}

// Run looks after the APIServices and the objects of priority and fairness, until ctx ends.
func (s *Server) Run(ctx context.Context) error {
	return controller.Together(ctx, s.aggregator.Run, func(ctx context.Context) error { return fairness.Maintain(ctx, s.config.Client, s.config.Log) })
}

// Handle mounts a handler, before serving begins, for every caller who has credentials. It finds
// them with request.UserFrom, and decides for itself what they may do. A path that ends in a slash
// takes all that lies beneath it.
func (s *Server) Handle(path string, h http.Handler) {
	s.mounts = append(s.mounts, mount{path, false, h})
}

// HandleOpen is Handle for a handler that checks its callers' credentials itself.
func (s *Server) HandleOpen(path string, h http.Handler) {
	s.mounts = append(s.mounts, mount{path, true, h})
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	growStack(false)
	x := &exchange{Server: s, w: w, r: r, received: time.Now()}
	defer x.account()
	defer x.finish()
	if err := x.serve(); err != nil {
		x.fail(err)
	}
}

// growStack has a request's goroutine move its stack once, while that is shallow. Left to itself it would
// do so several times, deep in the write path, at a tenth of the request's cost.
//
//go:noinline
func growStack(use bool) {
	if use { // never: the frame is what counts, and clearing it would cost
		var room [20 << 10]byte
		runtime.KeepAlive(&room)
	}
}

func (x *exchange) serve() (err error) {
	for _, m := range x.mounts {
		if path := x.r.URL.Path; path == m.path || strings.HasSuffix(m.path, "/") && strings.HasPrefix(path, m.path) {
			return x.serveMount(m)
		}
	}
	if x.info, err = x.routes.NewRequestInfo(x.r); err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	x.describe()
	if asked := x.query().Get("timeout"); asked != "" && x.info.Subresource != "proxy" { // a proxy's query is its target's
		if x.timeout, err = time.ParseDuration(asked); err != nil {
			return apierrors.NewBadRequest("invalid timeout specified in the request URL - " + err.Error())
		}
	}
	err = x.authenticate()
	if x.beginAudit(); err != nil {
		return err
	}
	if err := x.impersonate(); err != nil {
		return err
	}
	if err := x.takeSeat(); err != nil {
		return err
	}
	if err := x.authorize(&x.attributes); err != nil {
		return err
	}
	x.inFlight = x.metrics.gaugeOf(x)
	x.inFlight.Inc()
	if v := x.extension(); v != nil {
		return x.serveExtension(v)
	}
	if x.info.IsResourceRequest {
		return x.serveResource()
	}
	return x.servePath()
}

func (x *exchange) serveMount(m mount) error {
	if !m.open {
		if err := x.authenticate(); err != nil {
			return err
		}
		if x.attributes.User.GetName() == user.Anonymous {
			return apierrors.NewUnauthorized("Unauthorized")
		}
		x.r = x.r.WithContext(request.WithUser(x.r.Context(), x.attributes.User))
	}
	m.handler.ServeHTTP(x, x.r)
	return nil
}

// servePath serves what is not a resource.
func (x *exchange) servePath() error {
	path := strings.Trim(x.r.URL.Path, "/")
	first, rest, _ := strings.Cut(path, "/")
	switch {
	case path == "":
		return x.serveIndex()
	case first == "api" || first == "apis":
		return x.serveDiscovery(first == "api", rest)
	case first == "healthz" || first == "livez" || first == "readyz":
		return x.serveHealth(first, rest)
	case first == "openapi":
		return x.serveOpenAPI(rest)
	case first == "debug":
		return x.serveProfile(rest)
	case path == "metrics": // with those of the process and of the libraries, such as the admission webhooks'
		return x.serveMetrics(x.config.Metrics, x.snapshot(), legacyregistry.DefaultGatherer)
	case path == "metrics/slis":
		return x.serveMetrics(x.metrics.indicators)
	case path == "version":
		return x.replyJSON(x.version())
	case path == ".well-known/openid-configuration":
		return x.serveIssuer()
	case path == "openid/v1/jwks":
		return x.serveKeys()
	}
	return errNoPage
}

// errNoPage is answered in plain text, as clients expect where there is no API at all.
var errNoPage = errors.New("404 page not found")

// finish runs deferred, so that it can contain a panic.
func (x *exchange) finish() {
	cause := recover()
	if cause == nil {
		return
	}
	err, _ := cause.(error)
	aborted := errors.Is(err, http.ErrAbortHandler)
	if !aborted {
		x.config.Log.Error("a request panicked", "method", x.r.Method, "path", x.r.URL.Path, "panic", cause, "stack", string(debug.Stack()))
	}
	if aborted || x.code != 0 {
		panic(http.ErrAbortHandler) // breaks the response off, so that it cannot pass for a whole one
	}
	x.fail(apierrors.NewInternalError(errors.New("the request made the server panic; its log has the details")))
}
