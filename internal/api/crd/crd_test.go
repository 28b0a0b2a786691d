// Pruning, defaults and rules are tested against upstream's recorded answers, in kinds/testdata/custom.txt.
package crd_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"testing"

	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/apitest"
)

const (
	definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
	definition  = definitions + "/things.example.test"
	things      = "/apis/example.test/v1/things"
	newThings   = "/apis/example.test/v2/things"
)

// version takes the properties of its schema, and any further fields.
func version(name, properties, more string) string {
	return fmt.Sprintf("{name: %s, served: true, storage: %v, schema: {openAPIV3Schema: {type: object, properties: {%s}}}, %s}", name, name == "v1", properties, more)
}

func declare(admin apitest.Caller, spec string) {
	admin.Do("POST "+definitions, "{metadata: {name: things.example.test}, spec: {group: example.test, scope: Cluster, names: {plural: things, kind: Thing}, "+spec+"}}").Want(201)
	admin.Await("GET "+things, 200)
}

func thing(version, name, fields string) string {
	return fmt.Sprintf("{apiVersion: example.test/%s, kind: Thing, metadata: {name: %s}, %s}", version, name, fields)
}

func TestWebhookConvertsBetweenVersionsAndOwnersSurviveIt(t *testing.T) {
	admin := apitest.Start(t)
	client := admin.Serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review extensionsv1.ConversionReview
		_ = json.NewDecoder(r.Body).Decode(&review)
		review.Response = &extensionsv1.ConversionResponse{UID: review.Request.UID, Result: metav1.Status{Status: metav1.StatusSuccess}}
		for _, raw := range review.Request.Objects {
			var o map[string]any
			_ = json.Unmarshal(raw.Raw, &o)
			o["apiVersion"], o["size"], o["width"] = review.Request.DesiredAPIVersion, o["width"], o["size"]
			raw.Raw, _ = json.Marshal(o)
			review.Response.ConvertedObjects = append(review.Response.ConvertedObjects, raw)
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(&review)
	}))
	declare(admin, fmt.Sprintf("conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: %s}}, versions: [%s, %s]",
		client, version("v1", "size: {type: integer}", ""), version("v2", "width: {type: integer}", "")))
	applier := admin.With("Content-Type", "application/apply-patch+yaml")
	applier.Do("PATCH "+newThings+"/a?fieldManager=new", thing("v2", "a", "width: 3")).Want(201, `"width":3`)
	admin.Do("POST "+things, thing("v1", "b", "size: 4")).Want(201)
	admin.Do("GET "+things+"/a").Want(200, `"size":3`, `!"width"`)
	admin.Do("GET "+newThings).Want(200, `"width":3`, `"width":4`, `!"size"`)
	applier.Do("PATCH "+things+"/a?fieldManager=old", thing("v1", "a", "size: 5")).Want(409, `conflict with \"new\"`)
}

func TestStoredObjectsFollowANewSchemaButAreNotRefusedByIt(t *testing.T) {
	admin := apitest.Start(t)
	declare(admin, "versions: ["+version("v1", "size: {type: integer}, gone: {type: string}", "")+"]")
	admin.Do("POST "+things, thing("v1", "a", "size: 10, gone: a")).Want(201)
	stricter := version("v1", "size: {type: integer, maximum: 5, x-kubernetes-validations: [{rule: self != 10}]}, color: {type: string, default: red}", "")
	admin.Do("PATCH "+definition, "{spec: {versions: ["+stricter+"]}}").Want(200)
	admin.Do("GET "+things+"/a").Want(200, `"color":"red"`, `!"gone"`)
	admin.Do("PATCH "+things+"/a", "{color: blue}").Want(200)
	admin.Do("PATCH "+things+"/a", "{size: 9}").Want(422, "less than or equal to 5")
}

func TestCustomKindHasItsScaleColumnsAndSelectors(t *testing.T) {
	admin := apitest.Start(t)
	declare(admin, "versions: ["+version("v1", "spec: {type: object, properties: {size: {type: integer}, color: {type: string}}}",
		`subresources: {scale: {specReplicasPath: .spec.size, statusReplicasPath: .status.size}}, selectableFields: [{jsonPath: .spec.color}],
  additionalPrinterColumns: [{name: Size, type: integer, jsonPath: .spec.size}]`)+"]")
	admin.Do("POST "+things, thing("v1", "a", "spec: {size: 1, color: red}")).Want(201)
	admin.Do("POST "+things, thing("v1", "b", "spec: {size: 1, color: blue}")).Want(201)
	admin.Do("PATCH "+things+"/a/scale", "{spec: {replicas: 7}}").Want(200, `"kind":"Scale"`)
	admin.With("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io").Do("GET "+things+"?fieldSelector=spec.color=red").Want(200, `"cells":["a",7]`, `!"cells":["b"`)
	admin.Do("GET "+things+"?fieldSelector=spec.size=1").Want(400, "field label not supported")
}

func TestDefinitionWaitsForItsObjectsAndThenFreesItsNames(t *testing.T) {
	admin := apitest.Start(t)
	versions := "versions: [" + version("v1", "", "") + "]"
	declare(admin, versions)
	admin.Do("POST "+things, thing("v1", "a, finalizers: [example.test/a]", "")).Want(201)
	admin.Do("POST "+definitions, "{metadata: {name: rivals.example.test}, spec: {group: example.test, scope: Cluster, names: {plural: rivals, kind: Thing}, "+versions+"}}").Want(201)
	admin.Await("GET "+definitions+"/rivals.example.test", 200, "is already in use")

	admin.Do("DELETE " + definition).Want(200)
	admin.Await("GET "+things+"/a", 200, "deletionTimestamp")
	admin.Do("POST "+things, thing("v1", "b", "")).Want(403, "terminating")
	admin.Do("PATCH "+things+"/a", "{metadata: {finalizers: null}}").Want(200)
	admin.Await("GET "+definition, 404)
	admin.Await("GET /apis/example.test/v1/rivals", 200)
}
