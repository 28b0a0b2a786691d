package kinds

import (
	"strconv"
	"strings"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/object"
)

// checkWorkloadSelector requires a selector that selects something. It returns nil for one that
// cannot be parsed.
func checkWorkloadSelector(c Check, selector *metav1.LabelSelector, noun string) labels.Selector {
	if selector == nil {
		c.Required("")
	} else {
		c.Selector(selector)
		if len(selector.MatchLabels)+len(selector.MatchExpressions) == 0 {
			c.Invalid(selector, "empty selector is invalid for "+noun)
		}
	}
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return nil
	}
	return parsed
}

// checkReplicatedPods is what the specs of Deployments and ReplicaSets have in common.
func checkReplicatedPods(c Check, selector *metav1.LabelSelector, t, old *corev1.PodTemplateSpec) {
	if parsed := checkWorkloadSelector(c.At("selector"), selector, "deployment"); parsed != nil {
		checkReplicaTemplate(c.At("template"), parsed, t, old)
	} else {
		c.At("selector").Invalid(selector, "invalid label selector")
	}
}

// oldTemplate is the template that an update replaces, and nil on a create.
func oldTemplate[T any](old *T, template func(*T) *corev1.PodTemplateSpec) *corev1.PodTemplateSpec {
	if old == nil {
		return nil
	}
	return template(old)
}

// warnOfPodNames warns of a name that its pods' host names cannot be made from.
func warnOfPodNames(c Check, name string) {
	if !isDNSLabel(name) {
		c.At("metadata", "name").Warn("this is used in Pod names and hostnames, which can result in surprising behavior; a DNS label is recommended: %v",
			validation.IsDNS1123Label(name))
	}
}

// checkPodShare requires a number of pods, or a percentage of them.
func checkPodShare(c Check, share intstr.IntOrString) {
	if share.Type == intstr.String {
		c.Problems(share, validation.IsValidPercent(share.StrVal))
	} else {
		notNegative(c, share.IntVal)
	}
}

func checkAtMostAllPods(c Check, share intstr.IntOrString) {
	if share.Type == intstr.String && podShareValue(share) > 100 && strings.HasSuffix(share.StrVal, "%") {
		c.Invalid(share, "must not be greater than 100%")
	}
}

// podShareValue is the number or the percentage, and 0 for anything else.
func podShareValue(share intstr.IntOrString) int {
	if share.Type == intstr.String && len(validation.IsValidPercent(share.StrVal)) == 0 {
		n, _ := strconv.Atoi(strings.TrimSuffix(share.StrVal, "%"))
		return n
	}
	return share.IntValue()
}

// statusCount is one of the numbers in a workload's status.
type statusCount struct {
	name  string
	value int32
}

func checkStatusCounts(c Check, observedGeneration int64, counts ...statusCount) {
	notNegative(c.At("observedGeneration"), observedGeneration)
	for _, n := range counts {
		if n.value < 0 {
			notNegative(c.At(n.name), n.value)
		}
	}
}

func checkCountsWithin(c Check, total statusCount, parts ...statusCount) {
	for _, n := range parts {
		if n.value > total.value {
			c.At(n.name).Invalid(n.value, "cannot be greater than "+total.name)
		}
	}
}

func checkCollisionCount(c Check, count, old *int32) {
	c = c.At("collisionCount")
	optionalNotNegative(c, count)
	if old != nil && (count == nil || *count < *old) {
		c.Invalid(ptr.Deref(count, 0), "cannot be decremented")
	}
}

// replicaScaler scales a workload by its spec.replicas.
func replicaScaler[T object.Object](parts func(T) (want **int32, have int32, selector *metav1.LabelSelector)) *Scaler[T] {
	return &Scaler[T]{
		Path: []string{"spec", "replicas"},
		Get: func(o T) (autoscalingv1.ScaleSpec, autoscalingv1.ScaleStatus, error) {
			want, have, selector := parts(o)
			parsed, err := metav1.LabelSelectorAsSelector(selector)
			if err != nil {
				return autoscalingv1.ScaleSpec{}, autoscalingv1.ScaleStatus{}, err
			}
			return autoscalingv1.ScaleSpec{Replicas: **want}, autoscalingv1.ScaleStatus{Replicas: have, Selector: parsed.String()}, nil
		},
		Set: func(o T, replicas int32) error {
			want, _, _ := parts(o)
			*want = &replicas
			return nil
		},
	}
}

// templateColumns are the wide columns Containers, Images and Selector.
func templateColumns[T object.Object](template func(T) *corev1.PodTemplateSpec, selector func(T) *metav1.LabelSelector) []Column[T] {
	return append(containerColumns(func(o T) *corev1.PodSpec { return &template(o).Spec }),
		textColumn("Selector", "The labels of its pods.", func(o T) string { return metav1.FormatLabelSelector(selector(o)) }).wide())
}

func workloadNames(version schema.GroupVersion, plural string, short ...string) Names {
	return Names{Version: version, Plural: plural, Short: short, Categories: []string{"all"}, Namespaced: true}
}
