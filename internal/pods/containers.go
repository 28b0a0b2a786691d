package pods

import (
	"iter"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Containers yields a pod's init containers and then its ordinary ones, pointing into the pod.
func Containers(pod *corev1.Pod) iter.Seq[*corev1.Container] {
	return func(yield func(*corev1.Container) bool) {
		for _, list := range [...][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
			for i := range list {
				if !yield(&list[i]) {
					return
				}
			}
		}
	}
}

// Extended reports whether a resource is one that a device plugin or an administrator has added.
func Extended(name corev1.ResourceName) bool {
	return strings.Contains(string(name), "/") && !strings.Contains(string(name), corev1.ResourceDefaultNamespacePrefix)
}
