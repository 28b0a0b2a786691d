package apiserver_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

func TestEachEncodingCarriesListsAndWatches(t *testing.T) {
	for _, encoding := range []string{runtime.ContentTypeJSON, runtime.ContentTypeProtobuf} {
		config := start(t).config
		config.ContentType, config.AcceptContentTypes = encoding, encoding
		secrets := corev1client.NewForConfigOrDie(config).Secrets("default")
		events, err := secrets.Watch(t.Context(), metav1.ListOptions{})
		check(t, err)
		defer events.Stop()
		const count = 40 // enough for several chunks, which are compressed
		for i := range count {
			name := fmt.Sprintf("s%02d", i)
			_, err := secrets.Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string][]byte{"k": make([]byte, 10<<10)}}, metav1.CreateOptions{})
			check(t, err)
			if e := <-events.ResultChan(); e.Type != watch.Added || e.Object.(*corev1.Secret).Name != name {
				t.Fatalf("%s: after creating %s came %.200v", encoding, name, e)
			}
		}
		list, err := secrets.List(t.Context(), metav1.ListOptions{})
		check(t, err)
		if len(list.Items) != count || len(list.Items[count-1].Data["k"]) != 10<<10 {
			t.Errorf("%s: listed %d of %d", encoding, len(list.Items), count)
		}
	}
}

func TestTableMarksTheNameAndCarriesTheListsPlace(t *testing.T) {
	admin := start(t).with("Accept", "application/json;as=Table;g=meta.k8s.io;v=v1")
	page := admin.do("GET /api/v1/namespaces?limit=1").want(200, `"kind":"Table"`, `"format":"name"`, `"cells":["default"`, `"resourceVersion":"`, `"remainingItemCount":3`)
	admin.do("GET /api/v1/namespaces?limit=1&continue="+page.at("metadata", "continue")).want(200, `"cells":["kube-node-lease"`)
	admin.do("POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews", "spec: {nonResourceAttributes: {verb: get, path: /}}").want(406)
}

func TestBadRequestsAreRefusedByName(t *testing.T) {
	admin := start(t)
	admin.do("POST "+configMaps+"?fieldValidation=Strict", "{metadata: {name: a}, dta: {}}").want(400, `unknown field \"dta\"`)
	if w := admin.do("POST "+configMaps, "{metadata: {name: a}, dta: {}}").want(201).header.Get("Warning"); !strings.Contains(w, "dta") {
		t.Errorf("the warning is %q", w)
	}
	admin.do("POST "+configMaps+"?dryRun=Some", "metadata: {name: b}").want(422, "dryRun")
	admin.do("POST "+configMaps, "{metadata: {name: b}, data: {k: "+strings.Repeat("x", 4<<20)+"}}").want(413)
	admin.with("Content-Type", "text/plain").do("POST "+configMaps, "{}").want(415)
	admin.with("Accept", "text/html").do("GET " + configMaps).want(406)
	admin.do("PUT "+configMaps, "{}").want(405)
	admin.do("GET " + configMaps + "/a/status").want(404)
	admin.do("GET /api/v1/configmaps/a").want(404)
	admin.do("GET "+configMaps+"?fieldSelector=data.k=v").want(400, "data.k")
}

func TestServerSideApplyKeepsOwnersApart(t *testing.T) {
	admin := start(t).with("Content-Type", "application/apply-patch+yaml")
	apply := func(query, data string) answer {
		return admin.do("PATCH "+configMaps+"/c?fieldManager="+query, "{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: "+data+"}")
	}
	apply("one", "{a: x, b: x}").want(201)
	apply("two", "{a: z}").want(409, `conflict with \"one\"`)
	apply("two&force=true", "{a: z}").want(200)
	apply("one", "{}").want(200, `"data":{"a":"z"}`)
}

func TestProxyKeepsAwayFromTheServersOwnMachine(t *testing.T) {
	admin := start(t)
	admin.do("POST "+inDefault+"pods", "{metadata: {name: p}, spec: {containers: [{name: c, image: i}]}}").want(201)
	admin.do("PATCH "+inDefault+"pods/p/status", "status: {podIP: 127.0.0.1}").want(200)
	port := admin.config.Host[strings.LastIndex(admin.config.Host, ":"):]
	admin.do("GET "+inDefault+"pods/https:p"+port+"/proxy/version").want(400, "address not allowed")
}

func TestExecTakesTheRightToCreate(t *testing.T) {
	admin := start(t)
	admin.grant("ann", `[{apiGroups: [""], resources: [pods/exec], verbs: [get]}]`)
	admin.as("ann").do("GET "+inDefault+"pods/p/exec?command=true&stdout=1").want(403, `cannot create resource \"pods/exec\"`)
}
