//go:build !linux && !windows

package agent

import (
	"context"
	"net/netip"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/cluster/config"
	"github.com/proa-project/proa/internal/node"
)

// Check always fails here.
func Check(*config.Config) error { return errNotLinux }

func nodeAddresses(*config.Config) ([]netip.Addr, error) { return nil, errNotLinux }

func (*Machine) equip(context.Context, *node.Config, client.Client, func(func(context.Context) error)) error {
	return errNotLinux
}
