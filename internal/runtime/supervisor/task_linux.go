package supervisor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/proa-project/proa/internal/runtime/jsonfile"
)

var errNotRunning = errors.New("the container is not running")

// task is a container that has not been seen to exit.
type task struct {
	tty, stdinOnce bool
	log            *logFile
	buffers        *sync.Pool
	ready          chan struct{} // closed once the files are open, or never will be

	stdin   *os.File
	outputs map[string]*os.File
	copying sync.WaitGroup

	mu       sync.Mutex
	attached []*peer
	ended    bool
}

func (s *server) newTask(id string, spec Task) (*task, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t := s.tasks[id]; t != nil {
		return t, false
	}
	t := &task{
		tty: spec.TTY, stdinOnce: spec.StdinOnce, log: &logFile{path: spec.LogPath}, buffers: &s.buffers,
		ready: make(chan struct{}), outputs: map[string]*os.File{},
	}
	s.tasks[id] = t
	return t, true
}

// start starts a container at most once. How that went is in its Progress.
func (s *server) start(id string, spec Task) error {
	bundle := Bundle(s.dir, id)
	t, fresh := s.newTask(id, spec)
	if !fresh {
		<-t.ready
		return nil
	}
	defer close(t.ready)
	progress, err := ReadProgress(bundle)
	if progress.FinishedAt != 0 {
		s.finish(id, t, progress)
		return nil
	}
	var c *child
	progress.StartedAt = time.Now().UnixNano()
	if err == nil {
		c, err = s.run(t, bundle, spec)
	}
	if err != nil {
		progress = Progress{}
		progress.Fail(time.Now().UnixNano(), err)
		s.finish(id, t, progress)
		return nil
	}
	progress.Process = c.Process
	s.record(id, progress)
	s.follow(id, t, progress, func() exit { return <-c.exited })
	return nil
}

func (s *server) run(t *task, bundle string, spec Task) (*child, error) {
	if err := errors.Join(jsonfile.Save(filepath.Join(bundle, taskFile), spec), t.log.reopen()); err != nil {
		return nil, err
	}
	var console *Console
	if spec.TTY {
		var err error
		if console, err = ListenConsole(s.dir); err != nil {
			return nil, err
		}
		defer console.Close()
		spec.Console = console.Path()
	}
	stdio, err := t.openStreams(bundle, spec)
	if err != nil {
		closeAll(stdio)
		return nil, err
	}
	c, err := s.reaper.launch(spec.Launch, stdio)
	if err == nil && spec.TTY {
		if t.stdin, err = console.Accept(); err == nil {
			t.outputs["stdout"] = t.stdin
		}
	}
	return c, err
}

// streams returns, for each standard stream of a container, the name of its FIFO, if it has one.
func (spec Task) streams() [3]string {
	switch {
	case spec.TTY:
		return [3]string{}
	case spec.Stdin:
		return [3]string{"stdin", "stdout", "stderr"}
	}
	return [3]string{"", "stdout", "stderr"}
}

// openStreams makes the FIFOs and returns the container's ends. It holds them for reading and
// writing both, so that without a supervisor it blocks, and meets neither SIGPIPE nor an end of file.
func (t *task) openStreams(bundle string, spec Task) (stdio []int, err error) {
	for _, stream := range spec.streams() {
		path, access := os.DevNull, unix.O_RDWR
		if stream != "" {
			path = filepath.Join(bundle, stream)
			// Any user in the container may open /dev/stdout. The folder keeps others out.
			if err := errors.Join(unix.Mkfifo(path, 0o666), os.Chmod(path, 0o666), t.openFIFO(bundle, stream)); err != nil {
				return stdio, fmt.Errorf("make %s: %w", path, err)
			}
		}
		if stream == "stdin" && spec.StdinOnce {
			access = unix.O_RDONLY
		}
		fd, err := unix.Open(path, access|unix.O_CLOEXEC, 0)
		if err != nil {
			return stdio, &fs.PathError{Op: "open", Path: path, Err: err}
		}
		stdio = append(stdio, fd)
	}
	return stdio, nil
}

func (t *task) openFIFO(bundle, stream string) error {
	file, err := os.OpenFile(filepath.Join(bundle, stream), os.O_RDWR|unix.O_NONBLOCK, 0)
	switch {
	case err != nil:
		return err
	case stream == "stdin":
		t.stdin = file
	default:
		t.outputs[stream] = file
	}
	return nil
}

// adopt takes over a container that an earlier supervisor started.
func (s *server) adopt(id string) {
	bundle := Bundle(s.dir, id)
	var spec Task
	progress, _ := ReadProgress(bundle)
	if progress.FinishedAt != 0 || jsonfile.Load(filepath.Join(bundle, taskFile), &spec) != nil {
		return
	}
	t, _ := s.newTask(id, spec)
	err := t.log.reopen()
	for _, stream := range spec.streams() {
		if stream != "" {
			err = errors.Join(err, t.openFIFO(bundle, stream))
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "supervisor:", err)
	}
	close(t.ready)
	s.follow(id, t, progress, progress.Process.await)
}

// follow copies a container's output until it exits, and then records that.
func (s *server) follow(id string, t *task, progress Progress, await func() exit) {
	for stream, file := range t.outputs {
		t.copying.Go(func() { t.copy(stream, file) })
	}
	go func() {
		end := await()
		progress.FinishedAt, progress.ExitCode = time.Now().UnixNano(), end.code
		if end.lost {
			progress.Lose(progress.FinishedAt, "The container ended while its supervisor was down, and its exit code was lost")
		}
		s.finish(id, t, progress)
	}()
}

func (s *server) finish(id string, t *task, progress Progress) {
	for _, file := range t.outputs {
		_ = file.SetReadDeadline(time.Now()) // tells copy to take what is left
	}
	t.copying.Wait()
	for _, file := range t.outputs {
		_ = file.Close()
	}
	_ = t.stdin.Close()
	t.log.close()
	s.record(id, progress)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ended = true
	for _, p := range t.attached {
		_ = p.CloseWrite()
	}
}

const chunkSize = 32 << 10

type chunk struct {
	read      [chunkSize]byte
	formatted []byte
}

// copy moves one stream to the log and to those attached. It holds no buffer while it waits.
func (t *task) copy(stream string, file *os.File) {
	raw, err := file.SyscallConn()
	if err != nil {
		return
	}
	lines := lineWriter{stream: stream, terminal: t.tty}
	var n int
	step := func(fd uintptr) (done bool) {
		c, ok := t.buffers.Get().(*chunk)
		if !ok {
			c = new(chunk)
		}
		defer t.buffers.Put(c)
		if n, err = unix.Read(int(fd), c.read[:]); n > 0 {
			c.formatted = lines.format(c.formatted[:0], c.read[:n], time.Now())
			t.log.write(c.formatted)
			t.broadcast(frame{Stream: stream, Data: c.read[:n]})
		}
		return !errors.Is(err, unix.EAGAIN)
	}
	for raw.Read(step) == nil && (n > 0 || errors.Is(err, unix.EINTR)) {
	}
	// The bound is the most that a pipe holds: a process that was left behind may still be writing.
	for left := 1 << 20; left > 0; left -= n {
		if raw.Control(func(fd uintptr) { step(fd) }) != nil || n <= 0 {
			break
		}
	}
	t.log.write(lines.flush(nil, time.Now()))
}

func (t *task) broadcast(f frame) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.attached {
		send(p, f)
	}
}

// attach serves one client until it hangs up.
func (t *task) attach(p *peer) error {
	<-t.ready
	t.mu.Lock()
	if t.ended {
		t.mu.Unlock()
		return errNotRunning
	}
	t.attached = append(t.attached, p)
	send(p, newReply())
	t.mu.Unlock()
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.attached = slices.DeleteFunc(t.attached, func(other *peer) bool { return other == p })
	}()
	for {
		var f frame
		switch {
		case p.in.Decode(&f) != nil:
			return nil
		case f.EOF && t.stdinOnce && !t.tty:
			_ = t.stdin.Close()
		case f.EOF:
			return nil
		case f.Width != 0:
			Resize(t.stdin, f.Width, f.Height)
		default:
			_, _ = t.stdin.Write(f.Data) // input for a closed stream has nowhere to go
		}
	}
}
