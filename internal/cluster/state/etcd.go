package state

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/proa-project/proa/internal/cluster/backup"
	"github.com/proa-project/proa/internal/cluster/pki"
	"github.com/proa-project/proa/internal/store/etcd"
)

// openEtcd connects, and moves the cluster there if it is not yet.
func (s *State) openEtcd(ctx context.Context) error {
	c := &s.config
	m, err := c.loadMembership()
	if err != nil {
		return err
	}
	moving := m == nil
	if moving {
		m = &membership{Version: membershipVersion, Name: c.Name}
	}
	if m.Etcd, err = c.Etcd.over(m.Etcd); err != nil {
		return err
	}
	if m.Etcd.embedded() {
		m.Peer = netip.AddrPortFrom(c.Address.Addr(), m.Etcd.PeerPort)
	}
	hadKeys := c.has(pki.KeysFile)
	if hadKeys || !moving {
		if err := s.loadKeys(); err != nil {
			return err
		}
	}
	if err := s.connect(ctx, m, false); err != nil {
		return err
	}
	owner, filled, err := s.etcd.Owner(ctx)
	switch {
	case err != nil:
		return fmt.Errorf("reach etcd at %s: %w", strings.Join(m.Etcd.Endpoints, ","), err)
	case owner != "" && (moving || owner != s.clusterID()):
		return fmt.Errorf("etcd already holds a cluster under %s; add a server to it with `proa join --server`, or choose another etcd.prefix", m.Etcd.Prefix)
	case !hadKeys:
		if err := s.loadKeys(); err != nil {
			return err
		}
	}
	// From here on the data directory is bound to etcd, and a start that is cut short goes on with the move.
	if err := c.saveMembership(m); err != nil || m.Filled {
		return err
	}
	if !filled {
		if err := s.fill(ctx); err != nil {
			return fmt.Errorf("move the cluster to etcd: %w", err)
		}
	}
	aside, err := c.setAside(storeDir)
	if err != nil {
		return err
	}
	if aside != "" {
		c.Log.Info("moved the cluster to etcd; its old store is no longer used", "old", aside)
	}
	m.Filled = true
	return c.saveMembership(m)
}

func (s *State) fill(ctx context.Context) error {
	objects, revision, err := s.config.readDisk()
	if err == nil {
		err = backup.Check(objects, s.Keys)
	}
	if err != nil {
		return err
	}
	return s.etcd.Fill(ctx, s.clusterID(), s.self(), objects, revision)
}

func (s *State) clusterID() string {
	return fmt.Sprintf("%x", sha256.Sum256(s.Keys.CA.Certificate.RawSubjectPublicKeyInfo))
}

func (s *State) self() etcd.Server {
	return etcd.Server{Name: s.membership.Name, Address: s.config.Address, Peer: s.membership.Peer, Version: s.config.Version}
}

func (s *State) connect(ctx context.Context, m *membership, alone bool) (err error) {
	config := etcd.Config{Prefix: m.Etcd.Prefix, Log: s.config.Log}
	if m.Etcd.embedded() {
		if config.Member, err = s.config.startMember(ctx, m, alone); err != nil {
			return err
		}
		config.Client, s.disconnect = config.Member.Client(), config.Member.Close
	} else {
		if config.Client, err = m.Etcd.dial(); err != nil {
			return fmt.Errorf("connect to etcd: %w", err)
		}
		s.disconnect = func() { _ = config.Client.Close() }
	}
	s.etcd, s.membership = etcd.New(config), m
	return nil
}

func (e Etcd) dial() (_ *clientv3.Client, err error) {
	config := clientv3.Config{
		Endpoints: e.Endpoints, Logger: zap.NewNop(), MaxCallSendMsgSize: etcd.MaxRequestBytes,
		DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: 3 * time.Second,
	}
	// The certificate is read again for each connection, so it can be renewed in place.
	if config.TLS, err = (transport.TLSInfo{TrustedCAFile: e.CAFile, CertFile: e.CertFile, KeyFile: e.KeyFile}).ClientConfig(); err != nil {
		return nil, err
	}
	return clientv3.New(config)
}

func (c *Config) startMember(ctx context.Context, m *membership, alone bool) (etcd.Member, error) {
	if c.StartMember == nil {
		return nil, errors.New("this program has no embedded etcd")
	}
	if m.PeerCA == "" {
		authority, err := pki.NewAuthority("proa etcd")
		if err != nil {
			return nil, err
		}
		m.PeerCA = authority.PEM()
	}
	authority, err := pki.ParsePair(m.PeerCA)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", c.path(membershipFile), err)
	}
	template := pki.Server(m.Name, etcd.PeerName)
	template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageClientAuth)
	identity, err := authority.IssueFor(template, pki.Timeless)
	if err != nil {
		return nil, err
	}
	return c.StartMember(ctx, etcd.MemberConfig{
		Name: m.Name, Dir: c.path(memberDir), Peer: m.Peer, Others: m.Others, Alone: alone,
		Authority: authority.CertificatePEM(), Identity: []byte(identity.PEM()), Log: c.Log,
	})
}

// Lead calls lead whenever this server is the one to run the controllers, until ctx ends. See
// [etcd.Log.Attend]. A server that is not on etcd always is.
func (s *State) Lead(ctx context.Context, lead func(context.Context) error) error {
	if s.etcd == nil {
		return lead(ctx)
	}
	return s.etcd.Attend(ctx, s.self(), lead)
}

// Others returns the addresses of the other servers that are running, and a channel that is closed
// when they may have changed.
func (s *State) Others() (addresses []netip.AddrPort, changed <-chan struct{}) {
	if s.etcd == nil {
		return nil, nil
	}
	servers, changed := s.etcd.Servers()
	for _, server := range servers {
		if server.Present && server.Name != s.membership.Name {
			addresses = append(addresses, server.Address)
		}
	}
	return addresses, changed
}
