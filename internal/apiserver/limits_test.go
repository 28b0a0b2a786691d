package apiserver_test

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/proa-project/proa/internal/apitest"
	"github.com/proa-project/proa/internal/cluster"
	"github.com/proa-project/proa/internal/network"
)

func send(t testing.TB, config *rest.Config, request *http.Request) (code int, body string) {
	transport, err := rest.TransportFor(config)
	if err != nil {
		t.Fatal(err)
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return 0, err.Error()
	}
	defer func() { _ = response.Body.Close() }()
	text, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(text)
}

func TestInputPastALimitIsRefusedWithTheReason(t *testing.T) {
	c := apitest.Start(t)
	const maps, definitions = "/api/v1/namespaces/default/configmaps", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
	c.Do("POST "+maps, "metadata: {name: a}").Want(201)
	aliases := "a0: &a0 " + strings.Repeat("x", 100<<10) + "\nmany: [" + strings.Repeat("*a0, ", 100) + "]"
	copies := `[{"op": "add", "path": "/big", "value": ["` + strings.Repeat("x", 1000) + `"]}` + strings.Repeat(`, {"op": "copy", "from": "/big", "path": "/big/-"}`, 40) + "]"
	costly := `{"metadata": {"name": "as.example.com"}, "spec": {"group": "example.com", "scope": "Cluster", "names": {"plural": "as", "kind": "A"}, "versions": [
		{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object", "properties": {"l": {"type": "array", "items": {"type": "string"},
		"x-kubernetes-validations": [{"rule": "self.all(a, self.all(b, self.all(c, a + b != c)))"}]}}}}}]}}`
	for name, row := range map[string]struct {
		line, kind, body string
		code             int
		reason           string
	}{
		"body":       {"POST " + maps, "application/json", `{"data": {"a": "` + strings.Repeat("x", 4<<20) + `"}}`, 413, "limit is 3145728"},
		"nesting":    {"POST " + maps, "application/json", `{"a": ` + strings.Repeat("[", 20_000) + strings.Repeat("]", 20_000) + "}", 400, "max depth"},
		"aliases":    {"POST " + maps, "application/yaml", aliases, 400, "excessive aliasing"},
		"operations": {"PATCH " + maps + "/a", "application/json-patch+json", "[" + strings.Repeat(`{"op": "test", "path": "/kind", "value": "ConfigMap"},`, 10_000) + `{"op": "remove", "path": "/a"}]`, 413, "10000"},
		"copies":     {"PATCH " + maps + "/a", "application/json-patch+json", copies, 422, ""},
		"timeout":    {"GET /version?timeout=soon", "", "", 400, "invalid timeout"},
		"cost":       {"POST " + definitions, "application/json", costly, 422, "exceeds budget"},
	} {
		method, path, _ := strings.Cut(row.line, " ")
		request, err := http.NewRequestWithContext(t.Context(), method, c.Config.Host+path, strings.NewReader(row.body))
		apitest.Check(t, err)
		request.Header.Set("Content-Type", row.kind)
		if code, body := send(t, c.Config, request); code != row.code || !strings.Contains(body, row.reason) {
			t.Errorf("%s: got %d: %.400s", name, code, body)
		}
	}
}

// Whatever it is sent, the server neither panics nor breaks off its answer. Every write is a dry run.
func FuzzRequests(f *testing.F) {
	server, err := cluster.Start(f.Context(), cluster.Options{
		Listen: "127.0.0.1:0", Network: network.Settings{Ranges: network.DefaultRanges()}, NoControllers: true, Log: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(func() { _ = server.Close() })
	config, err := server.Config("admin", "system:masters")
	if err != nil {
		f.Fatal(err)
	}
	const core = "/api/v1/namespaces/default/"
	routes := [][3]string{
		{"GET", "/api/v1/services", ""},
		{"POST", core + "pods", "application/json"},
		{"POST", core + "services", "application/yaml"},
		{"POST", core + "configmaps", "application/vnd.kubernetes.protobuf"},
		{"PATCH", core + "services/kubernetes", "application/json-patch+json"},
		{"PATCH", core + "services/kubernetes", "application/merge-patch+json"},
		{"PATCH", core + "services/kubernetes", "application/strategic-merge-patch+json"},
		{"PATCH", "/apis/apps/v1/namespaces/default/deployments/a", "application/apply-patch+yaml"},
	}
	for i, body := range []string{
		"",
		`{"metadata": {"name": "a"}, "spec": {"containers": [{"name": "a", "image": "a", "resources": {"limits": {"cpu": "1"}}}], "volumes": [{"name": "v", "emptyDir": {}}]}}`,
		"metadata: {name: a, labels: &l {a: b}}\nspec: {selector: *l, type: NodePort, ports: [{port: 80}]}",
		"k8s\x00\n\x0f\n\x02v1\x12\tConfigMap\x12\x05\n\x03\n\x01a",
		`[{"op": "copy", "from": "/spec/ports/0", "path": "/spec/ports/-"}]`,
		`{"metadata": {"labels": {"a": null}}, "spec": {"sessionAffinity": "ClientIP"}}`,
		`{"spec": {"$setElementOrder/ports": [{"port": 443}], "ports": [{"port": 443, "$patch": "replace"}]}}`,
		"{apiVersion: apps/v1, kind: Deployment, metadata: {name: a}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: a}]}}}}",
	} {
		f.Add(uint8(i), "application/json;as=Table;g=meta.k8s.io;v=v1;q=0.9, */*", "limit=1&labelSelector=a+notin+(b)&fieldSelector=metadata.name!=b&continue=", []byte(body))
	}
	f.Fuzz(func(t *testing.T, which uint8, accept, query string, body []byte) {
		route := routes[int(which)%len(routes)]
		values, _ := url.ParseQuery(query)
		values.Del("watch")
		values.Del("resourceVersion") // one from the future is waited for
		values["dryRun"], values["fieldManager"] = []string{"All"}, []string{"fuzz"}
		request, err := http.NewRequestWithContext(t.Context(), route[0], fmt.Sprint(config.Host, route[1], "?", values.Encode()), bytes.NewReader(body))
		if err != nil {
			t.Fatal(err)
		}
		request.Header = http.Header{"Content-Type": {route[2]}, "Accept": {strings.Map(func(r rune) rune { return min(max(r, ' '), '~') }, accept)}}
		if code, answer := send(t, config, request); code == 0 || strings.Contains(answer, "made the server panic") {
			t.Errorf("got %d: %s", code, answer)
		}
	})
}
