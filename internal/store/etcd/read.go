package etcd

import (
	"context"
	"errors"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// round is one question to etcd, which serves all who were waiting when it was sent.
type round struct {
	done     chan struct{}
	revision int64
	err      error
}

// Revision implements [store.Log].
func (l *Log) Revision(ctx context.Context) (int64, error) {
	l.mu.Lock()
	if l.next == nil {
		l.next = &round{done: make(chan struct{})}
		signal(l.asking)
	}
	r := l.next
	l.mu.Unlock()
	select {
	case <-r.done:
		return r.revision, r.err
	case <-l.ctx.Done():
		return 0, context.Cause(l.ctx)
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

func (l *Log) answerReaders() {
	for {
		select {
		case <-l.ctx.Done():
			return
		case <-l.asking:
		}
		l.mu.Lock()
		r := l.next
		l.next = nil
		l.mu.Unlock()
		applied := l.applied.Load()
		switch found, err := l.get(l.ctx, l.Prefix+formatKey, clientv3.WithCountOnly()); {
		case err != nil:
			r.err = err
		case found.Header.Revision < applied || found.Count == 0:
			r.err = errReplaced
			l.fail(r.err)
		default:
			r.revision = l.expect(found.Header.Revision)
		}
		close(r.done)
	}
}

// get is a linearizable read that outlasts an election. Its first attempts are short, as a member
// that hangs is not known for one, and the next attempt goes to another.
func (l *Log) get(ctx context.Context, key string, options ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, requestLimit)
	defer cancel()
	for patience := time.Second; ; {
		attempt, cancel := context.WithTimeout(ctx, patience)
		found, err := l.Client.Get(attempt, key, options...)
		if attempt.Err() != nil {
			patience *= 2
		}
		cancel()
		if err == nil {
			return found, nil
		}
		if errors.Is(err, rpctypes.ErrCompacted) || !pause(ctx, retryPause) {
			return nil, unavailable(err)
		}
	}
}

// expect makes sure that memory will reach a revision of etcd's, and returns it as the store's.
func (l *Log) expect(revision int64) int64 {
	for wanted := l.wanted.Load(); revision > max(wanted, l.applied.Load()); wanted = l.wanted.Load() {
		if l.wanted.CompareAndSwap(wanted, revision) {
			signal(l.behind)
		}
	}
	return revision + l.offset
}
