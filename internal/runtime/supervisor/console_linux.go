package supervisor

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Console is a socket to which an OCI runtime sends the terminal that it made.
type Console struct{ listener *net.UnixListener }

// ListenConsole opens a Console in dir.
func ListenConsole(dir string) (*Console, error) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: fmt.Sprintf("%s/tty-%x", dir, rand.Uint64())})
	return &Console{listener}, err
}

// Path is for Launch.Console.
func (c *Console) Path() string { return c.listener.Addr().String() }

// Close removes the socket.
func (c *Console) Close() { _ = c.listener.Close() }

// Accept returns the terminal, after the launch.
func (c *Console) Accept() (*os.File, error) {
	deadline := time.Now().Add(10 * time.Second)
	_ = c.listener.SetDeadline(deadline)
	conn, err := c.listener.AcceptUnix()
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(deadline)
	_, fds, err := receive(conn)
	if len(fds) != 1 {
		closeAll(fds)
		return nil, errors.Join(errors.New("the OCI runtime sent no terminal"), err)
	}
	_ = unix.SetNonblock(fds[0], true)
	return os.NewFile(uintptr(fds[0]), "terminal"), nil
}

// Resize sets a terminal's size. It does nothing to any other file.
func Resize(terminal *os.File, width, height uint16) {
	if raw, err := terminal.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Col: width, Row: height})
		})
	}
}
