package manager_test

import (
	"crypto/tls"
	"encoding/base64"
	"net"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	registrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"k8s.io/kube-aggregator/pkg/apis/apiregistration/v1/helper"

	server "github.com/proa-project/proa/internal/cluster"
	"github.com/proa-project/proa/internal/cluster/pki"
	"github.com/proa-project/proa/internal/object"
)

// extend has a second cluster, which it returns, serve c's widgets as an aggregated API.
func (c *cluster) extend(ca *pki.Pair) *cluster {
	extension, s := startServer(c.t, server.Options{NoControllers: true})
	extension.apply(widgets("v1"))
	config, err := s.Config(server.Administrator.GetName(), server.Administrator.GetGroups()...)
	c.must(nil, err)
	transport, err := rest.TransportFor(config)
	c.must(nil, err)
	target, err := url.Parse(config.Host)
	c.must(nil, err)
	certificate, err := ca.Issue(pki.Server("widgets", "widgets.default.svc"))
	c.must(nil, err)

	front := httptest.NewUnstartedServer(&httputil.ReverseProxy{Transport: transport, Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }})
	front.TLS = &tls.Config{Certificates: []tls.Certificate{*certificate.TLS()}}
	front.StartTLS()
	c.t.Cleanup(func() { _ = front.Config.Close() }) // its own Close would wait for the watches
	c.create("services/widgets", "spec: {type: ExternalName, externalName: localhost}")
	c.applyf(`{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.example.com}, spec: {group: example.com, version: v1,
  groupPriorityMinimum: 1, versionPriority: 1, service: {namespace: default, name: widgets, port: %d}, caBundle: %s}}`,
		front.Listener.Addr().(*net.TCPAddr).Port, base64.StdEncoding.EncodeToString(ca.CertificatePEM()))
	return extension
}

func absent(o object.Object) bool { return o == nil }

func TestAggregatedObjectsAreCountedCollectedAndDeletedWithTheirNamespace(t *testing.T) {
	c, s := serve(t)
	extension := c.extend(s.Keys.CA)
	c.create("resourcequotas/limits", "spec: {hard: {count/widgets.example.com: 5}}")
	top := c.create("configmaps/top", "{}")
	extension.applyf("{apiVersion: example.com/v1, kind: Widget, metadata: {name: one, ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: top, uid: %s}]}}", top.GetUID())
	middle := await(extension, "widgets/one", func(o object.Object) bool { return o != nil })
	c.create("secrets/bottom", "metadata: {ownerReferences: [{apiVersion: example.com/v1, kind: Widget, name: one, uid: %s}]}", middle.GetUID())
	await(c, "resourcequotas/limits", func(q *corev1.ResourceQuota) bool {
		return q.Status.DeepCopy().Used.Name("count/widgets.example.com", "").Value() == 1
	})
	want(c, "a dependent whose owner lives", c.exists("secrets/bottom"), true)
	c.delete("configmaps/top", background)
	await(c, "secrets/bottom", absent)

	for _, name := range []string{"first", "second"} {
		c.create("namespaces/"+name, "{}")
		extension.create("namespaces/"+name, "{}")
		extension.applyf("{apiVersion: example.com/v1, kind: Widget, metadata: {namespace: %s, name: one}}", name)
	}
	c.delete("namespaces/first", background)
	await(c, "namespaces/first", absent)
	want(c, "a widget outlasts its namespace", extension.exists("widgets/first/one"), false)

	c.delete("services/widgets", background)
	await(c, "apiservices/v1.example.com", func(s *registrationv1.APIService) bool {
		return s != nil && !helper.IsAPIServiceConditionTrue(s, registrationv1.Available)
	})
	c.delete("namespaces/second", background)
	await(c, "namespaces/second", func(ns *corev1.Namespace) bool {
		return ns != nil && slices.ContainsFunc(ns.Status.Conditions, func(c corev1.NamespaceCondition) bool {
			return c.Type == corev1.NamespaceDeletionContentFailure && c.Status == corev1.ConditionTrue
		})
	})
	c.delete("apiservices/v1.example.com", background)
	await(c, "namespaces/second", absent)
}
