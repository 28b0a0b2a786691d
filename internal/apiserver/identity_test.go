package apiserver_test

import (
	"crypto/ecdsa"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/proa-project/proa/internal/cluster"
	"github.com/proa-project/proa/internal/cluster/pki"
)

func TestStrangersSeeOnlyHealthAndVersion(t *testing.T) {
	admin := start(t)
	for _, path := range []string{"/healthz", "/livez", "/readyz", "/version"} {
		admin.bearing("").do("GET " + path).want(200)
		admin.bearing("wrong").do("GET " + path).want(401)
	}
	for _, path := range []string{"/", "/api", "/apis", "/metrics", "/openapi/v2", "/debug/pprof/heap", "/openid/v1/jwks", inDefault + "secrets"} {
		admin.bearing("").do("GET "+path).want(403, `system:anonymous`)
	}
	foreign := start(t)
	foreign.config.Host, foreign.config.CAData = admin.config.Host, admin.config.CAData
	foreign.do("GET /api").want(401)
}

func TestBoundTokenLastsAsLongAsItsPod(t *testing.T) {
	admin := start(t)
	uid := admin.do("POST "+inDefault+"pods", "{metadata: {name: p}, spec: {containers: [{name: c, image: i}]}}").want(201).at("metadata", "uid")
	const issue = "POST " + inDefault + "serviceaccounts/default/token"
	token := admin.do(issue, "spec: {boundObjectRef: {apiVersion: v1, kind: Pod, name: p}}").want(201).at("status", "token")
	pod := admin.bearing(token)
	pod.do(whoAmI, "{}").want(201, "system:serviceaccount:default:default", uid, "JTI=")
	pod.do("GET "+inDefault+"secrets").want(403, `cannot list resource \"secrets\"`)
	pod.do("GET /.well-known/openid-configuration").want(200, `"issuer":"https://kubernetes.default.svc.cluster.local"`)

	other := admin.do(issue, "spec: {audiences: [vault]}").want(201).at("status", "token")
	admin.bearing(other).do("GET /api").want(401)
	admin.do("POST /apis/authentication.k8s.io/v1/tokenreviews", "spec: {audiences: [vault], token: "+other+"}").want(201, `"authenticated":true`)

	admin.do("DELETE " + inDefault + "pods/p").want(200)
	pod.do("GET /api").want(401)
}

func TestBadTokenRequestSaysWhatIsWrong(t *testing.T) {
	admin := start(t)
	const issue = "POST " + inDefault + "serviceaccounts/default/token"
	admin.do(issue, "spec: {expirationSeconds: 5}").want(422, "spec.expirationSeconds", "less than 10 minutes")
	admin.do(issue, "spec: {boundObjectRef: {apiVersion: v1, kind: Service, name: s}}").want(400, "cannot bind token to object of type")
	admin.do(issue, "spec: {boundObjectRef: {apiVersion: v1, kind: Pod, name: gone}}").want(404, `pods \"gone\" not found`)
}

func TestPublishedKeyVerifiesTokens(t *testing.T) {
	const issuer = "https://id.example.com/cluster"
	admin := start(t, func(o *cluster.Options) { o.TokenIssuer = issuer })
	admin.do("GET /.well-known/openid-configuration").want(200, `"jwks_uri":"`+issuer+`/openid/v1/jwks"`)
	var set struct{ Keys []struct{ X, Y string } }
	check(t, json.Unmarshal([]byte(admin.do("GET /openid/v1/jwks").want(200).body), &set))
	x, _ := base64.RawURLEncoding.DecodeString(set.Keys[0].X)
	y, _ := base64.RawURLEncoding.DecodeString(set.Keys[0].Y)
	key, err := ecdsa.ParseUncompressedPublicKey(admin.cluster.Keys.Token.Curve, append(append([]byte{4}, x...), y...))
	check(t, err)
	token := admin.do("POST "+inDefault+"serviceaccounts/default/token", "{}").want(201).at("status", "token")
	_, err = jwt.Parse(token, func(*jwt.Token) (any, error) { return key, nil }, jwt.WithIssuer(issuer))
	check(t, err)
	admin.bearing(token).do("GET /api").want(200)
}

func TestRightsCountFromTheNextRequest(t *testing.T) {
	admin := start(t)
	ann := admin.as("ann")
	ann.do("GET " + configMaps).want(403)
	admin.do("POST /apis/rbac.authorization.k8s.io/v1/namespaces/default/rolebindings",
		"{metadata: {name: b}, roleRef: {kind: ClusterRole, name: view}, subjects: [{kind: User, name: ann}]}").want(201)
	ann.do("GET " + configMaps).want(200)
	ann.do("GET /api/v1/configmaps").want(403, "at the cluster scope")
	ann.do("GET " + inDefault + "secrets").want(403)
	ann.do("POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
		"spec: {resourceAttributes: {namespace: default, verb: get, resource: pods}}").want(201, `"allowed":true`, `RoleBinding \"b/default\"`)
	admin.do("DELETE /apis/rbac.authorization.k8s.io/v1/namespaces/default/rolebindings/b").want(200)
	ann.do("GET " + configMaps).want(403)
}

func TestNobodyGrantsARightThatTheyLack(t *testing.T) {
	admin := start(t)
	admin.grant("ann", `[{apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles, clusterrolebindings], verbs: [create]}, {apiGroups: [""], resources: [pods], verbs: [get]}]`)
	ann := admin.as("ann")
	const rbac = "POST /apis/rbac.authorization.k8s.io/v1/"
	ann.do(rbac+"clusterroles", `{metadata: {name: a}, rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}`).want(201)
	ann.do(rbac+"clusterroles", `{metadata: {name: b}, rules: [{apiGroups: [""], resources: [pods], verbs: [delete]}]}`).want(403, "not currently held")
	const binding = "{metadata: {name: b}, roleRef: {kind: ClusterRole, name: edit}, subjects: [{kind: User, name: ann}]}"
	ann.do(rbac+"clusterrolebindings", binding).want(403, "not currently held")
	admin.grant("ann", `[{apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [edit], verbs: [bind]}]`)
	ann.do(rbac+"clusterrolebindings", binding).want(201)
}

func TestNodeReadsOnlyWhatItsPodsUse(t *testing.T) {
	admin := start(t)
	for _, name := range []string{"used", "other"} {
		admin.do("POST "+inDefault+"secrets", "metadata: {name: "+name+"}").want(201)
	}
	admin.do("POST "+inDefault+"pods", "{metadata: {name: p}, spec: {nodeName: a, containers: [{name: c, image: i, envFrom: [{secretRef: {name: used}}]}]}}").want(201)
	a, b := admin.as("system:node:a", "system:nodes"), admin.as("system:node:b", "system:nodes")
	a.do("GET " + inDefault + "secrets/used").want(200)
	a.do("GET "+inDefault+"secrets/other").want(403, "no relationship found")
	a.do("GET " + inDefault + "secrets").want(403)
	b.do("GET " + inDefault + "secrets/used").want(403)
	a.do("GET /api/v1/pods?fieldSelector=spec.nodeName=a").want(200, `"name":"p"`)
	b.do("GET /api/v1/pods?fieldSelector=spec.nodeName=a").want(403)
}

func TestImpersonationTakesARightToEachPart(t *testing.T) {
	admin := start(t)
	asBob := admin.as("ann").with("Impersonate-User", "bob")
	asBob.do(whoAmI, "{}").want(403, `cannot impersonate resource \"users\"`)
	admin.grant("ann", `[{apiGroups: [""], resources: [users], resourceNames: [bob], verbs: [impersonate]}]`)
	asBob.do(whoAmI, "{}").want(201, `"username":"bob"`)
	asBob.with("Impersonate-Group", "system:masters").do(whoAmI, "{}").want(403, `cannot impersonate resource \"groups\"`)
	admin.with("Impersonate-Group", "g").do(whoAmI, "{}").want(400)
}

func TestConstrainedImpersonationCoversOnlyItsRequests(t *testing.T) {
	admin := start(t)
	admin.grant("bob", `[{apiGroups: [""], resources: [configmaps, secrets], verbs: [list]}]`)
	admin.grant("ann", `[{apiGroups: [authentication.k8s.io], resources: [users], verbs: ["impersonate:user-info"]},
  {apiGroups: [""], resources: [configmaps], verbs: ["impersonate-on:user-info:list"]}]`)
	asBob := admin.as("ann").with("Impersonate-User", "bob")
	asBob.do("GET " + configMaps).want(200)
	asBob.do("GET " + inDefault + "secrets").want(403)
}

func TestOutsideIssuerIsFollowedAsItsFileChanges(t *testing.T) {
	key, err := pki.NewKey()
	check(t, err)
	point, err := key.PublicKey.Bytes()
	check(t, err)
	provider := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		encode := base64.RawURLEncoding.EncodeToString
		_, _ = fmt.Fprintf(w, `{"issuer": "https://%s", "jwks_uri": "https://%[1]s/keys", "keys": [{"kty": "EC", "crv": "P-256", "x": %q, "y": %q}]}`,
			r.Host, encode(point[1:33]), encode(point[33:]))
	}))
	t.Cleanup(provider.Close)
	text := fmt.Sprintf(`
apiVersion: apiserver.config.k8s.io/v1
kind: AuthenticationConfiguration
anonymous: {enabled: true, conditions: [{path: /livez}]}
jwt:
- issuer: {url: %q, audiences: [proa], certificateAuthority: %q}
  claimMappings: {username: {claim: sub, prefix: "old:"}, groups: {expression: "claims.teams.split(',')"}}
`, provider.URL, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: provider.Certificate().Raw}))
	path := writeFile(t, text)
	admin := start(t, func(o *cluster.Options) { o.Authentication = path })
	holder := func(audience string) caller {
		token, err := jwt.NewWithClaims(jwt.SigningMethodES256, jwt.MapClaims{
			"iss": provider.URL, "aud": audience, "sub": "ann", "teams": "a,b", "exp": time.Now().Add(time.Hour).Unix(),
		}).SignedString(key)
		check(t, err)
		return admin.bearing(token)
	}
	ann := holder("proa")
	ann.await("GET /api", 200)
	ann.do(whoAmI, "{}").want(201, `"username":"old:ann"`, `"groups":["a","b","system:authenticated"]`)
	holder("elsewhere").do("GET /api").want(401)
	admin.bearing("").do("GET /livez").want(200)
	admin.bearing("").do("GET /version").want(401)

	check(t, os.WriteFile(path, []byte(strings.Replace(text, "old:", "new:", 1)), 0o600))
	ann.await("GET "+configMaps, 403, "new:ann")
}
