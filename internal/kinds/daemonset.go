package kinds

import (
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

type daemonSet = appsv1.DaemonSet

func daemonSets() *Kind {
	return Def[*daemonSet]{
		Names:   workloadNames(appsv1.SchemeGroupVersion, "daemonsets", "ds"),
		Default: defaultDaemonSet,
		Malformed: func(d *daemonSet) (err error) {
			if text, ok := d.Annotations[appsv1.DeprecatedTemplateGeneration]; ok {
				_, err = strconv.ParseInt(text, 10, 64)
			}
			return err
		},
		Prepare:    prepareDaemonSet,
		Generation: specChanged[*daemonSet],
		Validate:   checkDaemonSet,
		Status: &Sub[*daemonSet]{
			Prepare:  func(d, old *daemonSet) { setTemplateGeneration(d, templateGeneration(old)) },
			Validate: checkDaemonSetStatus,
		},
		Table: Table[*daemonSet]{Columns: append([]Column[*daemonSet]{
			intColumn("Desired", "Nodes that should run the pod.", func(d *daemonSet) int32 { return d.Status.DesiredNumberScheduled }),
			intColumn("Current", "Nodes that run the pod, and should.", func(d *daemonSet) int32 { return d.Status.CurrentNumberScheduled }),
			intColumn("Ready", "Nodes whose pod is ready.", func(d *daemonSet) int32 { return d.Status.NumberReady }),
			intColumn("Up-to-date", "Nodes whose pod has the current template.", func(d *daemonSet) int32 { return d.Status.UpdatedNumberScheduled }),
			intColumn("Available", "Nodes whose pod has been ready for long enough.", func(d *daemonSet) int32 { return d.Status.NumberAvailable }),
			textColumn("Node Selector", "The labels of the nodes that run the pod.", func(d *daemonSet) string {
				return labels.FormatLabels(d.Spec.Template.Spec.NodeSelector)
			}),
		}, templateColumns(daemonSetTemplate, func(d *daemonSet) *metav1.LabelSelector { return d.Spec.Selector })...)},
	}.Build()
}

func daemonSetTemplate(d *daemonSet) *corev1.PodTemplateSpec { return &d.Spec.Template }

func defaultDaemonSet(d *daemonSet) {
	strategy := &d.Spec.UpdateStrategy
	orValue(&strategy.Type, appsv1.RollingUpdateDaemonSetStrategyType)
	if strategy.Type == appsv1.RollingUpdateDaemonSetStrategyType {
		orDefault(&strategy.RollingUpdate, appsv1.RollingUpdateDaemonSet{})
	}
	if rolling := strategy.RollingUpdate; rolling != nil {
		unavailable := int32(0)
		if strategy.Type == appsv1.RollingUpdateDaemonSetStrategyType {
			unavailable = 1
		}
		orDefault(&rolling.MaxUnavailable, intstr.FromInt32(unavailable))
		orDefault(&rolling.MaxSurge, intstr.FromInt32(0))
	}
	orDefault(&d.Spec.RevisionHistoryLimit, 10)
	defaultPodSpec(&d.Spec.Template.Spec)
	setTemplateGeneration(d, templateGeneration(d))
}

// templateGeneration counts the changes of a DaemonSet's template. An annotation holds it.
func templateGeneration(d *daemonSet) int64 {
	n, _ := strconv.ParseInt(d.Annotations[appsv1.DeprecatedTemplateGeneration], 10, 64)
	return n
}

func setTemplateGeneration(d *daemonSet, n int64) {
	metav1.SetMetaDataAnnotation(&d.ObjectMeta, appsv1.DeprecatedTemplateGeneration, strconv.FormatInt(n, 10))
}

func prepareDaemonSet(d, old *daemonSet) {
	preparePodTemplate(&d.Spec.Template, oldTemplate(old, daemonSetTemplate))
	switch {
	case old == nil:
		setTemplateGeneration(d, max(templateGeneration(d), 1))
	case same(&d.Spec.Template, &old.Spec.Template):
		setTemplateGeneration(d, templateGeneration(old))
	default:
		setTemplateGeneration(d, templateGeneration(old)+1)
	}
}

func checkDaemonSet(c Check, d, old *daemonSet) {
	c, s := c.At("spec"), &d.Spec
	c.At("selector").Selector(s.Selector)
	if s.Selector != nil && len(s.Selector.MatchLabels)+len(s.Selector.MatchExpressions) == 0 {
		c.At("selector").Invalid(s.Selector, "empty selector is invalid for daemonset")
	}
	selector, _ := metav1.LabelSelectorAsSelector(s.Selector) // nil if it is invalid, which has been reported
	checkReplicaTemplate(c.At("template"), selector, &s.Template, oldTemplate(old, daemonSetTemplate))
	notNegative(c.At("minReadySeconds"), s.MinReadySeconds)
	notNegative(c.At("revisionHistoryLimit"), *s.RevisionHistoryLimit)
	switch s.UpdateStrategy.Type {
	case appsv1.OnDeleteDaemonSetStrategyType:
	case appsv1.RollingUpdateDaemonSetStrategyType:
		checkDaemonSetRollout(c.At("updateStrategy", "rollingUpdate"), s.UpdateStrategy.RollingUpdate)
	default:
		c.Add(field.NotSupported(c.At("updateStrategy").Path(), s.UpdateStrategy, []string{"RollingUpdate", "OnDelete"}))
	}
	if old != nil {
		c.At("selector").Unchanged(s.Selector, old.Spec.Selector)
	}
}

func checkDaemonSetRollout(c Check, r *appsv1.RollingUpdateDaemonSet) {
	checkPodShare(c.At("maxUnavailable"), *r.MaxUnavailable)
	checkPodShare(c.At("maxSurge"), *r.MaxSurge)
	checkAtMostAllPods(c.At("maxUnavailable"), *r.MaxUnavailable)
	checkAtMostAllPods(c.At("maxSurge"), *r.MaxSurge)
	switch unavailable, surge := podShareValue(*r.MaxUnavailable), podShareValue(*r.MaxSurge); {
	case unavailable != 0 && surge != 0:
		c.At("maxSurge").Invalid(*r.MaxSurge, "may not be set when maxUnavailable is non-zero")
	case unavailable == 0 && surge == 0:
		c.At("maxUnavailable").Required("cannot be 0 when maxSurge is 0")
	}
}

func checkDaemonSetStatus(c Check, d, old *daemonSet) {
	c, s := c.At("status"), &d.Status
	checkStatusCounts(c, s.ObservedGeneration, []statusCount{
		{"currentNumberScheduled", s.CurrentNumberScheduled}, {"numberMisscheduled", s.NumberMisscheduled},
		{"desiredNumberScheduled", s.DesiredNumberScheduled}, {"numberReady", s.NumberReady},
		{"updatedNumberScheduled", s.UpdatedNumberScheduled}, {"numberAvailable", s.NumberAvailable},
		{"numberUnavailable", s.NumberUnavailable},
	}...)
	checkCollisionCount(c, s.CollisionCount, old.Status.CollisionCount)
}
