//go:build !linux

package agent

import (
	"context"
	"errors"
	"log/slog"

	"github.com/proa-project/proa/internal/cluster"
	"github.com/proa-project/proa/internal/cluster/config"
	"github.com/proa-project/proa/internal/cluster/join"
)

var errNotLinux = errors.New("a node needs Linux; run the control plane alone with --no-node")

// Inspect reports why this machine cannot do what the settings ask.
func Inspect(c *config.Config) (*Machine, error) {
	if !c.NoNode {
		return nil, errNotLinux
	}
	return &Machine{config: c, addresses: c.Node.IPs}, nil
}

// RunIn always fails here.
func (*Machine) RunIn(context.Context, *cluster.Server, *slog.Logger) error { return errNotLinux }

// Check always fails here.
func Check(*config.Config) error { return errNotLinux }

// RunAs always fails here.
func RunAs(context.Context, *join.Member, *config.Config, *slog.Logger, func(func(context.Context) error)) error {
	return errNotLinux
}
