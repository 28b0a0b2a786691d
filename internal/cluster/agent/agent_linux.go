package agent

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
	"net/http"
	"path/filepath"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/cluster"
	"github.com/proa-project/proa/internal/cluster/config"
	"github.com/proa-project/proa/internal/cluster/join"
	"github.com/proa-project/proa/internal/cluster/pki"
	"github.com/proa-project/proa/internal/machine"
	"github.com/proa-project/proa/internal/network"
	"github.com/proa-project/proa/internal/node"
	"github.com/proa-project/proa/internal/node/port"
	"github.com/proa-project/proa/internal/runtime"
)

// Inspect reports why this machine cannot do what the settings ask.
func Inspect(c *config.Config) (*Machine, error) {
	addresses, err := network.NodeAddresses(c.Node.IPs, c.Node.Interface, c.Network.Ranges)
	switch {
	case !c.NoNode:
		err = errors.Join(err, Check(c))
	case len(c.Node.IPs) == 0 && c.Node.Interface == "":
		err = nil // a control plane alone also runs on a machine that has only loopback
	}
	return &Machine{config: c, addresses: addresses}, err
}

// Check is the part of [Inspect] that needs no knowledge of the cluster.
func Check(c *config.Config) error {
	return machine.Check(machine.Config{DataDir: c.DataDir, RunDir: runtime.DefaultRunDir, ExternalRuntime: c.Node.RuntimeEndpoint != ""})
}

// RunIn starts the node as a part of a server in this process, and returns once it is ready.
func (m *Machine) RunIn(ctx context.Context, server *cluster.Server, log *slog.Logger) error {
	name := m.config.Node.Name
	c := server.Client("system:node:"+name, "kubelet", user.NodesGroup)
	server.ServeIngress(m.addresses)
	var hosts []string
	for _, address := range m.addresses {
		hosts = append(hosts, address.String())
	}
	issued := server.Keys.CA.Renewing(pki.Server("system:node:"+name, hosts...))
	api := m.port(c, server.Keys.CA.Certificate, func(context.Context) (*tls.Certificate, error) { return issued() }, log)
	return m.start(ctx, c, c, log, server.Go, func(handler http.Handler) {
		server.ServeNode(name, handler)
		server.Go(func(ctx context.Context) error { return api.Serve(ctx, handler) })
	})
}

// RunAs starts the node of a machine that has joined, and returns once it is ready. Its parts are
// handed to spawn, which must end ctx if one of them fails.
func RunAs(ctx context.Context, member *join.Member, c *config.Config, log *slog.Logger, spawn func(func(context.Context) error)) error {
	c.Network = member.Network
	addresses, err := network.NodeAddresses(c.Node.IPs, c.Node.Interface, c.Network.Ranges)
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
	links, err := network.New(network.Config{
		Client: forNetwork, Log: log, NodeName: settings.Node.Name, NodeIPs: m.addresses, CNI: settings.Node.CNI,
		RunDir: filepath.Join(runtime.DefaultRunDir, "network"), Settings: settings.Network,
	})
	if err != nil {
		return err
	}
	spawn(links.Run)
	parts := node.Config{
		Name: settings.Node.Name, Labels: settings.Node.Labels, Taints: settings.Node.Taints, Addresses: m.addresses,
		MaxPods: settings.Node.MaxPods, Version: cluster.Version, Client: c, Settings: settings.Node.Settings, CheckPod: CheckPod, Log: log,
		VolumeDir:  filepath.Join(settings.DataDir, "volumes"),
		ClusterDNS: settings.Network.PodNameServers(), ClusterDomain: settings.Network.Domain, NetworkReady: links.Ready(), Drain: links.Drain,
	}
	if endpoint := settings.Node.RuntimeEndpoint; endpoint != "" {
		err = useExternal(ctx, &parts, endpoint, links)
	} else {
		err = useOwn(ctx, &parts, runtime.Config{
			DataDir: settings.DataDir, RunDir: runtime.DefaultRunDir, Registries: settings.Registries,
			Handlers: settings.Node.RuntimeHandlers, Network: links, Log: log,
		})
	}
	if err != nil {
		return err
	}
	agent, err := node.New(parts)
	if err != nil {
		return errors.Join(err, parts.Runtime.Close(ctx))
	}
	serve(agent.Handler())
	spawn(func(ctx context.Context) error { return errors.Join(agent.Run(ctx), parts.Runtime.Close(ctx)) })
	return await(ctx, links.Ready(), agent.Ready())
}

func useOwn(ctx context.Context, c *node.Config, config runtime.Config) error {
	containers, err := runtime.Open(ctx, config)
	if err == nil {
		c.Runtime, c.Images, c.Streams, c.Cgroups = containers, containers, containers.Streams(), containers.Cgroups()
	}
	return err
}

func await(ctx context.Context, events ...<-chan struct{}) error {
	for _, ready := range events {
		select {
		case <-ready:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
