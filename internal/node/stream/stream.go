// Package stream serves exec, attach and port-forward, in every version of the SPDY and WebSocket
// protocols that clients speak.
package stream

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/gorilla/websocket"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientforward "k8s.io/client-go/tools/portforward"
	"k8s.io/cri-streaming/pkg/streaming"
	"k8s.io/cri-streaming/pkg/streaming/portforward"
	"k8s.io/cri-streaming/pkg/streaming/remotecommand"
	"k8s.io/klog/v2"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
	"k8s.io/streaming/pkg/httpstream/wsstream"
	utilexec "k8s.io/utils/exec"
)

const (
	idleTimeout     = 4 * time.Hour
	creationTimeout = remotecommand.DefaultStreamCreationTimeout
	// protocolV5 can close stdin alone. It is what kubectl speaks, and the library does not.
	protocolV5 = "v5.channel.k8s.io"
)

// session is an exec or an attach, once its streams exist.
type session func(ctx context.Context, in io.Reader, out, errOut io.WriteCloser, tty bool, resize <-chan remotecommand.TerminalSize) error

// ExecInContainer is [remotecommand.Executor].
func (s session) ExecInContainer(ctx context.Context, _, _, _ string, _ []string, in io.Reader, out, errOut io.WriteCloser, tty bool, resize <-chan remotecommand.TerminalSize, _ time.Duration) error {
	err := s(ctx, in, out, errOut, tty, resize)
	if exit, ok := errors.AsType[utilexec.ExitError](err); ok {
		return exit
	}
	return err
}

// Exec runs a command in a container.
func Exec(w http.ResponseWriter, r *http.Request, runtime streaming.Runtime, containerID string, command []string) {
	serve(w, r, func(ctx context.Context, in io.Reader, out, errOut io.WriteCloser, tty bool, resize <-chan remotecommand.TerminalSize) error {
		return runtime.Exec(ctx, containerID, command, in, out, errOut, tty, resize)
	})
}

// Attach joins a client to a container's own process, until either goes.
func Attach(w http.ResponseWriter, r *http.Request, runtime streaming.Runtime, containerID string) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	serve(watched{w, cancel}, r.WithContext(ctx), func(ctx context.Context, in io.Reader, out, errOut io.WriteCloser, tty bool, resize <-chan remotecommand.TerminalSize) error {
		return runtime.Attach(ctx, containerID, in, out, errOut, tty, resize)
	})
}

func serve(w http.ResponseWriter, r *http.Request, run session) {
	r = hushed(r)
	options, err := remotecommand.NewOptions(r)
	switch {
	case err != nil:
		http.Error(w, err.Error(), http.StatusBadRequest)
	case wsstream.IsWebSocketRequestWithStreamCloseProtocol(r):
		serveV5(w, r, options, run)
	default:
		remotecommand.ServeExec(w, r, run, "", "", "", nil, options, idleTimeout, creationTimeout, remotecommand.SupportedStreamingProtocols)
	}
}

// hushed silences the libraries, which log each end of a connection as an error.
func hushed(r *http.Request) *http.Request {
	return r.WithContext(klog.NewContext(r.Context(), klog.Logger{}))
}

func serveV5(w http.ResponseWriter, r *http.Request, o *remotecommand.Options, run session) {
	const stdin, stdout, stderr, verdict, sizes = 0, 1, 2, 3, 4
	channels := []wsstream.ChannelType{wsstream.IgnoreChannel, wsstream.WriteChannel, wsstream.WriteChannel, wsstream.WriteChannel, wsstream.IgnoreChannel}
	if o.Stdin {
		channels[stdin] = wsstream.ReadChannel
	}
	if o.TTY {
		channels[sizes] = wsstream.ReadChannel
	}
	conn := wsstream.NewConn(map[string]wsstream.ChannelProtocolConfig{protocolV5: {Binary: true, Channels: channels}})
	conn.SetIdleTimeout(idleTimeout)
	_, streams, err := conn.Open(w, r)
	if err != nil {
		return // the library has answered
	}
	defer func() { _ = conn.Close() }()
	var in io.Reader
	var out, errOut io.WriteCloser
	greeted := streams[verdict] // an empty message tells the client that the streams are open
	if o.Stdin {
		in = streams[stdin]
	}
	if o.Stderr {
		errOut, greeted = streams[stderr], streams[stderr]
	}
	if o.Stdout {
		out, greeted = streams[stdout], streams[stdout]
	}
	_, _ = greeted.Write(nil) // a later write fails too
	var resize chan remotecommand.TerminalSize
	if o.TTY {
		resize = make(chan remotecommand.TerminalSize)
		go readSizes(r.Context(), streams[sizes], resize)
	}
	_ = json.NewEncoder(streams[verdict]).Encode(statusOf(run(r.Context(), in, out, errOut, o.TTY, resize))) // the client may have gone
}

func readSizes(ctx context.Context, from io.Reader, to chan<- remotecommand.TerminalSize) {
	defer close(to)
	var size remotecommand.TerminalSize
	for decoder := json.NewDecoder(from); decoder.Decode(&size) == nil; {
		select {
		case to <- size:
		case <-ctx.Done():
			return
		}
	}
}

func statusOf(err error) metav1.Status {
	if err == nil {
		return metav1.Status{Status: metav1.StatusSuccess}
	}
	exit, exited := errors.AsType[utilexec.ExitError](err)
	if !exited {
		return apierrors.NewInternalError(fmt.Errorf("error executing command in container: %w", err)).Status()
	}
	return metav1.Status{
		Status: metav1.StatusFailure, Reason: remotecommand.NonZeroExitCodeReason,
		Message: fmt.Sprintf("command terminated with non-zero exit code: %v", exit),
		Details: &metav1.StatusDetails{Causes: []metav1.StatusCause{{Type: remotecommand.ExitCodeCauseType, Message: strconv.Itoa(exit.ExitStatus())}}},
	}
}

type forwarder struct {
	runtime   streaming.Runtime
	sandboxID string
}

func (f forwarder) PortForward(ctx context.Context, _, _ string, port int32, stream io.ReadWriteCloser) error {
	return f.runtime.PortForward(ctx, f.sandboxID, port, stream)
}

// PortForward joins a client to ports of a pod.
func PortForward(w http.ResponseWriter, r *http.Request, runtime streaming.Runtime, pod, sandboxID string) {
	if slices.Contains(websocket.Subprotocols(r), portforward.WebsocketsSPDYTunnelingPortForwardV1) {
		// This is SPDY inside a WebSocket, so the library gets the inside as if it were the connection.
		upgrader := websocket.Upgrader{Subprotocols: []string{portforward.WebsocketsSPDYTunnelingPortForwardV1}, CheckOrigin: func(*http.Request) bool { return true }}
		socket, err := upgrader.Upgrade(w, r, nil)
		if err != nil {
			return // the library has answered
		}
		defer func() { _ = socket.Close() }()
		w, r = tunnel{clientforward.NewTunnelingConnection("node", socket), http.Header{}}, r.Clone(r.Context())
		r.Header = http.Header{}
		r.Header.Set(httpstream.HeaderConnection, httpstream.HeaderUpgrade)
		r.Header.Set(httpstream.HeaderUpgrade, spdy.HeaderSpdy31)
		r.Header.Set(httpstream.HeaderProtocolVersion, portforward.ProtocolV1Name)
	}
	options, err := portforward.NewV4Options(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	portforward.ServePortForward(w, hushed(r), forwarder{runtime, sandboxID}, pod, "", options, idleTimeout, creationTimeout, portforward.SupportedProtocols)
}

// tunnel is a response whose headers have already gone.
type tunnel struct {
	conn   net.Conn
	header http.Header
}

func (t tunnel) Header() http.Header         { return t.header }
func (t tunnel) WriteHeader(int)             {}
func (t tunnel) Write(p []byte) (int, error) { return len(p), nil }

func (t tunnel) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return t.conn, bufio.NewReadWriter(bufio.NewReader(t.conn), bufio.NewWriter(t.conn)), nil
}

// watched is a response that notices when its upgraded connection is lost.
type watched struct {
	http.ResponseWriter
	lost func()
}

func (w watched) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	conn = watchedConn{conn, buffered.Reader, w.lost}
	return conn, bufio.NewReadWriter(bufio.NewReader(conn), buffered.Writer), nil
}

type watchedConn struct {
	net.Conn
	reader io.Reader
	lost   func()
}

func (c watchedConn) Read(p []byte) (int, error) {
	n, err := c.reader.Read(p)
	if err != nil {
		c.lost()
	}
	return n, err
}
