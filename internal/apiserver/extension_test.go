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
func installExtension(t *testing.T, admin caller) {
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

	keys := admin.Cluster.Keys
	certificate, err := keys.CA.Issue(pki.Server("wardle", "wardle.default.svc"))
	check(t, err)
	server := httptest.NewUnstartedServer(routes)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{*certificate.TLS()}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: keys.FrontProxyCA.Pool()}
	server.StartTLS()
	t.Cleanup(server.Close)

	admin.Do("POST "+apiServices, fmt.Sprintf(`{metadata: {name: v1.wardle.example.com}, spec: {group: wardle.example.com, version: v1, groupPriorityMinimum: 1,
  versionPriority: 1, service: {namespace: default, name: wardle, port: %d}, caBundle: %s}}`,
		server.Listener.Addr().(*net.TCPAddr).Port, base64.StdEncoding.EncodeToString(keys.CA.CertificatePEM()))).Want(201)
	admin.Await("GET "+apiServices+"/v1.wardle.example.com", 200, "ServiceNotFound")
	admin.Do("GET " + root + "/flunders").Want(503)
	admin.Do("POST "+inDefault+"services", "{metadata: {name: wardle}, spec: {type: ExternalName, externalName: localhost}}").Want(201)
	admin.Await("GET "+apiServices+"/v1.wardle.example.com", 200, "all checks passed")
}

func TestExtensionLearnsTheUserButNotTheirCredentials(t *testing.T) {
	admin := start(t)
	installExtension(t, admin)
	const flunders = "GET /apis/wardle.example.com/v1/flunders"
	account := admin.Bearing(admin.Do("POST "+inDefault+"serviceaccounts/default/token", "{}").At("status", "token"))
	account.Do(flunders).Want(403)
	admin.Grant("system:serviceaccount:default:default", `[{apiGroups: [wardle.example.com], resources: [flunders], verbs: [list]}]`)
	account.With("X-Remote-Group", "chosen").With("X-Remote-Extra-Key", "chosen").Do(flunders).
		Want(200, "X-Remote-User: system:serviceaccount:default:default", "X-Remote-Group: system:authenticated", "!chosen", "!Authorization")
	admin.Do("GET /apis/wardle.example.com/v1/moved").Want(503, "redirect")
}

func TestDiscoveryAndOpenAPIFollowAnExtension(t *testing.T) {
	admin := start(t)
	installExtension(t, admin)
	aggregated := admin.With("Accept", "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList")
	aggregated.Do("GET /apis").Want(200, `"resource":"flunders"`, "!Stale")
	admin.Do("GET /apis/wardle.example.com").Want(200, "preferredVersion")
	admin.Do("GET /openapi/v2").Want(200, "listFlunder", `!"/elsewhere"`)
	admin.Do("GET "+admin.Do("GET /openapi/v3").At("paths", "apis/wardle.example.com/v1", "serverRelativeURL")).Want(200, "Wardle")

	admin.Do("DELETE " + inDefault + "services/wardle").Want(200)
	aggregated.Await("GET /apis", 200, "Stale")
	admin.Do("DELETE " + apiServices + "/v1.wardle.example.com").Want(200)
	aggregated.Await("GET /apis", 200, "!wardle")
}

func TestBuiltInGroupCannotBeTakenOver(t *testing.T) {
	admin := start(t)
	admin.Await("GET "+apiServices+"/v1.apps", 200, `"reason":"Local"`)
	admin.Do("PATCH "+apiServices+"/v1.apps", "spec: {service: {namespace: default, name: other}}").Want(200)
	admin.Await("GET "+apiServices+"/v1.apps", 200, `"reason":"BuiltIn"`)
	admin.Do("GET /apis/apps/v1/deployments").Want(200)
}
