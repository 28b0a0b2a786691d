package tunnel

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/hashicorp/yamux"
)

// ErrNotConnected is the answer for a node that has no tunnel.
var ErrNotConnected = errors.New("is not connected")

// Hub is the server's end of every tunnel. The zero value has none.
type Hub struct {
	mu       sync.Mutex
	sessions map[string]*yamux.Session
}

// Accept makes a request the tunnel to a node, in place of any other, and returns when that ends.
func (h *Hub) Accept(w http.ResponseWriter, r *http.Request, node string) {
	if r.Header.Get("Upgrade") != protocol {
		http.Error(w, "a tunnel needs HTTP/1.1 and an upgrade to "+protocol, http.StatusUpgradeRequired)
		return
	}
	conn, pending, err := http.NewResponseController(w).Hijack()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Time{})
	// The answer is sent with the lock held, so that a node that has it can be dialled.
	h.mu.Lock()
	_, err = fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", protocol)
	if err != nil {
		h.mu.Unlock()
		return
	}
	session, _ := yamux.Client(buffered{conn, pending.Reader}, sessionConfig()) // fails only for a bad configuration
	replaced := h.sessions[node]
	if h.sessions == nil {
		h.sessions = map[string]*yamux.Session{}
	}
	h.sessions[node] = session
	h.mu.Unlock()
	if replaced != nil {
		_ = replaced.Close()
	}

	select {
	case <-session.CloseChan():
	case <-r.Context().Done():
	}
	_ = session.Close()
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.sessions[node] == session {
		delete(h.sessions, node)
	}
}

// Dial has a node connect to a TCP address, or with none to its own API.
func (h *Hub) Dial(ctx context.Context, node, address string) (net.Conn, error) {
	h.mu.Lock()
	session := h.sessions[node]
	h.mu.Unlock()
	if session == nil {
		return nil, fmt.Errorf("node %s %w", node, ErrNotConnected)
	}
	opened, err := session.OpenStream()
	if err != nil {
		return nil, fmt.Errorf("reach node %s: %w", node, err)
	}
	conn := &stream{Stream: opened}
	keep := context.AfterFunc(ctx, func() { _ = conn.Close() })
	var failure string
	if err = send(conn, address); err == nil {
		failure, err = receive(conn)
	}
	switch {
	case !keep():
		return nil, ctx.Err()
	case failure != "":
		err = errors.New(failure)
	case err != nil:
		err = fmt.Errorf("reach node %s: %w", node, err)
	default:
		return conn, nil
	}
	_ = conn.Close()
	return nil, err
}
