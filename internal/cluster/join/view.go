package join

import (
	"bytes"
	"context"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/client/remote"
	"github.com/proa-project/proa/internal/object"
)

// viewOf returns the resource that a path names, its namespace if any, and what a node's network is shown of its objects.
// Granting these through RBAC would show every node the whole of every pod, its variables included.
func viewOf(path string) (client.Resource, string, func(object.Object) object.Object) {
	for resource, show := range map[client.Resource]func(object.Object) object.Object{
		client.Services(nil).Resource:        showWhole,
		client.EndpointSlices(nil).Resource:  showWhole,
		client.NetworkPolicies(nil).Resource: showWhole,
		client.Namespaces(nil).Resource:      showNamespace,
		client.Nodes(nil).Resource:           showNode,
		client.Pods(nil).Resource:            showPod,
	} {
		rest, ok := strings.CutPrefix(path, networkPath+remote.Path(resource)+"/")
		switch parts := strings.Split(rest, "/"); {
		case ok && rest == resource.Resource:
			return resource, "", show
		case ok && len(parts) == 3 && parts[0] == "namespaces" && parts[2] == resource.Resource:
			return resource, parts[1], show
		}
	}
	return client.Resource{}, "", nil
}

func showWhole(o object.Object) object.Object {
	shown := object.Shallow(o)
	shown.SetManagedFields(nil)
	return shown
}

func showMeta(o object.Object) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: o.GetNamespace(), Name: o.GetName(), UID: o.GetUID(), Labels: o.GetLabels()}
}

func showNamespace(o object.Object) object.Object { return &corev1.Namespace{ObjectMeta: showMeta(o)} }

func showNode(o object.Object) object.Object {
	node := o.(*corev1.Node)
	return &corev1.Node{ObjectMeta: showMeta(o), Spec: corev1.NodeSpec{PodCIDRs: node.Spec.PodCIDRs}, Status: corev1.NodeStatus{Addresses: node.Status.Addresses}}
}

func showPod(o object.Object) object.Object {
	pod := o.(*corev1.Pod)
	var all corev1.Container
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		all.Ports = append(all.Ports, c.Ports...)
	}
	return &corev1.Pod{
		ObjectMeta: showMeta(o),
		Spec:       corev1.PodSpec{NodeName: pod.Spec.NodeName, HostNetwork: pod.Spec.HostNetwork, Containers: []corev1.Container{all}},
		Status:     corev1.PodStatus{Phase: pod.Status.Phase, PodIPs: pod.Status.PodIPs},
	}
}

// serveView answers as the API does to a watch that asks for initial events. It selects only by namespace and name.
func serveView(w http.ResponseWriter, r *http.Request, api client.Client) {
	resource, namespace, show := viewOf(r.URL.Path)
	if show == nil {
		http.NotFound(w, r)
		return
	}
	ctx, stop := context.WithCancel(r.Context())
	defer stop()
	out := newEventWriter(w, stop)
	defer out.close()
	q := object.Query{Namespace: namespace}
	if name, only := strings.CutPrefix(r.URL.Query().Get("fieldSelector"), "metadata.name="); only {
		q.Name = name
	}
	err := api.Watch(ctx, resource, q, func(before, after object.Object) {
		kind, latest := watch.Modified, after
		if after == nil {
			kind, latest = watch.Deleted, before
		}
		shown := show(latest)
		if before == nil || after == nil || !equality.Semantic.DeepEqual(show(before), shown) {
			shown.SetResourceVersion(latest.GetResourceVersion())
			shown.GetObjectKind().SetGroupVersionKind(latest.GetObjectKind().GroupVersionKind())
			out.send(kind, shown)
		}
	})
	if err != nil {
		return
	}
	// Any kind can carry the mark.
	out.send(watch.Bookmark, &corev1.Namespace{
		APIVersion: "v1", Kind: "Namespace",
		Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"},
	})
	<-ctx.Done()
}

// eventWriter may be used from any goroutine, and does nothing once it is closed.
type eventWriter struct {
	encoder runtime.Encoder
	failed  func()

	mu   sync.Mutex
	w    http.ResponseWriter
	live bool // the initial events have been sent, so each further one is flushed
}

func newEventWriter(w http.ResponseWriter, failed func()) *eventWriter {
	w.Header().Set("Content-Type", runtime.ContentTypeProtobuf+";stream=watch")
	return &eventWriter{encoder: protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), failed: failed, w: w}
}

func (e *eventWriter) send(kind watch.EventType, o object.Object) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.w != nil && e.write(kind, o) != nil {
		e.w = nil
		e.failed()
	}
}

func (e *eventWriter) write(kind watch.EventType, o object.Object) error {
	var encoded bytes.Buffer
	if err := e.encoder.Encode(o, &encoded); err != nil {
		return err
	}
	frame, err := (&metav1.WatchEvent{Type: string(kind), Object: runtime.RawExtension{Raw: encoded.Bytes()}}).Marshal()
	if err != nil {
		return err
	}
	// Changes queue up behind a node that has stopped reading.
	control := http.NewResponseController(e.w)
	defer time.AfterFunc(time.Minute, func() { _ = control.SetWriteDeadline(time.Now()) }).Stop()
	if _, err := protobuf.LengthDelimitedFramer.NewFrameWriter(e.w).Write(frame); err != nil {
		return err
	}
	if e.live = e.live || kind == watch.Bookmark; e.live {
		return control.Flush()
	}
	return nil
}

func (e *eventWriter) close() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.w = nil
}
