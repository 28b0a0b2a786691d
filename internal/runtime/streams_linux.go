package runtime

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	remote "k8s.io/cri-client/pkg"
	"k8s.io/cri-streaming/pkg/streaming"
	"k8s.io/cri-streaming/pkg/streaming/remotecommand"
	utilexec "k8s.io/utils/exec"

	"github.com/proa-project/proa/internal/runtime/jsonfile"
	"github.com/proa-project/proa/internal/runtime/supervisor"
)

// linger is how long output is awaited from what a command left running.
const linger = 500 * time.Millisecond

type streams struct{ *Runtime }

// Streams returns exec, attach and port-forward on the caller's streams, with no server between.
func (r *Runtime) Streams() streaming.Runtime { return streams{r} }

// Exec returns a utilexec.CodeExitError if the command fails. Ending ctx kills it.
func (s streams) Exec(ctx context.Context, id string, command []string, in io.Reader, out, errOut io.WriteCloser, tty bool, resize <-chan remotecommand.TerminalSize) error {
	return s.exec(ctx, id, command, in, out, errOut, tty, resize)
}

func (r *Runtime) exec(ctx context.Context, id string, command []string, in io.Reader, out, errOut io.Writer, tty bool, resize <-chan remotecommand.TerminalSize) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	launch, err := r.execLaunch(id, command, tty)
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(launch.Scratch) }()
	var console *supervisor.Console
	if tty {
		if console, err = supervisor.ListenConsole(r.run); err != nil {
			return err
		}
		defer console.Close()
		launch.Console = console.Path()
	}
	ours, theirs, err := pipes([3]bool{in != nil && !tty, out != nil && !tty, errOut != nil && !tty})
	defer func() {
		for _, file := range ours {
			_ = file.Close()
		}
	}()
	if err != nil {
		return err
	}
	wait, err := r.supervisor.Exec(ctx, launch, theirs)
	if err != nil {
		return fmt.Errorf("OCI runtime exec failed: %w", err)
	}
	if tty {
		terminal, err := console.Accept()
		if err != nil {
			return err
		}
		ours[0], ours[1] = terminal, terminal
		go forwardSizes(ctx, resize, func(width, height uint16) { supervisor.Resize(terminal, width, height) })
	}
	if stdin := ours[0]; in != nil {
		go func() {
			if _, _ = io.Copy(stdin, in); !tty {
				_ = stdin.Close()
			}
		}()
	}
	var copying sync.WaitGroup
	var ended atomic.Bool
	for i, to := range []io.Writer{out, errOut} {
		if from := ours[i+1]; from != nil {
			copying.Go(func() {
				if _, err := io.Copy(orDiscard(to), lingering{from, &ended}); err != nil {
					cancel() // nobody listens any more
				}
			})
		}
	}
	code, err := wait()
	ended.Store(true)
	for _, from := range ours[1:] {
		_ = from.SetReadDeadline(time.Now().Add(linger))
	}
	copying.Wait()
	if err == nil && code != 0 {
		return utilexec.CodeExitError{Err: fmt.Errorf("command '%s' exited with %d", strings.Join(command, " "), code), Code: int(code)}
	}
	return err
}

// execLaunch describes a process like the container's own. The caller removes the file at Scratch.
func (r *Runtime) execLaunch(id string, command []string, tty bool) (supervisor.Launch, error) {
	c, err := r.running(id)
	if err != nil {
		return supervisor.Launch{}, err
	}
	if len(command) == 0 || c.handler == nil {
		return supervisor.Launch{}, errors.New("no command specified, or the pod's runtime handler is no longer configured")
	}
	var spec struct{ Process specs.Process }
	if err := jsonfile.Load(filepath.Join(r.bundle(c.id), specFile), &spec); err != nil {
		return supervisor.Launch{}, err
	}
	process, scratch := spec.Process, "exec-"+newID()[:16]
	process.Args, process.Terminal = command, tty
	if tty && !slices.ContainsFunc(process.Env, func(entry string) bool { return strings.HasPrefix(entry, "TERM=") }) {
		process.Env = append(process.Env, "TERM=xterm")
	}
	launch := r.newLaunch(c.id, c.sandbox.CgroupParent, c.handler, scratch, "exec", "--process", filepath.Join(r.bundle(c.id), scratch))
	return launch, jsonfile.Save(launch.Scratch, process)
}

// pipes returns both ends of the wanted standard streams. The others lead to /dev/null.
func pipes(wanted [3]bool) (ours [3]*os.File, theirs [3]int, err error) {
	for i := range wanted {
		var ends [2]int
		if !wanted[i] {
			theirs[i], err = unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
		} else if err = unix.Pipe2(ends[:], unix.O_CLOEXEC); err == nil {
			side := min(i, 1)
			theirs[i] = ends[side]
			_ = unix.Fchmod(ends[side], 0o666) // any user may open /dev/stdout
			_ = unix.SetNonblock(ends[1-side], true)
			ours[i] = os.NewFile(uintptr(ends[1-side]), "pipe")
		}
		if err != nil {
			for _, fd := range theirs[:i] {
				_ = unix.Close(fd)
			}
			return ours, theirs, fmt.Errorf("make a pipe: %w", err)
		}
	}
	return ours, theirs, nil
}

// lingering reads a command's output. Once that has ended, silence counts as the end.
type lingering struct {
	file  *os.File
	ended *atomic.Bool
}

func (l lingering) Read(p []byte) (int, error) {
	if l.ended.Load() {
		_ = l.file.SetReadDeadline(time.Now().Add(linger))
	}
	n, err := l.file.Read(p)
	if err != nil { // a terminal ends with EIO
		err = io.EOF
	}
	return n, err
}

func orDiscard(w io.Writer) io.Writer {
	if w == nil {
		return io.Discard
	}
	return w
}

func forwardSizes(ctx context.Context, sizes <-chan remotecommand.TerminalSize, resize func(width, height uint16)) {
	for {
		select {
		case size, ok := <-sizes:
			if !ok {
				return
			}
			resize(size.Width, size.Height)
		case <-ctx.Done():
			return
		}
	}
}

// cappedBuffer drops what would not fit in a CRI message.
type cappedBuffer struct{ kept bytes.Buffer }

func (b *cappedBuffer) Write(p []byte) (int, error) {
	const limit = 8<<20 - 1024
	b.kept.Write(p[:min(len(p), limit-b.kept.Len())])
	return len(p), nil
}

// ExecSync returns a utilexec.CodeExitError if the command fails, and an error that wraps
// context.DeadlineExceeded if it is killed for outlasting a timeout other than 0.
func (r *Runtime) ExecSync(ctx context.Context, id string, command []string, timeout time.Duration) (stdout, stderr []byte, err error) {
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	var out, errOut cappedBuffer
	err = r.exec(ctx, id, command, nil, &out, &errOut, false, nil)
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("%w: %q timed out after %s: %w", remote.ErrCommandTimedOut, strings.Join(command, " "), timeout, err)
	}
	return out.kept.Bytes(), errOut.kept.Bytes(), err
}

func (s streams) Attach(ctx context.Context, id string, in io.Reader, out, errOut io.WriteCloser, _ bool, resize <-chan remotecommand.TerminalSize) error {
	c, err := s.running(id)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	attachment, err := s.supervisor.Attach(ctx, c.id)
	if err != nil {
		return err
	}
	go forwardSizes(ctx, resize, attachment.Resize)
	if in != nil && c.Stdin {
		go func() {
			_, _ = io.Copy(attachment, in)
			_ = attachment.Close()
		}()
	}
	return attachment.Copy(orDiscard(out), orDiscard(errOut))
}

func (s streams) PortForward(ctx context.Context, id string, port int32, stream io.ReadWriteCloser) error {
	pod, err := s.sandbox(id)
	if err != nil {
		return err
	}
	var conn net.Conn
	err = pod.inside(func() (failures error) {
		for _, loopback := range []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()} {
			// With one literal address the socket is made on this thread.
			if conn, err = new(net.Dialer).DialContext(ctx, "tcp", netip.AddrPortFrom(loopback, uint16(port)).String()); err == nil {
				return nil
			}
			failures = errors.Join(failures, err)
		}
		return failures
	})
	if err != nil {
		return fmt.Errorf("failed to connect to localhost:%d inside the pod: %w", port, err)
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	go func() {
		if _, err := io.Copy(conn, stream); err != nil {
			_ = conn.Close()
		} else {
			_ = conn.(*net.TCPConn).CloseWrite()
		}
	}()
	if _, err = io.Copy(stream, conn); errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}
