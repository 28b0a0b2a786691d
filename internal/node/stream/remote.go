package stream

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	clientcommand "k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/transport/spdy"
	cri "k8s.io/cri-api/pkg/apis"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/cri-streaming/pkg/streaming/portforward"
	"k8s.io/cri-streaming/pkg/streaming/remotecommand"
)

// Remote is the streams of a runtime in another process, which serves each at a URL of its own.
type Remote struct{ Runtime cri.RuntimeService }

// direct is for a server on this machine, which no proxy could reach.
func direct() *rest.Config {
	return &rest.Config{Proxy: func(*http.Request) (*url.URL, error) { return nil, nil }}
}

// Exec runs a command in a container.
func (r Remote) Exec(ctx context.Context, id string, command []string, in io.Reader, out, errOut io.WriteCloser, tty bool, resize <-chan remotecommand.TerminalSize) error {
	answer, err := r.Runtime.Exec(ctx, &runtimeapi.ExecRequest{ContainerId: id, Cmd: command, Tty: tty, Stdin: in != nil, Stdout: out != nil, Stderr: errOut != nil && !tty})
	if err != nil {
		return err
	}
	return relay(ctx, answer.Url, in, out, errOut, tty, resize)
}

// Attach joins a container's own process.
func (r Remote) Attach(ctx context.Context, id string, in io.Reader, out, errOut io.WriteCloser, tty bool, resize <-chan remotecommand.TerminalSize) error {
	answer, err := r.Runtime.Attach(ctx, &runtimeapi.AttachRequest{ContainerId: id, Tty: tty, Stdin: in != nil, Stdout: out != nil, Stderr: errOut != nil && !tty})
	if err != nil {
		return err
	}
	return relay(ctx, answer.Url, in, out, errOut, tty, resize)
}

type sizes <-chan remotecommand.TerminalSize

func (s sizes) Next() *clientcommand.TerminalSize {
	size, open := <-s
	if !open {
		return nil
	}
	return &clientcommand.TerminalSize{Width: size.Width, Height: size.Height}
}

func relay(ctx context.Context, address string, in io.Reader, out, errOut io.Writer, tty bool, resize sizes) error {
	location, err := url.Parse(address)
	if err != nil {
		return err
	}
	executor, err := clientcommand.NewSPDYExecutor(direct(), http.MethodPost, location)
	if err != nil {
		return err
	}
	options := clientcommand.StreamOptions{Stdin: in, Stdout: out, Stderr: errOut, Tty: tty}
	if resize != nil {
		options.TerminalSizeQueue = resize
	}
	return executor.StreamWithContext(ctx, options)
}

// PortForward joins one connection to a port of a pod.
func (r Remote) PortForward(ctx context.Context, sandboxID string, port int32, stream io.ReadWriteCloser) error {
	answer, err := r.Runtime.PortForward(ctx, &runtimeapi.PortForwardRequest{PodSandboxId: sandboxID, Port: []int32{port}})
	if err != nil {
		return err
	}
	location, err := url.Parse(answer.Url)
	if err != nil {
		return err
	}
	transport, upgrader, err := spdy.RoundTripperFor(direct())
	if err != nil {
		return err
	}
	conn, _, err := spdy.NewDialer(upgrader, &http.Client{Transport: transport}, http.MethodPost, location).Dial(portforward.ProtocolV1Name)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	open := func(kind string) (io.ReadWriteCloser, error) {
		header := http.Header{}
		header.Set(corev1.StreamType, kind)
		header.Set(corev1.PortHeader, strconv.Itoa(int(port)))
		header.Set(corev1.PortForwardRequestIDHeader, "0")
		return conn.CreateStream(header)
	}
	failure, err := open(corev1.StreamTypeError)
	if err != nil {
		return err
	}
	data, err := open(corev1.StreamTypeData)
	if err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(data, stream) // the other direction decides the outcome
		_ = data.Close()
	}()
	if _, err := io.Copy(stream, data); err != nil {
		return err
	}
	if text, _ := io.ReadAll(failure); len(text) > 0 {
		return errors.New(string(text))
	}
	return nil
}
