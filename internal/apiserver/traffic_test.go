package apiserver_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	"github.com/proa-project/proa/internal/apiserver/auditlog"
	"github.com/proa-project/proa/internal/cluster"
)

func TestAuditFollowsItsPolicy(t *testing.T) {
	settings := auditlog.Settings{Log: filepath.Join(t.TempDir(), "audit.log"), Policy: writeFile(t, `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- {level: RequestResponse, resources: [{resources: [configmaps]}]}
- {level: Metadata, resources: [{resources: [secrets, pods]}]}
`)}
	admin := start(t, func(o *cluster.Options) { o.Audit = settings })
	admin.Do("PATCH /api/v1/namespaces/default", "metadata: {labels: {pod-security.kubernetes.io/audit: restricted}}").Want(200)
	wanted := map[string][]string{}
	expect := func(a answer, parts ...string) { wanted[a.Header.Get("Audit-Id")] = parts }
	expect(admin.Do("POST "+configMaps, "{metadata: {name: c}, data: {k: shown}}"), `"requestObject":{`, `"responseObject":{`, "shown", `"code":201`)
	expect(admin.Do("PATCH "+configMaps+"/c", "data: {k: patched}"), `"requestObject":{"data":{"k":"patched"}}`)
	expect(admin.Do("GET "+configMaps), `"kind":"ConfigMapList"`, "patched")
	expect(admin.Do("POST "+inDefault+"secrets", "{metadata: {name: s}, stringData: {k: hidden}}"), `"name":"s"`, "!hidden", "!aGlkZGVu")
	expect(admin.With("Impersonate-User", "bob").Do("GET "+inDefault+"secrets"), `"impersonatedUser":{"username":"bob"`, `decision":"forbid"`, `"code":403`)
	expect(admin.Bearing("wrong").Do("GET "+inDefault+"secrets"), `"code":401`)
	expect(admin.Do("POST "+inDefault+"pods", "{metadata: {name: p}, spec: {containers: [{name: c, image: i}]}}"), "pod-security.kubernetes.io/audit-violations")

	var lines []string
	eventually(t, func() bool {
		text, _ := os.ReadFile(settings.Log)
		lines = strings.Split(strings.TrimSpace(string(text)), "\n")
		return len(lines) >= len(wanted)
	})
	if len(lines) != len(wanted) {
		t.Errorf("the log has %d lines for %d requests", len(lines), len(wanted))
	}
	for _, line := range lines {
		var event auditv1.Event
		check(t, json.Unmarshal([]byte(line), &event))
		parts, ok := wanted[string(event.AuditID)]
		if !ok || !(answer{Body: line}).Is(0, parts...) {
			t.Errorf("want %q in %s", parts, line)
		}
	}
}

func TestMetricsCountRequestsUnderKnownNamesOnly(t *testing.T) {
	admin := start(t)
	admin.Do("POST "+configMaps, "metadata: {name: c}").Want(201)
	admin.Bearing("").Do("GET /apis/madeup/v1/madeup").Want(403)
	admin.Do("GET " + configMaps + "/c/madeup").Want(404)
	admin.Await("GET /metrics", 200, "!madeup", "process_cpu_seconds_total", `apiserver_storage_objects{resource="namespaces"} 4`,
		`apiserver_request_total{code="201",component="apiserver",dry_run="",group="",resource="configmaps",scope="resource",subresource="",verb="POST",version="v1"} 1`)
}

func TestFlowSchemasClassifyRequests(t *testing.T) {
	admin := start(t)
	const group = "/apis/flowcontrol.apiserver.k8s.io/v1/"
	admin.Await("GET "+group+"flowschemas/global-default", 200, `"reason":"Found"`)
	admin.Do("DELETE " + group + "flowschemas/global-default").Want(200)
	uid := admin.Await("GET "+group+"flowschemas/global-default", 200).At("metadata", "uid")
	ann := admin.As("ann")
	if got := ann.Do("GET /api").Want(200).Header.Get("X-Kubernetes-PF-FlowSchema-UID"); got != uid {
		t.Errorf("the request went to schema %q, not to global-default", got)
	}

	admin.Do("POST "+group+"flowschemas", `{metadata: {name: ann}, spec: {matchingPrecedence: 100, priorityLevelConfiguration: {name: none},
  rules: [{subjects: [{kind: User, user: {name: ann}}], nonResourceRules: [{verbs: ["*"], nonResourceURLs: ["*"]}]}]}}`).Want(201)
	admin.Await("GET "+group+"flowschemas/ann", 200, `"reason":"NotFound"`)
	admin.Do("POST "+group+"prioritylevelconfigurations",
		"{metadata: {name: none}, spec: {type: Limited, limited: {nominalConcurrencyShares: 0, borrowingLimitPercent: 0, limitResponse: {type: Reject}}}}").Want(201)
	if after := ann.Do("GET /api").Want(429).Header.Get("Retry-After"); after != "1" {
		t.Errorf("Retry-After is %q", after)
	}
	admin.As("bob").Do("GET /api").Want(200)
}

func TestHealthNamesItsChecks(t *testing.T) {
	admin := start(t)
	admin.Do("GET /readyz?verbose&exclude=ping").Want(200, "[+]etcd ok", "[+]ping excluded: ok", "readyz check passed")
	admin.Do("GET /livez/etcd").Want(200, "ok")
	admin.Do("GET /livez/other").Want(404)
}
