package kinds

import corev1 "k8s.io/api/core/v1"

func componentStatuses() *Kind {
	type component = corev1.ComponentStatus
	health := func(c *component) corev1.ComponentCondition {
		for _, condition := range c.Conditions {
			if condition.Type == corev1.ComponentHealthy {
				return condition
			}
		}
		return corev1.ComponentCondition{}
	}
	return Def[*component]{
		Version: corev1.SchemeGroupVersion, Plural: "componentstatuses", Short: []string{"cs"},
		Verbs: []string{"get", "list"}, Deprecation: "v1 ComponentStatus is deprecated in v1.19+",
		Table: Table[*component]{NoAge: true, Columns: []Column[*component]{
			textColumn("Status", "Whether it is healthy.", func(c *component) string {
				switch health(c).Status {
				case "":
					return "Unknown"
				case corev1.ConditionTrue:
					return "Healthy"
				}
				return "Unhealthy"
			}),
			textColumn("Message", "What its health check answered.", func(c *component) string { return health(c).Message }),
			textColumn("Error", "Why its health check failed.", func(c *component) string { return health(c).Error }),
		}},
	}.Build()
}
