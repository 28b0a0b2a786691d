package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/proa-project/proa/internal/kinds"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

const (
	bookmarkEvery = time.Minute
	// initialBatch bounds how many of the existing objects are converted and encoded at once.
	initialBatch = 256
)

// Event is one line of a watch.
type Event struct {
	Type watch.EventType
	Item
}

// Watch is a stream of events, which one goroutine reads. Stop it when done.
type Watch struct {
	store     *store.Store
	kind      *kinds.Kind
	withdrawn <-chan struct{}
	watcher   *store.Watcher
	failure   error

	existing     []*store.Record
	endOfInitial *Event
	bookmarks    *time.Timer
}

// Watch starts a watch. A resourceVersion that is too old is reported by [Watch.Next], because
// clients expect to find that in the stream.
func (a *API) Watch(ctx context.Context, req *Request, options metav1.ListOptions) (*Watch, error) {
	options.Watch = true
	q, err := queryOf(ctx, req, &options)
	if err != nil {
		return nil, err
	}
	resource := req.Kind.StoredAs()
	w := &Watch{store: a.store, kind: req.Kind, withdrawn: a.registry.stateOf(req.Kind).withdrawn}
	fromNow := options.ResourceVersion == "" || options.ResourceVersion == "0"
	streamList := options.SendInitialEvents != nil && *options.SendInitialEvents

	if fromNow || streamList {
		if _, err := a.reach(ctx, options.ResourceVersion); err != nil {
			return nil, err
		}
		var snapshot store.Snapshot
		snapshot, w.watcher = a.store.WatchFromNow(resource, q)
		if streamList || options.SendInitialEvents == nil {
			w.existing = slices.Collect(snapshot.Select(q, object.Key{}))
		}
		if streamList && options.AllowWatchBookmarks {
			w.endOfInitial = new(w.bookmark(snapshot.Revision))
			w.endOfInitial.Object.SetAnnotations(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
		}
	} else {
		revision, err := parseRevision(options.ResourceVersion)
		if err != nil {
			return nil, err
		}
		if w.watcher, err = a.store.Watch(resource, q, revision); err != nil {
			w.failure = apierrors.NewResourceExpired(fmt.Sprintf("too old resource version: %d (%d)", revision, a.store.Oldest(resource)))
		}
	}
	if options.AllowWatchBookmarks {
		w.bookmarks = time.NewTimer(bookmarkEvery)
	}
	return w, nil
}

// Stop releases the watch.
func (w *Watch) Stop() {
	if w.watcher != nil {
		w.watcher.Stop()
	}
	if w.bookmarks != nil {
		w.bookmarks.Stop()
	}
}

// Next waits for events, and returns all that are ready. The watch is over when it returns an
// error: ctx's, io.EOF if the client should just start another, or a status to be sent to it.
func (w *Watch) Next(ctx context.Context) ([]Event, error) {
	switch {
	case w.failure != nil:
		return nil, w.failure
	case len(w.existing) > 0 || w.endOfInitial != nil:
		return w.nextInitial(ctx)
	}
	var due <-chan time.Time
	if w.bookmarks != nil {
		due = w.bookmarks.C
	}
	for bookmarkDue, over := false, false; ; {
		changes, upTo, err := w.watcher.Poll()
		if errors.Is(err, store.ErrTooSlow) {
			return nil, io.EOF
		}
		events, err := w.eventsOf(ctx, changes)
		if err != nil {
			return nil, err
		}
		if bookmarkDue {
			events = append(events, w.bookmark(upTo))
		}
		if len(events) > 0 {
			return events, nil
		}
		if over {
			return nil, io.EOF
		}
		select {
		case <-w.watcher.Woken():
		case <-due:
			bookmarkDue = true
			w.bookmarks.Reset(bookmarkEvery)
		case <-w.withdrawn:
			over = true // after one more look, for the deletions that came first
		case <-w.store.Closed():
			return nil, io.EOF
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (w *Watch) nextInitial(ctx context.Context) ([]Event, error) {
	n := min(len(w.existing), initialBatch)
	events := make([]Event, n, n+1)
	items, err := itemsOf(ctx, w.kind, w.existing[:n])
	if err != nil {
		return nil, err
	}
	for i, item := range items {
		events[i] = Event{watch.Added, item}
	}
	if w.existing = w.existing[n:]; len(w.existing) == 0 {
		if w.endOfInitial != nil {
			events = append(events, *w.endOfInitial)
		}
		w.existing, w.endOfInitial = nil, nil
	}
	return events, nil
}

func (w *Watch) eventsOf(ctx context.Context, changes []store.Change) ([]Event, error) {
	events := make([]Event, len(changes))
	for i, c := range changes {
		kind, record := watch.Modified, c.After
		if !c.Matched {
			kind = watch.Added
		} else if !c.Matches {
			kind, record = watch.Deleted, c.Gone()
		}
		item, err := itemOf(ctx, w.kind, record)
		if err != nil {
			return nil, err
		}
		events[i] = Event{kind, item}
	}
	return events, nil
}

func (w *Watch) bookmark(revision int64) Event {
	o := newObject(w.kind)
	o.SetResourceVersion(strconv.FormatInt(revision, 10))
	return Event{watch.Bookmark, Item{Object: o}}
}
