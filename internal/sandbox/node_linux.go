package sandbox

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/proa-project/proa/internal/runtime/cgroup"
)

const (
	dataDir    = "/var/lib/proa"
	kubeconfig = dataDir + "/admin.conf"
	logFile    = "/var/log/proa.log"
)

// node is the first process of one node's namespaces. With its exit, the kernel ends the rest.
type node struct {
	plan
	program   string
	callerEnv []string
	command   atomic.Pointer[os.Process]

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
		// The caller's environment may hold secrets, which a plan would show to every user.
		orders := bufio.NewReader(parent)
		line, err := orders.ReadBytes('\n')
		if err := errors.Join(err, json.Unmarshal(line, &n.callerEnv)); err != nil {
			return 0, err
		}
		go n.obey(orders)
		if err := publish(n.Publish); err != nil {
			return 0, err
		}
		return n.lead()
	}
	token, err := io.ReadAll(parent)
	if err := errors.Join(err, raiseLinks(n.Number)); err != nil {
		return 0, err
	}
	// The nodes share their settings, so a name in those can only be the first's.
	exited, err := n.startProa("join", "https://"+address(1).String()+":6443", "--token", strings.TrimSpace(string(token)), "--node-name", hostname(n.Number))
	if err != nil {
		return 0, err
	}
	fmt.Println("ready")
	return n.mourn(exited), nil
}

// obey passes on the caller's signals, and ends with the caller.
func (n *node) obey(parent io.Reader) {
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
	if n.Name != "" {
		if err := n.serveControl(n.controlSocket()); err != nil {
			return 0, err
		}
	}
	err = n.importArchives()
	if err == nil && n.Nodes > 0 {
		err = n.startCluster(lan)
	}
	if err == nil && n.Wait > 0 {
		err = n.awaitWorkloads()
	}
	switch {
	case err != nil:
		return 0, err
	case n.Name != "":
		return 0, n.stay()
	}
	return n.runCommand()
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
	cmd.Env, cmd.SysProcAttr = append(os.Environ(), n.nodeEnv()...), &syscall.SysProcAttr{Setsid: true}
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
