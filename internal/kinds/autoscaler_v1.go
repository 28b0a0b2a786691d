package kinds

import (
	"encoding/json"
	"maps"
	"slices"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

type autoscalerV1 = autoscalingv1.HorizontalPodAutoscaler

// Version 1 has no fields for most of version 2, and carries it in these annotations.
const (
	metricsAnnotation        = "autoscaling.alpha.kubernetes.io/metrics"
	currentMetricsAnnotation = "autoscaling.alpha.kubernetes.io/current-metrics"
	conditionsAnnotation     = "autoscaling.alpha.kubernetes.io/conditions"
	behaviorAnnotation       = "autoscaling.alpha.kubernetes.io/behavior"
)

func autoscalersV1() *Kind {
	// through applies a rule of version 2, so that it also covers what the annotations carry.
	through := func(edit func(a, old *autoscaler)) func(a, old *autoscalerV1) {
		return func(a, old *autoscalerV1) {
			newer, typeMeta := toAutoscalerV2(a), a.TypeMeta
			edit(newer, toAutoscalerV2(old))
			*a = *toAutoscalerV1(newer)
			a.TypeMeta = typeMeta
		}
	}
	names := autoscalerNames(autoscalingv1.SchemeGroupVersion)
	return Def[*autoscalerV1]{
		Names: names,
		Default: func(a *autoscalerV1) {
			orDefault(&a.Spec.MinReplicas, 1)
			through(func(_, _ *autoscaler) {})(a, nil) // so that its writer owns the fields that are kept
		},
		Prepare:    through(func(a, old *autoscaler) { a.Status = orZero(old).Status }),
		Generation: func(a, old *autoscalerV1) bool { return specChanged(toAutoscalerV2(a), toAutoscalerV2(old)) },
		Validate:   func(c Check, a, old *autoscalerV1) { checkAutoscaler(c, toAutoscalerV2(a), toAutoscalerV2(old)) },
		Status: &Sub[*autoscalerV1]{
			Prepare:  through(func(a, old *autoscaler) { a.Spec = old.Spec }),
			Validate: func(c Check, a, _ *autoscalerV1) { checkAutoscalerStatus(c, toAutoscalerV2(a), nil) },
		},
		Table: viewedAs(autoscalerTable(), toAutoscalerV2),
		Storage: converted(names, autoscalerNames(autoscalingv2.SchemeGroupVersion), func(a *autoscalerV1) *autoscaler {
			stored := toAutoscalerV2(a)
			defaultAutoscaler(stored)
			return stored
		}, toAutoscalerV1),
	}.Build()
}

func withoutAutoscalerAnnotations(annotations map[string]string) map[string]string {
	annotations = maps.Clone(annotations)
	for _, key := range []string{metricsAnnotation, currentMetricsAnnotation, conditionsAnnotation, behaviorAnnotation} {
		delete(annotations, key)
	}
	return annotations
}

// annotated reads an annotation's JSON. One that is malformed is ignored, as clients expect.
func annotated[T any](a *autoscalerV1, key string) (value T) {
	var parsed T
	if json.Unmarshal([]byte(a.Annotations[key]), &parsed) == nil {
		return parsed
	}
	return value
}

func toAutoscalerV2(a *autoscalerV1) *autoscaler {
	if a == nil {
		return nil
	}
	to := &autoscaler{
		ObjectMeta: a.ObjectMeta,
		Spec: autoscalingv2.HorizontalPodAutoscalerSpec{
			ScaleTargetRef: autoscalingv2.CrossVersionObjectReference(a.Spec.ScaleTargetRef),
			MinReplicas:    a.Spec.MinReplicas,
			MaxReplicas:    a.Spec.MaxReplicas,
			Metrics:        mapped(annotated[[]autoscalingv1.MetricSpec](a, metricsAnnotation), toMetricV2),
		},
		Status: autoscalingv2.HorizontalPodAutoscalerStatus{
			ObservedGeneration: a.Status.ObservedGeneration, LastScaleTime: a.Status.LastScaleTime,
			CurrentReplicas: a.Status.CurrentReplicas, DesiredReplicas: a.Status.DesiredReplicas,
			CurrentMetrics: mapped(annotated[[]autoscalingv1.MetricStatus](a, currentMetricsAnnotation), toMetricStatusV2),
			Conditions:     annotated[[]autoscalingv2.HorizontalPodAutoscalerCondition](a, conditionsAnnotation),
		},
	}
	to.Annotations = withoutAutoscalerAnnotations(a.Annotations)
	if b := annotated[autoscalingv2.HorizontalPodAutoscalerBehavior](a, behaviorAnnotation); b.ScaleUp != nil || b.ScaleDown != nil {
		to.Spec.Behavior = &b
	}
	if percent := a.Spec.TargetCPUUtilizationPercentage; percent != nil {
		to.Spec.Metrics = append(to.Spec.Metrics, cpuMetric(*percent))
	} else if to.Spec.Metrics == nil {
		to.Spec.Metrics = []autoscalingv2.MetricSpec{cpuMetric(defaultCPUPercent)}
	}
	if percent := a.Status.CurrentCPUUtilizationPercentage; percent != nil && to.Status.CurrentMetrics == nil {
		to.Status.CurrentMetrics = []autoscalingv2.MetricStatus{{
			Type:     autoscalingv2.ResourceMetricSourceType,
			Resource: &autoscalingv2.ResourceMetricStatus{Name: corev1.ResourceCPU, Current: autoscalingv2.MetricValueStatus{AverageUtilization: percent}},
		}}
	}
	return to
}

func toAutoscalerV1(a *autoscaler) *autoscalerV1 {
	to := &autoscalerV1{
		ObjectMeta: a.ObjectMeta,
		Spec: autoscalingv1.HorizontalPodAutoscalerSpec{
			ScaleTargetRef: autoscalingv1.CrossVersionObjectReference(a.Spec.ScaleTargetRef),
			MinReplicas:    a.Spec.MinReplicas,
			MaxReplicas:    a.Spec.MaxReplicas,
		},
		Status: autoscalingv1.HorizontalPodAutoscalerStatus{
			ObservedGeneration: a.Status.ObservedGeneration, LastScaleTime: a.Status.LastScaleTime,
			CurrentReplicas: a.Status.CurrentReplicas, DesiredReplicas: a.Status.DesiredReplicas,
		},
	}
	to.Annotations = withoutAutoscalerAnnotations(a.Annotations)
	annotate := func(key string, present bool, value any) {
		if text, err := json.Marshal(value); present && err == nil {
			addMissingLabels(&to.Annotations, map[string]string{key: string(text)})
		}
	}
	others := slices.DeleteFunc(slices.Clone(a.Spec.Metrics), func(m autoscalingv2.MetricSpec) bool {
		if m.Type != autoscalingv2.ResourceMetricSourceType || m.Resource == nil || m.Resource.Name != corev1.ResourceCPU || m.Resource.Target.AverageUtilization == nil {
			return false
		}
		orDefault(&to.Spec.TargetCPUUtilizationPercentage, *m.Resource.Target.AverageUtilization)
		return true
	})
	for _, m := range a.Status.CurrentMetrics {
		if r := m.Resource; m.Type == autoscalingv2.ResourceMetricSourceType && r != nil && r.Name == corev1.ResourceCPU && r.Current.AverageUtilization != nil {
			to.Status.CurrentCPUUtilizationPercentage = r.Current.AverageUtilization
		}
	}
	annotate(metricsAnnotation, len(others) > 0, mapped(others, toMetricV1))
	annotate(currentMetricsAnnotation, len(a.Status.CurrentMetrics) > 0, mapped(a.Status.CurrentMetrics, toMetricStatusV1))
	annotate(conditionsAnnotation, len(a.Status.Conditions) > 0, a.Status.Conditions)
	if b := a.Spec.Behavior; b != nil {
		annotate(behaviorAnnotation, true, struct{ ScaleUp, ScaleDown *scalingRulesV1 }{toScalingRulesV1(b.ScaleUp), toScalingRulesV1(b.ScaleDown)})
	}
	return to
}

// scalingRulesV1 has the capitalised keys that the behavior annotation is known by.
type scalingRulesV1 struct {
	StabilizationWindowSeconds *int32
	SelectPolicy               *autoscalingv2.ScalingPolicySelect
	Policies                   []scalingPolicyV1
	Tolerance                  *resource.Quantity
}

type scalingPolicyV1 struct {
	Type                 autoscalingv2.HPAScalingPolicyType
	Value, PeriodSeconds int32
}

func toScalingRulesV1(r *autoscalingv2.HPAScalingRules) *scalingRulesV1 {
	if r == nil {
		return nil
	}
	policies := mapped(r.Policies, func(p autoscalingv2.HPAScalingPolicy) scalingPolicyV1 { return scalingPolicyV1(p) })
	return &scalingRulesV1{r.StabilizationWindowSeconds, r.SelectPolicy, policies, r.Tolerance}
}

// metricTarget infers the type of a target, which version 1 does not record.
func metricTarget(value, average *resource.Quantity, utilization *int32, preferred, otherwise autoscalingv2.MetricTargetType) autoscalingv2.MetricTarget {
	t := autoscalingv2.MetricTarget{Type: otherwise, Value: value, AverageValue: average, AverageUtilization: utilization}
	if preferred == autoscalingv2.ValueMetricType && value != nil || preferred == autoscalingv2.AverageValueMetricType && average != nil || utilization != nil {
		t.Type = preferred
	}
	return t
}

func toMetricV2(m autoscalingv1.MetricSpec) autoscalingv2.MetricSpec {
	const value, average, utilization = autoscalingv2.ValueMetricType, autoscalingv2.AverageValueMetricType, autoscalingv2.UtilizationMetricType
	to := autoscalingv2.MetricSpec{Type: autoscalingv2.MetricSourceType(m.Type)}
	if s := m.Object; s != nil {
		to.Object = &autoscalingv2.ObjectMetricSource{
			DescribedObject: autoscalingv2.CrossVersionObjectReference(s.Target),
			Metric:          autoscalingv2.MetricIdentifier{Name: s.MetricName, Selector: s.Selector},
			Target:          metricTarget(&s.TargetValue, s.AverageValue, nil, average, value),
		}
		if s.AverageValue != nil && s.TargetValue.IsZero() {
			to.Object.Target.Value = nil
		}
	}
	if s := m.Pods; s != nil {
		to.Pods = &autoscalingv2.PodsMetricSource{
			Metric: autoscalingv2.MetricIdentifier{Name: s.MetricName, Selector: s.Selector},
			Target: autoscalingv2.MetricTarget{Type: average, AverageValue: &s.TargetAverageValue},
		}
	}
	if s := m.Resource; s != nil {
		to.Resource = &autoscalingv2.ResourceMetricSource{Name: s.Name, Target: metricTarget(nil, s.TargetAverageValue, s.TargetAverageUtilization, utilization, average)}
	}
	if s := m.ContainerResource; s != nil {
		to.ContainerResource = &autoscalingv2.ContainerResourceMetricSource{
			Name: s.Name, Container: s.Container, Target: metricTarget(nil, s.TargetAverageValue, s.TargetAverageUtilization, utilization, average),
		}
	}
	if s := m.External; s != nil {
		to.External = &autoscalingv2.ExternalMetricSource{
			Metric: autoscalingv2.MetricIdentifier{Name: s.MetricName, Selector: s.MetricSelector},
			Target: metricTarget(s.TargetValue, s.TargetAverageValue, nil, value, average),
		}
	}
	return to
}

func toMetricV1(m autoscalingv2.MetricSpec) autoscalingv1.MetricSpec {
	to := autoscalingv1.MetricSpec{Type: autoscalingv1.MetricSourceType(m.Type)}
	if s := m.Object; s != nil {
		to.Object = &autoscalingv1.ObjectMetricSource{
			Target: autoscalingv1.CrossVersionObjectReference(s.DescribedObject), MetricName: s.Metric.Name, Selector: s.Metric.Selector,
			TargetValue: *orZero(s.Target.Value), AverageValue: s.Target.AverageValue,
		}
	}
	if s := m.Pods; s != nil {
		to.Pods = &autoscalingv1.PodsMetricSource{MetricName: s.Metric.Name, Selector: s.Metric.Selector, TargetAverageValue: *orZero(s.Target.AverageValue)}
	}
	if s := m.Resource; s != nil {
		to.Resource = &autoscalingv1.ResourceMetricSource{Name: s.Name, TargetAverageUtilization: s.Target.AverageUtilization, TargetAverageValue: s.Target.AverageValue}
	}
	if s := m.ContainerResource; s != nil {
		to.ContainerResource = &autoscalingv1.ContainerResourceMetricSource{
			Name: s.Name, Container: s.Container, TargetAverageUtilization: s.Target.AverageUtilization, TargetAverageValue: s.Target.AverageValue,
		}
	}
	if s := m.External; s != nil {
		to.External = &autoscalingv1.ExternalMetricSource{
			MetricName: s.Metric.Name, MetricSelector: s.Metric.Selector, TargetValue: s.Target.Value, TargetAverageValue: s.Target.AverageValue,
		}
	}
	return to
}

func toMetricStatusV2(m autoscalingv1.MetricStatus) autoscalingv2.MetricStatus {
	type current = autoscalingv2.MetricValueStatus
	to := autoscalingv2.MetricStatus{Type: autoscalingv2.MetricSourceType(m.Type)}
	if s := m.Object; s != nil {
		to.Object = &autoscalingv2.ObjectMetricStatus{
			DescribedObject: autoscalingv2.CrossVersionObjectReference(s.Target),
			Metric:          autoscalingv2.MetricIdentifier{Name: s.MetricName, Selector: s.Selector},
			Current:         current{Value: &s.CurrentValue, AverageValue: s.AverageValue},
		}
	}
	if s := m.Pods; s != nil {
		to.Pods = &autoscalingv2.PodsMetricStatus{
			Metric: autoscalingv2.MetricIdentifier{Name: s.MetricName, Selector: s.Selector}, Current: current{AverageValue: &s.CurrentAverageValue},
		}
	}
	if s := m.Resource; s != nil {
		to.Resource = &autoscalingv2.ResourceMetricStatus{
			Name: s.Name, Current: current{AverageValue: &s.CurrentAverageValue, AverageUtilization: s.CurrentAverageUtilization},
		}
	}
	if s := m.ContainerResource; s != nil {
		to.ContainerResource = &autoscalingv2.ContainerResourceMetricStatus{
			Name: s.Name, Container: s.Container, Current: current{AverageValue: &s.CurrentAverageValue, AverageUtilization: s.CurrentAverageUtilization},
		}
	}
	if s := m.External; s != nil {
		to.External = &autoscalingv2.ExternalMetricStatus{
			Metric:  autoscalingv2.MetricIdentifier{Name: s.MetricName, Selector: s.MetricSelector},
			Current: current{Value: &s.CurrentValue, AverageValue: s.CurrentAverageValue},
		}
	}
	return to
}

func toMetricStatusV1(m autoscalingv2.MetricStatus) autoscalingv1.MetricStatus {
	to := autoscalingv1.MetricStatus{Type: autoscalingv1.MetricSourceType(m.Type)}
	if s := m.Object; s != nil {
		to.Object = &autoscalingv1.ObjectMetricStatus{
			Target: autoscalingv1.CrossVersionObjectReference(s.DescribedObject), MetricName: s.Metric.Name, Selector: s.Metric.Selector,
			CurrentValue: *orZero(s.Current.Value), AverageValue: s.Current.AverageValue,
		}
	}
	if s := m.Pods; s != nil {
		to.Pods = &autoscalingv1.PodsMetricStatus{MetricName: s.Metric.Name, Selector: s.Metric.Selector, CurrentAverageValue: *orZero(s.Current.AverageValue)}
	}
	if s := m.Resource; s != nil {
		to.Resource = &autoscalingv1.ResourceMetricStatus{
			Name: s.Name, CurrentAverageUtilization: s.Current.AverageUtilization, CurrentAverageValue: *orZero(s.Current.AverageValue),
		}
	}
	if s := m.ContainerResource; s != nil {
		to.ContainerResource = &autoscalingv1.ContainerResourceMetricStatus{
			Name: s.Name, Container: s.Container,
			CurrentAverageUtilization: s.Current.AverageUtilization, CurrentAverageValue: *orZero(s.Current.AverageValue),
		}
	}
	if s := m.External; s != nil {
		to.External = &autoscalingv1.ExternalMetricStatus{
			MetricName: s.Metric.Name, MetricSelector: s.Metric.Selector, CurrentValue: *orZero(s.Current.Value), CurrentAverageValue: s.Current.AverageValue,
		}
	}
	return to
}
