package runtime

import (
	"context"
	"net"
	"net/http"
	"sync"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/cri-streaming/pkg/streaming"
)

// urlServer serves streams at one-time URLs on the loopback. It starts with the first request for one.
type urlServer struct {
	mu     sync.Mutex
	server streaming.Server
}

// streamServer returns the server, unless the target of the stream could not be found.
func (r *Runtime) streamServer(lookup error) (streaming.Server, error) {
	r.urls.mu.Lock()
	defer r.urls.mu.Unlock()
	if lookup != nil || r.urls.server != nil {
		return r.urls.server, lookup
	}
	listener, err := new(net.ListenConfig).Listen(r.life, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	context.AfterFunc(r.life, func() { _ = listener.Close() })
	config := streaming.DefaultConfig
	config.Addr = listener.Addr().String()
	if r.urls.server, err = streaming.NewServer(config, r.Streams()); err != nil {
		return nil, err
	}
	server := &http.Server{Handler: r.urls.server, ReadHeaderTimeout: time.Minute}
	r.spawn(func() { r.warn("serve streams", server.Serve(listener)) })
	return r.urls.server, nil
}

// Exec implements cri.RuntimeService.
func (r *Runtime) Exec(_ context.Context, request *runtimeapi.ExecRequest) (*runtimeapi.ExecResponse, error) {
	_, err := r.running(request.GetContainerId())
	server, err := r.streamServer(err)
	if err != nil {
		return nil, err
	}
	return server.GetExec(request)
}

// Attach implements cri.RuntimeService.
func (r *Runtime) Attach(_ context.Context, request *runtimeapi.AttachRequest) (*runtimeapi.AttachResponse, error) {
	_, err := r.running(request.GetContainerId())
	server, err := r.streamServer(err)
	if err != nil {
		return nil, err
	}
	return server.GetAttach(request)
}

// PortForward implements cri.RuntimeService.
func (r *Runtime) PortForward(_ context.Context, request *runtimeapi.PortForwardRequest) (*runtimeapi.PortForwardResponse, error) {
	_, err := r.sandbox(request.GetPodSandboxId())
	server, err := r.streamServer(err)
	if err != nil {
		return nil, err
	}
	return server.GetPortForward(request)
}
