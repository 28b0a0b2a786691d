package kinds

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
)

func priorityClasses() *Kind {
	type class = schedulingv1.PriorityClass
	return Def[*class]{
		Version: schedulingv1.SchemeGroupVersion, Plural: "priorityclasses", Short: []string{"pc"},
		Default:    func(p *class) { orDefault(&p.PreemptionPolicy, corev1.PreemptLowerPriority) },
		Generation: func(_, _ *class) bool { return false },
		Validate: func(c Check, p, old *class) {
			if old == nil {
				checkPriorityValue(c, p)
				requiredOneOf(c.At("preemptionPolicy"), *p.PreemptionPolicy, corev1.PreemptLowerPriority, corev1.PreemptNever)
				return
			}
			if p.Value != old.Value {
				c.At("value").Forbidden("may not be changed in an update.")
			}
			c.At("preemptionPolicy").Unchanged(p.PreemptionPolicy, old.PreemptionPolicy)
		},
		Table: Table[*class]{NoAge: true, Columns: []Column[*class]{
			intColumn("Value", "The priority of its pods.", func(p *class) int32 { return p.Value }),
			boolColumn("Global-Default", "Whether pods that name no class get this one.", func(p *class) bool { return p.GlobalDefault }),
			ageColumn[*class](),
			textColumn("PreemptionPolicy", "Whether its pods preempt others.", func(p *class) corev1.PreemptionPolicy { return *p.PreemptionPolicy }),
		}},
	}.Build()
}

// SystemPriority returns the value of one of the priority classes that every cluster has.
func SystemPriority(class string) (value int32, ok bool) {
	switch class {
	case "system-cluster-critical":
		return 2_000_000_000, true
	case "system-node-critical":
		return 2_000_001_000, true
	}
	return 0, false
}

func checkPriorityValue(c Check, p *schedulingv1.PriorityClass) {
	const reserved = "priority class names with 'system-' prefix are reserved for system use only. error: "
	name := c.At("metadata", "name")
	switch value, known := SystemPriority(p.Name); {
	case !strings.HasPrefix(p.Name, "system-"):
		if p.Value > 1_000_000_000 {
			c.At("value").Forbidden("maximum allowed value of a user defined priority is 1000000000")
		}
	case !known:
		name.Forbidden(reserved + p.Name + " is not a known system priority class")
	case p.Value != value:
		name.Forbidden(fmt.Sprintf("%svalue of %s PriorityClass must be %d", reserved, p.Name, value))
	case p.GlobalDefault:
		name.Forbidden(reserved + "globalDefault of " + p.Name + " PriorityClass must be false")
	}
}
