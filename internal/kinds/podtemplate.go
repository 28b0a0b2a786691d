package kinds

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/proa-project/proa/internal/object"
)

func podTemplates() *Kind {
	type template = corev1.PodTemplate
	columns := containerColumns(func(t *template) *corev1.PodSpec { return &t.Template.Spec })
	for i := range columns {
		columns[i].Priority = 0
	}
	return Def[*template]{
		Version: corev1.SchemeGroupVersion, Plural: "podtemplates", Namespaced: true,
		ReturnDeleted: true,
		Default:       func(t *template) { defaultPodSpec(&t.Template.Spec) },
		Prepare:       func(t, _ *template) { preparePodTemplate(&t.Template, nil) },
		Validate:      func(c Check, t, _ *template) { checkPodTemplate(c.At("template"), &t.Template, nil) },
		Generation:    func(t, old *template) bool { return !same(&t.Template, &old.Template) },
		Table: Table[*template]{NoAge: true, Columns: append(columns,
			textColumn("Pod Labels", "The labels of its pods.", func(t *template) string { return labels.FormatLabels(t.Template.Labels) }),
		)},
	}.Build()
}

// preparePodTemplate drops the fields of features that are off. No stored template has them.
func preparePodTemplate(t, _ *corev1.PodTemplateSpec) { dropDisabledPodFields(&t.Spec) }

// checkPodTemplate validates the template that c is at, and warns about it once a generation.
func checkPodTemplate(c Check, t, _ *corev1.PodTemplateSpec) {
	c.thriftily(func(c Check) { checkTemplateFields(c, t) })
}

func checkTemplateFields(c Check, t *corev1.PodTemplateSpec) {
	c.At("labels").Labels(t.Labels)
	c.At("annotations").Annotations(t.Annotations)
	checkPodAnnotations(c.At("annotations"), t.Annotations, &t.Spec)
	checkPodSpec(c.At("spec"), &t.Spec, nil)
	checkProfilesMatchAnnotations(c.At("spec"), &t.Spec, t.Annotations)
	if len(t.Spec.EphemeralContainers) > 0 {
		c.At("spec", ephemeralList).Forbidden("ephemeral containers not allowed in pod template")
	}
	if !c.sameGeneration {
		warnPod(c, &t.ObjectMeta, &t.Spec, true)
	}
}

// checkReplicaTemplate is [checkPodTemplate] for pods that are selected, and run until replaced.
// An empty or nil selector is not compared with the template's labels.
func checkReplicaTemplate(c Check, selector labels.Selector, t, old *corev1.PodTemplateSpec) {
	if selector != nil && !selector.Empty() && !selector.Matches(labels.Set(t.Labels)) {
		c.At("metadata", "labels").Invalid(t.Labels, "`selector` does not match template `labels`")
	}
	checkPodTemplate(c, t, old)
	oneOf(c.At("spec", "restartPolicy"), t.Spec.RestartPolicy, corev1.RestartPolicyAlways)
	if t.Spec.ActiveDeadlineSeconds != nil {
		c.At("spec", "activeDeadlineSeconds").Forbidden("activeDeadlineSeconds in ReplicaSet is not Supported")
	}
}

// containerColumns are the wide columns Containers and Images of a kind that has a pod template.
func containerColumns[T object.Object](spec func(T) *corev1.PodSpec) []Column[T] {
	join := func(part func(*corev1.Container) string) func(T) string {
		return func(o T) string {
			containers := spec(o).Containers
			parts := make([]string, len(containers))
			for i := range containers {
				parts[i] = part(&containers[i])
			}
			return strings.Join(parts, ",")
		}
	}
	return []Column[T]{
		textColumn("Containers", "The names of the template's containers.", join(func(c *corev1.Container) string { return c.Name })).wide(),
		textColumn("Images", "The images of the template's containers.", join(func(c *corev1.Container) string { return c.Image })).wide(),
	}
}
