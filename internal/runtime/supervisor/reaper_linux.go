package supervisor

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/proa-project/proa/internal/runtime/osthread"
)

// reaper starts processes through an OCI runtime, inherits them when that exits, and reaps them.
type reaper struct {
	programs programs

	mu      sync.Mutex
	waiting map[int]chan exit
	// A process can end before we learn its PID, so each launch notes the strangers reaped meanwhile.
	launches map[*child]map[int]exit
}

type child struct {
	Process
	exited chan exit
}

func newReaper() (*reaper, error) {
	r := &reaper{waiting: map[int]chan exit{}, launches: map[*child]map[int]exit{}}
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, unix.SIGCHLD)
	go func() {
		for range ended {
			r.reap()
		}
	}()
	return r, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
}

func (r *reaper) reap() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		var status unix.WaitStatus
		pid, _ := unix.Wait4(-1, &status, unix.WNOHANG, nil)
		if pid <= 0 {
			return
		}
		if exited, ok := r.waiting[pid]; ok {
			exited <- exitOf(status)
			delete(r.waiting, pid)
			continue
		}
		for _, strangers := range r.launches {
			strangers[pid] = exitOf(status)
		}
	}
}

// claim returns where the exit of a process that began during c's launch arrives.
func (r *reaper) claim(c *child, p Process) chan exit {
	exited := make(chan exit, 1)
	r.mu.Lock()
	defer r.mu.Unlock()
	if end, ok := r.launches[c][p.Pid]; ok {
		exited <- end
		return exited
	}
	r.waiting[p.Pid] = exited
	if unix.Waitid(unix.P_PID, p.Pid, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) != nil {
		go r.watchStranger(p, exited)
	}
	return exited
}

// watchStranger sees the end of a process that is not our child. Mostly it is about to be: crun's
// helper, its parent, may outlive crun for a moment.
func (r *reaper) watchStranger(p Process, exited chan exit) {
	end := p.await()
	if end.lost {
		// If it is handed to us, reap reports it at once. Nothing tells us that it never will be.
		time.Sleep(time.Second)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.waiting[p.Pid] == exited {
		delete(r.waiting, p.Pid)
		exited <- end
	}
}

// launch runs the OCI runtime once, and returns the process that it left. It closes stdio.
func (r *reaper) launch(l Launch, stdio []int) (*child, error) {
	c := new(child)
	r.mu.Lock()
	r.launches[c] = map[int]exit{}
	r.mu.Unlock()
	pidFile, logFile := l.Scratch+".pid", l.Scratch+".log"
	defer func() {
		r.mu.Lock()
		delete(r.launches, c)
		r.mu.Unlock()
		_, _ = os.Remove(pidFile), os.Remove(logFile)
	}()

	argv := slices.Concat(l.Command, []string{"--log", logFile, "--log-format", "json", l.Verb, "--detach", "--pid-file", pidFile})
	if l.Console != "" {
		argv = append(argv, "--console-socket", l.Console)
	}
	pid, err := spawn(r.programs.path(argv[0]), append(argv, l.Args...), stdio, l.Enter)
	closeAll(stdio)
	if err != nil {
		return nil, fmt.Errorf("run %s: %w", argv[0], err)
	}
	if end := <-r.claim(c, Process{Pid: pid}); end != (exit{}) {
		return nil, fmt.Errorf("%s: %s", filepath.Base(argv[0]), complaint(logFile, end))
	}
	text, err := os.ReadFile(pidFile)
	if err != nil {
		return nil, err
	}
	if pid, err = strconv.Atoi(string(bytes.TrimSpace(text))); err != nil || pid <= 1 {
		return nil, errors.New(argv[0] + " did not say which process it started")
	}
	c.Process = identify(pid)
	c.exited = r.claim(c, c.Process)
	return c, nil
}

func spawn(program string, argv []string, stdio []int, entrances []string) (pid int, err error) {
	attr := &syscall.ProcAttr{Env: os.Environ()}
	for _, fd := range stdio {
		attr.Files = append(attr.Files, uintptr(fd))
	}
	if len(entrances) == 0 {
		return syscall.ForkExec(program, argv, attr)
	}
	err = osthread.Do(func() error {
		if err := osthread.Enter(entrances); err != nil {
			return err
		}
		pid, err = syscall.ForkExec(program, argv, attr)
		return err
	})
	return pid, err
}

// complaint returns the last thing that a failed runtime logged.
func complaint(logFile string, end exit) string {
	text, _ := os.ReadFile(logFile)
	message := fmt.Sprintf("failed with exit code %d", end.code)
	if end.code == 128+int32(unix.SIGKILL) {
		message = "was killed; the memory limit may be too low"
	}
	for line := range bytes.Lines(text) {
		var entry struct{ Level, Msg string }
		if json.Unmarshal(line, &entry) == nil && entry.Level != "warning" {
			message = strings.TrimSpace(entry.Msg)
		}
	}
	return message
}
