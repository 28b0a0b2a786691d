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
	admin.do("PATCH /api/v1/namespaces/default", "metadata: {labels: {pod-security.kubernetes.io/audit: restricted}}").want(200)
	wanted := map[string][]string{}
	expect := func(a answer, parts ...string) { wanted[a.header.Get("Audit-Id")] = parts }
	expect(admin.do("POST "+configMaps, "{metadata: {name: c}, data: {k: shown}}"), `"requestObject":{`, `"responseObject":{`, "shown", `"code":201`)
	expect(admin.do("PATCH "+configMaps+"/c", "data: {k: patched}"), `"requestObject":{"data":{"k":"patched"}}`)
	expect(admin.do("GET "+configMaps), `"kind":"ConfigMapList"`, "patched")
	expect(admin.do("POST "+inDefault+"secrets", "{metadata: {name: s}, stringData: {k: hidden}}"), `"name":"s"`, "!hidden", "!aGlkZGVu")
	expect(admin.with("Impersonate-User", "bob").do("GET "+inDefault+"secrets"), `"impersonatedUser":{"username":"bob"`, `decision":"forbid"`, `"code":403`)
	expect(admin.bearing("wrong").do("GET "+inDefault+"secrets"), `"code":401`)
	expect(admin.do("POST "+inDefault+"pods", "{metadata: {name: p}, spec: {containers: [{name: c, image: i}]}}"), "pod-security.kubernetes.io/audit-violations")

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
		if !ok || !(answer{body: line}).is(0, parts...) {
			t.Errorf("want %q in %s", parts, line)
		}
	}
}

func TestMetricsCountRequestsUnderKnownNamesOnly(t *testing.T) {
	admin := start(t)
	admin.do("POST "+configMaps, "metadata: {name: c}").want(201)
	admin.bearing("").do("GET /apis/madeup/v1/madeup").want(403)
	admin.do("GET " + configMaps + "/c/madeup").want(404)
	admin.await("GET /metrics", 200, "!madeup", "process_cpu_seconds_total", `apiserver_storage_objects{resource="namespaces"} 4`,
		`apiserver_request_total{code="201",component="apiserver",dry_run="",group="",resource="configmaps",scope="resource",subresource="",verb="POST",version="v1"} 1`)
}

func TestFlowSchemasClassifyRequests(t *testing.T) {
	admin := start(t)
	const group = "/apis/flowcontrol.apiserver.k8s.io/v1/"
	admin.await("GET "+group+"flowschemas/global-default", 200, `"reason":"Found"`)
	admin.do("DELETE " + group + "flowschemas/global-default").want(200)
	uid := admin.await("GET "+group+"flowschemas/global-default", 200).at("metadata", "uid")
	ann := admin.as("ann")
	if got := ann.do("GET /api").want(200).header.Get("X-Kubernetes-PF-FlowSchema-UID"); got != uid {
		t.Errorf("the request went to schema %q, not to global-default", got)
	}

	admin.do("POST "+group+"flowschemas", `{metadata: {name: ann}, spec: {matchingPrecedence: 100, priorityLevelConfiguration: {name: none},
  rules: [{subjects: [{kind: User, user: {name: ann}}], nonResourceRules: [{verbs: ["*"], nonResourceURLs: ["*"]}]}]}}`).want(201)
	admin.await("GET "+group+"flowschemas/ann", 200, `"reason":"NotFound"`)
	admin.do("POST "+group+"prioritylevelconfigurations",
		"{metadata: {name: none}, spec: {type: Limited, limited: {nominalConcurrencyShares: 0, borrowingLimitPercent: 0, limitResponse: {type: Reject}}}}").want(201)
	if after := ann.do("GET /api").want(429).header.Get("Retry-After"); after != "1" {
		t.Errorf("Retry-After is %q", after)
	}
	admin.as("bob").do("GET /api").want(200)
}

func TestHealthNamesItsChecks(t *testing.T) {
	admin := start(t)
	admin.do("GET /readyz?verbose&exclude=ping").want(200, "[+]etcd ok", "[+]ping excluded: ok", "readyz check passed")
	admin.do("GET /livez/etcd").want(200, "ok")
	admin.do("GET /livez/other").want(404)
}
