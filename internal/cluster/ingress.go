package cluster

import (
	"context"
	"fmt"
	"net"
	"net/netip"

	"github.com/proa-project/proa/internal/network/ingress"
)

// ServeIngress runs the built-in Ingress on this machine, which has these addresses, unless it is switched off.
func (s *Server) ServeIngress(addresses []netip.Addr) {
	if s.options.Network.NoIngress {
		return
	}
	s.Go(func(ctx context.Context) error {
		return ingress.Run(ctx, ingress.Config{
			Client: s.Client("system:ingress-controller", "proa"), Log: s.options.Log, Addresses: addresses, Dial: s.dial,
			Listen: func(port int) (net.Listener, error) { return net.Listen("tcp", fmt.Sprint(":", port)) },
		})
	})
}
