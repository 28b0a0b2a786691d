package tunnel

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// connect returns a hub with a tunnel to the node "a", which serves api.
func connect(t *testing.T, api http.HandlerFunc) *Hub {
	hub := &Hub{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { hub.Accept(w, r, "a") }))
	t.Cleanup(server.Close)
	opened, err := Open(t.Context(), server.Client().Transport, server.URL)
	if err != nil {
		t.Fatal(err)
	}
	ended := make(chan error)
	go func() { ended <- opened.Serve(t.Context(), api, slog.New(slog.DiscardHandler)) }()
	t.Cleanup(func() { _ = <-ended })
	return hub
}

func get(t *testing.T, hub *Hub, address string) io.ReadCloser {
	t.Helper()
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return hub.Dial(ctx, "a", address) }
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://a/", nil)
	response, err := (&http.Transport{DialContext: dial, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		t.Fatal(err)
	}
	return response.Body
}

func TestLargeAnswersArriveWhole(t *testing.T) {
	want := make([]byte, 5<<20)
	_, _ = rand.Read(want)
	answer := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(want) })
	pod := httptest.NewServer(answer)
	defer pod.Close()
	hub := connect(t, answer)
	for _, address := range []string{"", pod.Listener.Addr().String()} {
		if got, err := io.ReadAll(get(t, hub, address)); err != nil || !bytes.Equal(got, want) {
			t.Errorf("from %q: got %d of %d bytes, and %v", address, len(got), len(want), err)
		}
	}
}

func TestHandlerEndsWhenItsCallerLeaves(t *testing.T) {
	ended := make(chan struct{})
	hub := connect(t, func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
		close(ended)
	})
	_ = get(t, hub, "").Close()
	<-ended
}

func TestFailuresToDialNameTheirCause(t *testing.T) {
	hub := connect(t, http.NotFound)
	gone := httptest.NewServer(http.NotFoundHandler())
	gone.Close()
	for node, want := range map[string]string{"a": "refused", "b": "node b is not connected"} {
		if _, err := hub.Dial(t.Context(), node, gone.Listener.Addr().String()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("through %s: got %v, want %q", node, err, want)
		}
	}
}
