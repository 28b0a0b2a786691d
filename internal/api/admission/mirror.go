package admission

import (
	"context"
	"sync"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

// mirror shows a resource in the store to the libraries that want an informer. It shares the store's
// objects and has no goroutine: whoever is about to depend on it calls catchUp, so it is never stale.
// It has only the methods that those libraries use.
type mirror struct {
	cache.SharedIndexInformer
	watcher *store.Watcher
	indexer cache.Indexer

	mu       sync.Mutex
	handlers []cache.ResourceEventHandler
}

func newMirror(ctx context.Context, s *store.Store, r store.Resource) *mirror {
	snapshot, watcher := s.WatchFromNow(r, object.Query{})
	context.AfterFunc(ctx, watcher.Stop)
	m := &mirror{watcher: watcher, indexer: cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{})}
	for record := range snapshot.Select(object.Query{}, object.Key{}) {
		_ = m.indexer.Add(record.Object) // here and below: it fails only for what has no metadata
	}
	return m
}

// catchUp fails if the mirror has been left alone for too many changes, and must be made anew.
func (m *mirror) catchUp() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	changes, _, err := m.watcher.Poll()
	for _, c := range changes {
		if c.Matches {
			_ = m.indexer.Update(c.After.Object)
		} else {
			_ = m.indexer.Delete(c.Before.Object)
		}
		for _, h := range m.handlers {
			switch {
			case !c.Matches:
				h.OnDelete(c.Before.Object)
			case c.Matched:
				h.OnUpdate(c.Before.Object, c.After.Object)
			default:
				h.OnAdd(c.After.Object, false)
			}
		}
	}
	return err
}

func (m *mirror) asInformer(kubernetes.Interface, time.Duration) cache.SharedIndexInformer { return m }

func (m *mirror) AddEventHandler(h cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.handlers = append(m.handlers, h)
	for _, o := range m.indexer.List() {
		h.OnAdd(o, true)
	}
	return m, nil
}

func (m *mirror) RemoveEventHandler(cache.ResourceEventHandlerRegistration) error { return nil }
func (m *mirror) GetIndexer() cache.Indexer                                       { return m.indexer }
func (m *mirror) GetStore() cache.Store                                           { return m.indexer }
func (m *mirror) HasSynced() bool                                                 { return true }
func (m *mirror) Run(<-chan struct{})                                             {}
func (m *mirror) RunWithContext(context.Context)                                  {}
