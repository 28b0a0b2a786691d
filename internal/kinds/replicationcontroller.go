package kinds

import (
	"maps"
	"strconv"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
)

func replicationControllers() *Kind {
	type controller = corev1.ReplicationController
	selector := func(r *controller) string { return labels.FormatLabels(r.Spec.Selector) }
	columns := []Column[*controller]{
		intColumn("Desired", "How many pods it should have.", func(r *controller) int32 { return *r.Spec.Replicas }),
		intColumn("Current", "How many it has.", func(r *controller) int32 { return r.Status.Replicas }),
		intColumn("Ready", "How many of those are ready.", func(r *controller) int32 { return r.Status.ReadyReplicas }),
	}
	columns = append(columns, containerColumns(func(r *controller) *corev1.PodSpec { return &orZero(r.Spec.Template).Spec })...)
	return Def[*controller]{
		Version: corev1.SchemeGroupVersion, Plural: "replicationcontrollers", Short: []string{"rc"}, Categories: []string{"all"}, Namespaced: true,
		OrphanByDefault: true,
		Default:         defaultReplicationController,
		Prepare:         func(r, _ *controller) { preparePodTemplate(orZero(r.Spec.Template), nil) },
		Validate:        checkReplicationController,
		Generation:      specChanged[*controller],
		Status:          &Sub[*controller]{Validate: checkReplicationStatus},
		Scale: &Scaler[*controller]{
			Get: func(r *controller) (autoscalingv1.ScaleSpec, autoscalingv1.ScaleStatus, error) {
				status := autoscalingv1.ScaleStatus{Replicas: r.Status.Replicas, Selector: labels.SelectorFromSet(r.Spec.Selector).String()}
				return autoscalingv1.ScaleSpec{Replicas: *r.Spec.Replicas}, status, nil
			},
			Set:  func(r *controller, replicas int32) error { r.Spec.Replicas = &replicas; return nil },
			Path: []string{"spec", "replicas"},
		},
		Fields: Fields[*controller]{"status.replicas": func(r *controller) string { return strconv.Itoa(int(r.Status.Replicas)) }},
		Table:  Table[*controller]{Columns: append(columns, textColumn("Selector", "The labels of its pods.", selector).wide())},
	}.Build()
}

func defaultReplicationController(r *corev1.ReplicationController) {
	orDefault(&r.Spec.Replicas, 1)
	t := r.Spec.Template
	if t == nil {
		return
	}
	defaultPodSpec(&t.Spec)
	if len(r.Spec.Selector) == 0 {
		r.Spec.Selector = maps.Clone(t.Labels)
	}
	if len(r.Labels) == 0 {
		r.Labels = maps.Clone(t.Labels)
	}
}

func checkReplicationController(c Check, r, old *corev1.ReplicationController) {
	if old == nil && !isDNSLabel(r.Name) {
		c.At("metadata", "name").Warn("this is used in Pod names and hostnames, which can result in surprising behavior; "+
			"a DNS label is recommended: %v", validation.IsDNS1123Label(r.Name))
	}
	c, s := c.At("spec"), &r.Spec
	optionalNotNegative(c.At("replicas"), s.Replicas)
	notNegative(c.At("minReadySeconds"), s.MinReadySeconds)
	if len(s.Selector) == 0 {
		c.At("selector").Required("")
	}
	if s.Template == nil {
		c.At("template").Required("")
		return
	}
	checkReplicaTemplate(c.At("template"), labels.SelectorFromValidatedSet(s.Selector), s.Template, nil)
	if s.Template.Spec.ActiveDeadlineSeconds != nil {
		c.Explain("activeDeadlineSeconds in ReplicationController is not Supported")
	}
}

func checkReplicationStatus(c Check, r, _ *corev1.ReplicationController) {
	c, s := c.At("status"), &r.Status
	notNegative(c.At("replicas"), s.Replicas)
	notNegative(c.At("observedGeneration"), s.ObservedGeneration)
	for name, n := range map[string]int32{
		"fullyLabeledReplicas": s.FullyLabeledReplicas, "readyReplicas": s.ReadyReplicas, "availableReplicas": s.AvailableReplicas,
	} {
		if notNegative(c.At(name), n); n > s.Replicas {
			c.At(name).Invalid(n, "cannot be greater than status.replicas")
		}
	}
	if s.AvailableReplicas > s.ReadyReplicas {
		c.At("availableReplicas").Invalid(s.AvailableReplicas, "cannot be greater than readyReplicas")
	}
}
