package kinds

import (
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type replicaSet = appsv1.ReplicaSet

func replicaSets() *Kind {
	template := func(r *replicaSet) *corev1.PodTemplateSpec { return &r.Spec.Template }
	return Def[*replicaSet]{
		Names: workloadNames(appsv1.SchemeGroupVersion, "replicasets", "rs"),
		Default: func(r *replicaSet) {
			orDefault(&r.Spec.Replicas, 1)
			defaultPodSpec(&r.Spec.Template.Spec)
		},
		Prepare:    func(r, old *replicaSet) { preparePodTemplate(&r.Spec.Template, oldTemplate(old, template)) },
		Generation: specChanged[*replicaSet],
		Validate: func(c Check, r, old *replicaSet) {
			if old == nil {
				warnOfPodNames(c, r.Name)
			} else {
				c.At("spec", "selector").Unchanged(r.Spec.Selector, old.Spec.Selector)
			}
			c = c.At("spec")
			notNegative(c.At("replicas"), *r.Spec.Replicas)
			notNegative(c.At("minReadySeconds"), r.Spec.MinReadySeconds)
			checkReplicatedPods(c, r.Spec.Selector, &r.Spec.Template, oldTemplate(old, template))
		},
		Status: &Sub[*replicaSet]{Validate: checkReplicaSetStatus},
		Scale: replicaScaler(func(r *replicaSet) (**int32, int32, *metav1.LabelSelector) {
			return &r.Spec.Replicas, r.Status.Replicas, r.Spec.Selector
		}),
		Fields: Fields[*replicaSet]{"status.replicas": func(r *replicaSet) string { return strconv.Itoa(int(r.Status.Replicas)) }},
		Table: Table[*replicaSet]{Columns: append([]Column[*replicaSet]{
			intColumn("Desired", "Pods that are wanted.", func(r *replicaSet) int32 { return *r.Spec.Replicas }),
			intColumn("Current", "Pods that exist.", func(r *replicaSet) int32 { return r.Status.Replicas }),
			intColumn("Ready", "Pods that are ready.", func(r *replicaSet) int32 { return r.Status.ReadyReplicas }),
		}, templateColumns(template, func(r *replicaSet) *metav1.LabelSelector { return r.Spec.Selector })...)},
	}.Build()
}

func checkReplicaSetStatus(c Check, r, _ *replicaSet) {
	c, s := c.At("status"), &r.Status
	parts := []statusCount{{"fullyLabeledReplicas", s.FullyLabeledReplicas}, {"readyReplicas", s.ReadyReplicas}, {"availableReplicas", s.AvailableReplicas}}
	checkStatusCounts(c, s.ObservedGeneration, append(parts, statusCount{"replicas", s.Replicas})...)
	optionalNotNegative(c.At("terminatingReplicas"), s.TerminatingReplicas)
	checkCountsWithin(c, statusCount{"status.replicas", s.Replicas}, parts...)
	checkCountsWithin(c, statusCount{"readyReplicas", s.ReadyReplicas}, parts[2])
}
