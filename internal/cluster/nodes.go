package cluster

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"sync"

	"google.golang.org/grpc/test/bufconn"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/client/local"
	"github.com/proa-project/proa/internal/cluster/join"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/tunnel"
)

// pipeBytes is the buffer in each direction of a connection to a node in this process.
const pipeBytes = 64 << 10

// nodeDialer reaches the APIs of nodes.
type nodeDialer struct {
	local   sync.Map // node name → *bufconn.Listener
	tunnels tunnel.Hub
}

func (d *nodeDialer) dial(ctx context.Context, node string) (net.Conn, error) {
	if pipe, ok := d.local.Load(node); ok {
		return pipe.(*bufconn.Listener).DialContext(ctx)
	}
	return d.tunnels.Dial(ctx, node, "")
}

// gate is where other machines join.
func (s *Server) gate() *join.Gate {
	return &join.Gate{
		Client: local.New(s.API, serverUser, "proa"), Keys: s.Keys, Network: s.options.Network, Tunnels: &s.nodes.tunnels, Log: s.options.Log,
		ServerNames: s.certificateNames(),
		Local:       func(name string) bool { _, ok := s.nodes.local.Load(name); return ok },
	}
}

// dial reaches pods, nodes and webhooks. A node that has joined dials its own, as it may be behind NAT.
func (s *Server) dial(ctx context.Context, protocol, address string) (net.Conn, error) {
	if target, err := netip.ParseAddrPort(address); err == nil {
		nodes := client.Nodes(s.Admin())
		for _, name := range s.nodes.tunnels.Nodes() {
			if node, _ := nodes.Find(ctx, object.Key{Name: name}); node != nil && s.options.Network.Ranges.IsAt(target.Addr(), node) {
				return s.nodes.tunnels.Dial(ctx, name, address)
			}
		}
	}
	return (&net.Dialer{}).DialContext(ctx, protocol, address)
}

// ServeNode lets the API server reach a node that runs in this process, for logs, exec and the like.
func (s *Server) ServeNode(name string, handler http.Handler) {
	pipe := bufconn.Listen(pipeBytes)
	s.nodes.local.Store(name, pipe)
	s.Go(func(ctx context.Context) error {
		server := &http.Server{
			Handler:     handler,
			BaseContext: func(net.Listener) context.Context { return ctx },
			ErrorLog:    slog.NewLogLogger(s.options.Log.Handler(), slog.LevelWarn),
		}
		return Serve(ctx, server, func() error { return server.Serve(pipe) })
	})
}
