package sandbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/proa-project/proa/internal/runtime/cgroup"
	"github.com/proa-project/proa/internal/runtime/image"
)

// The hidden subcommands. Each takes a plan, and has a pipe from its parent as descriptor 3.
const (
	janitorRole = "sandbox-janitor"
	keeperRole  = "sandbox-keeper"
	nodeRole    = "sandbox-node"
)

// failed is the exit code of a sandbox that could not run its command, as with env(1).
const failed = 125

type plan struct {
	Options
	Name, Server string // of a named sandbox
	Caller       *caller
	Cache        string
	Dir          string
	Nest         cgroup.Nest
	Number       int // of the node
}

func (p plan) relaySocket() string { return filepath.Join(p.Dir, "relay") }

// The hidden subcommands run from here so that any program, such as a test, can call Run.
func init() {
	if len(os.Args) != 3 || os.Args[1] != janitorRole && os.Args[1] != keeperRole && os.Args[1] != nodeRole {
		return
	}
	var p plan
	code, err := 0, json.Unmarshal([]byte(os.Args[2]), &p)
	syscall.CloseOnExec(3)
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE) // a named sandbox outlives whoever reads its streams
	switch parent := os.NewFile(3, "parent"); {
	case err != nil:
	case os.Args[1] == janitorRole:
		_, _ = io.Copy(io.Discard, parent)
		err = errors.Join(p.Nest.Destroy(context.Background()), p.removeFiles())
		if p.Cache != "" {
			_ = trimCache(p.Cache, cacheLimit) // or else the next sandbox will
		}
	case os.Args[1] == keeperRole:
		code, err = keep(p, parent)
	default:
		code, err = runNode(p, parent)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "proa sandbox:", err)
		code = cmp.Or(code, failed)
	}
	os.Exit(code)
}

// helper is a hidden subcommand, and the pipe to it.
type helper struct {
	*exec.Cmd
	pipe *os.File
}

func startHelper(role string, p plan, start func(*exec.Cmd) error) (helper, error) {
	argument, err := json.Marshal(p)
	if err != nil {
		return helper{}, err
	}
	theirs, ours, err := os.Pipe()
	if err != nil {
		return helper{}, err
	}
	defer func() { _ = theirs.Close() }()
	cmd := &exec.Cmd{Path: "/proc/self/exe", Args: []string{os.Args[0], role, string(argument)}, Stderr: os.Stderr, ExtraFiles: []*os.File{theirs}}
	if err := start(cmd); err != nil {
		return helper{}, errors.Join(err, ours.Close())
	}
	return helper{cmd, ours}, nil
}

func (p plan) startInNamespaces(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC}
	if err := p.Nest.Start(cmd); err != nil {
		return fmt.Errorf("make the sandbox's namespaces: %w; in a container, that needs --privileged", err)
	}
	return nil
}

func needRoot() error {
	if os.Geteuid() != 0 {
		return errors.New("a sandbox needs root; run this with sudo")
	}
	return nil
}

// Run runs the command on this process's standard streams, and returns its exit code.
func Run(options Options) (code int, err error) {
	if err := errors.Join(needRoot(), options.check()); err != nil {
		return 0, err
	}
	p := plan{Options: options, Number: 1}
	if options.AsCaller {
		p.Caller = sudoCaller()
	}
	return p.run()
}

// makeDir returns the folder of a sandbox, new and locked.
func (p plan) makeDir() (*os.File, error) {
	if stale, _ := p.claim(); stale != nil && p.Name != "" { // left by a reboot
		if err := errors.Join(p.removeFiles(), stale.Close()); err != nil {
			return nil, err
		}
	}
	err := os.Mkdir(p.Dir, 0o700)
	if errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("there is already a sandbox named %s", p.Name)
	}
	if err != nil {
		return nil, err
	}
	dir, err := os.Open(p.Dir)
	if err != nil {
		return nil, err
	}
	return dir, unix.Flock(int(dir.Fd()), unix.LOCK_EX)
}

func (p plan) run() (code int, err error) {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGHUP)
	defer func() { signal.Stop(signals); close(signals) }()

	name := "proa-sandbox-" + strings.ToLower(rand.Text()[:10])
	if p.Dir, err = filepath.Abs(cmp.Or(p.Dir, filepath.Join(scratchDir(), name))); err != nil {
		return 0, err
	}
	if p.Nest, err = cgroup.PlanNest(name); err != nil {
		return 0, err
	}
	releaseCache := func() {}
	if !p.InMemory {
		p.Cache, releaseCache = useCache()
	}
	defer releaseCache()
	lock, err := p.makeDir()
	if err != nil {
		return 0, err
	}
	defer func() { _ = lock.Close() }()
	janitor, err := startHelper(janitorRole, p, func(cmd *exec.Cmd) error {
		cmd.Dir, cmd.ExtraFiles = "/", append(cmd.ExtraFiles, lock)
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // out of reach of what kills our group
		return cmd.Start()
	})
	if err != nil {
		return 0, errors.Join(err, os.Remove(p.Dir))
	}
	defer func() {
		releaseCache()
		if failure := errors.Join(janitor.pipe.Close(), janitor.Wait()); failure != nil && err == nil {
			err = fmt.Errorf("remove the sandbox: %w", failure)
		}
	}()
	if !p.Offline {
		listener, err := net.ListenUnix("unixpacket", &net.UnixAddr{Name: p.relaySocket()})
		if err != nil {
			return 0, fmt.Errorf("%w; try a shorter TMPDIR", err)
		}
		defer func() { _ = listener.Close() }()
		go image.Relay(context.Background(), listener)
	}
	published, err := listenOutside(p.Publish)
	defer func() {
		for _, file := range published {
			_ = file.Close()
		}
	}()
	if err != nil {
		return 0, err
	}
	if p.Name != "" {
		p.Server = fmt.Sprint("https://127.0.0.1:", p.Publish[len(p.Publish)-1].Outside)
	}
	first, err := startHelper(nodeRole, p, func(cmd *exec.Cmd) error {
		cmd.ExtraFiles = append(cmd.ExtraFiles, published...)
		cmd.Stdin, cmd.Stdout = os.Stdin, os.Stdout
		return p.startInNamespaces(cmd)
	})
	if err != nil {
		return 0, err
	}
	defer func() { _ = first.pipe.Close() }()
	_ = json.NewEncoder(first.pipe).Encode(cmp.Or(p.Caller, &caller{}).Own) // if it has failed, Wait says so
	go func() {
		for s := range signals {
			if s != unix.SIGINT && s != unix.SIGQUIT || !inForeground() { // a terminal tells the command itself
				_, _ = first.pipe.Write([]byte{byte(s.(unix.Signal))})
			}
		}
	}()
	if err := first.Wait(); first.ProcessState == nil {
		return 0, err
	}
	return exitCode(unix.WaitStatus(first.ProcessState.Sys().(syscall.WaitStatus))), nil
}

func inForeground() bool {
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer func() { _ = terminal.Close() }()
	group, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	return err == nil && group == unix.Getpgrp()
}

func exitCode(status unix.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}
