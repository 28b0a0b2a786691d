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
		admin.Bearing("").Do("GET " + path).Want(200)
		admin.Bearing("wrong").Do("GET " + path).Want(401)
	}
	for _, path := range []string{"/", "/api", "/apis", "/metrics", "/openapi/v2", "/debug/pprof/heap", "/openid/v1/jwks", inDefault + "secrets"} {
		admin.Bearing("").Do("GET "+path).Want(403, `system:anonymous`)
	}
	foreign := start(t)
	foreign.Config.Host, foreign.Config.CAData = admin.Config.Host, admin.Config.CAData
	foreign.Do("GET /api").Want(401)
}

func TestBoundTokenLastsAsLongAsItsPod(t *testing.T) {
	admin := start(t)
	uid := admin.Do("POST "+inDefault+"pods", "{metadata: {name: p}, spec: {containers: [{name: c, image: i}]}}").Want(201).At("metadata", "uid")
	const issue = "POST " + inDefault + "serviceaccounts/default/token"
	token := admin.Do(issue, "spec: {boundObjectRef: {apiVersion: v1, kind: Pod, name: p}}").Want(201).At("status", "token")
	pod := admin.Bearing(token)
	pod.Do(whoAmI, "{}").Want(201, "system:serviceaccount:default:default", uid, "JTI=")
	pod.Do("GET "+inDefault+"secrets").Want(403, `cannot list resource \"secrets\"`)
	pod.Do("GET /.well-known/openid-configuration").Want(200, `"issuer":"https://kubernetes.default.svc.cluster.local"`)

	other := admin.Do(issue, "spec: {audiences: [vault]}").Want(201).At("status", "token")
	admin.Bearing(other).Do("GET /api").Want(401)
	admin.Do("POST /apis/authentication.k8s.io/v1/tokenreviews", "spec: {audiences: [vault], token: "+other+"}").Want(201, `"authenticated":true`)

	admin.Do("DELETE " + inDefault + "pods/p").Want(200)
	pod.Do("GET /api").Want(401)
}

func TestBadTokenRequestSaysWhatIsWrong(t *testing.T) {
	admin := start(t)
	const issue = "POST " + inDefault + "serviceaccounts/default/token"
	admin.Do(issue, "spec: {expirationSeconds: 5}").Want(422, "spec.expirationSeconds", "less than 10 minutes")
	admin.Do(issue, "spec: {boundObjectRef: {apiVersion: v1, kind: Service, name: s}}").Want(400, "cannot bind token to object of type")
	admin.Do(issue, "spec: {boundObjectRef: {apiVersion: v1, kind: Pod, name: gone}}").Want(404, `pods \"gone\" not found`)
}

func TestPublishedKeyVerifiesTokens(t *testing.T) {
	const issuer = "https://id.example.com/cluster"
	admin := start(t, func(o *cluster.Options) { o.TokenIssuer = issuer })
	admin.Do("GET /.well-known/openid-configuration").Want(200, `"jwks_uri":"`+issuer+`/openid/v1/jwks"`)
	var set struct{ Keys []struct{ X, Y string } }
	check(t, json.Unmarshal([]byte(admin.Do("GET /openid/v1/jwks").Want(200).Body), &set))
	x, _ := base64.RawURLEncoding.DecodeString(set.Keys[0].X)
	y, _ := base64.RawURLEncoding.DecodeString(set.Keys[0].Y)
	key, err := ecdsa.ParseUncompressedPublicKey(admin.Cluster.Keys.Token.Curve, append(append([]byte{4}, x...), y...))
	check(t, err)
	token := admin.Do("POST "+inDefault+"serviceaccounts/default/token", "{}").Want(201).At("status", "token")
	_, err = jwt.Parse(token, func(*jwt.Token) (any, error) { return key, nil }, jwt.WithIssuer(issuer))
	check(t, err)
	admin.Bearing(token).Do("GET /api").Want(200)
}

func TestRightsCountFromTheNextRequest(t *testing.T) {
	admin := start(t)
	ann := admin.As("ann")
	ann.Do("GET " + configMaps).Want(403)
	admin.Do("POST /apis/rbac.authorization.k8s.io/v1/namespaces/default/rolebindings",
		"{metadata: {name: b}, roleRef: {kind: ClusterRole, name: view}, subjects: [{kind: User, name: ann}]}").Want(201)
	ann.Do("GET " + configMaps).Want(200)
	ann.Do("GET /api/v1/configmaps").Want(403, "at the cluster scope")
	ann.Do("GET " + inDefault + "secrets").Want(403)
	ann.Do("POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
		"spec: {resourceAttributes: {namespace: default, verb: get, resource: pods}}").Want(201, `"allowed":true`, `RoleBinding \"b/default\"`)
	admin.Do("DELETE /apis/rbac.authorization.k8s.io/v1/namespaces/default/rolebindings/b").Want(200)
	ann.Do("GET " + configMaps).Want(403)
}

func TestNobodyGrantsARightThatTheyLack(t *testing.T) {
	admin := start(t)
	admin.Grant("ann", `[{apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles, clusterrolebindings], verbs: [create]}, {apiGroups: [""], resources: [pods], verbs: [get]}]`)
	ann := admin.As("ann")
	const rbac = "POST /apis/rbac.authorization.k8s.io/v1/"
	ann.Do(rbac+"clusterroles", `{metadata: {name: a}, rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}`).Want(201)
	ann.Do(rbac+"clusterroles", `{metadata: {name: b}, rules: [{apiGroups: [""], resources: [pods], verbs: [delete]}]}`).Want(403, "not currently held")
	const binding = "{metadata: {name: b}, roleRef: {kind: ClusterRole, name: edit}, subjects: [{kind: User, name: ann}]}"
	ann.Do(rbac+"clusterrolebindings", binding).Want(403, "not currently held")
	admin.Grant("ann", `[{apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [edit], verbs: [bind]}]`)
	ann.Do(rbac+"clusterrolebindings", binding).Want(201)
}

func TestNodeReadsOnlyWhatItsPodsUse(t *testing.T) {
	admin := start(t)
	for _, name := range []string{"used", "other"} {
		admin.Do("POST "+inDefault+"secrets", "metadata: {name: "+name+"}").Want(201)
	}
	admin.Do("POST "+inDefault+"pods", "{metadata: {name: p}, spec: {nodeName: a, containers: [{name: c, image: i, envFrom: [{secretRef: {name: used}}]}]}}").Want(201)
	a, b := admin.As("system:node:a", "system:nodes"), admin.As("system:node:b", "system:nodes")
	a.Do("GET " + inDefault + "secrets/used").Want(200)
	a.Do("GET "+inDefault+"secrets/other").Want(403, "no relationship found")
	a.Do("GET " + inDefault + "secrets").Want(403)
	b.Do("GET " + inDefault + "secrets/used").Want(403)
	a.Do("GET /api/v1/pods?fieldSelector=spec.nodeName=a").Want(200, `"name":"p"`)
	b.Do("GET /api/v1/pods?fieldSelector=spec.nodeName=a").Want(403)
}

func TestImpersonationTakesARightToEachPart(t *testing.T) {
	admin := start(t)
	asBob := admin.As("ann").With("Impersonate-User", "bob")
	asBob.Do(whoAmI, "{}").Want(403, `cannot impersonate resource \"users\"`)
	admin.Grant("ann", `[{apiGroups: [""], resources: [users], resourceNames: [bob], verbs: [impersonate]}]`)
	asBob.Do(whoAmI, "{}").Want(201, `"username":"bob"`)
	asBob.With("Impersonate-Group", "system:masters").Do(whoAmI, "{}").Want(403, `cannot impersonate resource \"groups\"`)
	admin.With("Impersonate-Group", "g").Do(whoAmI, "{}").Want(400)
}

func TestConstrainedImpersonationCoversOnlyItsRequests(t *testing.T) {
	admin := start(t)
	admin.Grant("bob", `[{apiGroups: [""], resources: [configmaps, secrets], verbs: [list]}]`)
	admin.Grant("ann", `[{apiGroups: [authentication.k8s.io], resources: [users], verbs: ["impersonate:user-info"]},
  {apiGroups: [""], resources: [configmaps], verbs: ["impersonate-on:user-info:list"]}]`)
	asBob := admin.As("ann").With("Impersonate-User", "bob")
	asBob.Do("GET " + configMaps).Want(200)
	asBob.Do("GET " + inDefault + "secrets").Want(403)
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
  claimMappings: {username: {claim: sub, prefix: "old:"}, groups: {expression: "claims.teams.split(',').map(team, team)"}}
`, provider.URL, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: provider.Certificate().Raw}))
	path := writeFile(t, text)
	admin := start(t, func(o *cluster.Options) { o.Authentication = path })
	holder := func(audience string) caller {
		token, err := jwt.NewWithClaims(jwt.SigningMethodES256, jwt.MapClaims{
			"iss": provider.URL, "aud": audience, "sub": "ann", "teams": "a,b", "exp": time.Now().Add(time.Hour).Unix(),
		}).SignedString(key)
		check(t, err)
		return admin.Bearing(token)
	}
	ann := holder("proa")
	ann.Await("GET /api", 200)
	ann.Do(whoAmI, "{}").Want(201, `"username":"old:ann"`, `"groups":["a","b","system:authenticated"]`)
	holder("elsewhere").Do("GET /api").Want(401)
	admin.Bearing("").Do("GET /livez").Want(200)
	admin.Bearing("").Do("GET /version").Want(401)

	check(t, os.WriteFile(path, []byte(strings.Replace(text, "old:", "new:", 1)), 0o600))
	ann.Await("GET "+configMaps, 403, "new:ann")
}
