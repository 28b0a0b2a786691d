// Package agent makes this machine a node: it puts the network, the container runtime and the node
// agent together. They know the cluster only through a client, so the same code serves the node
// within a server and one that has joined.
package agent

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
	"net/http"
	"net/netip"
	"path/filepath"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/cluster"
	"github.com/proa-project/proa/internal/cluster/config"
	"github.com/proa-project/proa/internal/cluster/join"
	"github.com/proa-project/proa/internal/node"
	"github.com/proa-project/proa/internal/node/port"
)

// Machine is one that has been found fit for what its settings ask.
type Machine struct {
	config    *config.Config
	addresses []netip.Addr
}

// Address is where other machines reach this one. It may be unset if there is to be no node.
func (m *Machine) Address() netip.Addr {
	if len(m.addresses) == 0 {
		return netip.Addr{}
	}
	return m.addresses[0]
}

// RunAs starts the node of a machine that has joined, and returns once it is ready. Its parts are
// handed to spawn, which must end ctx if one of them fails.
func RunAs(ctx context.Context, member *join.Member, c *config.Config, log *slog.Logger, spawn func(func(context.Context) error)) error {
	c.Network = member.Network
	addresses, err := nodeAddresses(c)
	if err != nil {
		return err
	}
	m := &Machine{config: c, addresses: addresses}
	err = m.start(ctx, member.Client, member.NetworkClient, log, spawn, func(handler http.Handler) {
		spawn(func(ctx context.Context) error { return member.Serve(ctx, handler) })
		spawn(func(ctx context.Context) error {
			return m.port(member.Client, member.CA(), member.Serving(), log).Serve(ctx, handler)
		})
	})
	if err != nil {
		return err
	}
	return await(ctx, member.Connected())
}

func (m *Machine) port(c client.Client, ca *x509.Certificate, issued func(context.Context) (*tls.Certificate, error), log *slog.Logger) *port.Port {
	return &port.Port{Settings: m.config.Node.API, Node: m.config.Node.Name, Addresses: m.addresses, Client: c, CA: ca, Issued: issued, Log: log}
}

// start gives serve the node's API, which checks nobody's identity.
func (m *Machine) start(ctx context.Context, c, forNetwork client.Client, log *slog.Logger, spawn func(func(context.Context) error), serve func(http.Handler)) error {
	settings := m.config
	parts := node.Config{
		Name: settings.Node.Name, Labels: settings.Node.Labels, Taints: settings.Node.Taints, Addresses: m.addresses,
		MaxPods: settings.Node.MaxPods, Version: cluster.Version, Client: c, Settings: settings.Node.Settings, CheckPod: CheckPod, Log: log,
		VolumeDir: filepath.Join(settings.DataDir, "volumes"), ClusterDNS: settings.Network.PodNameServers(), ClusterDomain: settings.Network.Domain,
	}
	if err := m.equip(ctx, &parts, forNetwork, spawn); err != nil {
		return err
	}
	agent, err := node.New(parts)
	if err != nil {
		return errors.Join(err, parts.Runtime.Close(ctx))
	}
	serve(agent.Handler())
	spawn(func(ctx context.Context) error { return errors.Join(agent.Run(ctx), parts.Runtime.Close(ctx)) })
	return await(ctx, agent.Ready())
}

func await(ctx context.Context, ready <-chan struct{}) error {
	select {
	case <-ready:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
