package etcd

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/proa-project/proa/internal/store"
)

const pageKeys = 500

var errReplaced = fatal{errors.New("etcd's data has been replaced or rolled back; start this server again")}

// load makes memory show what etcd holds now.
func (l *Log) load(ctx context.Context) error {
	var objects []*store.Write
	var revision int64
	notes := map[string]*mvccpb.KeyValue{}
	for from, more := l.Prefix, true; more; {
		page, err := l.get(ctx, from, clientv3.WithRange(clientv3.GetPrefixRangeEnd(l.Prefix)), clientv3.WithLimit(pageKeys), clientv3.WithRev(revision))
		if err != nil {
			return err
		}
		if more = page.More; revision == 0 {
			revision = page.Header.Revision
		}
		for _, kv := range page.Kvs {
			from = string(kv.Key) + "\x00"
			name, isObject := strings.CutPrefix(string(kv.Key[len(l.Prefix):]), objectsPrefix)
			if !isObject {
				notes[name] = kv
				continue
			}
			w, err := l.writeOf(name, kv, false)
			if err != nil {
				return err
			}
			objects = append(objects, w)
		}
	}
	if notes[formatKey].GetModRevision() != l.filledAt || revision < l.applied.Load() {
		return errReplaced
	}
	if err := l.sink.Restore(objects, revision+l.offset); err != nil {
		return fatal{err}
	}
	l.editNotes(func() {
		l.notes = notes
		l.applied.Store(revision)
	})
	return nil
}

// follow applies etcd's changes until the log is closed, or cannot go on.
func (l *Log) follow() error {
	for {
		err := l.watch()
		if errors.Is(err, rpctypes.ErrCompacted) {
			l.Log.Warn("this server has missed changes that etcd no longer keeps, and loads everything again")
			err = l.load(l.ctx)
		}
		if errors.As(err, &fatal{}) || !pause(l.ctx, 4*retryPause) {
			return err
		}
	}
}

func (l *Log) watch() error {
	var prompting sync.WaitGroup
	defer prompting.Wait()
	ctx, cancel := context.WithCancel(l.ctx)
	defer cancel()
	if l.Member == nil {
		ctx = clientv3.WithRequireLeader(ctx) // so as to leave a member that is cut off
	}
	responses := l.Client.Watch(ctx, l.Prefix, clientv3.WithPrefix(), clientv3.WithRev(l.applied.Load()+1))
	prompting.Go(func() { l.prompt(ctx) })
	for response := range responses {
		if err := response.Err(); err != nil {
			return err
		}
		if err := l.apply(&response); err != nil {
			return err
		}
	}
	return nil
}

// prompt asks etcd how far the watch has come when it seems stuck. A revision may have gone to a key
// outside the prefix, and then no event shows it.
func (l *Log) prompt(ctx context.Context) {
	for {
		for wanted := l.wanted.Load(); l.applied.Load() < wanted && pause(ctx, retryPause); {
			if l.applied.Load() < wanted {
				_ = l.Client.RequestProgress(ctx) // if it fails, so does the watch
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-l.behind:
		}
	}
}

func (l *Log) apply(response *clientv3.WatchResponse) error {
	var writes []*store.Write
	var notes []*clientv3.Event
	revision := response.Header.GetRevision() // unless there are events, it reports progress
	for _, event := range response.Events {
		revision = event.Kv.ModRevision
		name, isObject := strings.CutPrefix(string(event.Kv.Key[len(l.Prefix):]), objectsPrefix)
		if !isObject {
			if notes = append(notes, event); name == formatKey {
				return errReplaced
			}
			continue
		}
		w, err := l.writeOf(name, event.Kv, event.Type == clientv3.EventTypeDelete)
		if err != nil {
			return err
		}
		writes = append(writes, w)
	}
	if revision <= l.applied.Load() || len(response.Events) == 0 && !response.IsProgressNotify() {
		return nil
	}
	if err := l.sink.Apply(append(writes, &store.Write{Revision: revision + l.offset})); err != nil {
		return fatal{err}
	}
	if notes == nil {
		l.applied.Store(revision)
		return nil
	}
	// Last, so that a server that finds itself leading has all that its predecessor wrote.
	l.editNotes(func() {
		for _, event := range notes {
			name := string(event.Kv.Key[len(l.Prefix):])
			if l.notes[name] = event.Kv; event.Type == clientv3.EventTypeDelete {
				delete(l.notes, name)
			}
		}
		l.applied.Store(revision)
	})
	return nil
}

func (l *Log) editNotes(edit func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	edit()
	close(l.changed)
	l.changed = make(chan struct{})
}

// compact keeps etcd's history short. Clients' watches do not need it, as memory has its own.
func (l *Log) compact() {
	every := store.HistoryAge // as others that share an etcd expect
	if l.Member != nil {
		every = time.Minute
	}
	for done, due := int64(0), l.applied.Load(); pause(l.ctx, every); due = l.applied.Load() {
		if due > done {
			ctx, cancel := context.WithTimeout(l.ctx, requestLimit)
			_, _ = l.Client.Compact(ctx, due) // another server may have been first, and there is a next time
			cancel()
			done = due
		}
	}
}
