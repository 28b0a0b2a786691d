package state

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/proa-project/proa/internal/tunnel"
)

// NodeDialer has a node connect to an address, or with none to its own API. Its answer for a
// node that it has no way to is [tunnel.ErrNotConnected].
type NodeDialer func(ctx context.Context, node, address string) (net.Conn, error)

// DialThroughOthers is a [NodeDialer] for a node that is connected to another server, or part of one.
func (s *State) DialThroughOthers(ctx context.Context, node, address string) (net.Conn, error) {
	type result struct {
		conn net.Conn
		err  error
	}
	others, _ := s.Others()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results := make(chan result)
	for _, other := range others {
		go func() {
			conn, err := (&Client{s.Keys, other.String()}).dialNode(ctx, node, address)
			select {
			case results <- result{conn, err}:
			case <-ctx.Done():
				if conn != nil {
					_ = conn.Close()
				}
			}
		}()
	}
	failure := fmt.Errorf("node %s %w", node, tunnel.ErrNotConnected)
	for range others {
		select {
		case r := <-results:
			if r.err == nil {
				return r.conn, nil
			} else if !errors.Is(r.err, tunnel.ErrNotConnected) {
				failure = r.err
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return nil, failure
}

func (c *Client) dialNode(ctx context.Context, node, address string) (net.Conn, error) {
	conn, err := c.dial(ctx)
	if err != nil {
		return nil, tunnel.ErrNotConnected // a server that is down has no nodes
	}
	keep, reader := context.AfterFunc(ctx, func() { _ = conn.Close() }), bufio.NewReader(conn)
	query := url.Values{"node": {node}, "address": {address}}
	_, _ = fmt.Fprintf(conn, "GET %s?%s HTTP/1.1\r\nHost: server\r\n\r\n", dialPath, query.Encode()) // if it fails, so does the read
	response, err := http.ReadResponse(reader, nil)                                                  //nolint:bodyclose // the connection is closed
	switch {
	case err != nil:
	case response.StatusCode == http.StatusNotFound:
		err = tunnel.ErrNotConnected
	case response.StatusCode != http.StatusSwitchingProtocols:
		err = complaint(response)
	}
	if !keep() {
		return nil, ctx.Err()
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return buffered{conn, reader}, nil
}

type buffered struct {
	net.Conn
	reader io.Reader
}

func (b buffered) Read(p []byte) (int, error) { return b.reader.Read(p) }

// relay is the other end of dialNode.
func relay(w http.ResponseWriter, r *http.Request, dial NodeDialer) error {
	far, err := dial(r.Context(), r.URL.Query().Get("node"), r.URL.Query().Get("address"))
	if errors.Is(err, tunnel.ErrNotConnected) {
		http.NotFound(w, r)
		return nil
	}
	if err != nil {
		return err
	}
	defer func() { _ = far.Close() }()
	near, pending, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	defer func() { _ = near.Close() }()
	defer context.AfterFunc(r.Context(), func() { _ = near.Close() })()
	_ = near.SetDeadline(time.Time{})
	_, _ = io.WriteString(near, "HTTP/1.1 101 Switching Protocols\r\n\r\n") // if it fails, so does the copying
	go func() {
		_, _ = io.Copy(far, pending)
		_ = far.Close()
	}()
	_, _ = io.Copy(near, far)
	return nil
}
