package agent

import (
	"context"
	"errors"
	"log/slog"

	"github.com/proa-project/proa/internal/cluster"
	"github.com/proa-project/proa/internal/cluster/config"
	"github.com/proa-project/proa/internal/network"
)

// Inspect reports why this machine cannot do what the settings ask. It changes nothing.
func Inspect(c *config.Config) (*Machine, error) {
	addresses, err := network.NodeAddresses(c.Node.IPs, c.Node.Interface, c.Network.Ranges)
	// A control plane alone also runs on a machine that has only loopback.
	if chosen := len(c.Node.IPs) > 0 || c.Node.Interface != ""; err != nil && (chosen || !c.NoNode) {
		return nil, err
	}
	return &Machine{config: c, addresses: addresses}, nil
}

// RunIn starts the node as a part of a server in this process, and returns once it is ready.
func (m *Machine) RunIn(ctx context.Context, server *cluster.Server, log *slog.Logger) error {
	return errors.New("this build has no node; pass --no-node")
}
