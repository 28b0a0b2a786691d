package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509/pkix"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	authenticationv1 "k8s.io/api/authentication/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/certificate/csr"
	"k8s.io/client-go/util/keyutil"
)

var record = flag.Bool("record", false, "have TestRoutes write down the answers of the cluster in "+clusterVariable)

const routesFile = "testdata/routes.txt"

// The file has upstream's answers to nobody, a default service account and another node, wherever
// they are not all 403.
func TestRoutes(t *testing.T) {
	kubeconfig := ownCluster(t)
	if kubeconfig == "" {
		return
	}
	admin, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	check(t, err)
	admin.QPS = -1
	api := kubernetes.NewForConfigOrDie(admin)
	nodes, err := api.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
	check(t, err)
	node := nodes.Items[0]
	nodeAPI, callers := "https://"+net.JoinHostPort(node.Status.Addresses[0].Address, "10250"), strangers(t, admin, api)

	var lines []string
	ask := func(title, base string, routes []string) {
		for _, route := range routes {
			method, target, _ := strings.Cut(strings.ReplaceAll(route, "NODE", node.Name), " ")
			var codes []int
			for _, caller := range callers {
				request, err := http.NewRequestWithContext(t.Context(), method, base+target, strings.NewReader(map[bool]string{true: "{}"}[method[0] == 'P']))
				check(t, err)
				request.Header.Set("Content-Type", map[bool]string{true: "application/merge-patch+json", false: "application/json"}[method == http.MethodPatch])
				response, err := caller.RoundTrip(request)
				check(t, err)
				codes = append(codes, response.StatusCode)
				check(t, response.Body.Close())
			}
			if !slices.Equal(codes, []int{403, 403, 403}) {
				lines = append(lines, fmt.Sprintln(codes, title, route))
			}
		}
	}
	ask("api", admin.Host, apiRoutes(t, api))
	ask("node", nodeAPI, routesOf("GET", `/healthz /pods /runningpods/ /stats/summary
		/metrics /metrics/resource /metrics/cadvisor /metrics/probes /logs/ /configz /debug/pprof/ /containerLogs/default/a/a /exec/default/a/a /attach/default/a/a
		/portForward/default/a POST:/exec/default/a/a POST:/run/default/a/a POST:/checkpoint/default/a/a`))
	if *record {
		check(t, os.WriteFile(routesFile, []byte(strings.Join(lines, "")), 0o644))
		return
	}
	recorded, err := os.ReadFile(routesFile)
	check(t, err)
	if diff := cmp.Diff(slices.Collect(strings.Lines(string(recorded))), lines); diff != "" {
		t.Errorf("upstream (-) and Proa (+) differ:\n%s", diff)
	}

	// Proa's own routes, which upstream lacks, take keys or a membership that none of these callers has.
	lines = nil
	ask("api", admin.Host, routesOf("GET", `/proa/v1/tunnel /proa/v1/network/pods POST:/proa/v1/serving /proa/v1/server/backup
		POST:/proa/v1/server/rotate PUT:/proa/v1/server/keys /proa/v1/server/servers /proa/v1/server/dial`))
	ask("node", nodeAPI, []string{"PUT /volumes/a", "DELETE /volumes/a"})
	for _, line := range lines {
		if !strings.HasPrefix(line, "[401 403 403]") {
			t.Error(line)
		}
	}
	wantListeners(t, "6443 10053 10250")
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// routesOf reads paths, each with its own "METHOD:" in front or else the usual one.
func routesOf(usual, paths string) (routes []string) {
	for target := range strings.FieldsSeq(paths) {
		if target[0] == '/' {
			target = usual + ":" + target
		}
		routes = append(routes, strings.Replace(target, ":", " ", 1))
	}
	return routes
}

func apiRoutes(t *testing.T, api kubernetes.Interface) []string {
	routes := routesOf("GET", `/ /api /apis /api/v1 /apis/apps /apis/apps/v1 /version /healthz /livez /readyz /readyz/ping /metrics /metrics/slis /logs/
		/openapi/v2 /openapi/v3 /openapi/v3/api/v1 /.well-known/openid-configuration /openid/v1/jwks /debug/pprof/ /debug/pprof/heap /statusz /flagz
		/api/v1/nodes/NODE /api/v1/nodes/NODE/proxy/pods PATCH:/api/v1/nodes/NODE/status /api/v1/pods?fieldSelector=spec.nodeName=NODE
		/api/v1/namespaces/default/configmaps/kube-root-ca.crt /api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication`)
	_, lists, err := api.Discovery().ServerGroupsAndResources()
	check(t, err)
	for _, list := range lists {
		for _, r := range list.APIResources {
			if strings.HasPrefix(list.GroupVersion, "metrics.k8s.io/") { // which upstream leaves to metrics-server
				continue
			}
			plural, subresource, _ := strings.Cut(r.Name, "/")
			all := path.Join(map[bool]string{true: "/api", false: "/apis"}[list.GroupVersion == "v1"], list.GroupVersion, map[bool]string{true: "namespaces/default"}[r.Namespaced], plural)
			one := path.Join(all, "absent", subresource)
			if subresource != "" {
				all = one
			}
			forms := map[string]string{
				"get": "GET " + one, "list": "GET " + all, "watch": "GET " + all + "?watch=1&timeoutSeconds=1", "create": "POST " + all,
				"update": "PUT " + one, "patch": "PATCH " + one, "delete": "DELETE " + one, "deletecollection": "DELETE " + all + "?dryRun=All",
			}
			for _, verb := range r.Verbs {
				routes = append(routes, forms[verb])
			}
		}
	}
	slices.Sort(routes)
	return routes
}

// strangers returns nobody, a default service account, and a node that has no pods.
func strangers(t *testing.T, admin *rest.Config, api kubernetes.Interface) (callers []http.RoundTripper) {
	token, err := api.CoreV1().ServiceAccounts("default").CreateToken(t.Context(), "default", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	check(t, err)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	request, err := cert.MakeCSR(key, &pkix.Name{CommonName: "system:node:other", Organization: []string{"system:nodes"}}, nil, nil)
	check(t, err)
	requests := api.CertificatesV1().CertificateSigningRequests()
	asked, err := requests.Create(t.Context(), &certificatesv1.CertificateSigningRequest{Name: "other", Spec: certificatesv1.CertificateSigningRequestSpec{
		Request: request, SignerName: certificatesv1.KubeAPIServerClientKubeletSignerName, Usages: []certificatesv1.KeyUsage{"digital signature", "client auth"},
	}}, metav1.CreateOptions{})
	check(t, err)
	asked.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{{Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue}}
	_, _ = requests.UpdateApproval(t.Context(), asked.Name, asked, metav1.UpdateOptions{}) // the cluster's own approver may be first
	certificate, err := csr.WaitForCertificate(t.Context(), api, asked.Name, asked.UID)
	check(t, err)
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	check(t, err)
	for _, config := range []rest.Config{{}, {BearerToken: token.Status.Token}, {CertData: certificate, KeyData: keyPEM}} {
		config.Host, config.Insecure = admin.Host, true // upstream's nodes sign their own certificates
		transport, err := rest.TransportFor(&config)
		check(t, err)
		callers = append(callers, transport)
	}
	return callers
}

func wantListeners(t *testing.T, want string) {
	var open []int
	for _, table := range []string{"tcp", "tcp6", "udp", "udp6"} {
		text, _ := os.ReadFile("/proc/net/" + table)
		for line := range strings.Lines(string(text)) {
			var port int
			if fields := strings.Fields(line); fields[3] == "0A" || fields[3] == "07" && table[0] == 'u' { // listening, or unconnected
				_, _ = fmt.Sscanf(fields[1][len(fields[1])-4:], "%X", &port)
				open = append(open, port)
			}
		}
	}
	if slices.Sort(open); fmt.Sprint(slices.Compact(open)) != "["+want+"]" {
		t.Errorf("the open ports are %v, not %s", open, want)
	}
}
