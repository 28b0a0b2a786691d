package cluster

import (
	"context"
	"crypto/tls"
	"net"
	"runtime"
	"slices"
	"sync"
	"time"
)

const (
	// batchBytes is how much a connection holds back before its writers wait.
	batchBytes = 32 << 10
	// lastWrites is how long a server that stops waits for clients that do not read, all of them together.
	lastWrites = 250 * time.Millisecond
)

type batchingListener struct {
	net.Listener
	serving context.Context
	cutOff  func() time.Time // when writing ends; it is not asked until serving has
}

func newBatchingListener(serving context.Context, inner net.Listener) *batchingListener {
	return &batchingListener{inner, serving, sync.OnceValue(func() time.Time { return time.Now().Add(lastWrites) })}
}

func (l *batchingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &batchingConn{Conn: conn, listener: l}
	c.sent.L = &c.mu
	return c, nil
}

// batchHTTP2 turns batching on, as a [tls.Config.GetConfigForClient], for a client that will speak HTTP/2.
// Any other sets deadlines on its connection and may take it over, so its writes must be its own.
func batchHTTP2(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	if c, ok := hello.Conn.(*batchingConn); ok && slices.Contains(hello.SupportedProtos, "h2") {
		context.AfterFunc(hello.Context(), func() { // which ends with the handshake
			c.mu.Lock()
			defer c.mu.Unlock()
			c.batching = true
		})
	}
	return nil, nil
}

// batchingConn sends small writes that follow each other in one system call. net/http makes one for
// each frame of an answer, and those calls are a fifth of a small request's cost.
type batchingConn struct {
	net.Conn
	listener *batchingListener
	mu       sync.Mutex
	sent     sync.Cond // signalled when sending ends
	batching bool
	sending  bool
	pending  *[]byte
	err      error
}

var batches = sync.Pool{New: func() any { return new([]byte) }}

func (c *batchingConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	if !c.batching || len(p) > batchBytes/4 || c.pending != nil && len(*c.pending) > batchBytes {
		err := c.drain()
		if c.mu.Unlock(); err != nil {
			return 0, err
		}
		return c.Conn.Write(p) // TLS makes one write at a time
	}
	defer c.mu.Unlock()
	if c.err != nil {
		return 0, c.err
	}
	if c.pending == nil {
		c.pending = batches.Get().(*[]byte)
	}
	if *c.pending = append(*c.pending, p...); !c.sending {
		c.sending = true
		go c.send()
	}
	return len(p), nil
}

func (c *batchingConn) send() {
	runtime.Gosched() // for the rest of the answer
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.pending != nil && c.err == nil {
		batch := c.pending
		c.pending = nil
		c.mu.Unlock()
		_, err := c.Conn.Write(*batch)
		*batch = (*batch)[:0]
		batches.Put(batch)
		c.mu.Lock()
		c.err = err
	}
	c.sending = false
	c.sent.Broadcast()
}

// drain is called with mu held.
func (c *batchingConn) drain() error {
	for c.sending {
		c.sent.Wait()
	}
	return c.err
}

// SetWriteDeadline lets what is pending go out before writing ends. TLS closes by setting a deadline a
// few seconds ahead, writing its last record, and setting one in the past.
func (c *batchingConn) SetWriteDeadline(t time.Time) error {
	if !t.IsZero() && !t.After(time.Now()) {
		c.mu.Lock()
		_ = c.drain() // the next write reports it
		c.mu.Unlock()
	} else if c.listener.serving.Err() != nil { // the server closes one connection after another
		t = c.listener.cutOff()
	}
	return c.Conn.SetWriteDeadline(t)
}
