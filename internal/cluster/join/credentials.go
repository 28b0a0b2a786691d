package join

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/proa-project/proa/internal/network"
)

// serverName is in every server's certificate, so a node may reach one at any address.
const serverName = "kubernetes.default.svc"

func newTransport(config *tls.Config, multiplexed bool) *http.Transport {
	return &http.Transport{
		TLSClientConfig: config, ForceAttemptHTTP2: multiplexed, DisableCompression: true,
		DialContext:         (&net.Dialer{Timeout: 5 * time.Second}).DialContext,
		TLSHandshakeTimeout: 10 * time.Second, ResponseHeaderTimeout: time.Minute, IdleConnTimeout: time.Minute,
		HTTP2: &http.HTTP2Config{SendPingTimeout: 15 * time.Second, PingTimeout: 10 * time.Second},
	}
}

// call returns the body of a short answer.
func call(ctx context.Context, transport http.RoundTripper, method string, to *url.URL, body []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, to.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := transport.RoundTrip(request)
	if _, stranger := errors.AsType[x509.UnknownAuthorityError](err); stranger {
		return nil, refusal{fmt.Errorf("the server at %s is not of the cluster that this machine joined", to.Host)}
	}
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(io.LimitReader(response.Body, maxMessage))
	if err != nil || response.StatusCode == http.StatusOK {
		return answer, err
	}
	err = fmt.Errorf("%s answered: %.500q", to.Host, strings.TrimSpace(string(answer)))
	if response.StatusCode < http.StatusInternalServerError && response.StatusCode != http.StatusTooManyRequests {
		return nil, refusal{err}
	}
	return nil, err
}

// credentials is a transport that presents the node's certificate, and gets another whenever a
// request finds it half through its life. A timer would stop while the machine sleeps.
type credentials struct {
	*identity
	server  *url.URL
	servers *servers
	node    string
	log     *slog.Logger

	mu        sync.Mutex
	current   *tls.Certificate
	transport *http.Transport
	renewAt   time.Time
}

func (c *credentials) tlsConfig(certificates ...tls.Certificate) *tls.Config {
	roots := x509.NewCertPool()
	roots.AddCert(c.ca)
	return &tls.Config{RootCAs: roots, ServerName: serverName, Certificates: certificates, MinVersion: tls.VersionTLS13}
}

// apply gets a certificate, and returns the cluster's settings. A member needs no token.
func (c *credentials) apply(ctx context.Context, token string) (network.Settings, error) {
	csr, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: pkix.Name{CommonName: c.node}}, c.key)
	if err != nil {
		return network.Settings{}, err
	}
	body, _ := json.Marshal(application{Request: csr, Token: token}) // bytes and text cannot fail
	anonymous := c.servers.route(newTransport(c.tlsConfig(), false))
	defer anonymous.CloseIdleConnections()
	answer, err := call(ctx, anonymous, http.MethodPost, c.server.JoinPath(joinPath), body)
	var granted grant
	if err == nil {
		err = json.Unmarshal(answer, &granted)
	}
	if err != nil {
		return network.Settings{}, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closeIdle()
	c.current = &tls.Certificate{Certificate: [][]byte{granted.Certificate}, PrivateKey: c.key}
	c.transport = c.servers.route(newTransport(c.tlsConfig(*c.current), true))
	c.renewAt = time.Now().Round(0).Add(certificateLife / 2)
	return granted.Network, nil
}

func (c *credentials) closeIdle() {
	if c.transport != nil {
		c.transport.CloseIdleConnections()
	}
}

// fresh renews the certificate if that is due. Other requests go on with the old one meanwhile.
func (c *credentials) fresh(ctx context.Context) (*tls.Certificate, *http.Transport) {
	c.mu.Lock()
	due := time.Now().After(c.renewAt)
	if due {
		c.renewAt = time.Now().Round(0).Add(10 * time.Second) // should this attempt fail
	}
	c.mu.Unlock()
	if due {
		if _, err := c.apply(ctx, ""); err != nil && ctx.Err() == nil {
			c.log.Warn("cannot renew the node's certificate", "error", err)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.current, c.transport
}

func (c *credentials) RoundTrip(request *http.Request) (*http.Response, error) {
	certificate, transport := c.fresh(request.Context())
	if request.Header.Get("Upgrade") != "" {
		transport = c.servers.route(newTransport(c.tlsConfig(*certificate), false))
		transport.DisableKeepAlives = true
	}
	response, err := transport.RoundTrip(request)
	if err == nil && response.StatusCode == http.StatusServiceUnavailable || errors.Is(request.Context().Err(), context.DeadlineExceeded) {
		c.servers.moveOn()
	}
	if err == nil && response.StatusCode == http.StatusUnauthorized { // the server's clock disagrees with ours
		c.mu.Lock()
		if soon := time.Now().Round(0).Add(time.Second); certificate == c.current && time.Until(c.renewAt) > time.Minute {
			c.renewAt = soon
		}
		c.mu.Unlock()
	}
	return response, err
}
