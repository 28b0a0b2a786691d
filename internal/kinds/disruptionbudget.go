package kinds

import (
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

type disruptionBudget = policyv1.PodDisruptionBudget

func disruptionBudgets() *Kind {
	shareText := func(share *intstr.IntOrString) string {
		if share == nil {
			return "N/A"
		}
		return share.String()
	}
	return Def[*disruptionBudget]{
		Version: policyv1.SchemeGroupVersion, Plural: "poddisruptionbudgets", Short: []string{"pdb"}, Namespaced: true,
		NeedsResourceVersion: true,
		ValidName:            anyPathSegment,
		Generation:           specChanged[*disruptionBudget],
		Validate:             checkDisruptionBudget,
		Status: &Sub[*disruptionBudget]{Validate: func(c Check, b, _ *disruptionBudget) {
			c, s := c.At("status"), &b.Status
			c.At("conditions").Conditions(s.Conditions)
			checkStatusCounts(c, 0, []statusCount{
				{"disruptionsAllowed", s.DisruptionsAllowed}, {"currentHealthy", s.CurrentHealthy},
				{"desiredHealthy", s.DesiredHealthy}, {"expectedPods", s.ExpectedPods},
			}...)
		}},
		Table: Table[*disruptionBudget]{Columns: []Column[*disruptionBudget]{
			textColumn("Min Available", "Pods that must stay available.", func(b *disruptionBudget) string { return shareText(b.Spec.MinAvailable) }),
			textColumn("Max Unavailable", "Pods that may be unavailable.", func(b *disruptionBudget) string { return shareText(b.Spec.MaxUnavailable) }),
			intColumn("Allowed Disruptions", "Pods that may be evicted now.", func(b *disruptionBudget) int32 { return b.Status.DisruptionsAllowed }),
		}},
	}.Build()
}

func checkDisruptionBudget(c Check, b, _ *disruptionBudget) {
	c, s := c.At("spec"), &b.Spec
	if s.MinAvailable != nil && s.MaxUnavailable != nil {
		c.Invalid(s, "minAvailable and maxUnavailable cannot be both set")
	}
	checkShare := func(c Check, share *intstr.IntOrString) {
		if share != nil {
			checkPodShare(c, *share)
			checkAtMostAllPods(c, *share)
		}
	}
	checkShare(c.At("minAvailable"), s.MinAvailable)
	checkShare(c.At("maxUnavailable"), s.MaxUnavailable)
	c.At("selector").Selector(s.Selector)
	optionalOneOf(c.At("unhealthyPodEvictionPolicy"), s.UnhealthyPodEvictionPolicy, policyv1.AlwaysAllow, policyv1.IfHealthyBudget)
}
