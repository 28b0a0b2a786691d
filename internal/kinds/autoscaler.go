package kinds

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

type autoscaler = autoscalingv2.HorizontalPodAutoscaler

func autoscalerNames(version schema.GroupVersion) Names {
	return Names{Version: version, Plural: "horizontalpodautoscalers", Short: []string{"hpa"}, Categories: []string{"all"}, Namespaced: true}
}

func autoscalers() *Kind {
	return Def[*autoscaler]{
		Names:      autoscalerNames(autoscalingv2.SchemeGroupVersion),
		Default:    defaultAutoscaler,
		Prepare:    func(a, _ *autoscaler) { a.Annotations = withoutAutoscalerAnnotations(a.Annotations) },
		Generation: specChanged[*autoscaler],
		Validate:   checkAutoscaler,
		Status:     &Sub[*autoscaler]{Validate: checkAutoscalerStatus},
		Table:      autoscalerTable(),
	}.Build()
}

func cpuMetric(percent int32) autoscalingv2.MetricSpec {
	return autoscalingv2.MetricSpec{Type: autoscalingv2.ResourceMetricSourceType, Resource: &autoscalingv2.ResourceMetricSource{
		Name:   corev1.ResourceCPU,
		Target: autoscalingv2.MetricTarget{Type: autoscalingv2.UtilizationMetricType, AverageUtilization: &percent},
	}}
}

const defaultCPUPercent = 80

func defaultAutoscaler(a *autoscaler) {
	s := &a.Spec
	orDefault(&s.MinReplicas, 1)
	if len(s.Metrics) == 0 {
		s.Metrics = []autoscalingv2.MetricSpec{cpuMetric(defaultCPUPercent)}
	}
	if s.Behavior == nil {
		return
	}
	type policy = autoscalingv2.HPAScalingPolicy
	defaultRules := func(rules **autoscalingv2.HPAScalingRules, policies ...policy) {
		orDefault(rules, autoscalingv2.HPAScalingRules{})
		orDefault(&(*rules).SelectPolicy, autoscalingv2.MaxChangePolicySelect)
		if (*rules).Policies == nil {
			(*rules).Policies = policies
		}
	}
	all := policy{Type: autoscalingv2.PercentScalingPolicy, Value: 100, PeriodSeconds: 15}
	defaultRules(&s.Behavior.ScaleUp, policy{Type: autoscalingv2.PodsScalingPolicy, Value: 4, PeriodSeconds: 15}, all)
	defaultRules(&s.Behavior.ScaleDown, all)
	orDefault(&s.Behavior.ScaleUp.StabilizationWindowSeconds, 0)
}

func checkAutoscaler(c Check, a, old *autoscaler) {
	c, s := c.At("spec"), &a.Spec
	atLeast(c.At("minReplicas"), *s.MinReplicas, 0)
	if s.MaxReplicas == 0 {
		c.At("maxReplicas").Required("")
	} else {
		atLeast(c.At("maxReplicas"), s.MaxReplicas, 1)
	}
	if s.MaxReplicas < *s.MinReplicas {
		c.At("maxReplicas").Invalid(s.MaxReplicas, "must be greater than or equal to `minReplicas`")
	}
	target, was := s.ScaleTargetRef, orZero(old).Spec.ScaleTargetRef
	checkScaledReference(c.At("scaleTargetRef"), target)
	if old == nil || target.APIVersion != was.APIVersion || target.Kind != was.Kind {
		if version, err := schema.ParseGroupVersion(target.APIVersion); err != nil {
			c.At("scaleTargetRef", "apiVersion").Invalid(target.APIVersion, err.Error())
		} else if version.Group == "" && target.Kind != "ReplicationController" {
			c.At("scaleTargetRef", "apiVersion").Invalid(target.APIVersion, "apiVersion must specify API group")
		}
	}
	checkEach(c.At("metrics"), s.Metrics, checkMetric)
	if *s.MinReplicas == 0 && !slices.ContainsFunc(s.Metrics, func(m autoscalingv2.MetricSpec) bool {
		return m.Type == autoscalingv2.ObjectMetricSourceType || m.Type == autoscalingv2.ExternalMetricSourceType
	}) {
		c.At("metrics").Forbidden("must specify at least one Object or External metric to support scaling to zero replicas")
	}
	if s.Behavior != nil {
		checkScalingRules(c.At("behavior", "scaleUp"), s.Behavior.ScaleUp)
		checkScalingRules(c.At("behavior", "scaleDown"), s.Behavior.ScaleDown)
	}
}

func checkScaledReference(c Check, r autoscalingv2.CrossVersionObjectReference) {
	c.At("kind").requiredPathSegment(r.Kind)
	c.At("name").requiredPathSegment(r.Name)
}

func checkScalingRules(c Check, r *autoscalingv2.HPAScalingRules) {
	if r == nil {
		return
	}
	if n := r.StabilizationWindowSeconds; n != nil && *n < 0 {
		c.At("stabilizationWindowSeconds").Invalid(*n, "must be greater than or equal to zero")
	} else if n != nil && *n > 3600 {
		c.At("stabilizationWindowSeconds").Invalid(*n, "must be less than or equal to 3600")
	}
	optionalOneOf(c.At("selectPolicy"), r.SelectPolicy,
		autoscalingv2.DisabledPolicySelect, autoscalingv2.MaxChangePolicySelect, autoscalingv2.MinChangePolicySelect)
	if len(r.Policies) == 0 {
		c.At("policies").Required("must specify at least one Policy")
	}
	checkEach(c.At("policies"), r.Policies, func(c Check, p *autoscalingv2.HPAScalingPolicy) {
		oneOf(c.At("type"), p.Type, autoscalingv2.PercentScalingPolicy, autoscalingv2.PodsScalingPolicy)
		if p.Value <= 0 {
			c.At("value").Invalid(p.Value, "must be greater than zero")
		}
		if p.PeriodSeconds <= 0 {
			c.At("periodSeconds").Invalid(p.PeriodSeconds, "must be greater than zero")
		} else if p.PeriodSeconds > 1800 {
			c.At("periodSeconds").Invalid(p.PeriodSeconds, "must be less than or equal to 1800")
		}
	})
	if r.Tolerance != nil {
		c.At("tolerance").NotNegativeQuantity(*r.Tolerance)
	}
}

func checkMetric(c Check, m *autoscalingv2.MetricSpec) {
	c.At("type").NotEmptyBecause(string(m.Type), "must specify a metric source type")
	oneOf(c.At("type"), m.Type, "ContainerResource", "External", "Object", "Pods", "Resource")
	sources := []struct {
		name  string
		set   bool
		check func(Check)
	}{
		{"object", m.Object != nil, func(c Check) { checkObjectMetric(c, m.Object) }},
		{"external", m.External != nil, func(c Check) { checkExternalMetric(c, m.External) }},
		{"pods", m.Pods != nil, func(c Check) {
			checkMetricName(c, m.Pods.Metric, m.Pods.Target)
			if m.Pods.Target.AverageValue == nil {
				c.At("target", "averageValue").Required("must specify a positive target averageValue")
			}
		}},
		{"resource", m.Resource != nil, func(c Check) { checkResourceMetric(c, m.Resource.Name, m.Resource.Target) }},
		{"containerResource", m.ContainerResource != nil, func(c Check) {
			r := m.ContainerResource
			if checkResourceMetric(c, r.Name, r.Target); r.Name != "" {
				checkContainerResourceName(c.At("name"), r.Name)
			}
			if c.At("container").NotEmptyBecause(r.Container, "must specify a container") {
				c.At("container").DNSLabel(r.Container)
			}
		}},
	}
	present := countSet(m.Object != nil, m.External != nil, m.Pods != nil, m.Resource != nil, m.ContainerResource != nil)
	checked := false
	for _, source := range sources {
		c, chosen := c.At(source.name), string(m.Type) == strings.ToUpper(source.name[:1])+source.name[1:]
		if source.set && !checked {
			source.check(c)
			checked = true
		}
		if chosen && !source.set {
			c.Required("must populate information for the given metric source")
		} else if !chosen && source.set && present > 1 {
			c.Forbidden("must populate the given metric source only")
		}
	}
}

func checkObjectMetric(c Check, m *autoscalingv2.ObjectMetricSource) {
	checkScaledReference(c.At("describedObject"), m.DescribedObject)
	if _, err := schema.ParseGroupVersion(m.DescribedObject.APIVersion); err != nil {
		c.At("describedObject", "apiVersion").Invalid(m.DescribedObject.APIVersion, err.Error())
	}
	checkMetricName(c, m.Metric, m.Target)
	if m.Target.Value == nil && m.Target.AverageValue == nil {
		c.At("target", "averageValue").Required("must set either a target value or averageValue")
	}
}

func checkExternalMetric(c Check, m *autoscalingv2.ExternalMetricSource) {
	checkMetricName(c, m.Metric, m.Target)
	switch countSet(m.Target.Value != nil, m.Target.AverageValue != nil) {
	case 0:
		c.At("target", "averageValue").Required("must set either a target value for metric or a per-pod target")
	case 2:
		c.At("target", "value").Forbidden("may not set both a target value for metric and a per-pod target")
	}
}

func checkResourceMetric(c Check, name corev1.ResourceName, t autoscalingv2.MetricTarget) {
	c.At("name").NotEmptyBecause(string(name), "must specify a resource name")
	checkMetricTarget(c.At("target"), t)
	switch countSet(t.AverageUtilization != nil, t.AverageValue != nil) {
	case 0:
		c.At("target", "averageUtilization").Required("must set either a target raw value or a target utilization")
	case 2:
		c.At("target", "averageValue").Forbidden("may not set both a target raw value and a target utilization")
	}
}

func checkMetricName(c Check, m autoscalingv2.MetricIdentifier, t autoscalingv2.MetricTarget) {
	if c := c.At("metric", "name"); c.NotEmptyBecause(m.Name, "must specify a metric name") {
		c.ObjectName(m.Name, anyPathSegment)
	}
	checkMetricTarget(c.At("target"), t)
}

func checkMetricTarget(c Check, t autoscalingv2.MetricTarget) {
	c.At("type").NotEmptyBecause(string(t.Type), "must specify a metric target type")
	if t.Type != autoscalingv2.UtilizationMetricType && t.Type != autoscalingv2.ValueMetricType && t.Type != autoscalingv2.AverageValueMetricType {
		c.At("type").Invalid(t.Type, "must be either Utilization, Value, or AverageValue")
	}
	if t.Value != nil && t.Value.Sign() <= 0 {
		c.At("value").Invalid(t.Value, "must be positive")
	}
	if t.AverageValue != nil && t.AverageValue.Sign() <= 0 {
		c.At("averageValue").Invalid(t.AverageValue, "must be positive")
	}
	if t.AverageUtilization != nil && *t.AverageUtilization < 1 {
		c.At("averageUtilization").Invalid(*t.AverageUtilization, "must be greater than 0")
	}
}

func checkAutoscalerStatus(c Check, a, _ *autoscaler) {
	notNegative(c.At("status", "currentReplicas"), a.Status.CurrentReplicas)
	notNegative(c.At("status", "desiredReplicas"), a.Status.DesiredReplicas)
	for i, condition := range a.Status.Conditions {
		optionalNotNegative(c.At("status", "conditions").Index(i).At("observedGeneration"), condition.ObservedGeneration)
	}
}

func autoscalerTable() Table[*autoscaler] {
	return Table[*autoscaler]{Columns: []Column[*autoscaler]{
		textColumn("Reference", "What is scaled.", func(a *autoscaler) string { return a.Spec.ScaleTargetRef.Kind + "/" + a.Spec.ScaleTargetRef.Name }),
		textColumn("Targets", "Each metric's value and target.", summarizeMetrics),
		textColumn("MinPods", "The fewest replicas.", func(a *autoscaler) string { return strconv.Itoa(int(*a.Spec.MinReplicas)) }),
		countColumn("MaxPods", "The most replicas.", func(a *autoscaler) int32 { return a.Spec.MaxReplicas }),
		countColumn("Replicas", "The replicas that exist.", func(a *autoscaler) int32 { return a.Status.CurrentReplicas }),
	}}
}

func summarizeMetrics(a *autoscaler) string {
	const most = 2
	var texts []string
	for i, m := range a.Spec.Metrics[:min(most, len(a.Spec.Metrics))] {
		var status autoscalingv2.MetricStatus
		if i < len(a.Status.CurrentMetrics) {
			status = a.Status.CurrentMetrics[i]
		}
		texts = append(texts, summarizeMetric(m, status))
	}
	if more := len(a.Spec.Metrics) - most; more > 0 {
		return fmt.Sprintf("%s + %d more...", strings.Join(texts, ", "), more)
	}
	return orNone(strings.Join(texts, ", "))
}

func summarizeMetric(m autoscalingv2.MetricSpec, status autoscalingv2.MetricStatus) string {
	amounts := func(current, target *resource.Quantity) string {
		text := func(q *resource.Quantity) string {
			if q == nil {
				return "<unknown>"
			}
			return new(q.DeepCopy()).String()
		}
		return text(current) + "/" + text(target)
	}
	total := func(current autoscalingv2.MetricValueStatus, t autoscalingv2.MetricTarget) string {
		if t.AverageValue != nil {
			return amounts(current.AverageValue, t.AverageValue) + " (avg)"
		}
		return amounts(current.Value, t.Value)
	}
	usage := func(name corev1.ResourceName, current autoscalingv2.MetricValueStatus, t autoscalingv2.MetricTarget) string {
		percent := func(n *int32, otherwise string) string {
			if n == nil {
				return otherwise
			}
			return fmt.Sprintf("%d%%", *n)
		}
		if t.AverageValue != nil {
			return fmt.Sprintf("%s: %s", name, amounts(current.AverageValue, t.AverageValue))
		}
		return fmt.Sprintf("%s: %s/%s", name, percent(current.AverageUtilization, "<unknown>"), percent(t.AverageUtilization, "<auto>"))
	}
	switch m.Type {
	case autoscalingv2.ExternalMetricSourceType:
		return total(orZero(status.External).Current, m.External.Target)
	case autoscalingv2.ObjectMetricSourceType:
		return total(orZero(status.Object).Current, m.Object.Target)
	case autoscalingv2.PodsMetricSourceType:
		return amounts(orZero(status.Pods).Current.AverageValue, m.Pods.Target.AverageValue)
	case autoscalingv2.ResourceMetricSourceType:
		return usage(m.Resource.Name, orZero(status.Resource).Current, m.Resource.Target)
	default:
		return usage(m.ContainerResource.Name, orZero(status.ContainerResource).Current, m.ContainerResource.Target)
	}
}
