package state

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/proa-project/proa/internal/cluster/join"
	"github.com/proa-project/proa/internal/cluster/pki"
	"github.com/proa-project/proa/internal/store/etcd"
)

var errOneServer = errors.New("this cluster has one server; start that with `proa up --etcd embedded` to let others join")

// application asks to be a server.
type application struct {
	Name string         `json:"name"`
	Peer netip.AddrPort `json:"peer"`
}

// welcome is all that a new server's data directory starts with.
type welcome struct {
	Keys       json.RawMessage `json:"keys"`
	Membership membership      `json:"membership"`
}

// Join makes a data directory that of a further server of the cluster at a URL, unless it is already.
func Join(ctx context.Context, c Config, server, token string) error {
	switch {
	case c.has(membershipFile):
		return nil
	case c.has(storeDir) || c.has(memberDir):
		return fmt.Errorf("%s holds a cluster of its own; run `proa reset` first, or choose another folder with --data-dir", c.DataDir)
	}
	a := application{Name: c.Name, Peer: netip.AddrPortFrom(c.Address.Addr(), cmp.Or(c.Etcd.PeerPort, defaultPeerPort))}
	var w welcome
	if err := join.AsServer(ctx, server, token, a, &w, c.Log); err != nil {
		return fmt.Errorf("join the cluster as a server: %w", err)
	}
	keys, err := pki.ParseKeys(w.Keys)
	if err == nil {
		err = keys.Save(c.DataDir)
	}
	if err != nil {
		return err
	}
	return c.saveMembership(&w.Membership)
}

// admit may be asked again by a server that did not get the answer.
func (s *State) admit(ctx context.Context, a application, common Common) (*welcome, error) {
	if s.etcd == nil {
		return nil, join.Refuse(errOneServer)
	}
	if faults := validation.IsDNS1123Subdomain(a.Name); len(faults) > 0 || !a.Peer.IsValid() {
		return nil, join.Refuse(fmt.Errorf("%q at %s cannot be a server: %s", a.Name, a.Peer, strings.Join(faults, "; ")))
	}
	m := *s.membership
	m.Name, m.Common, m.Etcd.PeerPort, m.Peer = a.Name, &common, a.Peer.Port(), netip.AddrPort{}
	if m.Etcd.embedded() {
		m.Peer = a.Peer
	}
	if err := s.Store.CatchUp(ctx); err != nil {
		return nil, err
	}
	servers, _ := s.etcd.Servers()
	for _, other := range servers {
		sameName, samePeer := other.Name == a.Name, other.Peer == m.Peer
		if again := sameName && samePeer && other.Version == ""; !again && (sameName || samePeer && m.Peer.IsValid()) {
			return nil, join.Refuse(fmt.Errorf("the server %s has that name or address; choose another with --node-name or --node-ip, "+
				"or if it is gone run `proa server remove %[1]s` on a server", other.Name))
		}
	}
	// Before the keys are read, so that a rotation either knows of this server or has reached them.
	if _, err := s.etcd.Enrol(ctx, etcd.Server{Name: a.Name, Peer: m.Peer}); err != nil {
		return nil, err
	}
	var err error
	if m.Etcd.embedded() {
		m.Others, err = s.addMember(ctx, a)
	}
	return &welcome{s.Keys.Marshal(), m}, err
}

func listensAt(peer netip.AddrPort) func(*etcdserverpb.Member) bool {
	return func(m *etcdserverpb.Member) bool { return slices.Contains(m.PeerURLs, "https://"+peer.String()) }
}

// addMember gives a newcomer no vote until it has caught up, so one that never comes costs no quorum.
func (s *State) addMember(ctx context.Context, a application) (others string, err error) {
	list, err := s.etcd.Client.MemberList(ctx)
	if err != nil {
		return "", err
	}
	members := list.Members
	if !slices.ContainsFunc(members, listensAt(a.Peer)) {
		added, err := s.etcd.Client.MemberAddAsLearner(ctx, []string{"https://" + a.Peer.String()})
		if err != nil {
			return "", fmt.Errorf("%w; a server can join once all the others have been running for a few seconds", err)
		}
		members = added.Members
	}
	var entries []string
	for _, m := range members {
		name := fmt.Sprintf("member-%x", m.ID)
		if listensAt(a.Peer)(m) {
			name = a.Name
		}
		entries = append(entries, name+"="+m.PeerURLs[0])
	}
	return strings.Join(entries, ","), nil
}

func (s *State) servers(ctx context.Context) ([]etcd.Server, error) {
	if s.etcd == nil {
		return []etcd.Server{{Name: s.config.Name, Address: s.config.Address, Version: s.config.Version, Present: true, Leading: true}}, nil
	}
	err := s.Store.CatchUp(ctx)
	servers, _ := s.etcd.Servers()
	return servers, err
}

func (s *State) remove(ctx context.Context, name string) error {
	servers, err := s.servers(ctx)
	i := slices.IndexFunc(servers, func(server etcd.Server) bool { return server.Name == name })
	switch {
	case err != nil:
		return fmt.Errorf("%w; if most servers are gone for good, see `proa server alone --help`", err)
	case i < 0:
		return fmt.Errorf("there is no server %q; `proa server list` names them", name)
	case s.etcd == nil || name == s.membership.Name:
		return fmt.Errorf("%s is this server; run the command on another", name)
	}
	if s.membership.Etcd.embedded() {
		list, err := s.etcd.Client.MemberList(ctx)
		if err != nil {
			return err
		}
		for _, m := range list.Members {
			if m.Name == name || listensAt(servers[i].Peer)(m) {
				if _, err := s.etcd.Client.MemberRemove(ctx, m.ID); err != nil {
					return err
				}
			}
		}
	}
	if err := s.Store.CatchUp(ctx); err != nil { // which outlasts the election, if that member led
		return err
	}
	return s.etcd.Expel(ctx, name)
}

// GoAlone makes a stopped server the only one of its cluster, with what its own etcd holds.
func GoAlone(ctx context.Context, c Config) error {
	m, err := c.loadMembership()
	if err != nil {
		return err
	}
	if m == nil || !m.Etcd.embedded() || !c.has(memberDir+"/member") {
		return fmt.Errorf("%s holds no embedded etcd", c.DataDir)
	}
	forcing := &State{config: c}
	if err := forcing.connect(ctx, m, true); err != nil {
		return err
	}
	forcing.disconnect()
	c.Address = m.Peer // only its host is used
	s, err := Open(ctx, c)
	if err != nil {
		return err
	}
	servers, err := s.servers(ctx)
	for _, server := range servers {
		if server.Name != m.Name {
			err = errors.Join(err, s.etcd.Expel(ctx, server.Name))
		}
	}
	return errors.Join(err, s.Close())
}

// Leave sets a stopped server's share of the cluster aside, so that it can join again, and says where.
func Leave(c Config) (string, error) {
	if !c.has(membershipFile) {
		return "", fmt.Errorf("%s is not the data of a server on etcd", c.DataDir)
	}
	return c.setAside(pki.KeysFile, memberDir, membershipFile)
}
