package kinds

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
)

func namespaces() *Kind {
	type namespace = corev1.Namespace
	phase := func(n *namespace) string { return string(n.Status.Phase) }
	return Def[*namespace]{
		Version: corev1.SchemeGroupVersion, Plural: "namespaces", Short: []string{"ns"},
		NoDeleteCollection: true, ReturnDeleted: true,
		ValidName: apivalidation.ValidateNamespaceName,
		Default: func(n *namespace) {
			labelWithName(n)
			orValue(&n.Status.Phase, corev1.NamespaceActive)
		},
		Prepare: func(n, old *namespace) {
			labelWithName(n) // a generated name was not known when defaults were applied
			if old != nil {
				n.Spec.Finalizers = old.Spec.Finalizers
				return
			}
			n.Status.Phase = corev1.NamespaceActive
			if !slices.Contains(n.Spec.Finalizers, corev1.FinalizerKubernetes) {
				n.Spec.Finalizers = append(slices.Clip(n.Spec.Finalizers), corev1.FinalizerKubernetes)
			}
		},
		Validate: func(c Check, n, _ *namespace) {
			for _, f := range n.Spec.Finalizers {
				checkNamespaceFinalizer(c.At("spec", "finalizers"), f)
			}
		},
		Status: &Sub[*namespace]{Validate: checkNamespacePhase},
		Subresources: map[string]Sub[*namespace]{"finalize": {
			Prepare: func(n, old *namespace) { n.Status = old.Status },
			Validate: func(c Check, n, _ *namespace) {
				for i, f := range n.Spec.Finalizers {
					checkNamespaceFinalizer(c.At("spec", "finalizers").Index(i), f)
				}
			},
			Resets: [][]string{{"status"}},
		}},
		BeginDeletion: func(n *namespace) { n.Status.Phase = corev1.NamespaceTerminating },
		Held:          func(n *namespace) bool { return len(n.Spec.Finalizers) > 0 },
		Fields:        Fields[*namespace]{"status.phase": phase},
		Table:         Table[*namespace]{Columns: []Column[*namespace]{textColumn("Status", "The namespace's phase.", phase)}},
	}.Build()
}

// labelWithName lets selectors choose a namespace by its name.
func labelWithName(n *corev1.Namespace) {
	if n.Name == "" || n.Labels[corev1.LabelMetadataName] == n.Name {
		return
	}
	if n.Labels == nil {
		n.Labels = map[string]string{}
	}
	n.Labels[corev1.LabelMetadataName] = n.Name
}

func checkNamespaceFinalizer(c Check, name corev1.FinalizerName) {
	c.LabelKey(string(name))
	checkFinalizerIsQualified(c, string(name))
}

func checkNamespacePhase(c Check, n, _ *corev1.Namespace) {
	c = c.At("status", "Phase")
	switch deleting := n.DeletionTimestamp != nil; {
	case !deleting && n.Status.Phase != corev1.NamespaceActive:
		c.Invalid(n.Status.Phase, "may only be 'Active' if `deletionTimestamp` is empty")
	case deleting && n.Status.Phase != corev1.NamespaceTerminating:
		c.Invalid(n.Status.Phase, "may only be 'Terminating' if `deletionTimestamp` is not empty")
	}
}
