package supervisor

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/proa-project/proa/internal/runtime/jsonfile"
)

const (
	command = "supervisor"
	// PodInit is the hidden subcommand that holds a pod's namespaces and reaps its orphans.
	PodInit = "pod-init"
)

// The hidden subcommands run from here, and not from main, because Go initialises this package long
// before the Kubernetes libraries, whose initialisers would cost each process 8 MB and 20 ms.
func init() {
	switch {
	case len(os.Args) == 3 && os.Args[1] == command:
		fmt.Fprintln(os.Stderr, "supervisor:", serve(os.Args[2]))
		os.Exit(1)
	case len(os.Args) == 2 && os.Args[1] == PodInit:
		signal.Ignore(unix.SIGCHLD) // the kernel then reaps
		stop := make(chan os.Signal, 1)
		signal.Notify(stop, unix.SIGTERM, unix.SIGINT)
		<-stop
		os.Exit(0)
	}
}

type server struct {
	dir     string
	reaper  *reaper
	buffers sync.Pool

	mu       sync.Mutex
	tasks    map[string]*task
	watchers map[*peer]bool
}

// serve answers on the listener that it inherited as descriptor 3. It returns only if that fails.
func serve(dir string) error {
	debug.SetGCPercent(25)
	_ = os.WriteFile("/proc/self/comm", []byte("proa-supervisor"), 0)
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("-999"), 0) // needs CAP_SYS_RESOURCE
	inherited := os.NewFile(3, "listener")
	listener, err := net.FileListener(inherited)
	if err := errors.Join(err, inherited.Close()); err != nil {
		return err
	}
	s := &server{dir: dir, tasks: map[string]*task{}, watchers: map[*peer]bool{}}
	if s.reaper, err = newReaper(); err != nil {
		return err
	}
	bundles, err := os.ReadDir(Bundle(dir, ""))
	if err != nil {
		return err
	}
	for _, bundle := range bundles {
		s.adopt(bundle.Name())
	}
	for {
		conn, err := listener.Accept()
		if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) {
			time.Sleep(100 * time.Millisecond) // nothing announces that a descriptor is free
			continue
		}
		if err != nil {
			return err
		}
		go s.answer(conn.(*net.UnixConn))
	}
}

// peer is one end of a connection.
type peer struct {
	*net.UnixConn
	in *json.Decoder
}

func newPeer(conn *net.UnixConn) *peer { return &peer{conn, json.NewDecoder(conn)} }

// send writes a message whole. A client that stops reading is dropped, so it cannot stall a container.
func send[T any](p *peer, message T) {
	_ = p.SetWriteDeadline(time.Now().Add(30 * time.Second))
	if json.NewEncoder(p).Encode(message) != nil {
		_ = p.Close()
	}
}

// awaitHangup returns once the other end has closed.
func (p *peer) awaitHangup() { _ = p.in.Decode(new(frame)) }

func (s *server) answer(conn *net.UnixConn) {
	defer func() { _ = conn.Close() }()
	p, last := newPeer(conn), newReply()
	theirs, fds, err := receive(conn)
	var req request
	if err != nil || p.in.Decode(&req) != nil || theirs != version {
		closeAll(fds)
		last.Error = "the supervisor speaks another version of the protocol"
		send(p, last)
		return
	}
	switch req.Op {
	case opWatch:
		s.watch(p)
		return
	case opStart:
		err = s.start(req.ID, *req.Task)
	case opExec:
		last.Code, err = s.exec(p, *req.Launch, fds)
	case opAttach, opReopen:
		s.mu.Lock()
		t := s.tasks[req.ID]
		s.mu.Unlock()
		switch {
		case t == nil:
			err = errNotRunning
		case req.Op == opReopen:
			err = t.log.reopen()
		default:
			if err = t.attach(p); err == nil {
				return
			}
		}
	default:
		err = fmt.Errorf("unknown operation %q", req.Op)
	}
	if err != nil {
		last.Error = err.Error()
	}
	send(p, last)
}

func (s *server) watch(p *peer) {
	s.mu.Lock()
	s.watchers[p] = true
	send(p, newReply())
	s.mu.Unlock()
	p.awaitHangup()
	s.mu.Lock()
	delete(s.watchers, p)
	s.mu.Unlock()
}

// record saves a container's progress and tells the watchers.
func (s *server) record(id string, progress Progress) {
	if err := jsonfile.Save(filepath.Join(Bundle(s.dir, id), progressFile), progress); err != nil {
		fmt.Fprintln(os.Stderr, "supervisor:", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if progress.FinishedAt != 0 {
		delete(s.tasks, id)
	}
	for p := range s.watchers {
		send(p, reply{ID: id})
	}
}

func (s *server) exec(p *peer, launch Launch, stdio []int) (int32, error) {
	child, err := s.reaper.launch(launch, stdio)
	if err != nil {
		return 0, err
	}
	send(p, newReply())
	hungUp := make(chan struct{})
	go func() { p.awaitHangup(); close(hungUp) }()
	var end exit
	select {
	case end = <-child.exited:
	case <-hungUp:
		if child.Signal(unix.SIGKILL) == nil {
			_ = unix.Kill(-child.Pid, unix.SIGKILL) // it leads a session of its own
		}
		end = <-child.exited
	}
	if end.lost {
		return 0, errors.New("the command ended, but its exit code was lost")
	}
	return end.code, nil
}
