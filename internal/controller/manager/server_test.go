package manager_test

import (
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	migrationv1 "k8s.io/api/storagemigration/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/util/cert"

	"github.com/proa-project/proa/internal/client"
	server "github.com/proa-project/proa/internal/cluster"
	"github.com/proa-project/proa/internal/cluster/pki"
	"github.com/proa-project/proa/internal/clustertest"
	"github.com/proa-project/proa/internal/manifest"
	"github.com/proa-project/proa/internal/network"
	"github.com/proa-project/proa/internal/object"
)

// serve runs a whole control plane on the real clock, for the controllers that need its authorizer,
// its schemas or its custom resources.
func serve(t *testing.T) (*cluster, *server.Server) {
	t.Parallel()
	return startServer(t, server.Options{Workloads: true})
}

func startServer(t *testing.T, options server.Options) (*cluster, *server.Server) {
	options.Listen, options.Network.Ranges, options.Log = "127.0.0.1:0", network.DefaultRanges(), slog.New(slog.NewTextHandler(t.Output(), nil))
	s, err := server.Start(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	c := &cluster{Cluster: &clustertest.Cluster{API: s.API, Client: s.Admin()}, t: t, ctx: t.Context()}
	t.Cleanup(func() { c.must(nil, s.Close()) })
	return c, s
}

// await returns the object at a path, which is nil while there is none, once it meets a condition.
func await[T object.Object](c *cluster, path string, met func(T) bool) T {
	c.t.Helper()
	target, found := c.locate(path), make(chan T, 1)
	see := func(_, after object.Object) {
		if o, _ := after.(T); met(o) {
			select {
			case found <- o:
			default:
			}
		}
	}
	c.must(nil, c.Client.Watch(c.ctx, target.Resource, object.Query{Namespace: target.Key.Namespace, Name: target.Key.Name}, see))
	if !c.exists(path) {
		see(nil, nil)
	}
	select {
	case o := <-found:
		return o
	case <-time.After(2 * time.Minute):
		last, _ := c.Client.Get(c.ctx, target.Resource, target.Key)
		c.t.Fatalf("%s is still %v", path, last)
		panic("unreachable")
	}
}

func (c *cluster) apply(text string) {
	c.t.Helper()
	file := filepath.Join(c.t.TempDir(), "manifest.yaml")
	c.must(nil, os.WriteFile(file, []byte(text), 0o600))
	manifests, err := manifest.Read(file)
	c.must(nil, err)
	c.must(nil, server.Apply(c.ctx, c.API, manifests))
}

func (c *cluster) applyf(format string, args ...any) {
	c.t.Helper()
	c.apply(fmt.Sprintf(format, args...))
}

func TestCertificatesAreSignedWithinTheirSignersRules(t *testing.T) {
	c, s := serve(t)
	type csr = certificatesv1.CertificateSigningRequest
	admin := c.Client
	ask := func(asker client.Client, name, signer, group string) {
		key, err := pki.NewKey()
		c.must(nil, err)
		der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: pkix.Name{CommonName: "system:node:a", Organization: []string{group}}}, key)
		c.must(nil, err)
		c.Client = asker
		c.create("certificatesigningrequests/"+name, "spec: {signerName: %s, expirationSeconds: 3600, usages: [digital signature, client auth], request: %s}",
			signer, base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der})))
		c.Client = admin
	}
	const kubelet = certificatesv1.KubeAPIServerClientKubeletSignerName
	c.create("clusterrolebindings/renew", `{subjects: [{kind: Group, name: "system:nodes"}],
  roleRef: {kind: ClusterRole, name: "system:certificates.k8s.io:certificatesigningrequests:selfnodeclient"}}`)
	node := s.Client("system:node:a", "test", "system:nodes")
	ask(s.Client("stranger", "test"), "stranger", kubelet, "system:nodes")
	ask(node, "greedy", kubelet, "operators")
	ask(node, "renewal", kubelet, "system:nodes")

	issued, err := cert.ParseCertsPEM(await(c, "certificatesigningrequests/renewal", func(r *csr) bool { return len(r.Status.Certificate) > 0 }).Status.Certificate)
	c.must(nil, err)
	_, err = issued[0].Verify(x509.VerifyOptions{Roots: s.Keys.CA.Pool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	c.must(nil, err)
	want(c, "life", issued[0].NotAfter.Sub(issued[0].NotBefore), 65*time.Minute)

	greedy := object.Copy(get(c, client.CertificateSigningRequests, "greedy"))
	want(c, "conditions of a request outside the rules", len(greedy.Status.Conditions), 0)
	greedy.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{{Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue}}
	c.must(client.CertificateSigningRequests(admin).UpdateSubresource(c.ctx, "approval", greedy))
	greedy = await(c, "certificatesigningrequests/greedy", func(r *csr) bool { return len(r.Status.Conditions) == 2 })
	want(c, "answer once approved", greedy.Status.Conditions[1].Message+string(greedy.Status.Certificate), "subject organization is not system:nodes")
	want(c, "conditions of a stranger's request", len(get(c, client.CertificateSigningRequests, "stranger").Status.Conditions), 0)
}

func TestPolicyIsTypeChecked(t *testing.T) {
	c, _ := serve(t)
	c.create("validatingadmissionpolicies/size", `spec: {matchConstraints: {resourceRules: [{apiGroups: [apps], apiVersions: [v1], resources: [deployments], operations: [CREATE]}]},
  validations: [{expression: "object.spec.replicas > 1"}, {expression: "object.spec.replicaz > 1"}]}`)
	checked := await(c, "validatingadmissionpolicies/size", func(p *admissionv1.ValidatingAdmissionPolicy) bool { return p.Status.TypeChecking != nil })
	want(c, "warnings", each(checked.Status.TypeChecking.ExpressionWarnings, func(w admissionv1.ExpressionWarning) string {
		return fmt.Sprint(w.FieldRef, strings.Contains(w.Warning, "undefined field 'replicaz'"))
	}), "spec.validations[1].expressiontrue")
}

func widgets(storage string) string {
	version := func(name string) string {
		return fmt.Sprintf("{name: %s, served: true, storage: %t, schema: {openAPIV3Schema: {type: object}}}", name, name == storage)
	}
	return `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.example.com},
  spec: {group: example.com, scope: Namespaced, names: {kind: Widget, plural: widgets}, versions: [` + version("v1") + "," + version("v2") + "]}}"
}

const widget = "{apiVersion: example.com/v1, kind: Widget, metadata: {name: one}}"

func TestMigrationRewritesCustomObjects(t *testing.T) {
	c, _ := serve(t)
	c.apply(widgets("v1"))
	c.apply(widget)
	c.apply(widgets("v2"))
	c.create("storageversionmigrations/widgets", "spec: {resource: {group: example.com, resource: widgets}}")
	await(c, "storageversionmigrations/widgets", func(m *migrationv1.StorageVersionMigration) bool {
		return meta.IsStatusConditionTrue(m.Status.Conditions, string(migrationv1.MigrationSucceeded))
	})
	stored := await(c, "widgets/one", func(object.Object) bool { return true })
	want(c, "stored version", stored.GetObjectKind().GroupVersionKind().Version, "v2")
	definition := await(c, "customresourcedefinitions/widgets.example.com", func(*apiextensionsv1.CustomResourceDefinition) bool { return true })
	want(c, "stored versions", definition.Status.StoredVersions, []string{"v2"})
}

func TestCustomObjectsAreCountedAndOwn(t *testing.T) {
	c, _ := serve(t)
	c.create("resourcequotas/limits", "spec: {hard: {count/widgets.example.com: 5}}")
	c.apply(widgets("v1"))
	c.apply(widget)
	await(c, "resourcequotas/limits", func(q *corev1.ResourceQuota) bool {
		return q.Status.DeepCopy().Used.Name("count/widgets.example.com", "").Value() == 1
	})
	owner := await(c, "widgets/one", func(object.Object) bool { return true })
	c.create("secrets/owned", "metadata: {ownerReferences: [{apiVersion: example.com/v1, kind: Widget, name: one, uid: %s}]}", owner.GetUID())
	c.delete("customresourcedefinitions/widgets.example.com", background)
	await(c, "secrets/owned", func(s *corev1.Secret) bool { return s == nil })
}
