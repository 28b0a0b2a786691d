package agent

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/proa-project/proa/internal/kinds"
)

// CheckPod treats a static pod as the API would a new one, but for admission.
func CheckPod(pod *corev1.Pod) error {
	all := kinds.BuiltIn()
	kind := all[slices.IndexFunc(all, func(k *kinds.Kind) bool { return k.Resource() == corev1.SchemeGroupVersion.WithResource("pods") })]
	kind.Default(pod)
	kind.Prepare(pod, nil)
	var report kinds.Report
	kind.Validate(report.Check(context.Background()), pod, nil)
	return report.Errors.ToAggregate()
}
