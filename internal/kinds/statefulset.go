package kinds

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

type statefulSet = appsv1.StatefulSet

func statefulSets() *Kind {
	return Def[*statefulSet]{
		Names:      workloadNames(appsv1.SchemeGroupVersion, "statefulsets", "sts"),
		ValidName:  apivalidation.NameIsDNSLabel,
		Default:    defaultStatefulSet,
		Prepare:    func(s, old *statefulSet) { preparePodTemplate(&s.Spec.Template, oldTemplate(old, statefulSetTemplate)) },
		Generation: specChanged[*statefulSet],
		Validate:   checkStatefulSet,
		Status:     &Sub[*statefulSet]{Validate: checkStatefulSetStatus},
		Scale: replicaScaler(func(s *statefulSet) (**int32, int32, *metav1.LabelSelector) {
			return &s.Spec.Replicas, s.Status.Replicas, s.Spec.Selector
		}),
		Table: Table[*statefulSet]{Columns: append([]Column[*statefulSet]{
			textColumn("Ready", "Ready pods, out of those wanted.", func(s *statefulSet) string {
				return fmt.Sprintf("%d/%d", s.Status.ReadyReplicas, *s.Spec.Replicas)
			}),
		}, containerColumns(func(s *statefulSet) *corev1.PodSpec { return &s.Spec.Template.Spec })...)},
	}.Build()
}

func statefulSetTemplate(s *statefulSet) *corev1.PodTemplateSpec { return &s.Spec.Template }

func defaultStatefulSet(set *statefulSet) {
	s := &set.Spec
	orDefault(&s.Replicas, 1)
	orDefault(&s.RevisionHistoryLimit, 10)
	orValue(&s.PodManagementPolicy, appsv1.OrderedReadyPodManagement)
	if s.UpdateStrategy.Type == "" {
		s.UpdateStrategy.Type = appsv1.RollingUpdateStatefulSetStrategyType
		orDefault(&s.UpdateStrategy.RollingUpdate, appsv1.RollingUpdateStatefulSetStrategy{})
	}
	if rolling := s.UpdateStrategy.RollingUpdate; rolling != nil && s.UpdateStrategy.Type == appsv1.RollingUpdateStatefulSetStrategyType {
		orDefault(&rolling.Partition, 0)
		orDefault(&rolling.MaxUnavailable, intstr.FromInt32(1))
	}
	orDefault(&s.PersistentVolumeClaimRetentionPolicy, appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{})
	orValue(&s.PersistentVolumeClaimRetentionPolicy.WhenDeleted, appsv1.RetainPersistentVolumeClaimRetentionPolicyType)
	orValue(&s.PersistentVolumeClaimRetentionPolicy.WhenScaled, appsv1.RetainPersistentVolumeClaimRetentionPolicyType)
	defaultPodSpec(&s.Template.Spec)
	for i := range s.VolumeClaimTemplates {
		claim := &s.VolumeClaimTemplates[i]
		claim.APIVersion, claim.Kind = "v1", "PersistentVolumeClaim"
		orValue(&claim.Status.Phase, corev1.ClaimPending)
		defaultClaimSpec(&claim.Spec)
	}
}

func checkStatefulSet(c Check, set, old *statefulSet) {
	c, s := c.At("spec"), &set.Spec
	if s.PodManagementPolicy != appsv1.OrderedReadyPodManagement && s.PodManagementPolicy != appsv1.ParallelPodManagement {
		c.At("podManagementPolicy").Invalid(s.PodManagementPolicy, "must be 'OrderedReady' or 'Parallel'")
	}
	checkStatefulSetStrategy(c.At("updateStrategy"), &s.UpdateStrategy)
	retention := s.PersistentVolumeClaimRetentionPolicy
	oneOf(c.At("persistentVolumeClaimRetentionPolicy", "whenDeleted"), retention.WhenDeleted, "Retain", "Delete")
	oneOf(c.At("persistentVolumeClaimRetentionPolicy", "whenScaled"), retention.WhenScaled, "Retain", "Delete")
	notNegative(c.At("replicas"), *s.Replicas)
	notNegative(c.At("minReadySeconds"), s.MinReadySeconds)
	if s.Ordinals != nil {
		notNegative(c.At("ordinals.start"), s.Ordinals.Start)
	}
	checkStatefulSetPods(c, s, oldTemplate(old, statefulSetTemplate))
	if *s.RevisionHistoryLimit < 0 {
		c.At("revisionHistoryLimit").Warn("a negative value retains all historical revisions; a value >= 0 is recommended")
	}

	if old != nil {
		c.At("selector").Unchanged(s.Selector, old.Spec.Selector)
		c.At("volumeClaimTemplates").Unchanged(s.VolumeClaimTemplates, old.Spec.VolumeClaimTemplates)
		c.At("serviceName").Unchanged(s.ServiceName, old.Spec.ServiceName)
		c.At("podManagementPolicy").Unchanged(s.PodManagementPolicy, old.Spec.PodManagementPolicy)
		return
	}
	if s.ServiceName != "" {
		c.At("serviceName").DNSLabel(s.ServiceName)
	}
	for i := range s.VolumeClaimTemplates {
		checkClaimSpec(c.At("volumeClaimTemplates").Index(i).At("spec"), &s.VolumeClaimTemplates[i].Spec, nil)
	}
}

// checkStatefulSetPods checks the template as the controller completes it: with a volume for each
// claim, and a host name and subdomain of its choosing.
func checkStatefulSetPods(c Check, s *appsv1.StatefulSetSpec, old *corev1.PodTemplateSpec) {
	selector := checkWorkloadSelector(c.At("selector"), s.Selector, "statefulset")
	if selector == nil {
		c.At("selector").Invalid(s.Selector, "")
		return
	}
	complete := func(t corev1.PodTemplateSpec) *corev1.PodTemplateSpec {
		var volumes []corev1.Volume
		var claimed seen[string]
		for _, claim := range s.VolumeClaimTemplates {
			if !claimed.again(claim.Name) {
				source := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name}
				volumes = append(volumes, corev1.Volume{Name: claim.Name, PersistentVolumeClaim: source})
			}
		}
		for _, v := range t.Spec.Volumes {
			if !claimed.has(v.Name) {
				volumes = append(volumes, v)
			}
		}
		t.Spec.Volumes, t.Spec.Hostname, t.Spec.Subdomain = volumes, "", ""
		return &t
	}
	if old != nil {
		old = complete(*old)
	}
	checkReplicaTemplate(c.At("template"), selector, complete(s.Template), old)
}

func checkStatefulSetStrategy(c Check, s *appsv1.StatefulSetUpdateStrategy) {
	switch rolling := s.RollingUpdate; {
	case s.Type != appsv1.OnDeleteStatefulSetStrategyType && s.Type != appsv1.RollingUpdateStatefulSetStrategyType:
		c.Invalid(s, "must be 'RollingUpdate' or 'OnDelete'")
	case rolling == nil:
	case s.Type == appsv1.OnDeleteStatefulSetStrategyType:
		c.At("rollingUpdate").Invalid(rolling, "only allowed for updateStrategy 'RollingUpdate'")
	default:
		notNegative(c.At("rollingUpdate", "partition"), *rolling.Partition)
		c := c.At("rollingUpdate", "maxUnavailable")
		checkPodShare(c, *rolling.MaxUnavailable)
		if podShareValue(*rolling.MaxUnavailable) == 0 {
			c.Invalid(*rolling.MaxUnavailable, "cannot be 0")
		}
		checkAtMostAllPods(c, *rolling.MaxUnavailable)
	}
}

func checkStatefulSetStatus(c Check, set, old *statefulSet) {
	c, s := c.At("status"), &set.Status
	parts := []statusCount{
		{"availableReplicas", s.AvailableReplicas}, {"readyReplicas", s.ReadyReplicas},
		{"currentReplicas", s.CurrentReplicas}, {"updatedReplicas", s.UpdatedReplicas},
	}
	checkStatusCounts(c, s.ObservedGeneration, append(parts, statusCount{"replicas", s.Replicas})...)
	checkCountsWithin(c, statusCount{"status.replicas", s.Replicas}, parts...)
	checkCountsWithin(c, statusCount{"status.readyReplicas", s.ReadyReplicas}, parts[0])
	checkCollisionCount(c, s.CollisionCount, old.Status.CollisionCount)
}
