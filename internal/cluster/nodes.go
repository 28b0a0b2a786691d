package cluster

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"

	"google.golang.org/grpc/test/bufconn"
)

// pipeBytes is the buffer in each direction of a connection to a node in this process.
const pipeBytes = 64 << 10

// nodeDialer reaches the APIs of nodes.
type nodeDialer struct {
	local sync.Map // node name → *bufconn.Listener
}

func (d *nodeDialer) dial(ctx context.Context, node string) (net.Conn, error) {
	if pipe, ok := d.local.Load(node); ok {
		return pipe.(*bufconn.Listener).DialContext(ctx)
	}
	return nil, fmt.Errorf("node %s is not connected", node)
}

// dial reaches pods, nodes and webhooks.
func (s *Server) dial(ctx context.Context, network, address string) (net.Conn, error) {
	return (&net.Dialer{}).DialContext(ctx, network, address)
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
