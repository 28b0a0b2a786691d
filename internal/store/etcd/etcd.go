// Package etcd is the log of a store that several servers share. Consensus is etcd's.
//
// Each write is one transaction, and memory changes only through a watch, so all servers publish the
// same changes at the same revisions. One server leads, and once deposed cannot write as the leader.
//
// In format 1, beneath a prefix:
//
//	format                                 a [header] as JSON
//	objects/GROUP/RESOURCE/NAMESPACE/NAME  a uvarint, then the object's encoding
//	servers/NAME                           a [Server] as JSON
//	present/NAME                           nothing, on the lease of a server that is running
//	leader                                 the name of the server that leads, on its lease
//
// An object's revision is etcd's plus the header's offset. One that [Log.Fill] brought keeps the
// revision that it had, which is the uvarint; for any other that is 0.
package etcd

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

const (
	formatKey     = "format"
	objectsPrefix = "objects/"
	serversPrefix = "servers/"
	presentPrefix = "present/"
	leaderKey     = "leader"

	// MaxRequestBytes has room for the largest object.
	MaxRequestBytes = store.MaxObjectBytes + 1<<20
	// requestLimit outlasts an election or two.
	requestLimit = 7 * time.Second
	retryPause   = 25 * time.Millisecond
)

// Config says where a log is.
type Config struct {
	Client *clientv3.Client
	// Prefix ends in a slash.
	Prefix string
	// Member is nil unless etcd runs in this process.
	Member Member
	Log    *slog.Logger
}

// Log implements [store.Log].
type Log struct {
	Config
	sink store.Sink
	// offset and filledAt, the revision of the header, are set by Start.
	offset, filledAt int64

	ctx     context.Context
	fail    context.CancelCauseFunc
	running sync.WaitGroup
	// era ends when etcd's leader changes, and with it the writes that the last one may have lost.
	era atomic.Pointer[context.Context]

	// applied is the revision of etcd's that memory shows, and wanted the newest that somebody waits for.
	applied, wanted atomic.Int64
	asking, behind  chan struct{}

	mu      sync.Mutex
	next    *round
	notes   map[string]*mvccpb.KeyValue // all that is not an object, by its key without the prefix
	changed chan struct{}               // closed and replaced when notes change
}

// New returns a log that has not yet spoken to etcd. The client stays the caller's to close.
func New(config Config) *Log {
	l := &Log{Config: config, asking: make(chan struct{}, 1), behind: make(chan struct{}, 1), changed: make(chan struct{})}
	l.ctx, l.fail = context.WithCancelCause(context.Background())
	l.era.Store(&l.ctx)
	return l
}

// Start implements [store.Log].
func (l *Log) Start(ctx context.Context, sink store.Sink) error {
	h, revision, err := l.header(ctx)
	if err == nil && (h == nil || h.Filling) {
		err = fmt.Errorf("etcd holds no cluster under %s; if it has lost its data, `proa restore` brings back a backup", l.Prefix)
	}
	if err != nil {
		return err
	}
	l.sink, l.offset, l.filledAt = sink, h.Offset, revision
	if err := l.load(ctx); err != nil {
		return err
	}
	l.running.Go(func() { l.fail(l.follow()) })
	l.running.Go(l.answerReaders)
	l.running.Go(l.compact)
	if l.Member != nil {
		l.running.Go(l.followElections)
	}
	return nil
}

// Close implements [store.Log].
func (l *Log) Close() error {
	l.fail(store.ErrClosed)
	l.running.Wait()
	return nil
}

func (l *Log) keyOf(r store.Resource, key object.Key) string {
	return l.Prefix + objectsPrefix + r.Group + "/" + r.Resource + "/" + key.Namespace + "/" + key.Name
}

func valueOf(revision int64, data []byte) string {
	return string(binary.AppendUvarint(nil, uint64(revision))) + string(data)
}

// writeOf reads an object's key and value. name is what follows objectsPrefix.
func (l *Log) writeOf(name string, kv *mvccpb.KeyValue, deleted bool) (*store.Write, error) {
	parts := strings.SplitN(name, "/", 4)
	revision, n := binary.Uvarint(kv.Value)
	if len(parts) != 4 || parts[1] == "" || !deleted && n <= 0 {
		return nil, fatal{fmt.Errorf("etcd's key %q is damaged", kv.Key)}
	}
	w := &store.Write{
		Resource: store.Resource{Group: parts[0], Resource: parts[1]},
		Key:      object.Key{Namespace: parts[2], Name: parts[3]},
		Revision: kv.ModRevision + l.offset,
	}
	if !deleted {
		w.Data = kv.Value[n:]
	}
	if revision != 0 {
		w.Revision = int64(revision)
	}
	return w, nil
}

// fatal is an error that trying again will not mend.
type fatal struct{ error }

func unavailable(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%w: etcd does not answer; most of its members must be running and in reach", store.ErrUnavailable)
	}
	return fmt.Errorf("%w: etcd: %v", store.ErrUnavailable, err)
}

// pause reports whether ctx is still alive.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
