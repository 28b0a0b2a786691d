package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"
)

// controlVariable names, inside a sandbox, the socket at which it takes images.
const controlVariable = "PROA_SANDBOX"

// serveControl takes requests at a socket, for as long as the process lives.
func (n *node) serveControl(socket string) error {
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /images", func(w http.ResponseWriter, r *http.Request) {
		if names, err := n.importImages(r.Body); err != nil {
			_, _ = io.Copy(io.Discard, r.Body) // or the sender would hear only of a broken pipe
			http.Error(w, err.Error(), http.StatusBadRequest)
		} else {
			_ = json.NewEncoder(w).Encode(names)
		}
	})
	mux.HandleFunc("DELETE /", func(http.ResponseWriter, *http.Request) { os.Exit(0) })
	go func() { _ = (&http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}).Serve(listener) }()
	return nil
}

func control(ctx context.Context, socket, method, path string, body io.Reader) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://sandbox"+path, body)
	if err != nil {
		return nil, err
	}
	response, err := (&http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return (&net.Dialer{}).DialContext(ctx, "unix", socket)
	}}).RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("reach the sandbox: %w", err)
	}
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = errors.New(strings.TrimSpace(string(answer)))
	}
	return answer, err
}

// Inside reports whether this process runs in a sandbox that has a cluster.
func Inside() bool { return os.Getenv(controlVariable) != "" }

// Load adds the images of an archive to every node of the named sandbox, or with no name, of the one
// that this process is [Inside]. It returns their names.
func Load(ctx context.Context, name string, archive io.Reader) (names []string, err error) {
	socket := os.Getenv(controlVariable)
	if name != "" {
		p, err := find(name)
		if err != nil {
			return nil, err
		}
		socket = p.controlSocket()
	}
	answer, err := control(ctx, socket, http.MethodPost, "/images", io.NopCloser(archive))
	if err != nil {
		return nil, err
	}
	return names, json.Unmarshal(answer, &names)
}
