package cluster

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/proa-project/proa/internal/apiserver"
	"github.com/proa-project/proa/internal/cluster/pki"
	"github.com/proa-project/proa/internal/network"
)

func listen(address string) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("start the API: %w; stop the program on that port (ss -ltnp lists it) or choose another with --listen", err)
	}
	return listener, err
}

// localEndpoint is where this machine reaches the API.
func (s *Server) localEndpoint() netip.AddrPort {
	bound := s.listener.Addr().(*net.TCPAddr).AddrPort()
	if bound.Addr().IsUnspecified() {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), bound.Port())
	}
	return netip.AddrPortFrom(bound.Addr().Unmap(), bound.Port())
}

// endpoint is where pods and other machines reach the API.
func (s *Server) endpoint() netip.AddrPort {
	if bound := s.listener.Addr().(*net.TCPAddr); s.options.Advertise.IsValid() && bound.IP.IsUnspecified() {
		return netip.AddrPortFrom(s.options.Advertise, uint16(bound.Port))
	}
	return s.localEndpoint()
}

// Advertised returns the host of what [Server.endpoint] will be, before there is a server.
func Advertised(listen string, advertise netip.Addr) netip.AddrPort {
	if bound, err := net.ResolveTCPAddr("tcp", listen); err == nil && bound.IP != nil && !bound.IP.IsUnspecified() {
		advertise = bound.AddrPort().Addr().Unmap()
	}
	return netip.AddrPortFrom(cmp.Or(advertise, netip.AddrFrom4([4]byte{127, 0, 0, 1})), 0)
}

func (s *Server) certificateNames() []string {
	names := []string{"localhost", "127.0.0.1", "::1", s.endpoint().Addr().String(),
		"kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc." + cmp.Or(s.options.Network.Domain, network.DefaultDomain)}
	if hostname, err := os.Hostname(); err == nil {
		names = append(names, strings.ToLower(hostname))
	}
	for _, r := range s.options.Network.Ranges.Services {
		names = append(names, r.Addr().Next().String())
	}
	return append(names, s.options.CertificateNames...)
}

func (s *Server) serve(ctx context.Context, handler *apiserver.Server) error {
	certificate := s.Keys.CA.Renewing(pki.Server("kube-apiserver", s.certificateNames()...))
	server := &http.Server{
		Handler:     handler,
		BaseContext: func(net.Listener) context.Context { return ctx }, // so that watches end
		ConnContext: handler.ConnContext,
		TLSConfig: &tls.Config{
			MinVersion:         tls.VersionTLS12,
			GetConfigForClient: batchHTTP2,
			ClientAuth:         tls.RequestClientCert,
			GetCertificate:     func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return certificate() },
		},
		HTTP2:             &http.HTTP2Config{MaxConcurrentStreams: 1000, SendPingTimeout: 3 * time.Minute},
		ReadHeaderTimeout: 32 * time.Second,
		IdleTimeout:       90 * time.Second,
		ErrorLog:          slog.NewLogLogger(s.options.Log.Handler(), slog.LevelDebug), // mostly strangers' failed handshakes
	}
	return serveUntil(ctx, server, func() error { return server.ServeTLS(newBatchingListener(ctx, s.listener), "", "") })
}

// serveUntil calls serve, which starts the server, and closes it with all its connections when ctx ends.
func serveUntil(ctx context.Context, server *http.Server, serve func() error) error {
	failed := make(chan error, 1)
	go func() { failed <- serve() }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	defer func() { _ = <-failed }() // it is ErrServerClosed
	return server.Close()
}
