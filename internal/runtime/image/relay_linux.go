package image

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// RelayVariable names the socket of a Relay, for a node whose own network has no way out.
const RelayVariable = "PROA_PULL_RELAY"

// Relay makes connections in this process's network for the pulls of another, until the
// "unixpacket" listener closes. A request is an address. The answer is a socket, or an error's text.
func Relay(ctx context.Context, listener *net.UnixListener) {
	for {
		client, err := listener.AcceptUnix()
		if err != nil {
			return
		}
		go func() {
			defer func() { _ = client.Close() }()
			if err := relay(ctx, client); err != nil {
				_, _ = client.Write([]byte(err.Error()))
			}
		}()
	}
}

func relay(ctx context.Context, client *net.UnixConn) error {
	address := make([]byte, 512)
	n, err := client.Read(address)
	if err != nil {
		return err
	}
	conn, err := (&net.Dialer{Timeout: 30 * time.Second}).DialContext(ctx, "tcp", string(address[:n]))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	raw, err := conn.(*net.TCPConn).SyscallConn()
	if err != nil {
		return err
	}
	return raw.Control(func(fd uintptr) { _, _, _ = client.WriteMsgUnix([]byte{0}, unix.UnixRights(int(fd)), nil) })
}

// RelayedDial returns an Options.Dial for the relay that the environment names, or nil without one.
func RelayedDial() func(ctx context.Context, network, address string) (net.Conn, error) {
	socket := os.Getenv(RelayVariable)
	if socket == "" {
		return nil
	}
	return func(ctx context.Context, _, address string) (net.Conn, error) {
		relay, err := net.DialUnix("unixpacket", nil, &net.UnixAddr{Name: socket})
		if err != nil {
			return nil, err
		}
		defer func() { _ = relay.Close() }()
		defer context.AfterFunc(ctx, func() { _ = relay.Close() })()
		_, _ = relay.Write([]byte(address)) // a failure shows in reading
		text, control := make([]byte, 1024), make([]byte, unix.CmsgSpace(4))
		n, controlSize, _, _, err := relay.ReadMsgUnix(text, control)
		if err != nil {
			return nil, fmt.Errorf("reach %s from outside the sandbox: %w", address, err)
		}
		messages, _ := unix.ParseSocketControlMessage(control[:controlSize])
		if len(messages) == 0 {
			return nil, errors.New(string(text[:n]))
		}
		fds, err := unix.ParseUnixRights(&messages[0])
		if err != nil {
			return nil, err
		}
		file := os.NewFile(uintptr(fds[0]), address)
		defer func() { _ = file.Close() }()
		return net.FileConn(file)
	}
}
