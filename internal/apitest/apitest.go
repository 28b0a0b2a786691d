// Package apitest lets a test call a real control plane over TLS, with requests written as text.
package apitest

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/proa-project/proa/internal/cluster"
	"github.com/proa-project/proa/internal/cluster/pki"
	"github.com/proa-project/proa/internal/network"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

// Caller is somebody who uses a real control plane over TLS.
type Caller struct {
	t       *testing.T
	Cluster *cluster.Server
	Config  *rest.Config
	headers http.Header
}

// Start returns the administrator of a new cluster.
func Start(t *testing.T, edits ...func(*cluster.Options)) Caller {
	t.Helper()
	options := cluster.Options{
		Listen: "127.0.0.1:0", Network: network.Settings{Ranges: network.DefaultRanges()}, Log: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelDebug})),
		Mutated: func(r store.Resource, key object.Key) { t.Errorf("somebody edited the shared copy of %s %s", r, key) },
	}
	for _, edit := range edits {
		edit(&options)
	}
	server, err := cluster.Start(t.Context(), options)
	Check(t, err)
	t.Cleanup(func() { Check(t, server.Close()) })
	return Caller{t: t, Cluster: server}.As("admin", "system:masters")
}

// Check ends the test if there is an error.
func Check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// As is somebody else, with a certificate.
func (c Caller) As(name string, groups ...string) Caller {
	var err error
	c.Config, err = c.Cluster.Config(name, groups...)
	Check(c.t, err)
	return c
}

// Bearing with no token is anonymous.
func (c Caller) Bearing(token string) Caller {
	c.Config = rest.AnonymousClientConfig(c.Config)
	c.Config.BearerToken = token
	return c
}

// With adds a header to each request.
func (c Caller) With(header, value string) Caller {
	if c.headers = c.headers.Clone(); c.headers == nil {
		c.headers = http.Header{}
	}
	c.headers.Add(header, value)
	return c
}

// Answer is what a request got.
type Answer struct {
	t       *testing.T
	Request string
	Code    int
	Header  http.Header
	Body    string
}

// Do takes a request such as "GET /api", and a body in YAML, which it sends as JSON.
func (c Caller) Do(line string, body ...string) Answer {
	c.t.Helper()
	method, path, _ := strings.Cut(line, " ")
	var data []byte
	var err error
	if body != nil {
		data, err = yaml.YAMLToJSON([]byte(body[0]))
		Check(c.t, err)
	}
	request, err := http.NewRequestWithContext(c.t.Context(), method, c.Config.Host+path, strings.NewReader(string(data)))
	Check(c.t, err)
	if c.headers != nil {
		request.Header = c.headers.Clone()
	}
	if method == http.MethodPatch && request.Header.Get("Content-Type") == "" {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	transport, err := rest.TransportFor(c.Config)
	Check(c.t, err)
	response, err := transport.RoundTrip(request)
	Check(c.t, err)
	defer func() { _ = response.Body.Close() }()
	data, err = io.ReadAll(response.Body)
	Check(c.t, err)
	return Answer{c.t, line, response.StatusCode, response.Header, string(data)}
}

// Is reports whether [Answer.Want] would pass.
func (a Answer) Is(code int, parts ...string) bool {
	for _, part := range parts {
		if unwanted, not := strings.CutPrefix(part, "!"); strings.Contains(a.Body, unwanted) == not {
			return false
		}
	}
	return a.Code == code
}

// Want checks the code, and that the body has each part, or lacks one that starts with "!".
func (a Answer) Want(code int, parts ...string) Answer {
	a.t.Helper()
	if !a.Is(code, parts...) {
		a.t.Fatalf("%s: want %d with %q, got %d: %.1500s", a.Request, code, parts, a.Code, a.Body)
	}
	return a
}

// At returns the value at a path of field names, as text.
func (a Answer) At(path ...string) string {
	a.t.Helper()
	var value any
	Check(a.t, json.Unmarshal([]byte(a.Body), &value))
	for _, name := range path {
		fields, _ := value.(map[string]any)
		value = fields[name]
	}
	return fmt.Sprint(value)
}

// Await repeats a request until it gets the wanted answer.
func (c Caller) Await(line string, code int, parts ...string) (last Answer) {
	c.t.Helper()
	Eventually(c.t, func() bool {
		last = c.Do(line)
		return last.Is(code, parts...)
	})
	return last.Want(code, parts...)
}

// Eventually returns once a condition holds, or the time is up.
func Eventually(t *testing.T, holds func() bool) {
	_ = wait.PollUntilContextTimeout(t.Context(), 10*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return holds(), nil })
}

// Grant gives a user the rules, which are a YAML list, across the cluster.
func (c Caller) Grant(name, rules string) {
	c.t.Helper()
	const rbac = "POST /apis/rbac.authorization.k8s.io/v1/"
	role := c.Do(rbac+"clusterroles", "{metadata: {generateName: role-}, rules: "+rules+"}").Want(201).At("metadata", "name")
	c.Do(rbac+"clusterrolebindings", fmt.Sprintf("{metadata: {name: %s}, roleRef: {kind: ClusterRole, name: %[1]s}, subjects: [{kind: User, name: %q}]}", role, name)).Want(201)
}

// Serve runs a webhook on loopback, and returns the clientConfig that reaches it.
func (c Caller) Serve(webhook http.Handler) string {
	c.t.Helper()
	certificate, err := c.Cluster.Keys.CA.Issue(pki.Server("webhook", "127.0.0.1"))
	Check(c.t, err)
	server := httptest.NewUnstartedServer(webhook)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{*certificate.TLS()}}
	server.StartTLS()
	c.t.Cleanup(server.Close)
	return fmt.Sprintf("{url: %q, caBundle: %s}", server.URL, base64.StdEncoding.EncodeToString(c.Cluster.Keys.CA.CertificatePEM()))
}

// Race sends n requests at once, and returns their answers by code.
func (c Caller) Race(n int, line string, body func(i int) string) map[int][]Answer {
	answers := make([]Answer, n)
	var requests sync.WaitGroup
	for i := range n {
		requests.Go(func() { answers[i] = c.Do(line, body(i)) })
	}
	requests.Wait()
	byCode := map[int][]Answer{}
	for _, a := range answers {
		byCode[a.Code] = append(byCode[a.Code], a)
	}
	return byCode
}
