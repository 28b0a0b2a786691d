package etcd

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// PeerName is in every member's certificate, so that members may be at any address.
const PeerName = "etcd.proa"

// Member is an etcd that runs in this process. Package embedded has it, so that only the program
// that needs one links it.
type Member interface {
	// Client calls it directly.
	Client() *clientv3.Client
	Leading() bool
	// LeaderChanged is closed when a new leader is next known.
	LeaderChanged() <-chan struct{}
	Stopped() <-chan struct{}
	Close()
}

// MemberConfig describes a [Member].
type MemberConfig struct {
	Name, Dir string
	// Peer is where it listens for the other members.
	Peer netip.AddrPort
	// Authority and Identity are PEM, the latter with its key.
	Authority, Identity []byte
	// Others is the cluster to join, as NAME=URL,... with this member in it. With none it founds one.
	Others string
	// Alone drops all other members, for when too few are left to agree on that.
	Alone bool
	Log   *slog.Logger
}

// StartMember returns once the member has a vote in a cluster that has a leader.
type StartMember func(context.Context, MemberConfig) (Member, error)

// ErrMemberStopped is the fate of a member that the others have removed.
var ErrMemberStopped = errors.New("this server's etcd has stopped, as it does when the server has been removed from the cluster; to join again, run `proa server leave` first")

func (l *Log) followElections() {
	for {
		changed := l.Member.LeaderChanged()
		era, end := context.WithCancel(l.ctx)
		l.era.Store(&era)
		l.editNotes(func() {}) // the new leader takes over
		select {
		case <-changed:
		case <-l.Member.Stopped():
			l.fail(ErrMemberStopped)
		case <-l.ctx.Done():
		}
		if end(); l.ctx.Err() != nil {
			return
		}
	}
}
