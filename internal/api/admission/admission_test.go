// The built-in rules are tested against upstream's recorded answers, in kinds/testdata/admission.txt.
package admission_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/apitest"
)

const (
	registration = "/apis/admissionregistration.k8s.io/v1/"
	inDefault    = "/api/v1/namespaces/default/"
	podRules     = `[{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}]`
	tryPod       = "POST " + inDefault + "pods?dryRun=All"
)

func pod(name, image string) string {
	return fmt.Sprintf("{metadata: {name: %s}, spec: {containers: [{name: a, image: %s}]}}", name, image)
}

// addWebhook has pods judged by a function. kind is "mutating" or "validating".
func addWebhook(admin apitest.Caller, kind, name, more string, judge func(*corev1.Pod) admissionv1.AdmissionResponse) {
	client := admin.Serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		var p corev1.Pod
		if json.NewDecoder(r.Body).Decode(&review) != nil || json.Unmarshal(review.Request.Object.Raw, &p) != nil {
			http.Error(w, "not the review of a pod", http.StatusBadRequest)
			return
		}
		review.Response = new(judge(&p))
		review.Response.UID = review.Request.UID
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(&review)
	}))
	admin.Do("POST "+registration+kind+"webhookconfigurations", fmt.Sprintf(`{metadata: {name: %s}, webhooks: [{name: %[1]s.example.test, sideEffects: None,
  admissionReviewVersions: [v1], clientConfig: %s, rules: %s, %s}]}`, name, client, podRules, more)).Want(201)
}

func patched(patch string) admissionv1.AdmissionResponse {
	return admissionv1.AdmissionResponse{Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch), Patch: []byte(patch)}
}

func TestWebhookCountsFromItsCreationToItsDeletion(t *testing.T) {
	admin := apitest.Start(t)
	addWebhook(admin, "validating", "images", "", func(p *corev1.Pod) admissionv1.AdmissionResponse {
		return admissionv1.AdmissionResponse{Allowed: p.Spec.Containers[0].Image == "good", Result: &metav1.Status{Message: "bad image"}, Warnings: []string{"looked"}}
	})
	admin.Do(tryPod, pod("a", "bad")).Want(400, `admission webhook \"images.example.test\" denied the request: bad image`)
	if got := admin.Do(tryPod, pod("a", "good")).Want(201).Header.Get("Warning"); got != `299 - "looked"` {
		t.Errorf("the warning is %q", got)
	}
	admin.Do("DELETE " + registration + "validatingwebhookconfigurations/images").Want(200)
	admin.Do(tryPod, pod("a", "bad")).Want(201)
}

func TestWhatAWebhookAddsIsDefaultedAdmittedAndShownToEarlierWebhooks(t *testing.T) {
	admin := apitest.Start(t)
	addWebhook(admin, "mutating", "first", "reinvocationPolicy: IfNeeded", func(p *corev1.Pod) admissionv1.AdmissionResponse {
		return patched(fmt.Sprintf(`[{"op": "add", "path": "/metadata/labels", "value": {"containers": "%d"}}]`, len(p.Spec.Containers)))
	})
	addWebhook(admin, "mutating", "second", "", func(*corev1.Pod) admissionv1.AdmissionResponse {
		return patched(`[{"op": "add", "path": "/spec/containers/-", "value": {"name": "sidecar", "image": "b"}}]`)
	})
	var p corev1.Pod
	apitest.Check(t, json.Unmarshal([]byte(admin.Do(tryPod, pod("a", "a")).Want(201).Body), &p))
	if sidecar := p.Spec.Containers[1]; p.Labels["containers"] != "2" || sidecar.ImagePullPolicy != corev1.PullAlways || len(sidecar.VolumeMounts) != 1 {
		t.Errorf("got labels %v and the sidecar %v", p.Labels, sidecar.String())
	}
}

func TestBrokenWebhookRefusesUnlessItMayBeIgnored(t *testing.T) {
	admin := apitest.Start(t)
	addWebhook(admin, "validating", "broken", "", func(*corev1.Pod) admissionv1.AdmissionResponse { panic(http.ErrAbortHandler) })
	admin.Do(tryPod, pod("a", "a")).Want(500, "failed calling webhook")
	admin.With("Content-Type", "application/json-patch+json").Do("PATCH "+registration+"validatingwebhookconfigurations/broken",
		"[{op: replace, path: /webhooks/0/failurePolicy, value: Ignore}]").Want(200)
	admin.Do(tryPod, pod("a", "a")).Want(201)
}

func TestPoliciesMutateAndThenValidateByTheirParameters(t *testing.T) {
	admin := apitest.Start(t)
	admin.Do("POST "+inDefault+"configmaps", "{metadata: {name: allowed}, data: {image: good}}").Want(201)
	admin.Do("POST "+registration+"mutatingadmissionpolicies", `{metadata: {name: label}, spec: {reinvocationPolicy: Never, matchConstraints: {resourceRules: `+podRules+`},
  mutations: [{patchType: ApplyConfiguration, applyConfiguration: {expression: 'Object{metadata: Object.metadata{labels: {"image": object.spec.containers[0].image}}}'}}]}}`).Want(201)
	admin.Do("POST "+registration+"mutatingadmissionpolicybindings", "{metadata: {name: label}, spec: {policyName: label}}").Want(201)
	admin.Do("POST "+registration+"validatingadmissionpolicies", `{metadata: {name: images}, spec: {paramKind: {apiVersion: v1, kind: ConfigMap},
  matchConstraints: {resourceRules: `+podRules+`}, validations: [{expression: object.metadata.labels.image == params.data.image, message: bad image}]}}`).Want(201)
	admin.Do("POST "+registration+"validatingadmissionpolicybindings",
		"{metadata: {name: images}, spec: {policyName: images, validationActions: [Deny], paramRef: {name: allowed, parameterNotFoundAction: Deny}}}").Want(201)
	apitest.Eventually(t, func() bool { return admin.Do(tryPod, pod("a", "bad")).Is(422, "bad image") })
	admin.Do(tryPod, pod("a", "bad")).Want(422, "bad image")
	admin.Do(tryPod, pod("a", "good")).Want(201, `"labels":{"image":"good"}`)
}

func TestQuotaHoldsUnderConcurrentWrites(t *testing.T) {
	admin := apitest.Start(t)
	admin.Do("POST "+inDefault+"resourcequotas", `{metadata: {name: a}, spec: {hard: {pods: "7"}}}`).Want(201)
	admin.Await("GET "+inDefault+"resourcequotas/a", 200, `"used":{"pods":"0"}`)
	answers := admin.Race(50, "POST "+inDefault+"pods", func(i int) string { return pod(fmt.Sprint("pod-", i), "a") })
	if len(answers[201]) != 7 || len(answers[403]) != 43 {
		t.Fatalf("%d pods were admitted and %d refused", len(answers[201]), len(answers[403]))
	}
	answers[403][0].Want(403, "exceeded quota: a")
	admin.Do("DELETE " + inDefault + "pods/" + answers[201][0].At("metadata", "name")).Want(200)
	admin.Do("POST "+inDefault+"pods", pod("next", "a")).Want(201)
	admin.Do("POST "+inDefault+"pods", pod("another", "a")).Want(403)
}

func TestAMutatingPolicyCoversAKindFromItsFirstObject(t *testing.T) {
	t.Parallel()
	admin := apitest.Start(t)
	admin.Do("POST "+registration+"mutatingadmissionpolicies", `{metadata: {name: label}, spec: {reinvocationPolicy: Never,
		matchConstraints: {resourceRules: [{apiGroups: ["", example.com], apiVersions: [v1], operations: [CREATE], resources: [secrets, widgets]}]},
		mutations: [{patchType: ApplyConfiguration, applyConfiguration: {expression: "Object{metadata: Object.metadata{labels: {'seen': 'yes'}}}"}}]}}`).Want(201)
	admin.Do("POST "+registration+"mutatingadmissionpolicybindings", "{metadata: {name: label}, spec: {policyName: label}}").Want(201)
	admin.Do("POST /api/v1/namespaces/default/secrets", "{metadata: {name: first}}").Want(201, `"seen":"yes"`)
	admin.Do("POST /apis/apiextensions.k8s.io/v1/customresourcedefinitions", `{metadata: {name: widgets.example.com}, spec: {group: example.com, scope: Cluster,
		names: {plural: widgets, kind: Widget}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`).Want(201)
	admin.Await("GET /apis/example.com/v1/widgets", 200)
	admin.Do("POST /apis/example.com/v1/widgets", "{apiVersion: example.com/v1, kind: Widget, metadata: {name: first}}").Want(201, `"seen":"yes"`)
}
