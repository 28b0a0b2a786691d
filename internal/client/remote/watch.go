package remote

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
)

// Backoff returns the waits between attempts to reach a server: short, so that a restart is hardly
// noticed, and spread out, so that nodes do not come all at once.
func Backoff() wait.Backoff {
	return wait.Backoff{Duration: 50 * time.Millisecond, Factor: 2, Jitter: 0.5, Cap: 3 * time.Second, Steps: 100}
}

// Pause waits for the next step of a backoff, and reports whether ctx is still alive.
func Pause(ctx context.Context, backoff *wait.Backoff) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(backoff.Step()):
		return true
	}
}

// follower is one call of Watch.
type follower struct {
	*remote
	resource client.Resource
	query    object.Query
	handle   client.Handler[object.Object]
	mirror   *mirror
	// opened gets the result of Watch, and is nil from then on.
	opened chan<- error
}

// Watch waits for a server that is out of reach. It fails only if the server refuses it, or ctx ends.
func (c *remote) Watch(ctx context.Context, r client.Resource, q object.Query, handle client.Handler[object.Object]) error {
	opened := make(chan error, 1)
	f := &follower{remote: c, resource: r, query: q, handle: handle, opened: opened, mirror: &mirror{
		scope: object.Query{Namespace: q.Namespace, Name: q.Name, Node: q.Node, Labels: q.Labels}, ahead: map[object.Key]object.Object{},
	}}
	go f.run(ctx)
	return <-opened
}

func (f *follower) run(ctx context.Context) {
	f.editMirrors(func(all []*mirror) []*mirror { return append(all, f.mirror) })
	defer f.editMirrors(func(all []*mirror) []*mirror {
		return slices.DeleteFunc(all, func(m *mirror) bool { return m == f.mirror })
	})
	for backoff := Backoff(); ; {
		started := time.Now()
		err := f.stream(ctx)
		if f.opened != nil && (apierrors.IsForbidden(err) || apierrors.IsNotFound(err) || apierrors.IsBadRequest(err) || apierrors.IsInvalid(err)) {
			f.open(err)
			return
		}
		if time.Since(started) > backoff.Cap {
			backoff = Backoff()
		}
		if !Pause(ctx, &backoff) {
			f.open(ctx.Err())
			return
		}
		f.Log.Debug("starting a watch again", "resource", f.resource.Resource, "error", err)
	}
}

func (f *follower) open(err error) {
	if f.opened != nil {
		f.opened <- err
		f.opened = nil
	}
}

func (f *follower) editMirrors(edit func([]*mirror) []*mirror) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.mirrors[f.resource] = edit(slices.Clone(f.mirrors[f.resource]))
}

// stream follows one request, which starts with every object, to its end.
func (f *follower) stream(ctx context.Context) error {
	events, err := f.selecting(f.resource, f.query).Param("watch", "true").Param("allowWatchBookmarks", "true").MaxRetries(0).
		Param("sendInitialEvents", "true").Param("resourceVersionMatch", string(metav1.ResourceVersionMatchNotOlderThan)).Watch(ctx)
	if err != nil {
		return err
	}
	defer events.Stop()
	initial := map[object.Key]object.Object{}
	for event := range events.ResultChan() {
		switch o := typed(event.Object); {
		case ctx.Err() != nil:
			return ctx.Err()
		case event.Type == watch.Error || o == nil:
			return apierrors.FromObject(event.Object)
		case event.Type == watch.Bookmark:
			if initial != nil && o.GetAnnotations()[metav1.InitialEventsAnnotationKey] == "true" {
				f.catchUp(initial, revisionOf(o))
				initial = nil
				f.open(nil)
			}
		case initial != nil && event.Type == watch.Deleted:
			delete(initial, object.KeyOf(o))
		case initial != nil:
			initial[object.KeyOf(o)] = o
		case event.Type == watch.Deleted:
			f.report(f.mirror.apply(o, true), nil)
		default:
			f.report(f.mirror.apply(o, false), o)
		}
	}
	return errors.New("the watch ended")
}

// catchUp reports how the objects differ from those last seen.
func (f *follower) catchUp(now map[object.Key]object.Object, revision uint64) {
	before := f.mirror.replace(now, revision)
	for key, old := range before {
		if o := now[key]; o == nil || o.GetUID() != old.GetUID() {
			delete(before, key)
			f.report(old, nil)
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(now), object.Key.Compare) {
		if old := before[key]; old == nil || old.GetResourceVersion() != now[key].GetResourceVersion() {
			f.report(old, now[key])
		}
	}
}

func (f *follower) report(before, after object.Object) {
	if before != nil && !f.query.Matches(before) {
		before = nil
	}
	if after != nil && !f.query.Matches(after) {
		after = nil
	}
	if before != nil || after != nil {
		f.handle(before, after)
	}
}
