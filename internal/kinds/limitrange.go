package kinds

import (
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/uuid"
)

func limitRanges() *Kind {
	type limits = corev1.LimitRange
	return Def[*limits]{
		Version: corev1.SchemeGroupVersion, Plural: "limitranges", Short: []string{"limits"}, Namespaced: true,
		CreateOnUpdate: true,
		Default: func(l *limits) {
			for i := range l.Spec.Limits {
				defaultLimit(&l.Spec.Limits[i])
			}
		},
		Prepare: func(l, _ *limits) { orValue(&l.Name, string(uuid.NewUUID())) },
		Validate: func(c Check, l, _ *limits) {
			var types seen[corev1.LimitType]
			for i := range l.Spec.Limits {
				c, item := c.At("spec", "limits").Index(i), &l.Spec.Limits[i]
				if checkLimit(c, item); types.again(item.Type) {
					c.At("type").Duplicate(item.Type)
				}
			}
		},
		Table: Table[*limits]{NoAge: true, Columns: []Column[*limits]{
			column("Created At", "date", "When it was created.", func(l *limits) any { return l.CreationTimestamp.UTC().Format(time.RFC3339) }),
		}},
	}.Build()
}

func defaultLimit(l *corev1.LimitRangeItem) {
	roundUp(l.Max, l.Min, l.Default, l.DefaultRequest, l.MaxLimitRequestRatio)
	if l.Type != corev1.LimitTypeContainer {
		return
	}
	fill := func(to *corev1.ResourceList, from corev1.ResourceList) {
		for name, q := range from {
			if _, ok := (*to)[name]; !ok {
				setResource(to, name, q)
			}
		}
	}
	fill(&l.Default, l.Max)
	fill(&l.DefaultRequest, l.Default)
	fill(&l.DefaultRequest, l.Min)
}

func checkLimit(c Check, l *corev1.LimitRangeItem) {
	const notForPods = "may not be specified when `type` is 'Pod'"
	checkName, lists := func(c Check, name corev1.ResourceName) { checkResourceName(c, name) }, map[string]corev1.ResourceList{
		"max": l.Max, "min": l.Min, "default": l.Default, "defaultRequest": l.DefaultRequest, "maxLimitRequestRatio": l.MaxLimitRequestRatio,
	}
	switch before := c.Errors(); l.Type {
	case corev1.LimitTypePod:
		for _, name := range []string{"default", "defaultRequest"} {
			if len(lists[name]) > 0 {
				c.At(name).Forbidden(notForPods)
				delete(lists, name)
			}
		}
		fallthrough
	case corev1.LimitTypeContainer:
		checkName = checkContainerResourceName
	case corev1.LimitTypePersistentVolumeClaim:
		_, hasMin := l.Min[corev1.ResourceStorage]
		if _, hasMax := l.Max[corev1.ResourceStorage]; !hasMin && !hasMax {
			c.At("limits").Required("either minimum or maximum storage value is required, but neither was provided")
		}
	default:
		if c.At("type").LabelKey(string(l.Type)); c.Errors() == before && !strings.Contains(string(l.Type), "/") {
			c.At("type").Invalid(l.Type, "must be a standard limit type or fully qualified")
		}
	}
	var names seen[corev1.ResourceName]
	for field, list := range lists {
		for name := range list {
			if checkName(c.At(field).Key(string(name)), name); !names.again(name) {
				checkLimitOrder(c, name, lists)
			}
		}
	}
}

// checkLimitOrder requires min <= defaultRequest <= default <= max of one resource.
func checkLimitOrder(c Check, name corev1.ResourceName, lists map[string]corev1.ResourceList) {
	for _, r := range [...]struct{ low, high, blame, shown, text string }{
		{"min", "max", "min", "min", "min value %s is greater than max value %s"},
		{"min", "defaultRequest", "defaultRequest", "defaultRequest", "min value %s is greater than default request value %s"},
		{"defaultRequest", "max", "defaultRequest", "defaultRequest", "default request value %s is greater than max value %s"},
		{"defaultRequest", "default", "defaultRequest", "defaultRequest", "default request value %s is greater than default limit value %s"},
		{"min", "default", "default", "min", "min value %s is greater than default value %s"},
		{"default", "max", "default", "max", "default value %s is greater than max value %s"},
	} {
		low, hasLow := lists[r.low][name]
		if high, hasHigh := lists[r.high][name]; hasLow && hasHigh && compare(low, high) > 0 {
			c.At(r.blame).Key(string(name)).Invalidf(lists[r.shown][name], r.text, low.String(), high.String())
		}
	}
	if ratio, ok := lists["maxLimitRequestRatio"][name]; ok {
		c := c.At("maxLimitRequestRatio").Key(string(name))
		if compare(ratio, *resource.NewQuantity(1, resource.DecimalSI)) < 0 {
			c.Invalidf(ratio, "ratio %s is less than 1", ratio.String())
		}
		low, hasLow := lists["min"][name]
		if high, hasHigh := lists["max"][name]; hasLow && hasHigh {
			if most := high.AsApproximateFloat64() / low.AsApproximateFloat64(); ratio.AsApproximateFloat64() > most {
				c.Invalidf(ratio, "ratio %s is greater than max/min = %f", ratio.String(), most)
			}
		}
	}
	limit, hasLimit := lists["default"][name]
	if request, ok := lists["defaultRequest"][name]; ok && hasLimit && !canOvercommit(name) && compare(limit, request) != 0 {
		c.At("defaultRequest").Key(string(name)).
			Invalidf(request, "default value %s must equal to defaultRequest value %s in %s", limit.String(), request.String(), name)
	}
}
