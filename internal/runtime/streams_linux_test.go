package runtime_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	utilexec "k8s.io/utils/exec"
)

type buffer struct{ bytes.Buffer }

func (*buffer) Close() error { return nil }

func TestExec(t *testing.T) {
	n := newNode(t)
	id := n.start(n.pod(), "wait", secured(func(s *security) { s.RunAsUsername = "app" }))
	exec := func(steps, input string, tty bool) string {
		var out, errOut buffer
		err := n.Streams().Exec(n.ctx, id, strings.Fields("tool "+steps), strings.NewReader(input), &out, &errOut, tty, nil)
		if exit, ok := errors.AsType[utilexec.CodeExitError](err); ok {
			return fmt.Sprint(&out, "|", &errOut, "|", exit.Code)
		}
		return fmt.Sprint(&out, "|", &errOut, "|", err)
	}
	n.wantText(exec("id , warn oh , exit 5", "", false), "1000 2000 [2000 3000]\n|oh\n|5")
	large := strings.Repeat("0123456789", 300_000)
	if got := exec("cat", large, false); got != large+"||<nil>" {
		t.Errorf("got %d bytes back of %d", len(got), len(large))
	}
	n.wantText(exec("readlink /proc/self/fd/1 , exit 2", "", true), "/dev/pts/0\r\n||2")
	n.wantText(exec("spawn 1 , echo done", "", false), "done\n||<nil>")

	_, _, err := n.ExecSync(n.ctx, id, []string{"missing"}, 0)
	n.wantText(fmt.Sprint(err), "missing")
	if _, _, err = n.ExecSync(n.ctx, id, []string{"tool", "wait", "forever"}, time.Second); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v for a command that outlasts its timeout", err)
	}
	n.eventually("the late command is killed", func() bool { return len(processes("forever")) == 0 })
}

func TestAttach(t *testing.T) {
	n := newNode(t)
	for tty, want := range map[bool]string{false: "hello\nbye\n", true: "hello\r\nhello\r\nbye\r\n"} {
		id := n.start(n.pod(), "cat , echo bye", func(c *cri.ContainerConfig, _ *security) { c.Stdin, c.StdinOnce, c.Tty = true, true, tty })
		var in io.Reader = strings.NewReader("hello\n")
		if tty { // which stays open
			open, w := io.Pipe()
			defer func() { _ = w.Close() }()
			in = io.MultiReader(in, strings.NewReader("\x04"), open)
		}
		var out buffer
		n.check(n.Streams().Attach(n.ctx, id, in, &out, nil, tty, nil))
		n.wantText(out.String(), want)
		n.exited(id)
		n.wantText(n.output(id), "hello\nbye\n")
	}
}

func TestPortForward(t *testing.T) {
	n := newNode(t)
	pod := n.pod()
	id := n.start(pod, "serve /etc 127.0.0.1:80 , wait", secured(func(s *security) { s.RunAsUsername = "app" }))
	n.eventually("it serves", func() bool {
		_, _, err := n.ExecSync(n.ctx, id, []string{"tool", "get", "http://127.0.0.1"}, 0)
		return err == nil
	})
	ours, theirs := net.Pipe()
	done := make(chan error)
	go func() { done <- n.Streams().PortForward(n.ctx, pod, 80, theirs) }()
	must(io.WriteString(ours, "GET /hostname HTTP/1.0\r\n\r\n"))
	response, err := http.ReadResponse(bufio.NewReader(ours), nil)
	n.check(err)
	n.wantText(string(must(io.ReadAll(response.Body))), "pod\n")
	n.check(errors.Join(response.Body.Close(), <-done, ours.Close()))
	n.wantText(fmt.Sprint(n.Streams().PortForward(n.ctx, pod, 81, theirs)), "connection refused")
}
