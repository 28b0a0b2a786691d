package agent

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net/http"
	"net/netip"
	"path/filepath"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/cluster"
	"github.com/proa-project/proa/internal/cluster/config"
	"github.com/proa-project/proa/internal/cluster/pki"
	"github.com/proa-project/proa/internal/machine"
	"github.com/proa-project/proa/internal/network"
	"github.com/proa-project/proa/internal/node"
	"github.com/proa-project/proa/internal/runtime"
)

// Inspect reports why this machine cannot do what the settings ask.
func Inspect(c *config.Config) (*Machine, error) {
	addresses, err := nodeAddresses(c)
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
	api := m.port(c, server.Keys.CA.Certificate, m.certifiedBy(server.Keys.CA), log)
	return m.start(ctx, c, c, log, server.Go, func(handler http.Handler) {
		server.ServeNode(name, handler)
		server.Go(func(ctx context.Context) error { return api.Serve(ctx, handler) })
	})
}

// certifiedBy is what [join.Member.Serving] is, for a node whose process holds the authority.
func (m *Machine) certifiedBy(ca *pki.Pair) func(context.Context) (*tls.Certificate, error) {
	var hosts []string
	for _, address := range m.addresses {
		hosts = append(hosts, address.String())
	}
	issued := ca.Renewing(pki.Server("system:node:"+m.config.Node.Name, hosts...))
	return func(context.Context) (*tls.Certificate, error) { return issued() }
}

func nodeAddresses(c *config.Config) ([]netip.Addr, error) {
	return network.NodeAddresses(c.Node.IPs, c.Node.Interface, c.Network.Ranges)
}

// equip gives a node its network and its runtime.
func (m *Machine) equip(ctx context.Context, parts *node.Config, forNetwork client.Client, spawn func(func(context.Context) error)) error {
	settings := m.config
	links, err := network.New(network.Config{
		Client: forNetwork, Log: parts.Log, NodeName: settings.Node.Name, NodeIPs: m.addresses, CNI: settings.Node.CNI,
		RunDir: filepath.Join(runtime.DefaultRunDir, "network"), Settings: settings.Network,
	})
	if err != nil {
		return err
	}
	spawn(links.Run)
	parts.NetworkReady, parts.Drain = links.Ready(), links.Drain
	if endpoint := settings.Node.RuntimeEndpoint; endpoint != "" {
		return useExternal(ctx, parts, endpoint, links)
	}
	return useOwn(ctx, parts, runtime.Config{
		DataDir: settings.DataDir, RunDir: runtime.DefaultRunDir, Registries: settings.Registries,
		Handlers: settings.Node.RuntimeHandlers, Network: links, Log: parts.Log,
	})
}

func useOwn(ctx context.Context, c *node.Config, config runtime.Config) error {
	containers, err := runtime.Open(ctx, config)
	if err == nil {
		c.Runtime, c.Images, c.Streams, c.Cgroups = containers, containers, containers.Streams(), containers.Cgroups()
	}
	return err
}
