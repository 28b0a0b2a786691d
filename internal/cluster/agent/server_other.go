//go:build !linux

package agent

import (
	"context"
	"errors"
	"log/slog"

	"github.com/proa-project/proa/internal/cluster"
	"github.com/proa-project/proa/internal/cluster/config"
)

var errNotLinux = errors.New("this node needs Linux; run the control plane alone with --no-node")

// Inspect reports why this machine cannot do what a server's settings ask.
func Inspect(c *config.Config) (*Machine, error) {
	if !c.NoNode {
		return nil, errNotLinux
	}
	return &Machine{config: c, addresses: c.Node.IPs}, nil
}

// RunIn always fails here.
func (*Machine) RunIn(context.Context, *cluster.Server, *slog.Logger) error { return errNotLinux }
