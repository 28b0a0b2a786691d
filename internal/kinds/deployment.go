package kinds

import (
	"fmt"
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

type deployment = appsv1.Deployment

func deployments() *Kind {
	return Def[*deployment]{
		Names:   workloadNames(appsv1.SchemeGroupVersion, "deployments", "deploy"),
		Default: defaultDeployment,
		Prepare: func(d, old *deployment) { preparePodTemplate(&d.Spec.Template, oldTemplate(old, deploymentTemplate)) },
		// Annotations count, as they are copied to the ReplicaSets.
		Generation: func(d, old *deployment) bool {
			return !maps.Equal(d.Annotations, old.Annotations) || specChanged(d, old)
		},
		Validate: checkDeployment,
		Status: &Sub[*deployment]{
			Prepare:  func(d, old *deployment) { d.Labels = old.Labels },
			Validate: checkDeploymentStatus,
			Resets:   [][]string{{"spec"}, {"metadata", "labels"}},
		},
		Scale: replicaScaler(func(d *deployment) (**int32, int32, *metav1.LabelSelector) {
			return &d.Spec.Replicas, d.Status.Replicas, d.Spec.Selector
		}),
		Table: Table[*deployment]{Columns: append([]Column[*deployment]{
			textColumn("Ready", "Ready pods, out of those wanted.", func(d *deployment) string {
				return fmt.Sprintf("%d/%d", d.Status.ReadyReplicas, *d.Spec.Replicas)
			}),
			countColumn("Up-to-date", "Pods that have the current template.", func(d *deployment) int32 { return d.Status.UpdatedReplicas }),
			countColumn("Available", "Pods that have been ready for long enough.", func(d *deployment) int32 { return d.Status.AvailableReplicas }),
		}, templateColumns(deploymentTemplate, func(d *deployment) *metav1.LabelSelector { return d.Spec.Selector })...)},
	}.Build()
}

func deploymentTemplate(d *deployment) *corev1.PodTemplateSpec { return &d.Spec.Template }

func defaultDeployment(d *deployment) {
	s := &d.Spec
	orDefault(&s.Replicas, 1)
	orDefault(&s.RevisionHistoryLimit, 10)
	orDefault(&s.ProgressDeadlineSeconds, 600)
	orValue(&s.Strategy.Type, appsv1.RollingUpdateDeploymentStrategyType)
	if s.Strategy.Type == appsv1.RollingUpdateDeploymentStrategyType {
		orDefault(&s.Strategy.RollingUpdate, appsv1.RollingUpdateDeployment{})
		orDefault(&s.Strategy.RollingUpdate.MaxUnavailable, intstr.FromString("25%"))
		orDefault(&s.Strategy.RollingUpdate.MaxSurge, intstr.FromString("25%"))
	}
	defaultPodSpec(&s.Template.Spec)
}

func checkDeployment(c Check, d, old *deployment) {
	if old == nil {
		warnOfPodNames(c, d.Name)
	}
	c, s := c.At("spec"), &d.Spec
	notNegative(c.At("replicas"), *s.Replicas)
	checkReplicatedPods(c, s.Selector, &s.Template, oldTemplate(old, deploymentTemplate))
	checkDeploymentStrategy(c.At("strategy"), &s.Strategy)
	notNegative(c.At("minReadySeconds"), s.MinReadySeconds)
	notNegative(c.At("revisionHistoryLimit"), *s.RevisionHistoryLimit)
	notNegative(c.At("progressDeadlineSeconds"), *s.ProgressDeadlineSeconds)
	if *s.ProgressDeadlineSeconds <= s.MinReadySeconds {
		c.At("progressDeadlineSeconds").Invalid(*s.ProgressDeadlineSeconds, "must be greater than minReadySeconds")
	}
	if old != nil {
		c.At("selector").Unchanged(s.Selector, old.Spec.Selector)
	}
}

func checkDeploymentStrategy(c Check, s *appsv1.DeploymentStrategy) {
	switch s.Type {
	case appsv1.RecreateDeploymentStrategyType:
		if s.RollingUpdate != nil {
			c.At("rollingUpdate").Forbidden("may not be specified when strategy `type` is 'Recreate'")
		}
	case appsv1.RollingUpdateDeploymentStrategyType:
		c, unavailable, surge := c.At("rollingUpdate"), *s.RollingUpdate.MaxUnavailable, *s.RollingUpdate.MaxSurge
		checkPodShare(c.At("maxUnavailable"), unavailable)
		checkPodShare(c.At("maxSurge"), surge)
		if podShareValue(unavailable) == 0 && podShareValue(surge) == 0 {
			c.At("maxUnavailable").Invalid(unavailable, "may not be 0 when `maxSurge` is 0")
		}
		checkAtMostAllPods(c.At("maxUnavailable"), unavailable)
	default:
		c.Add(field.NotSupported(c.Path(), s, []string{"Recreate", "RollingUpdate"}))
	}
}

func checkDeploymentStatus(c Check, d, old *deployment) {
	c, s := c.At("status"), &d.Status
	parts := []statusCount{{"updatedReplicas", s.UpdatedReplicas}, {"readyReplicas", s.ReadyReplicas}, {"availableReplicas", s.AvailableReplicas}}
	checkStatusCounts(c, s.ObservedGeneration, append(parts, statusCount{"replicas", s.Replicas}, statusCount{"unavailableReplicas", s.UnavailableReplicas})...)
	optionalNotNegative(c.At("terminatingReplicas"), s.TerminatingReplicas)
	checkCountsWithin(c, statusCount{"status.replicas", s.Replicas}, parts...)
	checkCountsWithin(c, statusCount{"readyReplicas", s.ReadyReplicas}, parts[2])
	checkCollisionCount(c, s.CollisionCount, old.Status.CollisionCount)
}
