package kinds

import (
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apiserver/pkg/util/webhook"
)

func admissionNames(plural string) Names {
	return Names{Version: admissionv1.SchemeGroupVersion, Plural: plural, Categories: extensionCategories()}
}

func validatingWebhookConfigurations() *Kind {
	type configuration = admissionv1.ValidatingWebhookConfiguration
	return Def[*configuration]{
		Names:                admissionNames("validatingwebhookconfigurations"),
		NeedsResourceVersion: true,
		Default: func(w *configuration) {
			for i := range w.Webhooks {
				h := &w.Webhooks[i]
				defaultMatching(&h.MatchPolicy, &h.NamespaceSelector, &h.ObjectSelector)
				defaultWebhook(&h.FailurePolicy, &h.TimeoutSeconds, &h.ClientConfig, h.Rules)
			}
		},
		Generation: func(w, old *configuration) bool { return !same(w.Webhooks, old.Webhooks) },
		Validate:   func(c Check, w, _ *configuration) { checkWebhooks(c.At("webhooks"), w.Webhooks) },
		Table: Table[*configuration]{Columns: []Column[*configuration]{
			intColumn("Webhooks", "The webhooks that it holds.", func(w *configuration) int { return len(w.Webhooks) }),
		}},
	}.Build()
}

func mutatingWebhookConfigurations() *Kind {
	type configuration = admissionv1.MutatingWebhookConfiguration
	return Def[*configuration]{
		Names:                admissionNames("mutatingwebhookconfigurations"),
		NeedsResourceVersion: true,
		Default: func(w *configuration) {
			for i := range w.Webhooks {
				h := &w.Webhooks[i]
				defaultMatching(&h.MatchPolicy, &h.NamespaceSelector, &h.ObjectSelector)
				defaultWebhook(&h.FailurePolicy, &h.TimeoutSeconds, &h.ClientConfig, h.Rules)
				orDefault(&h.ReinvocationPolicy, admissionv1.NeverReinvocationPolicy)
			}
		},
		Generation: func(w, old *configuration) bool { return !same(w.Webhooks, old.Webhooks) },
		Validate: func(c Check, w, _ *configuration) {
			c = c.At("webhooks")
			checkWebhooks(c, mapped(w.Webhooks, func(h admissionv1.MutatingWebhook) admissionv1.ValidatingWebhook {
				return admissionv1.ValidatingWebhook{
					Name: h.Name, ClientConfig: h.ClientConfig, Rules: h.Rules, FailurePolicy: h.FailurePolicy, MatchPolicy: h.MatchPolicy,
					NamespaceSelector: h.NamespaceSelector, ObjectSelector: h.ObjectSelector, SideEffects: h.SideEffects,
					TimeoutSeconds: h.TimeoutSeconds, AdmissionReviewVersions: h.AdmissionReviewVersions, MatchConditions: h.MatchConditions,
				}
			}))
			for i, h := range w.Webhooks {
				oneOf(c.Index(i).At("reinvocationPolicy"), *h.ReinvocationPolicy, admissionv1.IfNeededReinvocationPolicy, admissionv1.NeverReinvocationPolicy)
			}
		},
		Table: Table[*configuration]{Columns: []Column[*configuration]{
			intColumn("Webhooks", "The webhooks that it holds.", func(w *configuration) int { return len(w.Webhooks) }),
		}},
	}.Build()
}

func defaultMatching(policy **admissionv1.MatchPolicyType, namespaces, objects **metav1.LabelSelector) {
	orDefault(policy, admissionv1.Equivalent)
	orDefault(namespaces, metav1.LabelSelector{})
	orDefault(objects, metav1.LabelSelector{})
}

func defaultWebhook(onFailure **admissionv1.FailurePolicyType, timeout **int32, client *admissionv1.WebhookClientConfig, rules []admissionv1.RuleWithOperations) {
	orDefault(onFailure, admissionv1.Fail)
	orDefault(timeout, 10)
	if client.Service != nil {
		orDefault(&client.Service.Port, 443)
	}
	for i := range rules {
		orDefault(&rules[i].Scope, admissionv1.AllScopes)
	}
}

func checkWebhooks(c Check, hooks []admissionv1.ValidatingWebhook) {
	var names seen[string]
	checkEach(c, hooks, func(c Check, h *admissionv1.ValidatingWebhook) {
		c.Add(validation.IsFullyQualifiedName(c.At("name").Path(), h.Name)...)
		if h.Name != "" && names.again(h.Name) {
			c.At("name").Duplicate(h.Name)
		}
		checkEach(c.At("rules"), h.Rules, checkAdmissionRule)
		oneOf(c.At("failurePolicy"), *h.FailurePolicy, admissionv1.Fail, admissionv1.Ignore)
		checkMatching(c, *h.MatchPolicy, h.NamespaceSelector, h.ObjectSelector)
		if h.SideEffects == nil {
			c.At("sideEffects").Required("must specify one of None, NoneOnDryRun")
		}
		optionalOneOf(c.At("sideEffects"), h.SideEffects, admissionv1.SideEffectClassNone, admissionv1.SideEffectClassNoneOnDryRun)
		if *h.TimeoutSeconds < 1 || *h.TimeoutSeconds > 30 {
			c.At("timeoutSeconds").Invalid(*h.TimeoutSeconds, "the timeout value must be between 1 and 30 seconds")
		}
		switch c, url, s := c.At("clientConfig"), h.ClientConfig.URL, h.ClientConfig.Service; {
		case (url == nil) == (s == nil):
			c.Required("exactly one of url or service is required")
		case url != nil:
			c.Add(webhook.ValidateWebhookURL(c.At("url").Path(), *url, true)...)
		default:
			c.Add(webhook.ValidateWebhookService(c.At("service").Path(), s.Namespace, s.Name, s.Path, *s.Port)...)
		}
		checkMatchConditions(c.At("matchConditions"), h.MatchConditions, false)
		checkReviewVersions(c.At("admissionReviewVersions"), h.AdmissionReviewVersions)
	})
}

func checkMatching(c Check, policy admissionv1.MatchPolicyType, namespaces, objects *metav1.LabelSelector) {
	oneOf(c.At("matchPolicy"), policy, admissionv1.Equivalent, admissionv1.Exact)
	c.At("namespaceSelector").Selector(namespaces)
	c.At("objectSelector").Selector(objects)
}

func checkReviewVersions(c Check, versions []string) {
	if len(versions) == 0 {
		c.Required("must specify one of v1, v1beta1")
		return
	}
	var listed seen[string]
	for i, version := range versions {
		if listed.again(version) {
			c.Index(i).Invalid(version, "duplicate version")
		} else {
			c.Index(i).Problems(version, validation.IsDNS1035Label(version))
		}
	}
	if !listed.has("v1") && !listed.has("v1beta1") {
		c.Invalid(versions, "must include at least one of v1, v1beta1")
	}
}

// checkWildcardList requires a list that has entries, or else "*" alone.
func checkWildcardList[S ~string](c Check, list []S, noun string) {
	if len(list) == 0 {
		c.Required("")
	} else if len(list) > 1 && slices.Contains(list, "*") {
		c.Invalidf(list, "if '*' is present, must not specify other %s", noun)
	}
}

func checkAdmissionRule(c Check, r *admissionv1.RuleWithOperations) {
	checkWildcardList(c.At("operations"), r.Operations, "operations")
	for i, operation := range r.Operations {
		oneOf(c.At("operations").Index(i), operation, "*", "CONNECT", "CREATE", "DELETE", "UPDATE")
	}
	checkWildcardList(c.At("apiGroups"), r.APIGroups, "API groups")
	checkWildcardList(c.At("apiVersions"), r.APIVersions, "API versions")
	for i, version := range r.APIVersions {
		c.At("apiVersions").Index(i).NotEmpty(version)
	}
	checkAdmissionResources(c.At("resources"), r.Resources)
	oneOf(c.At("scope"), *r.Scope, admissionv1.AllScopes, admissionv1.ClusterScope, admissionv1.NamespacedScope)
}

// checkAdmissionResources refuses entries that a wildcard already covers.
func checkAdmissionResources(c Check, resources []string) {
	if len(resources) == 0 {
		c.Required("")
	}
	lastWhole := ""
	for i, entry := range resources {
		resource, sub, nested := strings.Cut(entry, "/")
		if !c.Index(i).NotEmpty(entry) {
			continue
		}
		if !nested {
			lastWhole = entry
			continue
		}
		for _, wildcard := range []string{resource + "/*", "*/" + sub} {
			if slices.Contains(resources[:i], wildcard) {
				c.Index(i).Invalidf(entry, "if '%s' is present, must not specify %s", wildcard, entry)
			}
		}
	}
	if len(resources) > 1 && slices.Contains(resources, "*/*") {
		c.Invalid(resources, "if '*/*' is present, must not specify other resources")
	}
	// Upstream lets "*" pass when it comes last, and manifests rely on that.
	if lastWhole != "*" && slices.Contains(resources, "*") {
		c.Invalid(resources, "if '*' is present, must not specify other resources without subresources")
	}
}
