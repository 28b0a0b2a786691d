// Package usage serves metrics.k8s.io, for kubectl top and autoscalers. It keeps nothing: each
// request asks the nodes that it concerns, and leaves out those that do not answer.
package usage

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	metricsapi "k8s.io/metrics/pkg/apis/metrics/v1beta1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
)

const (
	nodeTimeout = 10 * time.Second
	atOnce      = 32
	// window is nominal: a rate is taken over the time since its node was last asked.
	window = 15 * time.Second
)

// Version is the version that is served: the one that metrics-server takes over when it is installed.
func Version() schema.GroupVersion { return metricsapi.SchemeGroupVersion }

// Resources is for discovery.
func Resources() []metav1.APIResource {
	return []metav1.APIResource{
		{Name: "nodes", Kind: "NodeMetrics", Verbs: []string{"get", "list"}},
		{Name: "pods", Kind: "PodMetrics", Namespaced: true, Verbs: []string{"get", "list"}},
	}
}

type handler struct {
	client client.Client
	nodes  http.Client
	codecs func() serializer.CodecFactory
}

// Handler answers requests that have been authorized. dial connects to a node's API.
func Handler(c client.Client, dial func(ctx context.Context, node string) (net.Conn, error)) http.Handler {
	transport := &http.Transport{DisableKeepAlives: true, DisableCompression: true, DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
		node, _, _ := strings.Cut(address, ":")
		return dial(ctx, node)
	}}
	return &handler{c, http.Client{Transport: transport, Timeout: nodeTimeout}, sync.OnceValue(func() serializer.CodecFactory {
		scheme := runtime.NewScheme()
		_ = metricsapi.AddToScheme(scheme) // it cannot fail
		scheme.AddUnversionedTypes(schema.GroupVersion{Version: "v1"}, &metav1.Status{})
		return serializer.NewCodecFactory(scheme)
	})}
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	answer, err := h.answer(r)
	if err != nil {
		responsewriters.ErrorNegotiated(err, h.codecs(), Version(), w, r)
		return
	}
	responsewriters.WriteObjectNegotiated(h.codecs(), negotiation.DefaultEndpointRestrictions, Version(), w, r, http.StatusOK, answer, false)
}

func (h *handler) answer(r *http.Request) (runtime.Object, error) {
	ctx := r.Context()
	info, _ := request.RequestInfoFrom(ctx)
	subject := Version().WithResource(info.Resource).GroupResource()
	if info.Verb != "get" && info.Verb != "list" {
		return nil, apierrors.NewMethodNotSupported(subject, info.Verb)
	}
	byLabel, labelErr := labels.Parse(r.URL.Query().Get("labelSelector"))
	byField, fieldErr := fields.ParseSelector(r.URL.Query().Get("fieldSelector"))
	if err := errors.Join(labelErr, fieldErr); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	query := object.Query{Namespace: info.Namespace, Name: info.Name, Labels: byLabel, Filter: func(o object.Object) bool {
		return byField.Matches(fields.Set{"metadata.name": o.GetName(), "metadata.namespace": o.GetNamespace()})
	}}
	switch one := info.Verb == "get"; {
	case info.Subresource != "":
	case info.Resource == "nodes":
		if items, err := h.nodeMetrics(ctx, query); err != nil || !one {
			return &metricsapi.NodeMetricsList{Items: items}, err
		} else if len(items) > 0 {
			return &items[0], nil
		}
	case info.Resource == "pods":
		if items, err := h.podMetrics(ctx, query); err != nil || !one {
			return &metricsapi.PodMetricsList{Items: items}, err
		} else if len(items) > 0 && info.Namespace != "" {
			return &items[0], nil
		}
	}
	return nil, apierrors.NewNotFound(subject, info.Name)
}

func (h *handler) nodeMetrics(ctx context.Context, query object.Query) ([]metricsapi.NodeMetrics, error) {
	nodes, err := client.Nodes(h.client).List(ctx, query)
	var names []string
	for _, node := range nodes {
		names = append(names, node.Name)
	}
	summaries, items := h.ask(ctx, names), []metricsapi.NodeMetrics{}
	for _, node := range nodes {
		measured := summaries[node.Name].Node
		if used := amounts(measured.CPU, measured.Memory); used != nil {
			items = append(items, metricsapi.NodeMetrics{ObjectMeta: meta(node), Timestamp: measured.CPU.Time, Window: metav1.Duration{Duration: window}, Usage: used})
		}
	}
	return items, err
}

func (h *handler) podMetrics(ctx context.Context, query object.Query) ([]metricsapi.PodMetrics, error) {
	pods, err := client.Pods(h.client).List(ctx, query)
	var names []string
	for _, pod := range pods {
		if pod.Status.Phase == corev1.PodRunning {
			names = append(names, pod.Spec.NodeName)
		}
	}
	slices.Sort(names)
	type place struct {
		node string
		key  object.Key
	}
	measured := map[place][]statsapi.ContainerStats{}
	for node, summary := range h.ask(ctx, slices.Compact(names)) {
		for _, pod := range summary.Pods {
			measured[place{node, object.Key{Namespace: pod.PodRef.Namespace, Name: pod.PodRef.Name}}] = pod.Containers
		}
	}
	items := []metricsapi.PodMetrics{}
	for _, pod := range pods {
		item := metricsapi.PodMetrics{ObjectMeta: meta(pod), Window: metav1.Duration{Duration: window}}
		for _, c := range measured[place{pod.Spec.NodeName, object.KeyOf(pod)}] {
			if used := amounts(c.CPU, c.Memory); used != nil {
				item.Timestamp, item.Containers = c.CPU.Time, append(item.Containers, metricsapi.ContainerMetrics{Name: c.Name, Usage: used})
			}
		}
		if item.Containers != nil {
			items = append(items, item)
		}
	}
	return items, err
}

func meta(o object.Object) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: o.GetName(), Namespace: o.GetNamespace(), Labels: o.GetLabels(), CreationTimestamp: metav1.Now()}
}

// amounts returns nil if the use of the processor is not known.
func amounts(cpu *statsapi.CPUStats, memory *statsapi.MemoryStats) corev1.ResourceList {
	if cpu == nil || cpu.UsageNanoCores == nil {
		return nil
	}
	used := corev1.ResourceList{corev1.ResourceCPU: *resource.NewScaledQuantity(int64(*cpu.UsageNanoCores), resource.Nano)}
	if memory != nil && memory.WorkingSetBytes != nil {
		used[corev1.ResourceMemory] = *resource.NewQuantity(int64(*memory.WorkingSetBytes), resource.BinarySI)
	}
	return used
}

func (h *handler) ask(ctx context.Context, nodes []string) map[string]statsapi.Summary {
	var mu sync.Mutex
	summaries := map[string]statsapi.Summary{}
	var group errgroup.Group
	group.SetLimit(atOnce)
	for _, node := range nodes {
		group.Go(func() error {
			summary, err := h.summary(ctx, node)
			if err == nil {
				mu.Lock()
				defer mu.Unlock()
				summaries[node] = summary
			}
			return err
		})
	}
	_ = group.Wait() // a node that does not answer has no metrics
	return summaries
}

func (h *handler) summary(ctx context.Context, node string) (summary statsapi.Summary, err error) {
	question, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+node+"/stats/summary?only_cpu_and_memory=true", nil)
	if err != nil {
		return summary, err
	}
	response, err := h.nodes.Do(question)
	if err != nil {
		return summary, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return summary, fmt.Errorf("node %s answered %s", node, response.Status)
	}
	err = json.NewDecoder(io.LimitReader(response.Body, 64<<20)).Decode(&summary)
	return summary, err
}
