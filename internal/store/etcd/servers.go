package etcd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	// leaseLife is how long a dead server is taken to be running. On an external etcd it is also how
	// long a dead leader leads. An embedded one's own leader takes over as soon as it is elected.
	leaseLife, embeddedLeaseLife = 3 * time.Second, 10 * time.Second
	renewalsPerLife              = 5
)

// Server is one that belongs to the cluster, whether or not it is running.
type Server struct {
	Name string `json:"name"`
	// Address is that of its API, and Peer that of its embedded etcd.
	Address netip.AddrPort `json:"address,omitzero"`
	Peer    netip.AddrPort `json:"peer,omitzero"`
	Version string         `json:"version,omitempty"`

	Present bool `json:"present,omitempty"`
	Leading bool `json:"leading,omitempty"`
}

// Servers returns them in order of name, and a channel that is closed when they may have changed.
func (l *Log) Servers() ([]Server, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var servers []Server
	for _, key := range slices.Sorted(maps.Keys(l.notes)) {
		var s Server
		if strings.HasPrefix(key, serversPrefix) && json.Unmarshal(l.notes[key].Value, &s) == nil {
			s.Present, s.Leading = l.notes[presentPrefix+s.Name] != nil, string(l.notes[leaderKey].GetValue()) == s.Name
			servers = append(servers, s)
		}
	}
	return servers, l.changed
}

func (l *Log) note(name string) (*mvccpb.KeyValue, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.notes[name], l.changed
}

// swap applies operations if a condition holds, and returns their revision, or else 0.
func (l *Log) swap(ctx context.Context, condition clientv3.Cmp, operations ...clientv3.Op) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, requestLimit)
	defer cancel()
	defer context.AfterFunc(*l.era.Load(), cancel)()
	result, err := l.Client.Txn(ctx).If(condition).Then(operations...).Commit()
	if err != nil {
		return 0, unavailable(err)
	}
	if !result.Succeeded {
		return 0, nil
	}
	return result.Header.Revision, nil
}

func (l *Log) enrolled(name string) clientv3.Cmp {
	return clientv3.Compare(clientv3.ModRevision(l.Prefix+serversPrefix+name), ">", 0)
}

// Enrol adds a server, and reports false if its name is taken.
func (l *Log) Enrol(ctx context.Context, s Server) (bool, error) {
	revision, err := l.swap(ctx, l.unchanged(serversPrefix+s.Name, 0), l.putJSON(serversPrefix+s.Name, s))
	return revision != 0, err
}

// Expel removes a server, which stops if it is running.
func (l *Log) Expel(ctx context.Context, name string) error {
	_, err := l.swap(ctx, l.enrolled(name), clientv3.OpDelete(l.Prefix+serversPrefix+name), clientv3.OpDelete(l.Prefix+presentPrefix+name))
	return err
}

// Attend shows that a server is running, and calls lead each time that it comes to lead. lead must
// return when its context ends, and writes made with that context fail once another server leads.
// Attend returns when ctx ends, lead fails, the server is expelled or the log cannot go on.
func (l *Log) Attend(ctx context.Context, self Server, lead func(context.Context) error) error {
	for reported := false; ; reported = true {
		began := time.Now()
		err := l.session(ctx, self, lead)
		if l.ctx.Err() != nil {
			return context.Cause(l.ctx)
		}
		if errors.As(err, &fatal{}) || !pause(ctx, 4*retryPause) {
			return err
		}
		if !reported || time.Since(began) > 2*requestLimit {
			l.Log.Warn("lost touch with etcd; pods and Services keep running", "error", err)
		}
	}
}

// session lasts as long as one lease.
func (l *Log) session(ctx context.Context, self Server, lead func(context.Context) error) error {
	life := leaseLife
	if l.Member != nil {
		life = embeddedLeaseLife
	}
	granting, cancel := context.WithTimeout(ctx, requestLimit)
	lease, err := l.Client.Grant(granting, int64(life/time.Second))
	if cancel(); err != nil {
		return unavailable(err)
	}
	defer func() { // so that a successor need not wait
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_, _ = l.Client.Revoke(ctx, lease.ID)
	}()
	var renewing sync.WaitGroup
	defer renewing.Wait()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	defer context.AfterFunc(l.ctx, func() { end(nil) })()
	renewing.Go(func() { end(l.renew(ctx, lease.ID, life)) })

	expelled := fatal{fmt.Errorf("the server %s has been removed from the cluster; to join again, run `proa server leave` first", self.Name)}
	since, err := l.swap(ctx, l.enrolled(self.Name),
		l.putJSON(serversPrefix+self.Name, self), clientv3.OpPut(l.Prefix+presentPrefix+self.Name, "", clientv3.WithLease(lease.ID)))
	if err != nil {
		return err
	}
	if since == 0 {
		return expelled
	}
	renewing.Go(func() {
		if l.await(ctx, serversPrefix+self.Name, func(record *mvccpb.KeyValue) bool { return record == nil }) {
			end(expelled)
		}
	})
	for ctx.Err() == nil {
		if err := l.campaign(ctx, self.Name, lease.ID, lead); err != nil {
			end(err)
		}
	}
	return context.Cause(ctx)
}

func (l *Log) renew(ctx context.Context, lease clientv3.LeaseID, life time.Duration) error {
	for renewed := time.Now(); pause(ctx, life/renewalsPerLife); {
		attempt, cancel := context.WithTimeout(ctx, life/2)
		_, err := l.Client.KeepAliveOnce(attempt, lease)
		cancel()
		if err == nil {
			renewed = time.Now()
		} else if errors.Is(err, rpctypes.ErrLeaseNotFound) || time.Since(renewed) > life+requestLimit { // an election lengthens leases
			return unavailable(err)
		}
	}
	return nil
}

// await reports whether a note came to meet a condition before ctx ended.
func (l *Log) await(ctx context.Context, name string, met func(*mvccpb.KeyValue) bool) bool {
	for {
		note, changed := l.note(name)
		if met(note) {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

// campaign waits for the server's turn, and then leads until it is deposed.
func (l *Log) campaign(ctx context.Context, name string, lease clientv3.LeaseID, lead func(context.Context) error) error {
	var seen int64
	if !l.await(ctx, leaderKey, func(leader *mvccpb.KeyValue) bool {
		if seen = leader.GetModRevision(); l.Member != nil {
			return l.Member.Leading()
		}
		return leader == nil || string(leader.Value) == name
	}) {
		return nil
	}
	took, err := l.swap(ctx, l.unchanged(leaderKey, seen), clientv3.OpPut(l.Prefix+leaderKey, name, clientv3.WithLease(lease)))
	if took == 0 {
		pause(ctx, retryPause) // for the watch to show who won
		return err
	}
	if !l.await(ctx, leaderKey, func(*mvccpb.KeyValue) bool { return l.applied.Load() >= took }) {
		return nil
	}

	l.Log.Info("this server leads, and runs the controllers and the scheduler")
	term, depose := context.WithCancel(context.WithValue(ctx, fenceKey{}, took))
	var watching sync.WaitGroup
	defer watching.Wait()
	defer depose()
	watching.Go(func() {
		if l.await(term, leaderKey, func(leader *mvccpb.KeyValue) bool { return leader.GetModRevision() != took }) {
			l.Log.Info("this server no longer leads")
			depose()
		}
	})
	if err := lead(term); err != nil && term.Err() == nil {
		return fatal{err}
	}
	<-term.Done()
	return nil
}
