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
		config := start(t).Config
		config.ContentType, config.AcceptContentTypes = encoding, encoding
		secrets := corev1client.NewForConfigOrDie(config).Secrets("default")
		events, err := secrets.Watch(t.Context(), metav1.ListOptions{})
		check(t, err)
		defer events.Stop()
		const count = 40 // enough for several chunks, which are compressed
		for i := range count {
			name := fmt.Sprintf("s%02d", i)
			_, err := secrets.Create(t.Context(), &corev1.Secret{Name: name, Data: map[string][]byte{"k": make([]byte, 10<<10)}}, metav1.CreateOptions{})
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
	admin := start(t).With("Accept", "application/json;as=Table;g=meta.k8s.io;v=v1")
	page := admin.Do("GET /api/v1/namespaces?limit=1").Want(200, `"kind":"Table"`, `"format":"name"`, `"cells":["default"`, `"resourceVersion":"`, `"remainingItemCount":3`)
	admin.Do("GET /api/v1/namespaces?limit=1&continue="+page.At("metadata", "continue")).Want(200, `"cells":["kube-node-lease"`)
	admin.Do("POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews", "spec: {nonResourceAttributes: {verb: get, path: /}}").Want(406)
}

func TestBadRequestsAreRefusedByName(t *testing.T) {
	admin := start(t)
	admin.Do("POST "+configMaps+"?fieldValidation=Strict", "{metadata: {name: a}, dta: {}}").Want(400, `unknown field \"dta\"`)
	if w := admin.Do("POST "+configMaps, "{metadata: {name: a}, dta: {}}").Want(201).Header.Get("Warning"); !strings.Contains(w, "dta") {
		t.Errorf("the warning is %q", w)
	}
	admin.Do("POST "+configMaps+"?dryRun=Some", "metadata: {name: b}").Want(422, "dryRun")
	admin.Do("POST "+configMaps, "{metadata: {name: b}, data: {k: "+strings.Repeat("x", 4<<20)+"}}").Want(413)
	admin.With("Content-Type", "text/plain").Do("POST "+configMaps, "{}").Want(415)
	admin.With("Accept", "text/html").Do("GET " + configMaps).Want(406)
	admin.Do("PUT "+configMaps, "{}").Want(405)
	admin.Do("GET " + configMaps + "/a/status").Want(404)
	admin.Do("GET /api/v1/configmaps/a").Want(404)
	admin.Do("GET "+configMaps+"?fieldSelector=data.k=v").Want(400, "data.k")
}

func TestServerSideApplyKeepsOwnersApart(t *testing.T) {
	admin := start(t).With("Content-Type", "application/apply-patch+yaml")
	apply := func(query, data string) answer {
		return admin.Do("PATCH "+configMaps+"/c?fieldManager="+query, "{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: "+data+"}")
	}
	apply("one", "{a: x, b: x}").Want(201)
	apply("two", "{a: z}").Want(409, `conflict with \"one\"`)
	apply("two&force=true", "{a: z}").Want(200)
	apply("one", "{}").Want(200, `"data":{"a":"z"}`)
}

func TestProxyKeepsAwayFromTheServersOwnMachine(t *testing.T) {
	admin := start(t)
	admin.Do("POST "+inDefault+"pods", "{metadata: {name: p}, spec: {containers: [{name: c, image: i}]}}").Want(201)
	admin.Do("PATCH "+inDefault+"pods/p/status", "status: {podIP: 127.0.0.1}").Want(200)
	port := admin.Config.Host[strings.LastIndex(admin.Config.Host, ":"):]
	admin.Do("GET "+inDefault+"pods/https:p"+port+"/proxy/version").Want(400, "address not allowed")
}

func TestExecTakesTheRightToCreate(t *testing.T) {
	admin := start(t)
	admin.Grant("ann", `[{apiGroups: [""], resources: [pods/exec], verbs: [get]}]`)
	admin.As("ann").Do("GET "+inDefault+"pods/p/exec?command=true&stdout=1").Want(403, `cannot create resource \"pods/exec\"`)
}
