// Package tunnel lets a server reach a node through a connection that the node opened, so that a
// node needs no open port and may be behind NAT.
//
// A tunnel carries any number of connections, each to the node's own API or to an address that the
// node dials. One that falls silent is closed at both ends. Who may open one is the caller's business.
package tunnel

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"
)

// protocol is what the HTTP connection is upgraded to.
const protocol = "proa-tunnel.v1"

func sessionConfig() *yamux.Config {
	config := yamux.DefaultConfig()
	config.KeepAliveInterval = 15 * time.Second
	config.MaxStreamWindowSize = 1 << 20
	config.LogOutput = io.Discard // both ends report a session's end themselves
	return config
}

// A connection starts with one message each way: the address to dial, which is empty for the node's
// API, and then the reason for failure, which is empty for success.
func send(w io.Writer, message string) error {
	message = message[:min(len(message), 1<<16-1)]
	_, err := w.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(message))), message...))
	return err
}

func receive(r io.Reader) (string, error) {
	var length uint16
	if err := binary.Read(r, binary.BigEndian, &length); err != nil {
		return "", err
	}
	message := make([]byte, length)
	_, err := io.ReadFull(r, message)
	return string(message), err
}

// stream closes as a net.Conn must. On its own, yamux ends only the sending half.
type stream struct {
	*yamux.Stream
	closed atomic.Bool
}

func (s *stream) Read(p []byte) (int, error) {
	n, err := s.Stream.Read(p)
	if err != nil && s.closed.Load() {
		err = io.EOF
	}
	return n, err
}

func (s *stream) Close() error {
	s.closed.Store(true)
	_ = s.SetDeadline(time.Now())
	return s.Stream.Close()
}

// buffered is a connection of which some may have been read already.
type buffered struct {
	net.Conn
	reader *bufio.Reader
}

func (b buffered) Read(p []byte) (int, error) { return b.reader.Read(p) }
