package store_test

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/proa-project/proa/internal/cluster/pki"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
	"github.com/proa-project/proa/internal/store/etcd"
	"github.com/proa-project/proa/internal/store/etcd/embedded"
)

var (
	// member is one etcd for all tests, each of which has a prefix.
	member   etcd.Member
	prefixes atomic.Int64
)

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "etcd")
	if err == nil {
		member, err = startMember(dir)
	}
	if err != nil {
		panic(err)
	}
	m.Run()
	member.Close()
	_ = os.RemoveAll(dir)
}

func startMember(dir string) (etcd.Member, error) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	authority, errAuthority := pki.NewAuthority("test")
	template := pki.Server("test", etcd.PeerName)
	template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageClientAuth)
	identity, errIdentity := authority.Issue(template)
	if err := errors.Join(errAuthority, errIdentity, free.Close()); err != nil {
		return nil, err
	}
	return embedded.Start(context.Background(), etcd.MemberConfig{
		Name: "test", Dir: dir, Peer: free.Addr().(*net.TCPAddr).AddrPort(), Log: slog.New(slog.DiscardHandler),
		Authority: authority.CertificatePEM(), Identity: []byte(identity.PEM()),
	})
}

// etcdPrefix is a cluster whose first server is "a".
type etcdPrefix string

func newEtcd(t *testing.T) etcdPrefix { return filledEtcd(t, nil, 0) }

func filledEtcd(t *testing.T, objects []*store.Write, revision int64) etcdPrefix {
	prefix := etcdPrefix(fmt.Sprintf("/%d/", prefixes.Add(1)))
	must(t, prefix.log().Fill(t.Context(), "test", etcd.Server{Name: "a"}, objects, revision))
	return prefix
}

func (p etcdPrefix) log() *etcd.Log {
	return etcd.New(etcd.Config{Client: member.Client(), Prefix: string(p), Log: slog.New(slog.DiscardHandler)})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAServerThatCatchesUpSeesAnothersWrites(t *testing.T) {
	cluster := newEtcd(t)
	a, b := closeAtEnd(t, openOn(t, cluster.log())), closeAtEnd(t, openOn(t, cluster.log()))
	for i := range 5 {
		written := put(t, a, pod("p", fmt.Sprint(i)))
		_, err := member.Client().Put(t.Context(), "another program's key", "takes a revision too")
		must(t, errors.Join(err, b.CatchUp(t.Context())))
		wantEqual(t, []int64{b.Get(pods, keyOf("p")).Revision}, written.Revision)
	}
}

func TestMovedObjectsKeepTheirRevisions(t *testing.T) {
	old := inMemory(t)
	for i := range 250 {
		put(t, old, pod(fmt.Sprint(i), "old"))
	}
	revision, exported := old.Export()
	var objects []*store.Write
	for w, err := range exported {
		must(t, err)
		objects = append(objects, w)
	}
	s := closeAtEnd(t, openOn(t, filledEtcd(t, objects, revision).log()))
	for _, w := range objects {
		wantEqual(t, []int64{s.Get(pods, w.Key).Revision}, w.Revision)
	}
	moved := s.Get(pods, keyOf("7"))
	if next := put(t, s, pod("7", "new")); next.Revision <= revision {
		t.Errorf("revision %d follows %d", next.Revision, revision)
	}
	_, err := s.Put(t.Context(), pods, pod("7", "stale"), moved, store.PutOptions{})
	wantEqual(t, []error{err}, store.ErrConflict)
}

func TestADeposedLeaderCannotWrite(t *testing.T) {
	cluster := newEtcd(t)
	terms := make(chan context.Context)
	attend := func(name string) (s *store.Store, log *etcd.Log, stop func()) {
		log = cluster.log()
		s = closeAtEnd(t, openOn(t, log))
		ctx, cancel := context.WithCancel(t.Context())
		var attending sync.WaitGroup
		attending.Go(func() {
			_ = log.Attend(ctx, etcd.Server{Name: name}, func(term context.Context) error { terms <- term; return nil })
		})
		return s, log, func() { cancel(); attending.Wait() }
	}
	a, log, stopA := attend("a")
	// It is as if the server had been paused, and did not know that its term had ended.
	first := context.WithoutCancel(<-terms)
	_, err := log.Enrol(t.Context(), etcd.Server{Name: "b"})
	must(t, err)
	b, _, stopB := attend("b")
	defer stopB()
	_, leading := a.Put(first, pods, pod("1", "1"), nil, store.PutOptions{})
	stopA()
	second := <-terms
	seen := b.Get(pods, keyOf("1")) != nil
	_, deposed := a.Put(first, pods, pod("2", "1"), nil, store.PutOptions{})
	_, successor := b.Put(second, pods, pod("2", "1"), nil, store.PutOptions{})
	if wantEqual(t, []error{leading, deposed, successor}, nil, etcd.ErrDeposed, nil); !seen {
		t.Error("the successor began without its predecessor's write")
	}
}

func TestACountHoldsAcrossServers(t *testing.T) {
	cluster := newEtcd(t)
	a, b := closeAtEnd(t, openOn(t, cluster.log())), closeAtEnd(t, openOn(t, cluster.log()))
	done := a.Counted(pods, "ns")
	put(t, b, pod("theirs", "1"))
	_, stale := a.Put(t.Context(), pods, pod("ours", "1"), nil, store.PutOptions{})
	done()
	defer a.Counted(pods, "ns")()
	put(t, b, pod("theirs", "2"))
	_, fresh := a.Put(t.Context(), pods, pod("ours", "1"), nil, store.PutOptions{})
	wantEqual(t, []error{stale, fresh}, store.ErrRecount, nil)
}

// heldWatcher starts no watch until it is released.
type heldWatcher struct {
	clientv3.Watcher
	released chan struct{}
}

func (w heldWatcher) Watch(ctx context.Context, key string, options ...clientv3.OpOption) clientv3.WatchChan {
	<-w.released
	return w.Watcher.Watch(ctx, key, options...)
}

func TestAServerThatMissedChangesEndsWatchesAndTellsFollowers(t *testing.T) {
	cluster := newEtcd(t)
	a := closeAtEnd(t, openOn(t, cluster.log()))
	for _, name := range []string{"changed", "deleted", "same"} {
		put(t, a, pod(name, "1"))
	}
	log, held := cluster.log(), heldWatcher{member.Client().Watcher, make(chan struct{})}
	log.Client = clientv3.NewCtxClient(t.Context())
	log.Client.KV, log.Client.Watcher = member.Client().KV, held
	b := closeAtEnd(t, openOn(t, log))
	snapshot, watcher := b.WatchFromNow(pods, object.Query{})
	heard := make(chan string, 10)
	b.Follow(t.Context(), pods, object.Query{}, func(before, after object.Object) {
		if after == nil {
			heard <- "-" + before.GetName()
		} else if after.GetLabels()["v"] != "1" {
			heard <- after.GetName()
		}
	})

	_, err := a.Delete(t.Context(), pods, a.Get(pods, keyOf("deleted")))
	must(t, err)
	put(t, a, pod("changed", "2"))
	_, err = member.Client().Compact(t.Context(), put(t, a, pod("created", "2")).Revision)
	close(held.released)
	must(t, errors.Join(err, b.CatchUp(t.Context())))

	wantEqual(t, slices.Sorted(slices.Values([]string{<-heard, <-heard, <-heard})), "-deleted", "changed", "created")
	_, ended := watcher.Next(t.Context())
	_, resumed := b.Watch(pods, object.Query{}, snapshot.Revision)
	wantEqual(t, []error{ended, resumed}, store.ErrTooSlow, store.ErrCompacted)
}

func TestEtcdDataOfAnotherFormatOrProgramIsRefused(t *testing.T) {
	for key, want := range map[string]string{"format": "format 2", "other": "not Proa's"} {
		cluster := etcdPrefix(fmt.Sprintf("/%d/", prefixes.Add(1)))
		_, err := member.Client().Put(t.Context(), string(cluster)+key, `{"format":2}`)
		must(t, err)
		if err := cluster.log().Fill(t.Context(), "test", etcd.Server{Name: "a"}, nil, 0); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
