package autoscaler

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/pods"
)

const (
	defaultTolerance = 0.1
	// A pod may use more CPU while it starts than it will later, for up to warmUp. One that turned
	// unready within firstReadiness of its start has never been ready.
	warmUp         = 5 * time.Minute
	firstReadiness = 30 * time.Second
)

// gauge works out the size that each of an autoscaler's metrics calls for. Amounts are in thousandths.
type gauge struct {
	*round
	scale    *autoscalingv1.Scale
	selector labels.Selector
	pods     []*corev1.Pod
}

type reading struct {
	name     string
	replicas int32
	status   autoscalingv2.MetricStatus
}

// usage is one pod's sample.
type usage struct {
	amount float64
	// warming means that it was taken before the pod had settled.
	warming bool
}

func (g *gauge) read(ctx context.Context, spec autoscalingv2.MetricSpec) (r reading, err error) {
	api, err := g.metrics()
	if err != nil {
		return r, err
	}
	r.status.Type = spec.Type
	switch spec.Type {
	case autoscalingv2.ResourceMetricSourceType:
		s := &autoscalingv2.ResourceMetricStatus{Name: spec.Resource.Name}
		r.name, r.status.Resource = string(s.Name)+" resource"+share(spec.Resource.Target), s
		r.replicas, s.Current, err = g.ofResource(ctx, api, s.Name, "", spec.Resource.Target)
	case autoscalingv2.ContainerResourceMetricSourceType:
		s := &autoscalingv2.ContainerResourceMetricStatus{Name: spec.ContainerResource.Name, Container: spec.ContainerResource.Container}
		r.name, r.status.ContainerResource = string(s.Name)+" container resource"+share(spec.ContainerResource.Target), s
		r.replicas, s.Current, err = g.ofResource(ctx, api, s.Name, s.Container, spec.ContainerResource.Target)
	case autoscalingv2.PodsMetricSourceType:
		s := &autoscalingv2.PodsMetricStatus{Metric: spec.Pods.Metric}
		r.name, r.status.Pods = "pods metric "+s.Metric.Name, s
		r.replicas, s.Current, err = g.ofPods(ctx, api, spec.Pods)
	case autoscalingv2.ObjectMetricSourceType:
		s := &autoscalingv2.ObjectMetricStatus{Metric: spec.Object.Metric, DescribedObject: spec.Object.DescribedObject}
		r.name, r.status.Object = s.DescribedObject.Kind+" metric "+s.Metric.Name, s
		r.replicas, s.Current, err = g.ofObject(ctx, api, spec.Object)
	case autoscalingv2.ExternalMetricSourceType:
		s := &autoscalingv2.ExternalMetricStatus{Metric: spec.External.Metric}
		r.name, r.status.External = "external metric "+s.Metric.Name, s
		var samples []sample
		if samples, err = api.list(ctx, externalMetrics, g.hpa.Namespace, series(s.Metric), nil, s.Metric.Name); err == nil {
			r.replicas, s.Current, err = g.ofTotal(samples, spec.External.Target)
		}
	}
	if err != nil {
		return r, fmt.Errorf("failed to get %s: %w", r.name, err)
	}
	return r, nil
}

func share(target autoscalingv2.MetricTarget) string {
	if target.AverageValue != nil {
		return ""
	}
	return " utilization (percentage of request)"
}

func series(metric autoscalingv2.MetricIdentifier) labels.Selector {
	if metric.Selector == nil {
		return nil
	}
	return controller.Selector(metric.Selector)
}

func thousandths(q resource.Quantity) float64 {
	q = q.DeepCopy()
	return math.Round(q.AsApproximateFloat64() * 1000)
}

func quantity(thousandths float64) *resource.Quantity {
	return resource.NewMilliQuantity(int64(min(thousandths, math.MaxInt64/2)), resource.DecimalSI)
}

// whole rounds up, but not for an error of the arithmetic.
func whole(replicas float64) int32 {
	return int32(max(min(math.Ceil(replicas-1e-9), math.MaxInt32), 0))
}

// tolerable reports whether the ratio of a metric to its target is too near 1 to act on.
func (g *gauge) tolerable(ratio float64) bool {
	tolerance := func(rules autoscalingv2.HPAScalingRules) float64 {
		if rules.Tolerance == nil {
			return defaultTolerance
		}
		return rules.Tolerance.AsApproximateFloat64()
	}
	up, down := rulesOf(g.hpa.Spec.Behavior)
	return ratio >= 1-tolerance(down) && ratio <= 1+tolerance(up)
}

func (g *gauge) ofResource(ctx context.Context, api *metricsAPI, name corev1.ResourceName, container string, target autoscalingv2.MetricTarget) (int32, autoscalingv2.MetricValueStatus, error) {
	samples, err := api.list(ctx, resourceMetrics, g.hpa.Namespace, g.selector, nil, "pods")
	if err != nil {
		return 0, autoscalingv2.MetricValueStatus{}, err
	}
	byPod := map[string]*sample{}
	for i := range samples {
		byPod[samples[i].Metadata.Name] = &samples[i]
	}
	used, requested := map[string]usage{}, map[string]float64{}
	for _, pod := range g.pods {
		if s := byPod[pod.Name]; s != nil {
			if amount, ok := s.use(name, container); ok {
				used[pod.Name] = usage{amount, name == corev1.ResourceCPU && warming(pod, s, g.now)}
			}
		}
		if target.AverageValue == nil && pod.DeletionTimestamp == nil && pod.Status.Phase != corev1.PodFailed {
			if requested[pod.Name], err = request(pod, name, container); err != nil {
				return 0, autoscalingv2.MetricValueStatus{}, err
			}
		}
	}
	return g.average(used, requested, target)
}

// use is not ok unless the sample has the resource of every container that is asked about.
func (s *sample) use(name corev1.ResourceName, container string) (total float64, ok bool) {
	for _, c := range s.Containers {
		if container == "" || c.Name == container {
			var amount resource.Quantity
			if amount, ok = c.Usage[name]; !ok {
				return 0, false
			}
			total += thousandths(amount)
		}
	}
	return total, ok
}

func warming(pod *corev1.Pod, s *sample, now time.Time) bool {
	ready, started := pods.Condition(&pod.Status, corev1.PodReady), pod.Status.StartTime
	if ready == nil || started == nil {
		return true
	}
	if now.Sub(started.Time) >= warmUp {
		return ready.Status == corev1.ConditionFalse && ready.LastTransitionTime.Sub(started.Time) < firstReadiness
	}
	var window metav1.Duration
	_ = json.Unmarshal(s.Window, &window) // with none, the sample is of one instant
	return ready.Status == corev1.ConditionFalse || s.Timestamp.Time.Before(ready.LastTransitionTime.Add(window.Duration))
}

func request(pod *corev1.Pod, name corev1.ResourceName, container string) (total float64, err error) {
	if amount, ok := ptr.Deref(pod.Spec.Resources, corev1.ResourceRequirements{}).Requests[name]; ok && container == "" {
		return thousandths(amount), nil
	}
	sidecars := controller.Filter(pod.Spec.InitContainers, func(c corev1.Container) bool { return pods.Sidecar(&c) })
	for _, c := range slices.Concat(pod.Spec.Containers, sidecars) {
		if container != "" && c.Name != container {
			continue
		}
		amount, ok := c.Resources.Requests[name]
		if !ok {
			return 0, fmt.Errorf("missing request for %s in container %s of Pod %s", name, c.Name, pod.Name)
		}
		total += thousandths(amount)
	}
	return total, nil
}

func (g *gauge) ofPods(ctx context.Context, api *metricsAPI, spec *autoscalingv2.PodsMetricSource) (int32, autoscalingv2.MetricValueStatus, error) {
	samples, err := api.list(ctx, customMetrics, g.hpa.Namespace, g.selector, series(spec.Metric), "pods", "*", spec.Metric.Name)
	if err != nil {
		return 0, autoscalingv2.MetricValueStatus{}, err
	}
	used := map[string]usage{}
	for i := range samples {
		used[samples[i].DescribedObject.Name] = usage{amount: thousandths(samples[i].Value)}
	}
	return g.average(used, nil, spec.Target)
}

// sums adds up a group of pods. For a target that is a plain amount, that is what each one requests.
type sums struct{ pods, used, requested float64 }

// average sizes by the mean over pods. Those with no good sample are assumed to argue for no change.
func (g *gauge) average(used map[string]usage, requested map[string]float64, target autoscalingv2.MetricTarget) (int32, autoscalingv2.MetricValueStatus, error) {
	var measured, unready, missing sums
	for _, pod := range g.pods {
		sample, sampled := used[pod.Name]
		group := &measured
		switch {
		case pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodFailed:
			continue
		case pod.Status.Phase == corev1.PodPending || sample.warming:
			group = &unready
		case !sampled:
			group = &missing
		}
		*group = sums{group.pods + 1, group.used + sample.amount, group.requested + requested[pod.Name]}
		if target.AverageValue != nil {
			group.requested = group.pods * thousandths(*target.AverageValue)
		}
	}
	if measured.pods == 0 || measured.requested == 0 {
		return 0, autoscalingv2.MetricValueStatus{}, errors.New("did not receive metrics for targeted pods (pods might be unready)")
	}
	status := autoscalingv2.MetricValueStatus{AverageValue: quantity(measured.used / measured.pods)}
	goal, ratioOf := 1.0, func(s sums) float64 { return s.used / s.requested }
	if target.AverageValue == nil {
		percent, wanted := func(s sums) float64 { return math.Floor(s.used * 100 / s.requested) }, float64(ptr.Deref(target.AverageUtilization, 100))
		status.AverageUtilization = new(whole(percent(measured)))
		goal, ratioOf = wanted/100, func(s sums) float64 { return percent(s) / wanted }
	}

	ratio, assumed, current := ratioOf(measured), measured, g.scale.Spec.Replicas
	if ratio > 1 {
		assumed.pods, assumed.requested = assumed.pods+missing.pods+unready.pods, assumed.requested+missing.requested+unready.requested
	} else if ratio < 1 {
		assumed = sums{assumed.pods + missing.pods, assumed.used + missing.requested*max(goal, 1), assumed.requested + missing.requested}
	}
	cautious := ratioOf(assumed)
	size := whole(cautious * assumed.pods)
	if g.tolerable(cautious) || assumed != measured && (cmp.Compare(cautious, 1) != cmp.Compare(ratio, 1) || cmp.Compare(size, current) != cmp.Compare(ratio, 1)) {
		size = current
	}
	return size, status, nil
}

func (g *gauge) ofObject(ctx context.Context, api *metricsAPI, spec *autoscalingv2.ObjectMetricSource) (int32, autoscalingv2.MetricValueStatus, error) {
	described, path := spec.DescribedObject, []string{"metrics", spec.Metric.Name}
	served, err := controller.FindKind(ctx, g.Client, described.APIVersion, described.Kind)
	if err != nil {
		return 0, autoscalingv2.MetricValueStatus{}, err
	}
	if r := served.Resource.GroupResource().String(); r != "namespaces" { // which can only be its own
		path = []string{r, described.Name, spec.Metric.Name}
	}
	samples, err := api.list(ctx, customMetrics, g.hpa.Namespace, nil, series(spec.Metric), path...)
	if err != nil {
		return 0, autoscalingv2.MetricValueStatus{}, err
	}
	return g.ofTotal(samples, spec.Target)
}

// ofTotal sizes by a metric that is not of the pods themselves, and so can raise a target from zero.
func (g *gauge) ofTotal(samples []sample, target autoscalingv2.MetricTarget) (size int32, status autoscalingv2.MetricValueStatus, err error) {
	var total float64
	for i := range samples {
		total += thousandths(samples[i].Value)
	}
	current, running := g.scale.Spec.Replicas, float64(g.scale.Status.Replicas)
	if target.AverageValue != nil {
		status.AverageValue = quantity(math.Ceil(total / max(running, 1)))
		needed := total / thousandths(*target.AverageValue)
		if running > 0 && g.tolerable(needed/running) {
			return current, status, nil
		}
		return whole(needed), status, nil
	}
	status.Value = quantity(total)
	switch ratio := total / thousandths(*target.Value); {
	case current == 0:
		return whole(ratio), status, nil
	case g.tolerable(ratio):
		return current, status, nil
	case len(g.pods) == 0:
		return 0, status, errors.New("no pods returned by selector while calculating replica count")
	default:
		return whole(ratio * float64(len(controller.Filter(g.pods, pods.Ready)))), status, nil
	}
}
