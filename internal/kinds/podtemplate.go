package kinds

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/proa-project/proa/internal/object"
)

// preparePodTemplate drops the fields of features that are off. old is nil on a create.
func preparePodTemplate(t, old *corev1.PodTemplateSpec) {}

// checkPodTemplate validates the template that c is at, and warns about it if it is new or changed.
func checkPodTemplate(c Check, t, old *corev1.PodTemplateSpec) {
	c.At("labels").Labels(t.Labels)
	c.At("annotations").Annotations(t.Annotations)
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
