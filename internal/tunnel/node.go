package tunnel

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/yamux"
)

// Tunnel is the node's end of one.
type Tunnel struct {
	session *yamux.Session
}

// Open asks the [Hub] at a URL for a tunnel. The transport must speak HTTP/1.1.
func Open(ctx context.Context, transport http.RoundTripper, url string) (*Tunnel, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Connection", "Upgrade")
	request.Header.Set("Upgrade", protocol)
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	conn, upgraded := response.Body.(io.ReadWriteCloser)
	if response.StatusCode != http.StatusSwitchingProtocols || !upgraded {
		reason, _ := io.ReadAll(io.LimitReader(response.Body, 1000))
		_ = response.Body.Close()
		return nil, fmt.Errorf("the server refused a tunnel: %s: %s", response.Status, strings.TrimSpace(string(reason)))
	}
	session, err := yamux.Server(conn, sessionConfig())
	return &Tunnel{session}, err
}

// Serve answers the server, with api for the node's own API, until the tunnel breaks or ctx ends.
func (t *Tunnel) Serve(ctx context.Context, api http.Handler, log *slog.Logger) error {
	var serving sync.WaitGroup
	defer serving.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	context.AfterFunc(ctx, func() { _ = t.session.Close() })

	calls := &listener{Listener: t.session, ctx: ctx, conns: make(chan net.Conn)}
	server := &http.Server{
		Handler: api, BaseContext: func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: time.Minute, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	serving.Go(func() { _ = server.Serve(calls) })
	for {
		accepted, err := t.session.AcceptStream()
		if err != nil {
			return err
		}
		serving.Go(func() { calls.route(&stream{Stream: accepted}) })
	}
}

// listener yields the connections that are for the node's API.
type listener struct {
	net.Listener
	ctx   context.Context
	conns chan net.Conn
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (l *listener) route(conn net.Conn) {
	address, err := receive(conn)
	if err == nil && address != "" {
		relay(l.ctx, conn, address)
	} else if err == nil && send(conn, "") == nil {
		select {
		case l.conns <- conn:
			return
		case <-l.ctx.Done():
		}
	}
	_ = conn.Close()
}

func relay(ctx context.Context, conn net.Conn, address string) {
	far, err := (&net.Dialer{Timeout: 30 * time.Second}).DialContext(ctx, "tcp", address)
	if err != nil {
		_ = send(conn, err.Error())
		return
	}
	defer context.AfterFunc(ctx, func() { _ = far.Close() })()
	_ = send(conn, "") // if it fails, so does the copying
	var sending sync.WaitGroup
	sending.Go(func() {
		_, _ = io.Copy(far, conn)
		_ = far.Close()
	})
	_, _ = io.Copy(conn, far)
	_ = conn.Close()
	sending.Wait()
}
