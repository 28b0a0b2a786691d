package kinds

import (
	"sync"

	authenticationv1 "k8s.io/api/authentication/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	policyv1 "k8s.io/api/policy/v1"
)

// Scale is the body of every scale subresource.
var Scale = sync.OnceValue(func() *Kind {
	return Def[*autoscalingv1.Scale]{
		Version: autoscalingv1.SchemeGroupVersion, Plural: "scales", Namespaced: true,
		Verbs: []string{"get", "patch", "update"},
		Validate: func(c Check, s, _ *autoscalingv1.Scale) {
			atLeast(c.At("spec", "replicas"), s.Spec.Replicas, 0)
		},
		Table: Table[*autoscalingv1.Scale]{Columns: []Column[*autoscalingv1.Scale]{
			intColumn("Desired", "Replicas that are wanted.", func(s *autoscalingv1.Scale) int32 { return s.Spec.Replicas }),
			intColumn("Available", "Replicas that exist.", func(s *autoscalingv1.Scale) int32 { return s.Status.Replicas }),
		}},
	}.Build()
})

// Eviction is the body of pods/eviction.
var Eviction = sync.OnceValue(func() *Kind {
	return question[*policyv1.Eviction](policyv1.SchemeGroupVersion, "evictions", true, nil).Build()
})

// TokenRequest is the body of serviceaccounts/token.
var TokenRequest = sync.OnceValue(func() *Kind {
	d := question(authenticationv1.SchemeGroupVersion, "tokenrequests", true, func(c Check, r *authenticationv1.TokenRequest) {
		switch c, seconds := c.At("spec", "expirationSeconds"), *r.Spec.ExpirationSeconds; {
		case seconds < 600:
			c.Invalid(seconds, "may not specify a duration less than 10 minutes")
		case seconds > 1<<32:
			c.Invalid(seconds, "may not specify a duration larger than 2^32 seconds")
		}
		if len(r.Spec.Attestations) > 0 { // binding a token to a webhook is a feature that is off
			c.At("spec", "attestations").Invalid(r.Spec.Attestations, "attestations may only be specified with a webhook bound object reference")
		}
	})
	d.Default = func(r *authenticationv1.TokenRequest) {
		orDefault(&r.Spec.ExpirationSeconds, 3600)
	}
	return d.Build()
})
