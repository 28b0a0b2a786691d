package state

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/proa-project/proa/internal/cluster/pki"
	"github.com/proa-project/proa/internal/store/etcd"
)

// Client calls one server as a holder of the cluster's keys.
type Client struct {
	keys    *pki.Keys
	address string
}

// Local returns a client of the server that runs on a data directory.
func Local(dataDir string) (*Client, error) {
	keys, err := pki.Load(dataDir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s holds no cluster; run this on a server, as the same user and with the same --data-dir", dataDir)
	}
	address, _ := os.ReadFile((&Config{DataDir: dataDir}).path(addressFile)) // without it, a call says that none runs
	return &Client{keys, string(address)}, err
}

func (c *Client) dial(ctx context.Context) (net.Conn, error) {
	identity, err := c.keys.FrontProxyCA.IssueFor(pki.Client(keyHolder), pki.Timeless)
	if err != nil {
		return nil, err
	}
	conn, err := (&tls.Dialer{NetDialer: &net.Dialer{Timeout: 10 * time.Second}, Config: &tls.Config{
		RootCAs: c.keys.CA.Pool(), ServerName: "kubernetes.default.svc", Certificates: []tls.Certificate{*identity.TLS()}, MinVersion: tls.VersionTLS13,
	}}).DialContext(ctx, "tcp", c.address)
	if err != nil {
		return nil, fmt.Errorf("the server is not running, or out of reach: %w", err)
	}
	return conn, nil
}

// call gives read the body of a good answer. It may be nil.
func (c *Client) call(ctx context.Context, method, path string, body []byte, read func(io.Reader) error) error {
	request, err := http.NewRequestWithContext(ctx, method, "https://server"+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	transport := &http.Transport{DisableKeepAlives: true, DialTLSContext: func(context.Context, string, string) (net.Conn, error) { return c.dial(ctx) }}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return complaint(response)
	}
	if read == nil {
		return nil
	}
	return read(response.Body)
}

func complaint(response *http.Response) error {
	text, _ := io.ReadAll(io.LimitReader(response.Body, 4096))
	return errors.New(strings.TrimSpace(string(text)))
}

func into[T any](value *T) func(io.Reader) error {
	return func(r io.Reader) error { return json.NewDecoder(r).Decode(value) }
}

// Backup hands read a backup as it arrives.
func (c *Client) Backup(ctx context.Context, read func(io.Reader) error) error {
	return c.call(ctx, http.MethodGet, backupPath, nil, read)
}

// BackedUp tells the server where a backup has been saved.
func (c *Client) BackedUp(ctx context.Context, file string) error {
	return c.call(ctx, http.MethodPost, backupPath+"?file="+url.QueryEscape(file), nil, nil)
}

// RotateKey has all servers encrypt with a new key, and returns how many Secrets were written again.
func (c *Client) RotateKey(ctx context.Context) (secrets int, err error) {
	err = c.call(ctx, http.MethodPost, rotatePath, nil, into(&secrets))
	return secrets, err
}

// Servers lists the cluster's.
func (c *Client) Servers(ctx context.Context) (servers []etcd.Server, err error) {
	err = c.call(ctx, http.MethodGet, serversPath, nil, into(&servers))
	return servers, err
}

// Remove takes another server out of the cluster.
func (c *Client) Remove(ctx context.Context, name string) error {
	return c.call(ctx, http.MethodDelete, serversPath+"?name="+url.QueryEscape(name), nil, nil)
}
