package why

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
)

// view is the cluster as one question sees it. It asks for nothing twice.
type view struct {
	*Cluster
	ctx       context.Context
	following map[types.UID]bool
	surveying bool // as opposed to answering for one object
	lists     map[listKey]*listing
	events    map[types.UID][]corev1.Event
	endpoints map[object.Key][]*discoveryv1.EndpointSlice // by Service, once they have all been loaded

	mu      sync.Mutex
	unseen  []string
	failure error // the server could not be reached, so there is no answer
}

// listKey has no namespace for a list of them all.
type listKey struct {
	resource                      client.Resource
	namespace, name, node, labels string
}

// listing is nil if the list could not be read.
type listing struct {
	objects []object.Object
	byKey   map[object.Key]object.Object
	in      map[string][]object.Object // by namespace
}

func newListing(objects []object.Object) *listing {
	l := &listing{objects, map[object.Key]object.Object{}, map[string][]object.Object{}}
	for _, o := range objects {
		l.byKey[object.KeyOf(o)], l.in[o.GetNamespace()] = o, append(l.in[o.GetNamespace()], o)
	}
	return l
}

func (c *Cluster) view(ctx context.Context) *view {
	return &view{Cluster: c, ctx: ctx, following: map[types.UID]bool{}, lists: map[listKey]*listing{}, events: map[types.UID][]corev1.Event{}}
}

// read notes an error, and reports whether there was none.
func (v *view) read(what string, err error) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	var answer apierrors.APIStatus
	switch {
	case err == nil:
	case apierrors.IsForbidden(err):
		v.unseen = append(v.unseen, "you may not read "+what)
	case errors.As(err, &answer) && !apierrors.IsUnauthorized(err):
		v.unseen = append(v.unseen, fmt.Sprintf("cannot read %s: %v", what, err))
	case v.failure == nil:
		v.failure = err
	}
	return err == nil
}

func (v *view) fetch(r client.Resource, q object.Query) *listing {
	var objects []object.Object
	var err error
	if q.Name == "" {
		objects, err = v.builtIn.List(v.ctx, r, q)
	} else if o, failure := v.builtIn.Get(v.ctx, r, object.Key{Namespace: q.Namespace, Name: q.Name}); failure == nil {
		objects = append(objects, o)
	} else {
		err = client.IgnoreNotFound(failure)
	}
	if !v.read(r.Resource, err) {
		return nil
	}
	return newListing(objects)
}

// load reads whole lists side by side, from which all later questions about them are answered.
func (v *view) load(namespace string, resources ...client.Resource) {
	lists := make([]*listing, len(resources))
	var reading sync.WaitGroup
	for i, r := range resources {
		if v.whole(r, namespace) == nil {
			reading.Go(func() { lists[i] = v.fetch(r, object.Query{Namespace: namespace}) })
		}
	}
	reading.Wait()
	for i, r := range resources {
		if v.whole(r, namespace) == nil {
			v.lists[listKey{resource: r, namespace: namespace}] = lists[i]
		}
	}
}

func (v *view) whole(r client.Resource, namespace string) *listing {
	if all := v.lists[listKey{resource: r}]; all != nil {
		return all
	}
	return v.lists[listKey{resource: r, namespace: namespace}]
}

// source returns a list that holds all that a query selects.
func (v *view) source(r client.Resource, q object.Query) *listing {
	if all := v.whole(r, q.Namespace); all != nil {
		return all
	}
	key := listKey{resource: r, namespace: q.Namespace, name: q.Name, node: q.Node}
	if q.Labels != nil {
		key.labels = q.Labels.String()
	}
	if _, asked := v.lists[key]; !asked {
		v.lists[key] = v.fetch(r, object.Query{Namespace: q.Namespace, Name: q.Name, Node: q.Node, Labels: q.Labels})
	}
	return v.lists[key]
}

// list returns the objects that a query selects, and whether they could be read.
func list[T object.Object](v *view, kind func(client.Client) client.Typed[T], q object.Query) (selected []T, known bool) {
	all := v.source(kind(nil).Resource, q)
	if all == nil {
		return nil, false
	}
	candidates := all.objects
	if q.Namespace != "" {
		candidates = all.in[q.Namespace]
	}
	for _, o := range candidates {
		if q.Matches(o) {
			selected = append(selected, o.(T))
		}
	}
	return selected, true
}

// get returns nil for an object that cannot be had, and whether that is because it does not exist.
func get[T object.Object](v *view, kind func(client.Client) client.Typed[T], namespace, name string) (o T, missing bool) {
	if name == "" {
		return o, false
	}
	all := v.source(kind(nil).Resource, object.Query{Namespace: namespace, Name: name})
	if all == nil {
		return o, false
	}
	o, exists := all.byKey[object.Key{Namespace: namespace, Name: name}].(T)
	return o, !exists
}

func selector(s *metav1.LabelSelector) labels.Selector {
	parsed, err := metav1.LabelSelectorAsSelector(s)
	if err != nil {
		return labels.Nothing()
	}
	return parsed
}

// event returns the message of an object's latest event that meets a condition, or "".
func (v *view) event(o object.Object, wanted func(*corev1.Event) bool) string {
	events, asked := v.events[o.GetUID()]
	if !asked {
		var all corev1.EventList
		v.read("events", v.discovery.RESTClient().Get().AbsPath("/api/v1").NamespaceIfScoped(o.GetNamespace(), o.GetNamespace() != "").Resource("events").
			Param("fieldSelector", "involvedObject.uid="+string(o.GetUID())).Do(v.ctx).Into(&all))
		events = all.Items
		slices.SortStableFunc(events, func(a, b corev1.Event) int { return lastSeen(&a).Compare(lastSeen(&b)) })
		v.events[o.GetUID()] = events
	}
	for i := range slices.Backward(events) {
		if wanted(&events[i]) {
			return strings.TrimSpace(events[i].Message)
		}
	}
	return ""
}

func lastSeen(e *corev1.Event) time.Time {
	switch {
	case e.Series != nil:
		return e.Series.LastObservedTime.Time
	case !e.LastTimestamp.IsZero():
		return e.LastTimestamp.Time
	}
	return e.EventTime.Time
}

// warning returns the latest warning about an object that has one of the reasons, or any if none is named.
func (v *view) warning(o object.Object, reasons ...string) string {
	return v.event(o, func(e *corev1.Event) bool {
		return e.Type == corev1.EventTypeWarning && (reasons == nil || slices.Contains(reasons, e.Reason))
	})
}

// lastWords returns the end of a container's log.
func (v *view) lastWords(pod *corev1.Pod, container string, previous bool) (lines []string) {
	const patience = 5 * time.Second // the node may be out of reach
	ctx, cancel := context.WithTimeout(v.ctx, patience)
	defer cancel()
	text, err := v.discovery.RESTClient().Get().AbsPath("/api/v1").Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("log").
		Param("container", container).Param("previous", strconv.FormatBool(previous)).Param("tailLines", "5").Param("limitBytes", "4096").DoRaw(ctx)
	if apierrors.IsForbidden(err) {
		v.read("logs", err)
	}
	if err != nil || strings.HasPrefix(string(text), "unable to retrieve container logs") {
		return nil
	}
	for line := range strings.Lines(string(text)) {
		if line = strings.TrimSpace(line); line != "" {
			lines = append(lines, "log: "+line)
		}
	}
	return lines
}
