package apiserver_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/openapi3"
	"k8s.io/kube-openapi/pkg/util/proto"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/proa-project/proa/internal/kinds"
)

func TestDiscoveryHashesTheStoredVersion(t *testing.T) {
	client := discovery.NewDiscoveryClientForConfigOrDie(start(t).Config)
	for path, want := range map[[2]string]string{
		{"v1", "pods"}: "xPOwRZ+Yhw8=", {"v1", "pods/status"}: "", {"v1", "bindings"}: "",
		{"v1", "events"}: "r2yiGXH7wu8=", {"events.k8s.io/v1", "events"}: "r2yiGXH7wu8=",
	} {
		list, err := client.ServerResourcesForGroupVersion(path[0])
		check(t, err)
		i := slices.IndexFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == path[1] })
		if got := list.APIResources[i].StorageVersionHash; got != want {
			t.Errorf("%v has %q, want %q", path, got, want)
		}
	}
}

func TestHealthChecksAreCounted(t *testing.T) {
	client := discovery.NewDiscoveryClientForConfigOrDie(start(t).Config).RESTClient()
	check(t, client.Get().AbsPath("/livez").Do(t.Context()).Error())
	text, err := client.Get().AbsPath("/metrics/slis").DoRaw(t.Context())
	check(t, err)
	if !strings.Contains(string(text), `kubernetes_healthchecks_total{name="etcd",status="success",type="livez"} 1`) {
		t.Errorf("got %s", text)
	}
}

func TestOpenAPIDescribesEveryKind(t *testing.T) {
	client := discovery.NewDiscoveryClientForConfigOrDie(start(t).Config)
	document, err := client.OpenAPISchema()
	check(t, err)
	_, err = proto.NewOpenAPIData(document) // follows every reference
	check(t, err)

	root, described := openapi3.NewRoot(client.OpenAPIV3()), map[schema.GroupVersionKind]bool{}
	versions, err := root.GroupVersions()
	check(t, err)
	for _, version := range versions {
		v3, err := root.GVSpec(version)
		check(t, err)
		for _, s := range v3.Components.Schemas {
			var gvks []schema.GroupVersionKind
			check(t, s.Extensions.GetObject("x-kubernetes-group-version-kind", &gvks))
			for _, gvk := range gvks {
				described[gvk] = true
			}
		}
	}
	for _, k := range kinds.BuiltIn() {
		if !described[k.GroupVersionKind()] {
			t.Errorf("OpenAPI v3 lacks %s", k.GroupVersionKind())
		}
	}
}

func TestOpenAPIStatesTheResponseThatEachCallGives(t *testing.T) {
	admin := start(t)
	var document spec.Swagger
	check(t, json.Unmarshal([]byte(admin.Do("GET /openapi/v2").Want(200).Body), &document))
	const pod = "{metadata: {name: p}, spec: {containers: [{name: c, image: i}]}}"
	for _, c := range []struct{ method, path, body string }{
		{"POST", "configmaps", "metadata: {name: p}"},
		{"DELETE", "configmaps/{name}", "{}"},
		{"DELETE", "configmaps", "{}"},
		{"POST", "pods", pod},
		{"POST", "pods/{name}/eviction", "{metadata: {name: p}, deleteOptions: {dryRun: [All]}}"},
		{"POST", "pods/{name}/binding", "{metadata: {name: p}, target: {name: node}}"},
		{"DELETE", "pods/{name}", "{}"},
	} {
		got := admin.Do(c.method+" "+inDefault+strings.Replace(c.path, "{name}", "p", 1), c.body)
		item := document.Paths.Paths["/api/v1/namespaces/{namespace}/"+c.path]
		stated := map[string]*spec.Operation{"POST": item.Post, "DELETE": item.Delete}[c.method].Responses.StatusCodeResponses[got.Code].Schema
		if stated == nil || !strings.HasSuffix(stated.Ref.String(), "."+got.At("kind")) {
			t.Errorf("%s gave %d with a %s, but the document states %v", got.Request, got.Code, got.At("kind"), stated)
		}
	}
}

func TestDocumentsFollowCustomKinds(t *testing.T) {
	admin := start(t)
	before := admin.Do("GET /openapi/v2").Want(200, `!"kind":"Widget"`).Header.Get("Etag")
	admin.With("If-None-Match", before).Do("GET /openapi/v2").Want(304)

	admin.Do("POST "+definitions, widgets).Want(201)
	admin.Await("GET /apis/example.com/v1", 200, `"name":"widgets"`)
	admin.Await("GET /apis/apiregistration.k8s.io/v1/apiservices/v1.example.com", 200, `"reason":"Local"`)
	admin.With("If-None-Match", before).Do("GET /openapi/v2").Want(200, "How large it is.")
	url := admin.Do("GET /openapi/v3").At("paths", "apis/example.com/v1", "serverRelativeURL")
	admin.Do("GET "+url).Want(200, "How large it is.")

	admin.Do("PATCH "+definitions+"/widgets.example.com", strings.Replace(widgets, "large", "small", 1)).Want(200)
	admin.Await("GET /openapi/v3/apis/example.com/v1", 200, "How small it is.")
	admin.Do("GET " + url).Want(302)

	admin.Do("DELETE " + definitions + "/widgets.example.com").Want(200)
	admin.Await("GET /openapi/v3", 200, "!example.com")
	admin.Await("GET /apis/apiregistration.k8s.io/v1/apiservices/v1.example.com", 404)
}

func TestBothFormsOfDiscoveryAgree(t *testing.T) {
	admin := start(t)
	var lists [2][]string
	for i := range lists {
		client := discovery.NewDiscoveryClientForConfigOrDie(admin.Config)
		client.UseLegacyDiscovery = i == 0
		_, groups, err := client.ServerGroupsAndResources()
		check(t, err)
		for _, g := range groups {
			for _, r := range g.APIResources {
				lists[i] = append(lists[i], g.GroupVersion+"/"+r.Name+" "+r.Kind+r.Verbs.String())
			}
		}
		slices.Sort(lists[i])
	}
	if diff := cmp.Diff(lists[0], lists[1]); diff != "" || !slices.Contains(lists[0], "apps/v1/deployments/scale Scale[get patch update]") {
		t.Errorf("legacy and aggregated discovery differ, or lack a scale: %s", diff)
	}
	admin.Do("GET /apis/").Want(200, "APIGroupList")
	admin.Do("GET /apis/apps/").Want(200, `"kind":"APIGroup"`)
}
