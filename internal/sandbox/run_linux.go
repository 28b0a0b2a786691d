package sandbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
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
	"github.com/proa-project/proa/internal/runtime/mounts"
)

// The hidden subcommands. Each takes a plan, and has a pipe from its parent as descriptor 3.
const (
	janitorRole = "sandbox-janitor"
	nodeRole    = "sandbox-node"
)

// failed is the exit code of a sandbox that could not run its command, as with env(1).
const failed = 125

type plan struct {
	Options
	Dir    string
	Nest   cgroup.Nest
	Number int // of the node
}

func (p plan) relaySocket() string { return filepath.Join(p.Dir, "relay") }

// The hidden subcommands run from here so that any program, such as a test, can call Run.
func init() {
	if len(os.Args) != 3 || os.Args[1] != janitorRole && os.Args[1] != nodeRole {
		return
	}
	var p plan
	code, err := 0, json.Unmarshal([]byte(os.Args[2]), &p)
	syscall.CloseOnExec(3)
	switch parent := os.NewFile(3, "parent"); {
	case err != nil:
	case os.Args[1] == janitorRole:
		_, _ = io.Copy(io.Discard, parent)
		err = errors.Join(p.Nest.Destroy(context.Background()), mounts.RemoveAll(p.Dir))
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

// Run runs the command on this process's standard streams, and returns its exit code.
func Run(options Options) (code int, err error) {
	if os.Geteuid() != 0 {
		return 0, errors.New("a sandbox needs root; run this with sudo")
	}
	if options.Nodes < 0 || options.Nodes > MaxNodes {
		return 0, fmt.Errorf("a sandbox has 0 to %d nodes, not %d", MaxNodes, options.Nodes)
	}
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGHUP)
	defer func() { signal.Stop(signals); close(signals) }()

	name := "proa-sandbox-" + strings.ToLower(rand.Text()[:10])
	p := plan{Options: options, Number: 1}
	p.Dir = filepath.Join(scratchDir(), name)
	if p.Nest, err = cgroup.PlanNest(name); err != nil {
		return 0, err
	}
	janitor, err := startHelper(janitorRole, p, func(cmd *exec.Cmd) error {
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // out of reach of what kills our group
		return cmd.Start()
	})
	if err != nil {
		return 0, err
	}
	defer func() {
		if failure := errors.Join(janitor.pipe.Close(), janitor.Wait()); failure != nil && err == nil {
			err = fmt.Errorf("remove the sandbox: %w", failure)
		}
	}()
	if err := os.Mkdir(p.Dir, 0o700); err != nil {
		return 0, err
	}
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
	first, err := startHelper(nodeRole, p, func(cmd *exec.Cmd) error {
		cmd.ExtraFiles = append(cmd.ExtraFiles, published...)
		cmd.Stdin, cmd.Stdout = os.Stdin, os.Stdout
		return p.startInNamespaces(cmd)
	})
	if err != nil {
		return 0, err
	}
	defer func() { _ = first.pipe.Close() }()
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
