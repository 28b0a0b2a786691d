package kinds

import (
	"sync"

	corev1 "k8s.io/api/core/v1"
)

// Binding is the body of pods/binding, which is also served as a resource of its own.
var Binding = sync.OnceValue(func() *Kind {
	return Def[*corev1.Binding]{
		Version: corev1.SchemeGroupVersion, Plural: "bindings", Namespaced: true,
		Verbs: []string{"create"},
		Validate: func(c Check, b, _ *corev1.Binding) {
			if b.Target.Kind != "" && b.Target.Kind != "Node" {
				oneOf(c.At("target", "kind"), b.Target.Kind, "Node", "<empty>")
			}
			if c.At("target", "name").NotEmpty(b.Target.Name) {
				c.At("target", "name").DNSSubdomain(b.Target.Name)
			}
		},
	}.Build()
})
