// Package agent makes this machine a node: it puts the network, the container runtime and the node
// agent together. They know the cluster only through a client, so the same code serves the node
// within a server and one that has joined.
package agent

import (
	"net/netip"

	"github.com/proa-project/proa/internal/cluster/config"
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
