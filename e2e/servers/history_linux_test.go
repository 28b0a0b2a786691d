package servers

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/anishathalye/porcupine"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
)

// call is one on a ConfigMap, which is a register. No value is written twice, and "" is absence.
type call struct {
	verb, key     string
	expect, value string
}

type result struct {
	value    string
	revision int64
	refused  bool
	unknown  bool
}

var registers = porcupine.Model{
	Partition: func(all []porcupine.Operation) [][]porcupine.Operation {
		byKey := map[string][]porcupine.Operation{}
		for _, op := range all {
			byKey[op.Input.(call).key] = append(byKey[op.Input.(call).key], op)
		}
		return slices.Collect(maps.Values(byKey))
	},
	Init: func() any { return "" },
	Step: func(state, input, output any) (bool, any) {
		held, c, r := state.(string), input.(call), output.(result)
		if c.verb == "get" {
			return r.value == held, held
		}
		if allowed := c.verb == "delete" && held != "" || c.verb != "delete" && held == c.expect; !allowed {
			return r.refused || r.unknown, held
		}
		return !r.refused, c.value
	},
}

// view is what a list showed.
type view struct {
	revision int64
	values   map[string]string
}

// stream is a list, and the events of the watches that went on from it, on whichever servers.
type stream struct {
	view
	events []watch.Event
}

// history is what all clients saw.
type history struct {
	began time.Time

	mu         sync.Mutex
	operations []porcupine.Operation
	views      []view
	streams    []stream
	answered   int
}

func revisionOf(o interface{ GetResourceVersion() string }) int64 {
	revision, _ := strconv.ParseInt(o.GetResourceVersion(), 10, 64)
	return revision
}

func (h *history) now() int64 { return int64(time.Since(h.began)) }

func (h *history) note(called int64, c call, r result) {
	returned := h.now()
	h.mu.Lock()
	defer h.mu.Unlock()
	if r.unknown {
		returned = math.MaxInt64
	} else {
		h.answered++
	}
	h.operations = append(h.operations, porcupine.Operation{Input: c, Output: r, Call: called, Return: returned})
}

func (h *history) count() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.answered
}

func configMaps(request *rest.Request) *rest.Request {
	return request.Namespace("default").Resource("configmaps").MaxRetries(0)
}

// do makes a call. version is that of the value which an update expects, or the one that a get asks for.
func (h *history) do(ctx context.Context, server *host, c call, version string) (*corev1.ConfigMap, error) {
	api, got := server.CoreV1().RESTClient(), &corev1.ConfigMap{}
	sent := &corev1.ConfigMap{
		Name: c.key, ResourceVersion: version, Labels: map[string]string{"register": ""},
		Data: map[string]string{"value": c.value, "before": c.expect},
	}
	var err error
	called := h.now()
	switch c.verb {
	case "get":
		err = configMaps(api.Get()).Name(c.key).Param("resourceVersion", version).Do(ctx).Into(got)
	case "create":
		err = configMaps(api.Post()).Body(sent).Do(ctx).Into(got)
	case "update":
		err = configMaps(api.Put()).Name(c.key).Body(sent).Do(ctx).Into(got)
	case "delete":
		err = configMaps(api.Delete()).Name(c.key).Do(ctx).Error()
	}
	r := result{value: got.Data["value"], revision: revisionOf(got)}
	r.refused = apierrors.IsNotFound(err) || apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err)
	if r.unknown = err != nil && !r.refused; !r.unknown || c.verb != "get" && !errors.Is(err, syscall.ECONNREFUSED) {
		h.note(called, c, r)
	}
	if r.refused {
		return nil, nil
	}
	return got, err
}

// list counts as a read of each of the keys.
func (h *history) list(ctx context.Context, server *host, keys []string) (view, error) {
	called := h.now()
	list, err := server.CoreV1().ConfigMaps("default").List(ctx, metav1.ListOptions{LabelSelector: "register"})
	if err != nil {
		return view{}, err
	}
	v := view{revisionOf(list), map[string]string{}}
	for _, item := range list.Items {
		v.values[item.Name] = item.Data["value"]
	}
	for _, key := range keys {
		h.note(called, call{verb: "get", key: key}, result{value: v.values[key], revision: v.revision})
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.views = append(h.views, v)
	return v, nil
}

// follow lists, and then watches on one server after another until its revision is too old.
func (h *history) follow(ctx context.Context, next func() *host) {
	brief, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	v, err := h.list(brief, next(), nil)
	if err != nil {
		return
	}
	s := stream{view: v}
	for at, expired := v.revision, false; !expired && ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		brief, cancel := context.WithTimeout(ctx, time.Second)
		if events, err := next().CoreV1().ConfigMaps("default").Watch(brief, metav1.ListOptions{LabelSelector: "register", ResourceVersion: fmt.Sprint(at)}); err == nil {
			for event := range events.ResultChan() {
				if changed, ok := event.Object.(*corev1.ConfigMap); ok {
					s.events, at = append(s.events, event), revisionOf(changed)
				} else {
					expired = apierrors.IsResourceExpired(apierrors.FromObject(event.Object))
				}
			}
		}
		cancel()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.streams = append(h.streams, s)
}

// check returns all that is wrong, once the clients have stopped.
func (h *history) check() error {
	var errs []error
	if verdict := porcupine.CheckOperationsTimeout(registers, h.operations, 5*time.Minute); verdict != porcupine.Ok {
		errs = append(errs, fmt.Errorf("not linearizable: %s", verdict))
	}
	written := map[int64]string{}
	var writes []porcupine.Operation
	for _, op := range h.operations {
		if c, r := op.Input.(call), op.Output.(result); c.verb != "get" && r.revision != 0 {
			if written[r.revision] != "" {
				errs = append(errs, fmt.Errorf("revision %d was used twice", r.revision))
			}
			written[r.revision], writes = c.value, append(writes, op)
		}
	}
	slices.SortFunc(writes, func(a, b porcupine.Operation) int {
		return int(a.Output.(result).revision - b.Output.(result).revision)
	})
	var latestCall int64
	for _, op := range writes {
		if latestCall = max(latestCall, op.Call); op.Return < latestCall {
			errs = append(errs, fmt.Errorf("a write that began after revision %d was acknowledged got an earlier one", op.Output.(result).revision))
		}
	}
	slices.SortFunc(h.views, func(a, b view) int { return int(a.revision - b.revision) })
	for _, s := range h.streams {
		errs = append(errs, s.check(written, h.views))
	}
	return errors.Join(errs...)
}

// check replays a stream against each change's predecessor, the acknowledged writes, and the lists.
func (s stream) check(written map[int64]string, views []view) error {
	values, at, seen := maps.Clone(s.values), s.revision, map[int64]string{}
	for _, event := range s.events {
		o := event.Object.(*corev1.ConfigMap)
		revision, before, after := revisionOf(o), o.Data["before"], o.Data["value"]
		if revision <= at {
			return fmt.Errorf("a watch showed revision %d after %d", revision, at)
		}
		for ; len(views) > 0 && views[0].revision < revision; views = views[1:] {
			if views[0].revision >= at && !maps.Equal(views[0].values, values) {
				return fmt.Errorf("a watch and a list disagree at revision %d", views[0].revision)
			}
		}
		if event.Type == watch.Deleted {
			before, after = after, ""
		}
		if values[o.Name] != before {
			return fmt.Errorf("a watch has a gap before revision %d", revision)
		}
		if values[o.Name], seen[revision], at = after, after, revision; after == "" {
			delete(values, o.Name)
		}
	}
	for revision, value := range written {
		if revision > s.revision && revision <= at && seen[revision] != value {
			return fmt.Errorf("a watch has a gap at revision %d", revision)
		}
	}
	return nil
}
