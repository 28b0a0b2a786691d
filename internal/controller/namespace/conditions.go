package namespace

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// decideConditions returns old, updated to say what keeps a deleted namespace.
func decideConditions(old []corev1.NamespaceCondition, remaining []item, failure error, now time.Time) []corev1.NamespaceCondition {
	conditions := slices.Clone(old)
	set := func(kind corev1.NamespaceConditionType, status corev1.ConditionStatus, reason, message string) {
		i := slices.IndexFunc(conditions, func(c corev1.NamespaceCondition) bool { return c.Type == kind })
		if i < 0 {
			i, conditions = len(conditions), append(conditions, corev1.NamespaceCondition{Type: kind})
		}
		c := &conditions[i]
		if c.Status != status {
			c.LastTransitionTime = metav1.NewTime(now)
		} else if kind == corev1.NamespaceDeletionContentFailure {
			return // any of several failures may come first, and each new message is a wake
		}
		c.Status, c.Reason, c.Message = status, reason, message
	}
	resources, finalizers := map[string]int{}, map[string]int{}
	for _, i := range remaining {
		resources[i.resource.Resource+"."+i.resource.Group]++
		for _, finalizer := range i.GetFinalizers() {
			finalizers[finalizer]++
		}
	}

	set(corev1.NamespaceDeletionDiscoveryFailure, corev1.ConditionFalse, "ResourcesDiscovered", "All resources successfully discovered")
	set(corev1.NamespaceDeletionGVParsingFailure, corev1.ConditionFalse, "ParsedGroupVersions", "All legacy kube types successfully parsed")
	if failure == nil {
		set(corev1.NamespaceDeletionContentFailure, corev1.ConditionFalse, "ContentDeleted", "All content successfully deleted, may be waiting on finalization")
	} else {
		set(corev1.NamespaceDeletionContentFailure, corev1.ConditionTrue, "ContentDeletionFailed",
			fmt.Sprintf("Failed to delete all resource types, %d remaining: %v", max(len(resources), 1), failure))
	}
	if len(resources) == 0 {
		set(corev1.NamespaceContentRemaining, corev1.ConditionFalse, "ContentRemoved", "All content successfully removed")
	} else {
		set(corev1.NamespaceContentRemaining, corev1.ConditionTrue, "SomeResourcesRemain",
			"Some resources are remaining: "+describe("%s has %d resource instances", resources))
	}
	if len(finalizers) == 0 {
		set(corev1.NamespaceFinalizersRemaining, corev1.ConditionFalse, "ContentHasNoFinalizers", "All content-preserving finalizers finished")
	} else {
		set(corev1.NamespaceFinalizersRemaining, corev1.ConditionTrue, "SomeFinalizersRemain",
			"Some content in the namespace has finalizers remaining: "+describe("%s in %d resource instances", finalizers))
	}
	return conditions
}

func describe(format string, counts map[string]int) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf(format, name, counts[name]))
	}
	return strings.Join(parts, ", ")
}
