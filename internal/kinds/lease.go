package kinds

import (
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/utils/ptr"
)

func leases() *Kind {
	type lease = coordinationv1.Lease
	return Def[*lease]{
		Version: coordinationv1.SchemeGroupVersion, Plural: "leases", Namespaced: true,
		CreateOnUpdate: true, NeedsResourceVersion: true,
		Prepare: func(l, _ *lease) { l.Spec.Strategy, l.Spec.PreferredHolder = nil, nil },
		Validate: func(c Check, l, _ *lease) {
			if n := l.Spec.LeaseDurationSeconds; n != nil && *n <= 0 {
				c.At("spec", "leaseDurationSeconds").Invalid(*n, "must be greater than 0")
			}
			if n := l.Spec.LeaseTransitions; n != nil && *n < 0 {
				notNegative(c.At("spec", "leaseTransitions"), *n)
			}
		},
		Table: Table[*lease]{Columns: []Column[*lease]{
			textColumn("Holder", "Who holds the lease.", func(l *lease) string { return ptr.Deref(l.Spec.HolderIdentity, "") }),
		}},
	}.Build()
}
