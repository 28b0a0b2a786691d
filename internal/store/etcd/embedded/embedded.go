// Package embedded runs a member of etcd in this process.
//
// It has no port for clients. Its one port is for the other members, and admits only those with a
// certificate from an authority that signs for nobody else.
package embedded

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/proa-project/proa/internal/store/etcd"
)

type member struct {
	etcd   *embed.Etcd
	client *clientv3.Client
}

// Start implements [etcd.StartMember].
func Start(ctx context.Context, config etcd.MemberConfig) (etcd.Member, error) {
	c, err := configure(config)
	if err != nil {
		return nil, err
	}
	e, err := start(c)
	if err != nil {
		return nil, fmt.Errorf("start etcd in %s: %w", config.Dir, err)
	}
	m := &member{e, v3client.New(e.Server)}
	if err := m.settle(ctx, c.AdvertisePeerUrls[0].String(), config.Log); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

// start turns the panics with which etcd meets damaged files into errors.
func start(c *embed.Config) (e *embed.Etcd, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("its data is damaged: %v", cause)
		}
	}()
	return embed.StartEtcd(c)
}

func configure(config etcd.MemberConfig) (*embed.Config, error) {
	authority, identity := filepath.Join(config.Dir, "ca.pem"), filepath.Join(config.Dir, "peer.pem")
	if err := errors.Join(os.MkdirAll(config.Dir, 0o700), os.WriteFile(authority, config.Authority, 0o600), os.WriteFile(identity, config.Identity, 0o600)); err != nil {
		return nil, err
	}
	peer := []url.URL{{Scheme: "https", Host: config.Peer.String()}}
	c := embed.NewConfig()
	c.Name, c.Dir, c.ForceNewCluster = config.Name, config.Dir, config.Alone
	c.ListenPeerUrls, c.AdvertisePeerUrls, c.ListenClientUrls, c.AdvertiseClientUrls = peer, peer, nil, nil
	c.InitialCluster = c.InitialClusterFromName(c.Name)
	if config.Others != "" {
		c.InitialCluster, c.ClusterState = config.Others, embed.ClusterStateFlagExisting
	}
	c.PeerTLSInfo = transport.TLSInfo{
		CertFile: identity, KeyFile: identity, TrustedCAFile: authority, ClientCertAuth: true, ServerName: etcd.PeerName, SkipClientSANVerify: true,
	}
	c.TlsMinVersion = "TLS1.3"
	c.MaxRequestBytes, c.QuotaBackendBytes, c.MaxWalFiles = etcd.MaxRequestBytes, 8<<30, 2
	c.ZapLoggerBuilder = embed.NewZapLoggerBuilder(logger(config.Log))
	return c, nil
}

// settle waits for a leader, gets a newcomer its vote, and tells the others of a changed address.
func (m *member) settle(ctx context.Context, address string, log *slog.Logger) error {
	server, ready := m.etcd.Server, m.etcd.Server.ReadyNotify()
	for slow := time.After(5 * time.Second); ; {
		select {
		case <-ready:
			attempt, cancel := context.WithTimeout(ctx, 5*time.Second)
			var err error
			if self := server.Cluster().Member(server.MemberID()); self != nil && self.IsLearner {
				_, err = m.client.MemberPromote(attempt, uint64(self.ID))
			} else if self != nil && !slices.Contains(self.PeerURLs, address) {
				_, err = m.client.MemberUpdate(attempt, uint64(self.ID), []string{address})
			}
			if cancel(); err == nil {
				return nil
			}
			log.Debug("etcd is not ready", "error", err)
			time.Sleep(100 * time.Millisecond) // only the leader knows when a newcomer has caught up, and it must be asked
		case <-slow:
			log.Warn("waiting for the other servers; most must be running, and able to reach each other", "peer", address)
		case <-server.StopNotify():
			return etcd.ErrMemberStopped
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (m *member) Client() *clientv3.Client       { return m.client }
func (m *member) Leading() bool                  { return m.etcd.Server.Leader() == m.etcd.Server.MemberID() }
func (m *member) LeaderChanged() <-chan struct{} { return m.etcd.Server.LeaderChangedNotify() }
func (m *member) Stopped() <-chan struct{}       { return m.etcd.Server.StopNotify() }

func (m *member) Close() {
	_ = m.client.Close() // it has no connection to fail
	m.etcd.Close()
}

// logger shows etcd's errors, and counts the rest as detail.
func logger(log *slog.Logger) *zap.Logger {
	core := func(level slog.Level, enabled func(zapcore.Level) bool) zapcore.Core {
		return zapcore.NewCore(zapcore.NewConsoleEncoder(zapcore.EncoderConfig{MessageKey: "message"}), zapcore.AddSync(lines{log, level}),
			zap.LevelEnablerFunc(func(l zapcore.Level) bool { return enabled(l) && log.Enabled(context.Background(), level) }))
	}
	return zap.New(zapcore.NewTee(
		core(slog.LevelError, func(l zapcore.Level) bool { return l >= zap.ErrorLevel }),
		core(slog.LevelDebug, func(l zapcore.Level) bool { return l == zap.WarnLevel || l == zap.InfoLevel }),
	), zap.WithFatalHook(zapcore.WriteThenPanic))
}

type lines struct {
	log   *slog.Logger
	level slog.Level
}

func (l lines) Write(line []byte) (int, error) {
	l.log.Log(context.Background(), l.level, "etcd: "+strings.TrimSpace(string(line)))
	return len(line), nil
}
