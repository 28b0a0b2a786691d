package scheduler

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
)

// A step is a stage in scheduling a pod. Steps and metrics have the names that dashboards expect.
type step int

const (
	preFilterStep step = iota
	filterStep
	postFilterStep
	scoreStep
	reserveStep
	bindStep
	steps
)

// The results of an attempt.
const (
	scheduled     = "scheduled"
	unschedulable = "unschedulable"
	failed        = "error"
)

// metrics may be nil, and then measures nothing.
type metrics struct {
	passed, stopped [steps]prometheus.Observer
	attempts        map[string]prometheus.Counter
	pending         *prometheus.GaugeVec
	victims         prometheus.Histogram
}

func newMetrics(registry prometheus.Registerer) *metrics {
	if registry == nil {
		return nil
	}
	profile := prometheus.Labels{"profile": corev1.DefaultSchedulerName}
	durations := prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "scheduler_framework_extension_point_duration_seconds", Help: "Time that each step of scheduling a pod takes.",
		ConstLabels: profile, Buckets: prometheus.ExponentialBuckets(1e-6, 4, 11),
	}, []string{"extension_point", "status"})
	attempts := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "scheduler_schedule_attempts_total", Help: "Attempts to schedule pods, by result. Equivalent pods that do not fit share one.",
		ConstLabels: profile,
	}, []string{"result"})
	m := &metrics{
		attempts: map[string]prometheus.Counter{},
		pending:  prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: "scheduler_pending_pods", Help: "Pods that wait for a node, by queue."}, []string{"queue"}),
		victims: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "scheduler_preemption_victims", Help: "Pods evicted by each preemption.", Buckets: prometheus.ExponentialBuckets(1, 2, 7),
		}),
	}
	for i, name := range [steps]string{"PreFilter", "Filter", "PostFilter", "Score", "Reserve", "Bind"} {
		status := "Unschedulable"
		if step(i) == bindStep {
			status = "Error"
		}
		m.passed[i], m.stopped[i] = durations.WithLabelValues(name, "Success"), durations.WithLabelValues(name, status)
	}
	for _, result := range []string{scheduled, unschedulable, failed} {
		m.attempts[result] = attempts.WithLabelValues(result)
	}
	registry.MustRegister(durations, attempts, m.pending, m.victims)
	return m
}

func (m *metrics) attempted(result string) {
	if m != nil {
		m.attempts[result].Inc()
	}
}

func (m *metrics) preempted(victims int) {
	if m != nil {
		m.victims.Observe(float64(victims))
	}
}

func (m *metrics) waiting(q *queue) {
	if m == nil {
		return
	}
	active := 0
	for _, c := range q.active {
		active += len(c.pods)
	}
	m.pending.WithLabelValues("active").Set(float64(active))
	m.pending.WithLabelValues("unschedulable").Set(float64(q.waiting - active))
}

type stopwatch struct {
	metrics *metrics
	last    time.Time
}

func (m *metrics) start() stopwatch {
	if m == nil {
		return stopwatch{}
	}
	return stopwatch{m, time.Now()}
}

// lap records the time since the last lap against a step.
func (w *stopwatch) lap(s step, passed bool) {
	if w.metrics == nil {
		return
	}
	observer, elapsed := w.metrics.stopped[s], time.Since(w.last)
	if passed {
		observer = w.metrics.passed[s]
	}
	observer.Observe(elapsed.Seconds())
	w.last = w.last.Add(elapsed)
}
