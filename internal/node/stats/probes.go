package stats

import (
	"errors"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/proa-project/proa/internal/node/probe"
)

// Probes counts the tries of probes, and serves /metrics/probes.
type Probes struct{ tries *prometheus.CounterVec }

// NewProbes returns counters that are all zero.
func NewProbes() Probes {
	return Probes{prometheus.NewCounterVec(
		prometheus.CounterOpts{Name: "prober_probe_total", Help: "Cumulative tries of a container's probe, by result."},
		[]string{"probe_type", "result", "container", "pod", "namespace", "pod_uid"})}
}

// Count records one try.
func (p Probes) Count(pod *corev1.Pod, container string, kind probe.Kind, err error) {
	result := "successful"
	if errors.Is(err, probe.ErrNotRun) {
		result = "unknown"
	} else if err != nil {
		result = "failed"
	}
	p.tries.WithLabelValues(string(kind), result, container, pod.Name, pod.Namespace, string(pod.UID)).Inc()
}

// Forget drops the counters of a pod that is gone.
func (p Probes) Forget(uid types.UID) {
	p.tries.DeletePartialMatch(prometheus.Labels{"pod_uid": string(uid)})
}

func (p Probes) ServeHTTP(w http.ResponseWriter, r *http.Request) { serve(w, r, p.tries) }
