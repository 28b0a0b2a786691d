package cluster

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

func batchedPipe() (*batchingConn, net.Conn) {
	near, far := net.Pipe()
	c := &batchingConn{Conn: near, batching: true}
	c.sent.L = &c.mu
	return c, far
}

func TestBatchedWritesArriveWholeAndInOrder(t *testing.T) {
	c, far := batchedPipe()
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
		c, _ := batchedPipe()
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
