package cluster

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/proa-project/proa/internal/cluster/pki"
)

func batchedPipe(l *batchingListener) (*batchingConn, net.Conn) {
	near, far := net.Pipe()
	c := &batchingConn{Conn: near, listener: l, batching: true}
	c.sent.L = &c.mu
	return c, far
}

func TestBatchedWritesArriveWholeAndInOrder(t *testing.T) {
	c, far := batchedPipe(newBatchingListener(t.Context(), nil))
	random := rand.NewChaCha8([32]byte{})
	want := make([]byte, 4<<20)
	_, _ = random.Read(want)
	go func() {
		for rest := want; len(rest) > 0; {
			n, _ := c.Write(rest[:min(len(rest), 1<<(random.Uint64()%15))])
			rest = rest[n:]
		}
		_, _ = c.SetWriteDeadline(time.Now()), c.Close()
	}()
	if got, err := io.ReadAll(far); err != nil || !bytes.Equal(got, want) {
		t.Errorf("got %d of %d bytes, or other ones: %v", len(got), len(want), err)
	}
}

func TestAClientThatStopsReadingHoldsLittleAndCanBeCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := batchedPipe(newBatchingListener(t.Context(), nil))
		_ = c.SetWriteDeadline(time.Now().Add(time.Minute))
		accepted := 0
		for n := 1; n > 0; accepted += n {
			n, _ = c.Write(make([]byte, 100))
		}
		if accepted > 3*batchBytes {
			t.Errorf("it took %d bytes", accepted)
		}
	})
}

func TestClientsThatStopReadingDoNotHoldUpAStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca, err := pki.NewAuthority("test")
		if err != nil {
			t.Fatal(err)
		}
		serving, stop := context.WithCancel(t.Context())
		listener := newBatchingListener(serving, nil)
		var conns []*tls.Conn
		for range 3 {
			near, far := batchedPipe(listener)
			go func() { _ = tls.Client(far, &tls.Config{InsecureSkipVerify: true}).Handshake() }() // and it reads no more
			conn := tls.Server(near, &tls.Config{Certificates: []tls.Certificate{*ca.TLS()}})
			if _, err := conn.Write([]byte("an answer")); err != nil {
				t.Fatal(err)
			}
			conns = append(conns, conn)
		}
		stop()
		began := time.Now()
		for _, conn := range conns {
			_ = conn.Close()
		}
		if took := time.Since(began); took != lastWrites {
			t.Errorf("closing took %s, want %s", took, lastWrites)
		}
	})
}
