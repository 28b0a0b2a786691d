package apiserver_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/proa-project/proa/internal/cluster"
	"github.com/proa-project/proa/internal/network"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

// caller is somebody who uses a real control plane over TLS.
type caller struct {
	t       *testing.T
	cluster *cluster.Server
	config  *rest.Config
	headers http.Header
}

// start returns the administrator of a new cluster.
func start(t *testing.T, edits ...func(*cluster.Options)) caller {
	t.Helper()
	options := cluster.Options{
		Listen: "127.0.0.1:0", Network: network.Settings{Ranges: network.DefaultRanges()}, Log: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelDebug})),
		Mutated: func(r store.Resource, key object.Key) { t.Errorf("somebody edited the shared copy of %s %s", r, key) },
	}
	for _, edit := range edits {
		edit(&options)
	}
	server, err := cluster.Start(t.Context(), options)
	check(t, err)
	t.Cleanup(func() { check(t, server.Close()) })
	return caller{t: t, cluster: server}.as("admin", "system:masters")
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (c caller) as(name string, groups ...string) caller {
	var err error
	c.config, err = c.cluster.Config(name, groups...)
	check(c.t, err)
	return c
}

// bearing with no token is anonymous.
func (c caller) bearing(token string) caller {
	c.config = rest.AnonymousClientConfig(c.config)
	c.config.BearerToken = token
	return c
}

func (c caller) with(header, value string) caller {
	if c.headers = c.headers.Clone(); c.headers == nil {
		c.headers = http.Header{}
	}
	c.headers.Add(header, value)
	return c
}

type answer struct {
	t       *testing.T
	request string
	code    int
	header  http.Header
	body    string
}

// do takes a request such as "GET /api", and a body in YAML, which it sends as JSON.
func (c caller) do(line string, body ...string) answer {
	c.t.Helper()
	method, path, _ := strings.Cut(line, " ")
	var data []byte
	var err error
	if body != nil {
		data, err = yaml.YAMLToJSON([]byte(body[0]))
		check(c.t, err)
	}
	request, err := http.NewRequestWithContext(c.t.Context(), method, c.config.Host+path, strings.NewReader(string(data)))
	check(c.t, err)
	if c.headers != nil {
		request.Header = c.headers.Clone()
	}
	if method == http.MethodPatch && request.Header.Get("Content-Type") == "" {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	transport, err := rest.TransportFor(c.config)
	check(c.t, err)
	response, err := transport.RoundTrip(request)
	check(c.t, err)
	defer func() { _ = response.Body.Close() }()
	data, err = io.ReadAll(response.Body)
	check(c.t, err)
	return answer{c.t, line, response.StatusCode, response.Header, string(data)}
}

func (a answer) is(code int, parts ...string) bool {
	for _, part := range parts {
		if unwanted, not := strings.CutPrefix(part, "!"); strings.Contains(a.body, unwanted) == not {
			return false
		}
	}
	return a.code == code
}

// want checks the code, and that the body has each part, or lacks one that starts with "!".
func (a answer) want(code int, parts ...string) answer {
	a.t.Helper()
	if !a.is(code, parts...) {
		a.t.Fatalf("%s: want %d with %q, got %d: %.1500s", a.request, code, parts, a.code, a.body)
	}
	return a
}

// at returns the value at a path of field names, as text.
func (a answer) at(path ...string) string {
	a.t.Helper()
	var value any
	check(a.t, json.Unmarshal([]byte(a.body), &value))
	for _, name := range path {
		fields, _ := value.(map[string]any)
		value = fields[name]
	}
	return fmt.Sprint(value)
}

// await repeats a request until it gets the wanted answer.
func (c caller) await(line string, code int, parts ...string) (last answer) {
	c.t.Helper()
	eventually(c.t, func() bool {
		last = c.do(line)
		return last.is(code, parts...)
	})
	return last.want(code, parts...)
}

// eventually returns once a condition holds, or the time is up.
func eventually(t *testing.T, holds func() bool) {
	_ = wait.PollUntilContextTimeout(t.Context(), 10*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return holds(), nil })
}

// grant gives a user the rules, which are a YAML list, across the cluster.
func (c caller) grant(name, rules string) {
	c.t.Helper()
	const rbac = "POST /apis/rbac.authorization.k8s.io/v1/"
	role := c.do(rbac+"clusterroles", "{metadata: {generateName: role-}, rules: "+rules+"}").want(201).at("metadata", "name")
	c.do(rbac+"clusterrolebindings", fmt.Sprintf("{metadata: {name: %s}, roleRef: {kind: ClusterRole, name: %[1]s}, subjects: [{kind: User, name: %q}]}", role, name)).want(201)
}

func writeFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file.yaml")
	check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

const (
	inDefault  = "/api/v1/namespaces/default/"
	configMaps = inDefault + "configmaps"
	whoAmI     = "POST /apis/authentication.k8s.io/v1/selfsubjectreviews"
	widgets    = `
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: widgets, kind: Widget}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {size: {type: integer, description: How large it is.}}}}}`
	definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
)
