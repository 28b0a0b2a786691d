package sandbox

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/proa-project/proa/internal/runtime"
	"github.com/proa-project/proa/internal/runtime/cgroup"
	"github.com/proa-project/proa/internal/runtime/image"
)

const (
	dataDir    = "/var/lib/proa"
	kubeconfig = dataDir + "/admin.conf"
	logFile    = "/var/log/proa.log"
)

// node is the first process of one node's namespaces. With its exit, the kernel ends the rest.
type node struct {
	plan
	program string
	command atomic.Pointer[os.Process]

	mu      sync.Mutex
	waiting map[int]chan int
}

func runNode(p plan, parent *os.File) (int, error) {
	program, err := os.Executable()
	if err != nil {
		return 0, err
	}
	n := &node{plan: p, program: program, waiting: map[int]chan int{}}
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGHUP)
	go func() {
		for s := range signals {
			if n.command.Load() == nil && n.Number == 1 {
				os.Exit(128 + int(s.(unix.Signal)))
			}
		}
	}()
	go n.reap()
	if err := n.isolateFiles(); err != nil {
		return 0, err
	}
	if n.Number == 1 {
		go n.obey(parent)
		if err := publish(n.Publish); err != nil {
			return 0, err
		}
		return n.lead()
	}
	token, err := io.ReadAll(parent)
	if err := errors.Join(err, raiseLinks(n.Number)); err != nil {
		return 0, err
	}
	exited, err := n.startProa("join", "https://"+address(1).String()+":6443", "--token", strings.TrimSpace(string(token)))
	if err != nil {
		return 0, err
	}
	fmt.Println("ready")
	return n.mourn(exited), nil
}

// obey passes on the caller's signals, and ends with the caller.
func (n *node) obey(parent *os.File) {
	for number := make([]byte, 1); ; {
		if _, err := parent.Read(number); err != nil {
			os.Exit(failed)
		}
		command := n.command.Load()
		if command == nil {
			os.Exit(128 + int(number[0]))
		}
		_ = command.Signal(unix.Signal(number[0]))
	}
}

// reap collects orphans too, so nothing else in this process may wait for a child.
func (n *node) reap() {
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, unix.SIGCHLD)
	for ; ; <-ended {
		n.mu.Lock()
		for {
			var status unix.WaitStatus
			pid, _ := unix.Wait4(-1, &status, unix.WNOHANG, nil)
			if pid <= 0 {
				break
			}
			if exited := n.waiting[pid]; exited != nil {
				exited <- exitCode(status)
				delete(n.waiting, pid)
			}
		}
		n.mu.Unlock()
	}
}

// start returns where the exit code of cmd arrives.
func (n *node) start(cmd *exec.Cmd) (<-chan int, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	n.waiting[cmd.Process.Pid] = make(chan int, 1)
	return n.waiting[cmd.Process.Pid], nil
}

func (n *node) lead() (int, error) {
	lan, err := newNetwork()
	if err != nil {
		return 0, err
	}
	if err := errors.Join(lan.plug(1, os.Getpid()), raiseLinks(1)); err != nil {
		return 0, err
	}
	defer lan.close()
	if err := n.importImages(); err != nil {
		return 0, err
	}
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool { // no proxy can be reached from here
		name, _, _ := strings.Cut(strings.ToLower(entry), "=")
		return slices.Contains([]string{"http_proxy", "https_proxy", "all_proxy"}, name)
	})
	if n.Nodes > 0 {
		if err := n.startCluster(lan); err != nil {
			return 0, err
		}
	}
	// The kubectl that was built with us stands in if the user has none.
	path := os.Getenv("PATH") + ":" + filepath.Dir(n.program)
	if err := os.Setenv("PATH", path); err != nil {
		return 0, err
	}
	cmd := exec.Command(n.Command[0], n.Command[1:]...)
	cmd.Env = append(env, "PATH="+path, "KUBECONFIG="+kubeconfig, n.relaySetting())
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	exited, err := n.start(cmd)
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, os.ErrNotExist) {
		return 127, err
	}
	if err != nil {
		return 126, err
	}
	n.command.Store(cmd.Process)
	return <-exited, nil
}

func (n *node) relaySetting() string {
	if n.Offline {
		return image.RelayVariable + "="
	}
	return image.RelayVariable + "=" + n.relaySocket()
}

func (n *node) importImages() error {
	for _, archive := range n.Images {
		file, err := os.Open(archive)
		if err != nil {
			return err
		}
		if n.Nodes > 1 { // it may be a pipe
			if file, err = n.spool(file); err != nil {
				return err
			}
		}
		for number := 1; number <= max(n.Nodes, 1); number++ {
			// The store stays open, as closing it would wait for the disk.
			store, err := runtime.OpenImages(n.private(number, dataDir), image.Options{})
			if err == nil {
				_, _ = file.Seek(0, io.SeekStart)
				_, err = store.Import(context.Background(), file)
			}
			if err != nil {
				return fmt.Errorf("import %s: %w", archive, err)
			}
		}
		_ = file.Close()
	}
	return nil
}

func (n *node) spool(from *os.File) (*os.File, error) {
	file, err := os.CreateTemp(n.stateDir(), "archive")
	if err != nil {
		return nil, err
	}
	_, err = io.Copy(file, from)
	return file, errors.Join(err, from.Close(), os.Remove(file.Name()))
}

func (n *node) startCluster(lan *network) error {
	// The others start first, lest they copy the mounts of this node's pods.
	var others []helper
	var outputs []*os.File
	for number := 2; number <= n.Nodes; number++ {
		p := n.plan
		output, theirs, err := os.Pipe()
		if err != nil {
			return err
		}
		p.Number = number
		if p.Nest, err = cgroup.PlanNest(hostname(number)); err != nil {
			return err
		}
		other, err := startHelper(nodeRole, p, func(cmd *exec.Cmd) error {
			cmd.Stdout = theirs
			return p.startInNamespaces(cmd)
		})
		if err := errors.Join(err, theirs.Close()); err != nil {
			return err
		}
		if err := lan.plug(number, other.Process.Pid); err != nil {
			return err
		}
		others, outputs = append(others, other), append(outputs, output)
	}
	exited, err := n.startProa(append([]string{"up", "--kubeconfig", kubeconfig}, n.UpFlags...)...)
	if err != nil {
		return err
	}
	go n.mourn(exited)
	if len(others) == 0 {
		return nil
	}
	token, err := n.token()
	if err != nil {
		return err
	}
	for _, other := range others {
		_, err := other.pipe.Write(token)
		if err := errors.Join(err, other.pipe.Close()); err != nil {
			return err
		}
	}
	for i, output := range outputs {
		if !awaitReady(output) {
			return fmt.Errorf("%s did not start", hostname(i+2))
		}
	}
	return nil
}

// token returns one with which the other nodes can join.
func (n *node) token() ([]byte, error) {
	output, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _ = output.Close() }()
	cmd := exec.Command(n.program, "token", "--data-dir", dataDir)
	cmd.Stdout, cmd.Stderr = theirs, os.Stderr
	_, err = n.start(cmd)
	if err := errors.Join(err, theirs.Close()); err != nil {
		return nil, err
	}
	return io.ReadAll(output)
}

// startProa returns once the node is ready.
func (n *node) startProa(args ...string) (<-chan int, error) {
	cmd := exec.Command(n.program, slices.Concat(args, []string{"--data-dir", dataDir}, n.NodeFlags)...)
	cmd.Env, cmd.SysProcAttr = append(os.Environ(), n.relaySetting()), &syscall.SysProcAttr{Setsid: true}
	cmd.Stdin, cmd.Stderr = os.Stdin, os.Stderr // for "-f -"
	if !n.Verbose {
		log, err := os.Create(logFile)
		if err != nil {
			return nil, err
		}
		defer func() { _ = log.Close() }()
		cmd.Stderr = log
	}
	output, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	cmd.Stdout = theirs
	exited, err := n.start(cmd)
	if err := errors.Join(err, theirs.Close()); err != nil {
		return nil, err
	}
	if !awaitReady(output) {
		return nil, fmt.Errorf("proa %s failed on %s%s", args[0], hostname(n.Number), logTail())
	}
	return exited, nil
}

// awaitReady discards whatever follows.
func awaitReady(output *os.File) bool {
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if strings.HasPrefix(lines.Text(), "ready") {
			go func() { _, _ = io.Copy(io.Discard, output) }()
			return true
		}
	}
	return false
}

// mourn says so if proa ends before the command does.
func (n *node) mourn(exited <-chan int) int {
	code := <-exited
	fmt.Fprintf(os.Stderr, "proa sandbox: proa ended on %s with exit code %d%s\n", hostname(n.Number), code, logTail())
	return code
}

func logTail() string {
	const most = 8 << 10
	text, _ := os.ReadFile(logFile)
	return strings.TrimRight(":\n"+string(text[max(len(text)-most, 0):]), ":\n")
}
