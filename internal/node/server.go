package node

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	corev1 "k8s.io/api/core/v1"

	"github.com/proa-project/proa/internal/node/lifecycle"
	"github.com/proa-project/proa/internal/node/stream"
	"github.com/proa-project/proa/internal/object"
)

// Handler serves the node's API, under the kubelet's paths. It trusts its callers: whoever puts it
// on a network must authenticate and authorize them.
func (n *Node) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok") })
	mux.HandleFunc("GET /pods", n.servePods)
	mux.HandleFunc("GET /pods/{$}", n.servePods)
	mux.HandleFunc("GET /runningpods/{$}", n.servePods)
	mux.HandleFunc("GET /containerLogs/{namespace}/{pod}/{container}", n.withPod(n.serveLogs))
	mux.HandleFunc("/exec/{namespace}/{pod}/{container}", n.withContainer(func(w http.ResponseWriter, r *http.Request, id string) {
		stream.Exec(w, r, n.Streams, id, r.URL.Query()[corev1.ExecCommandParam])
	}))
	mux.HandleFunc("/attach/{namespace}/{pod}/{container}", n.withContainer(func(w http.ResponseWriter, r *http.Request, id string) {
		stream.Attach(w, r, n.Streams, id)
	}))
	mux.HandleFunc("/portForward/{namespace}/{pod}", n.withPod(func(w http.ResponseWriter, r *http.Request, view *lifecycle.View) {
		stream.PortForward(w, r, n.Streams, view.Pod.Name, view.SandboxID)
	}))
	mux.HandleFunc("GET /stats/summary", func(w http.ResponseWriter, r *http.Request) {
		if summary, err := n.stats.Summary(r.Context(), flag(r.URL.Query(), "only_cpu_and_memory")); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		} else {
			writeJSON(w, summary)
		}
	})
	mux.HandleFunc("PUT /volumes/{name}", n.drivers.ServeFolder)
	mux.HandleFunc("DELETE /volumes/{name}", n.drivers.ServeFolder)
	mux.HandleFunc("GET /metrics", n.stats.ServeNode)
	mux.HandleFunc("GET /metrics/resource", n.stats.ServeResources)
	mux.HandleFunc("GET /metrics/cadvisor", n.stats.ServeContainers)
	mux.Handle("GET /metrics/probes", n.probes)
	mux.Handle("GET /logs/", http.StripPrefix("/logs/", http.FileServer(http.Dir(n.LogDir))))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if n.pods.Load() == nil {
			http.Error(w, "the node is starting", http.StatusServiceUnavailable)
			return
		}
		mux.ServeHTTP(w, r)
	})
}

func writeJSON[T any](w http.ResponseWriter, value T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value) // the client may have gone
}

func (n *Node) servePods(w http.ResponseWriter, r *http.Request) {
	list := corev1.PodList{APIVersion: "v1", Kind: "PodList", Items: []corev1.Pod{}}
	for _, view := range n.pods.Load().Pods() {
		if r.URL.Path != "/runningpods/" || view.Pod.Status.Phase == corev1.PodRunning {
			list.Items = append(list.Items, *view.Pod.DeepCopy())
		}
	}
	writeJSON(w, &list)
}

func (n *Node) withPod(serve func(http.ResponseWriter, *http.Request, *lifecycle.View)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		view := n.pods.Load().Find(object.Key{Namespace: r.PathValue("namespace"), Name: r.PathValue("pod")})
		if view == nil {
			http.Error(w, fmt.Sprintf("pod %q does not exist", r.PathValue("pod")), http.StatusNotFound)
			return
		}
		serve(w, r, view)
	}
}

func (n *Node) withContainer(serve func(w http.ResponseWriter, r *http.Request, id string)) http.HandlerFunc {
	return n.withPod(func(w http.ResponseWriter, r *http.Request, view *lifecycle.View) {
		name := r.PathValue("container")
		status := view.Status(name)
		if status == nil || status.State.Running == nil {
			http.Error(w, fmt.Sprintf("container not found (%q)", name), http.StatusInternalServerError)
			return
		}
		serve(w, r, lifecycle.RuntimeID(status.ContainerID))
	})
}
