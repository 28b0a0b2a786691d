// Package port offers a node's API on the network, where metrics-server and Prometheus look for a
// kubelet. The cluster decides who a caller is and what it may do, and nobody is anonymous.
//
// The API server does not come this way: it calls its own node in process, and others through their tunnels.
package port

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/proa-project/proa/internal/client"
)

// Number is the kubelet's port.
const Number = 10250

// Settings is what an administrator may choose.
type Settings struct {
	Off bool `json:"off,omitempty"`
	// Certificate and Key name PEM files to serve in place of a certificate from the cluster.
	Certificate string `json:"certificate,omitempty"`
	Key         string `json:"key,omitempty"`
}

// Check reports files that cannot be served.
func (s Settings) Check() error {
	if s.Certificate+s.Key == "" {
		return nil
	}
	_, err := tls.LoadX509KeyPair(s.Certificate, s.Key)
	return err
}

// Port is one node's.
type Port struct {
	Settings
	Node      string
	Addresses []netip.Addr
	// Client acts as the node.
	Client client.Client
	// CA is the cluster's, which signs its users' certificates.
	CA *x509.Certificate
	// Issued returns a current certificate from the cluster for Addresses. It is not called until somebody connects.
	Issued func(context.Context) (*tls.Certificate, error)
	Log    *slog.Logger
}

// Serve serves api until ctx ends.
func (p *Port) Serve(ctx context.Context, api http.Handler) error {
	if p.Off {
		return nil
	}
	server := &http.Server{
		Handler: p.guard(api), ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 90 * time.Second,
		BaseContext: func(net.Listener) context.Context { return ctx },
		ErrorLog:    slog.NewLogLogger(p.Log.Handler(), slog.LevelDebug),
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, ClientAuth: tls.RequestClientCert, GetCertificate: p.certificate}
	group, ctx := errgroup.WithContext(ctx)
	for _, address := range p.Addresses {
		group.Go(func() error {
			listener, err := tls.Listen("tcp", netip.AddrPortFrom(address, Number).String(), config)
			if err != nil {
				return fmt.Errorf("serve the node's API: %w; stop the program on that port (ss -lntp lists it), or set node.api.off", err)
			}
			if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				return err
			}
			return nil
		})
	}
	<-ctx.Done()
	return errors.Join(server.Close(), group.Wait())
}

// certificate reads the administrator's files each time, so that they can be replaced.
func (p *Port) certificate(hello *tls.ClientHelloInfo) (certificate *tls.Certificate, err error) {
	if p.Certificate == "" {
		certificate, err = p.Issued(hello.Context())
	} else {
		certificate = new(tls.Certificate)
		*certificate, err = tls.LoadX509KeyPair(p.Certificate, p.Key)
	}
	if err != nil {
		p.Log.Warn("the node's API has no certificate to serve", "error", err)
	}
	return certificate, err
}
