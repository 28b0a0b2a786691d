package apiserver

import (
	"log/slog"
	"net/http"
	"net/http/pprof"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/proa-project/proa/internal/object"
)

// metrics have the names and labels that dashboards for Kubernetes expect.
type metrics struct {
	requests, rejected        *prometheus.CounterVec
	durations                 *prometheus.HistogramVec
	longRunning               *prometheus.GaugeVec
	readsActive, writesActive prometheus.Gauge

	indicators   *prometheus.Registry // served apart, to be scraped often
	health       *prometheus.GaugeVec
	healthChecks *prometheus.CounterVec

	mu     sync.RWMutex
	series map[outcome]series // saves hashing the labels of every request
}

// outcome takes its names only from what is served, so that no client can make the series grow.
type outcome struct {
	verb, subresource, scope string
	resource                 schema.GroupVersionResource
	code                     int
	dryRun                   bool
}

type series struct {
	count    prometheus.Counter
	duration prometheus.Observer
}

func newMetrics(registry prometheus.Registerer) *metrics {
	with := promauto.With(registry)
	labels := func(more ...string) []string {
		return append([]string{"verb", "group", "version", "resource", "subresource", "scope", "component"}, more...)
	}
	active := with.NewGaugeVec(prometheus.GaugeOpts{Name: "apiserver_current_inflight_requests", Help: "Requests being served, but for long-running ones."},
		[]string{"request_kind"})
	indicators := prometheus.NewRegistry()
	m := &metrics{
		indicators: indicators,
		health: promauto.With(indicators).NewGaugeVec(prometheus.GaugeOpts{Name: "kubernetes_healthcheck", Help: "1 if a health check last passed."},
			[]string{"name", "type"}),
		healthChecks: promauto.With(indicators).NewCounterVec(prometheus.CounterOpts{Name: "kubernetes_healthchecks_total", Help: "Health checks that have been run."},
			[]string{"name", "status", "type"}),
		requests: with.NewCounterVec(prometheus.CounterOpts{Name: "apiserver_request_total", Help: "Requests that have been answered."}, labels("dry_run", "code")),
		durations: with.NewHistogramVec(prometheus.HistogramOpts{
			Name: "apiserver_request_duration_seconds", Help: "Time taken to answer requests.",
			Buckets:                     []float64{0.005, 0.025, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1, 1.25, 1.5, 2, 3, 4, 5, 6, 8, 10, 15, 20, 30, 45, 60},
			NativeHistogramBucketFactor: 1.1, NativeHistogramMaxBucketNumber: 160,
		}, labels("dry_run")),
		longRunning: with.NewGaugeVec(prometheus.GaugeOpts{Name: "apiserver_longrunning_requests", Help: "Watches and streams that are open."}, labels()),
		rejected: with.NewCounterVec(prometheus.CounterOpts{Name: "apiserver_flowcontrol_rejected_requests_total", Help: "Requests refused by priority and fairness."},
			[]string{"flow_schema", "priority_level", "reason"}),
		readsActive: active.WithLabelValues("readOnly"), writesActive: active.WithLabelValues("mutating"),
		series: map[outcome]series{},
	}
	for _, name := range healthChecks { // so that a rate sees the first failure
		m.healthChecks.WithLabelValues(name, "error", "readyz")
	}
	return m
}

func (x *exchange) outcome() outcome {
	o := outcome{verb: "other", code: x.code, dryRun: x.req.DryRun}
	switch verb, method := x.info.Verb, x.r.Method; {
	case verb == "list" || verb == "watch":
		o.verb = verb
	case x.longRunning() && x.info.Subresource != "log":
		o.verb = "connect"
	case method == http.MethodPatch && strings.HasPrefix(x.header("Content-Type"), "application/apply-patch"):
		o.verb = "apply"
	case method == http.MethodGet, method == http.MethodPost, method == http.MethodPut, method == http.MethodPatch, method == http.MethodDelete:
		o.verb = method
	}
	k := x.api.Kinds().Lookup(schema.GroupVersionResource{Group: x.info.APIGroup, Version: x.info.APIVersion, Resource: x.info.Resource})
	if k == nil {
		return o
	}
	o.resource, o.scope = k.Resource(), "cluster"
	if x.info.Name != "" || x.info.Verb == "create" {
		o.scope = "resource"
	} else if x.info.Namespace != "" {
		o.scope = "namespace"
	}
	if sub := x.info.Subresource; sub != "" && (x.longRunning() && x.info.Verb != "watch" || x.api.BodyKind(k, sub) != nil) {
		o.subresource = sub
	}
	return o
}

func (o *outcome) labels() []string {
	return []string{strings.ToUpper(o.verb), o.resource.Group, o.resource.Version, o.resource.Resource, o.subresource, o.scope, "apiserver"}
}

// gaugeOf returns the one that counts a request while it is served.
func (m *metrics) gaugeOf(x *exchange) prometheus.Gauge {
	switch {
	case x.longRunning():
		o := x.outcome()
		return m.longRunning.WithLabelValues(o.labels()...)
	case x.r.Method == http.MethodGet:
		return m.readsActive
	}
	return m.writesActive
}

func (m *metrics) observe(x *exchange, elapsed time.Duration) {
	o := x.outcome()
	m.mu.RLock()
	s, known := m.series[o]
	m.mu.RUnlock()
	if !known {
		labels := append(o.labels(), map[bool]string{true: "All"}[o.dryRun])
		s = series{m.requests.WithLabelValues(append(labels, strconv.Itoa(o.code))...), m.durations.WithLabelValues(labels...)}
		m.mu.Lock()
		m.series[o] = s
		m.mu.Unlock()
	}
	s.count.Inc()
	s.duration.Observe(elapsed.Seconds())
}

// snapshot measures the things that are looked at only when somebody asks.
func (x *exchange) snapshot() prometheus.Gatherer {
	registry := prometheus.NewRegistry()
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		return promauto.With(registry).NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels)
	}
	v := x.version()
	gauge("kubernetes_build_info", "The version of the server, in labels.",
		"major", "minor", "git_version", "git_commit", "git_tree_state", "build_date", "go_version", "compiler", "platform").
		WithLabelValues(v.Major, v.Minor, v.GitVersion, v.GitCommit, v.GitTreeState, v.BuildDate, v.GoVersion, v.Compiler, v.Platform).Set(1)

	byName := gauge("apiserver_storage_objects", "Stored objects, by the resource's full name.", "resource")
	byGroup := gauge("apiserver_resource_objects", "Stored objects, by group and resource.", "group", "resource")
	for _, k := range x.api.Kinds().All() {
		if stored := k.StoredAs(); k.Stored() {
			count := 0.0
			for range x.api.Store().Snapshot(stored).Select(object.Query{}, object.Key{}) {
				count++
			}
			byName.WithLabelValues(stored.String()).Set(count)
			byGroup.WithLabelValues(stored.Group, stored.Resource).Set(count)
		}
	}
	seats := gauge("apiserver_flowcontrol_nominal_limit_seats", "Seats that each priority level has.", "priority_level")
	running := gauge("apiserver_flowcontrol_current_executing_requests", "Requests that hold a seat.", "priority_level")
	waiting := gauge("apiserver_flowcontrol_current_inqueue_requests", "Requests that wait for a seat.", "priority_level")
	for _, l := range x.gate.Loads() {
		seats.WithLabelValues(l.Level).Set(float64(l.Seats))
		running.WithLabelValues(l.Level).Set(float64(l.Running))
		waiting.WithLabelValues(l.Level).Set(float64(l.Waiting))
	}
	unavailable := gauge("aggregator_unavailable_apiservice", "1 for an APIService that is not available.", "name")
	for gv, remote := range *x.aggregator.Remotes() {
		unavailable.WithLabelValues(gv.Version + "." + gv.Group).Set(map[bool]float64{false: 1}[remote.Available])
	}
	return registry
}

// serveProfile serves Go's profiles beneath /debug/pprof, which by default only an administrator may read.
func (x *exchange) serveProfile(rest string) error {
	switch {
	case rest == "pprof/profile":
		pprof.Profile(x, x.r)
	case rest == "pprof/trace":
		pprof.Trace(x, x.r)
	case rest == "pprof" || strings.HasPrefix(rest, "pprof/"):
		pprof.Index(x, x.r)
	default:
		return errNoPage
	}
	return nil
}

func (x *exchange) serveMetrics(all ...prometheus.Gatherer) error {
	promhttp.HandlerFor(prometheus.Gatherers(all), promhttp.HandlerOpts{
		ErrorHandling: promhttp.ContinueOnError, ErrorLog: slog.NewLogLogger(x.config.Log.Handler(), slog.LevelDebug),
	}).ServeHTTP(x, x.r)
	return nil
}
