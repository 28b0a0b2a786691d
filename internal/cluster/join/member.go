package join

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"path/filepath"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/client/remote"
	"github.com/proa-project/proa/internal/network"
	"github.com/proa-project/proa/internal/tunnel"
)

// Config describes a machine that is to be a node.
type Config struct {
	// Server is the API's URL.
	Server string
	// Token is needed only the first time.
	Token   string
	Node    string
	DataDir string
	Log     *slog.Logger
}

// Member is a machine that has joined.
type Member struct {
	// Client is the node's own. NetworkClient can only watch, and shows what the node's network needs.
	Client, NetworkClient client.Client
	Network               network.Settings

	credentials *credentials
	connected   chan struct{}
}

func parseServer(address string) (*url.URL, error) {
	server, err := url.Parse(address)
	if err != nil || server.Scheme != "https" || server.Hostname() == "" {
		return nil, fmt.Errorf("%q is not a server's URL, such as https://192.0.2.1:6443", address)
	}
	if server.Port() == "" {
		server.Host = net.JoinHostPort(server.Hostname(), "6443")
	}
	if server.Path == "" {
		server.Path = "/"
	}
	return server, nil
}

// Join waits for a server that is out of reach, and fails if one refuses.
func Join(ctx context.Context, config Config) (*Member, error) {
	server, err := parseServer(config.Server)
	if err != nil {
		return nil, err
	}
	m := &Member{credentials: &credentials{server: server, node: config.Node, log: config.Log}, connected: make(chan struct{})}
	m.credentials.servers = loadServers(filepath.Join(config.DataDir, serversFile), server.Host, config.Log)
	if err := m.enrol(ctx, config); err != nil {
		return nil, fmt.Errorf("join the cluster: %w", err)
	}
	api := remote.Config{URL: server, Transport: m.credentials, Node: config.Node, FieldManager: "kubelet", Log: config.Log}
	if m.Client, err = remote.New(api); err != nil {
		return nil, err
	}
	api.URL = server.JoinPath(networkPath)
	m.NetworkClient, err = remote.New(api)
	return m, err
}

func (m *Member) enrol(ctx context.Context, config Config) (err error) {
	c, path := m.credentials, filepath.Join(config.DataDir, IdentityFile)
	if c.identity, err = loadIdentity(path); err != nil {
		return err
	}
	var t token
	if config.Token != "" {
		if t, err = parseToken(config.Token); err != nil {
			return err
		}
	}
	switch {
	case c.identity == nil && config.Token == "":
		return errors.New("the first time needs --token, from `proa token` on the server")
	case c.identity != nil && config.Token != "" && t.ca != fingerprint(c.ca):
		return fmt.Errorf("the token is for another cluster than the one that %s belongs to; run `proa reset` first", config.DataDir)
	case c.identity == nil:
		err := persist(ctx, config.Log, func() (err error) {
			c.identity, err = newIdentity(ctx, c.server, t)
			return err
		})
		if err != nil {
			return err
		}
		// Saved before the server hears of the key, so that no crash can leave the name with a lost one.
		if err := c.save(path); err != nil {
			return err
		}
	}
	return persist(ctx, config.Log, func() (err error) {
		m.Network, err = c.apply(ctx, config.Token)
		return err
	})
}

// persist tries until it succeeds, is refused, or ctx ends.
func persist(ctx context.Context, log *slog.Logger, try func() error) error {
	var reported string
	for backoff := remote.Backoff(); ; {
		err := try()
		if err == nil || errors.As(err, &refusal{}) {
			return err
		}
		if ctx.Err() == nil && err.Error() != reported {
			reported = err.Error()
			log.Warn("waiting for the server", "error", err)
		}
		if !remote.Pause(ctx, &backoff) {
			return ctx.Err()
		}
	}
}

// Connected is closed once the server can first reach the node.
func (m *Member) Connected() <-chan struct{} { return m.connected }

// Serve keeps a tunnel open, through which the server reaches the node's API and pods, until ctx ends.
func (m *Member) Serve(ctx context.Context, api http.Handler) error {
	c := m.credentials
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.closeIdle()
	}()
	if err := c.servers.follow(ctx, m.NetworkClient); err != nil && ctx.Err() == nil {
		return err
	}
	for first := true; ; first = false {
		var t *tunnel.Tunnel
		err := persist(ctx, c.log, func() (err error) {
			t, err = tunnel.Open(ctx, c, c.server.JoinPath(tunnelPath).String())
			return err
		})
		if err != nil {
			return nil // only because ctx has ended
		}
		if first {
			close(m.connected)
		} else {
			c.log.Info("connected to the server again")
		}
		err = t.Serve(ctx, api, c.log)
		if !remote.Pause(ctx, new(remote.Backoff())) {
			return nil
		}
		c.log.Warn("lost the connection to the server; pods and Services keep running", "error", err)
	}
}
