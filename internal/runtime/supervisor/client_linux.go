package supervisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// Client speaks to the supervisor of a folder, and starts one whenever there is none.
type Client struct {
	dir      string
	starting sync.Mutex
	pid      atomic.Int32
}

// NewClient returns the client for dir, of which there may be only one at a time.
func NewClient(dir string) *Client { return &Client{dir: dir} }

// Pid returns the supervisor's, or 0 before the first contact.
func (c *Client) Pid() int { return int(c.pid.Load()) }

// connect returns no connection and no error if no supervisor runs.
func (c *Client) connect() (*net.UnixConn, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: filepath.Join(c.dir, socketFile)})
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ECONNREFUSED) {
		return nil, nil
	}
	return conn, err
}

func (c *Client) dial() (*net.UnixConn, error) {
	c.starting.Lock()
	defer c.starting.Unlock()
	if conn, err := c.connect(); conn != nil || err != nil {
		return conn, err
	}
	// We listen on the supervisor's behalf, so requests queue while it starts.
	address := &net.UnixAddr{Name: filepath.Join(c.dir, socketFile)}
	_ = os.Remove(address.Name)
	if err := os.MkdirAll(filepath.Dir(address.Name), 0o700); err != nil {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", address)
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	defer func() { _ = listener.Close() }()
	inherited, err := listener.File()
	defer func() { _ = inherited.Close() }()
	if err != nil {
		return nil, err
	}
	log, err := os.OpenFile(filepath.Join(c.dir, "supervisor", "log"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{os.Args[0], command, c.dir}, Dir: "/",
		Env:    []string{"PATH=" + os.Getenv("PATH"), "GOMAXPROCS=2"},
		Stderr: log, ExtraFiles: []*os.File{inherited}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	c.pid.Store(int32(cmd.Process.Pid))
	go func() { _ = cmd.Wait() }() // only reaps: the supervisor is meant to outlive us
	return net.DialUnix("unix", nil, address)
}

// call is a request in progress. Ending its context hangs up.
type call struct {
	*peer
	ctx     context.Context
	release func() bool
}

// call sends a request and waits for the first reply.
func (c *Client) call(ctx context.Context, req request, fds []int) (*call, error) {
	conn, err := c.dial()
	if err != nil {
		return nil, fmt.Errorf("reach the supervisor: %w", err)
	}
	k := &call{newPeer(conn), ctx, context.AfterFunc(ctx, func() { _ = conn.Close() })}
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	// A failure to write shows as a failure to read.
	_, _, _ = conn.WriteMsgUnix([]byte{version}, rights, nil)
	_ = json.NewEncoder(conn).Encode(req)
	first, err := k.next()
	if first.Pid != 0 {
		c.pid.Store(first.Pid)
		if first.Version != version {
			_ = unix.Kill(int(first.Pid), unix.SIGKILL) // a successor takes over its containers
		}
	}
	if err != nil {
		k.close()
		return nil, err
	}
	return k, nil
}

func (k *call) next() (reply, error) {
	var r reply
	if err := k.in.Decode(&r); err != nil {
		if k.ctx.Err() != nil {
			return r, k.ctx.Err()
		}
		return r, fmt.Errorf("the supervisor hung up: %w", err)
	}
	if r.Error != "" {
		return r, errors.New(r.Error)
	}
	return r, nil
}

func (k *call) close() {
	k.release()
	_ = k.Close()
}

func (c *Client) do(ctx context.Context, req request) error {
	k, err := c.call(ctx, req, nil)
	if err == nil {
		k.close()
	}
	return err
}

// Start starts a container, at most once however often it is called. Its Progress says how that went.
func (c *Client) Start(ctx context.Context, id string, task Task) error {
	return c.do(ctx, request{Op: opStart, ID: id, Task: &task})
}

// ReopenLog makes a running container's output go to a new file at its log's path.
func (c *Client) ReopenLog(ctx context.Context, id string) error {
	return c.do(ctx, request{Op: opReopen, ID: id})
}

// Watch calls connected, and then changed whenever a container's Progress has, until ctx or the
// supervisor ends.
func (c *Client) Watch(ctx context.Context, connected func(), changed func(id string)) error {
	k, err := c.call(ctx, request{Op: opWatch}, nil)
	if err != nil {
		return err
	}
	defer k.close()
	connected()
	for {
		r, err := k.next()
		if err != nil {
			return err
		}
		changed(r.ID)
	}
}

// Exec starts a process on three descriptors, which it closes. The caller must call wait, which
// returns the exit code. Ending ctx kills the process.
func (c *Client) Exec(ctx context.Context, launch Launch, stdio [3]int) (wait func() (int32, error), err error) {
	defer closeAll(stdio[:])
	k, err := c.call(ctx, request{Op: opExec, Launch: &launch}, stdio[:])
	if err != nil {
		return nil, err
	}
	return func() (int32, error) {
		defer k.close()
		r, err := k.next()
		return r.Code, err
	}, nil
}

// Attachment is a connection to a container's streams. Writing to it feeds the container's input.
type Attachment struct{ call *call }

// Attach connects to a running container. The caller must call Copy.
func (c *Client) Attach(ctx context.Context, id string) (*Attachment, error) {
	k, err := c.call(ctx, request{Op: opAttach, ID: id}, nil)
	return &Attachment{k}, err
}

func (a *Attachment) Write(data []byte) (int, error) {
	return len(data), json.NewEncoder(a.call).Encode(frame{Data: data})
}

// Close ends the input. That closes a container's one-time input, and otherwise detaches.
func (a *Attachment) Close() error { return json.NewEncoder(a.call).Encode(frame{EOF: true}) }

// Resize sets the size of the container's terminal.
func (a *Attachment) Resize(width, height uint16) {
	_ = json.NewEncoder(a.call).Encode(frame{Width: width, Height: height})
}

// Copy passes on the container's output until it exits or is detached from.
func (a *Attachment) Copy(stdout, stderr io.Writer) error {
	defer a.call.close()
	for {
		var f frame
		if a.call.in.Decode(&f) != nil {
			return a.call.ctx.Err()
		}
		to := stdout
		if f.Stream == "stderr" {
			to = stderr
		}
		if _, err := to.Write(f.Data); err != nil {
			return err
		}
	}
}

// Stop kills the supervisor of dir, if one runs, and waits until it is gone.
func Stop(ctx context.Context, dir string) error {
	c := NewClient(dir)
	conn, err := c.connect()
	if conn == nil {
		return err
	}
	_ = conn.Close()
	k, err := c.call(ctx, request{Op: opWatch}, nil)
	if err != nil {
		// One of another version, which call has killed, or one that was ending as we came.
		if c.Pid() != 0 || errors.Is(err, unix.ECONNRESET) || errors.Is(err, io.EOF) {
			return nil
		}
		return err
	}
	defer k.close()
	if err := unix.Kill(c.Pid(), unix.SIGKILL); err != nil {
		return fmt.Errorf("kill the supervisor: %w", err)
	}
	_, _ = io.Copy(io.Discard, k)
	return ctx.Err()
}
