package sandbox

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/proa-project/proa/internal/runtime/image"
)

// commandDir holds what the command needs, which may not be root.
const commandDir = "/run/proa-sandbox"

// unhealthy is the exit code of "proa why" and "proa status" when something is amiss.
const unhealthy = 3

// runCommand returns the command's exit code.
func (n *node) runCommand() (int, error) {
	env, err := n.prepareCommand()
	if err != nil {
		return 0, err
	}
	args := n.Command
	if len(args) == 0 {
		args = []string{cmp.Or(lookup(env, "SHELL"), "/bin/sh")}
	}
	// The command is looked for on its own PATH. Nothing that runs as root is looked for from here on.
	if err := os.Setenv("PATH", lookup(env, "PATH")); err != nil {
		return 0, err
	}
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = env, os.Stdin, os.Stdout, os.Stderr
	if n.Caller != nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &n.Caller.Credential}
	}
	exited, err := n.start(cmd)
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, os.ErrNotExist) {
		return 127, err
	}
	if err != nil {
		return 126, err
	}
	n.command.Store(cmd.Process)
	code := <-exited
	if interrupted := code == 128+int(syscall.SIGINT) || code == 128+int(syscall.SIGTERM); code != 0 && !interrupted && len(n.Command) > 0 && n.Nodes > 0 {
		n.command.Store(nil)
		n.explain(fmt.Sprintf("the command exited with %d, and the cluster is not well", code))
	}
	return code, nil
}

func lookup(env []string, name string) string {
	for _, entry := range slices.Backward(env) {
		if value, is := strings.CutPrefix(entry, name+"="); is {
			return value
		}
	}
	return ""
}

// prepareCommand returns the command's environment.
func (n *node) prepareCommand() (env []string, err error) {
	env, access := append(os.Environ(), n.callerEnv...), kubeconfig
	env = slices.DeleteFunc(env, func(entry string) bool { // no proxy can be reached from here
		name, _, _ := strings.Cut(strings.ToLower(entry), "=")
		return slices.Contains([]string{"http_proxy", "https_proxy", "all_proxy"}, name)
	})
	if n.Nodes > 0 {
		control := filepath.Join(commandDir, "control")
		if err := os.Mkdir(commandDir, 0o755); err != nil {
			return nil, err
		}
		if err := errors.Join(os.Chmod(commandDir, 0o755), n.serveControl(control), n.Caller.give(control)); err != nil {
			return nil, err
		}
		env = append(env, controlVariable+"="+control)
		if n.Caller != nil {
			access = filepath.Join(commandDir, "kubeconfig")
			err = n.copyKubeconfig(access, "")
		}
	} else {
		env = append(env, controlVariable+"=")
	}
	// The kubectl that was built with us stands in if the user has none.
	return slices.Concat(env, n.nodeEnv(), []string{"PATH=" + lookup(env, "PATH") + ":" + filepath.Dir(n.program), "KUBECONFIG=" + access}), err
}

// nodeEnv tells a node in the sandbox how to get its images.
func (n *node) nodeEnv() []string {
	relay := n.relaySocket()
	if n.Offline {
		relay = ""
	}
	return []string{image.RelayVariable + "=" + relay, image.CacheVariable + "=" + n.Cache}
}

func (n *node) ask(args ...string) *exec.Cmd {
	return exec.Command(n.program, append(args, "--kubeconfig", kubeconfig)...)
}

// awaitWorkloads fails if what has been applied does not become ready in time.
func (n *node) awaitWorkloads() error {
	status := n.ask("status", "--quiet", "--wait", n.Wait.String())
	status.Stderr = os.Stderr
	exited, err := n.start(status)
	if err != nil || <-exited == 0 {
		return err
	}
	n.explain("the cluster is not well")
	return fmt.Errorf("the workloads were not ready within %v; --wait allows more time, and --wait 0 does not wait", n.Wait)
}

// explain prints why, if anything is unhealthy.
func (n *node) explain(heading string) {
	output, theirs, err := os.Pipe()
	if err != nil {
		return
	}
	defer func() { _ = output.Close() }()
	why := n.ask("why", "--all-namespaces")
	why.Stdout = theirs
	exited, err := n.start(why)
	if errors.Join(err, theirs.Close(), output.SetReadDeadline(time.Now().Add(time.Minute))) != nil {
		return
	}
	if report, err := io.ReadAll(output); err == nil && <-exited == unhealthy {
		fmt.Fprintf(os.Stderr, "\nproa sandbox: %s:\n\n%s\n", heading, bytes.TrimSpace(report))
	}
}
