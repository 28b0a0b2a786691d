package kinds

import corev1 "k8s.io/api/core/v1"

const enforceMountableSecrets = "kubernetes.io/enforce-mountable-secrets"

func serviceAccounts() *Kind {
	type account = corev1.ServiceAccount
	return Def[*account]{
		Version: corev1.SchemeGroupVersion, Plural: "serviceaccounts", Short: []string{"sa"}, Namespaced: true,
		ReturnDeleted: true,
		Prepare: func(a, _ *account) {
			for i, ref := range a.Secrets {
				if named := (corev1.ObjectReference{Name: ref.Name}); ref != named {
					a.Secrets[i] = named
				}
			}
		},
		Validate: func(c Check, a, old *account) {
			_, has := a.Annotations[enforceMountableSecrets]
			if _, had := orZero(old).Annotations[enforceMountableSecrets]; has && !had {
				c.At("metadata", "annotations").Key(enforceMountableSecrets).
					Warn("deprecated in v1.32+; prefer separate namespaces to isolate access to mounted secrets")
			}
		},
	}.Build()
}
