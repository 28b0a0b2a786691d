package apiserver_test

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/proa-project/proa/internal/cluster/pki"
)

const apiServices = "/apis/apiregistration.k8s.io/v1/apiservices"

// installExtension serves wardle.example.com/v1 on loopback, for clients with the front proxy's certificate.
func installExtension(admin caller) {
	routes := http.NewServeMux()
	reply := func(path, body string) {
		routes.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_, _ = fmt.Fprint(w, body)
		})
	}
	const root = "/apis/wardle.example.com/v1"
	reply(root, `{"kind": "APIResourceList", "groupVersion": "wardle.example.com/v1", "resources": [{"name": "flunders", "kind": "Flunder", "verbs": ["list"]}]}`)
	reply("/openapi/v2", `{"swagger": "2.0", "paths": {"`+root+`/flunders": {"get": {"operationId": "listFlunder"}}, "/elsewhere": {}}}`)
	reply("/openapi/v3", `{"paths": {"apis/wardle.example.com/v1": {"serverRelativeURL": "/openapi/v3`+root+`?hash=1"}}}`)
	reply("/openapi/v3"+root, `{"openapi": "3.0.0", "info": {"title": "Wardle"}}`)
	routes.HandleFunc(root+"/flunders", func(w http.ResponseWriter, r *http.Request) { _ = r.Header.Write(w) })
	routes.Handle(root+"/moved", http.RedirectHandler("/version", http.StatusFound))

	keys := admin.cluster.Keys
	certificate, err := keys.CA.Issue(pki.Server("wardle", "wardle.default.svc"))
	check(admin.t, err)
	server := httptest.NewUnstartedServer(routes)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{*certificate.TLS()}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: keys.FrontProxyCA.Pool()}
	server.StartTLS()
	admin.t.Cleanup(server.Close)

	admin.do("POST "+apiServices, fmt.Sprintf(`{metadata: {name: v1.wardle.example.com}, spec: {group: wardle.example.com, version: v1, groupPriorityMinimum: 1,
  versionPriority: 1, service: {namespace: default, name: wardle, port: %d}, caBundle: %s}}`,
		server.Listener.Addr().(*net.TCPAddr).Port, base64.StdEncoding.EncodeToString(keys.CA.CertificatePEM()))).want(201)
	admin.await("GET "+apiServices+"/v1.wardle.example.com", 200, "ServiceNotFound")
	admin.do("GET " + root + "/flunders").want(503)
	admin.do("POST "+inDefault+"services", "{metadata: {name: wardle}, spec: {type: ExternalName, externalName: localhost}}").want(201)
	admin.await("GET "+apiServices+"/v1.wardle.example.com", 200, "all checks passed")
}

func TestExtensionLearnsTheUserButNotTheirCredentials(t *testing.T) {
	admin := start(t)
	installExtension(admin)
	const flunders = "GET /apis/wardle.example.com/v1/flunders"
	account := admin.bearing(admin.do("POST "+inDefault+"serviceaccounts/default/token", "{}").at("status", "token"))
	account.do(flunders).want(403)
	admin.grant("system:serviceaccount:default:default", `[{apiGroups: [wardle.example.com], resources: [flunders], verbs: [list]}]`)
	account.with("X-Remote-Group", "chosen").with("X-Remote-Extra-Key", "chosen").do(flunders).
		want(200, "X-Remote-User: system:serviceaccount:default:default", "X-Remote-Group: system:authenticated", "!chosen", "!Authorization")
	admin.do("GET /apis/wardle.example.com/v1/moved").want(503, "redirect")
}

func TestDiscoveryAndOpenAPIFollowAnExtension(t *testing.T) {
	admin := start(t)
	installExtension(admin)
	aggregated := admin.with("Accept", "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList")
	aggregated.do("GET /apis").want(200, `"resource":"flunders"`, "!Stale")
	admin.do("GET /apis/wardle.example.com").want(200, "preferredVersion")
	admin.do("GET /openapi/v2").want(200, "listFlunder", `!"/elsewhere"`)
	admin.do("GET "+admin.do("GET /openapi/v3").at("paths", "apis/wardle.example.com/v1", "serverRelativeURL")).want(200, "Wardle")

	admin.do("DELETE " + inDefault + "services/wardle").want(200)
	aggregated.await("GET /apis", 200, "Stale")
	admin.do("DELETE " + apiServices + "/v1.wardle.example.com").want(200)
	aggregated.await("GET /apis", 200, "!wardle")
}

func TestBuiltInGroupCannotBeTakenOver(t *testing.T) {
	admin := start(t)
	admin.await("GET "+apiServices+"/v1.apps", 200, `"reason":"Local"`)
	admin.do("PATCH "+apiServices+"/v1.apps", "spec: {service: {namespace: default, name: other}}").want(200)
	admin.await("GET "+apiServices+"/v1.apps", 200, `"reason":"BuiltIn"`)
	admin.do("GET /apis/apps/v1/deployments").want(200)
}
