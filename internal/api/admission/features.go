package admission

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/component-helpers/nodedeclaredfeatures"
)

// nodeHasFeatures refuses an edit of a placed pod that needs a feature which its node does not declare.
func (b builtIn) nodeHasFeatures() admission.Interface {
	return &rule[*corev1.Pod]{resource: podsResource, subresources: []string{"", "resize"}, on: onUpdate,
		validate: func(_ context.Context, w write[*corev1.Pod]) error {
			name, framework := w.Object.Spec.NodeName, nodedeclaredfeatures.DefaultFramework
			if name == "" || w.Object.Generation == w.Old.Generation {
				return nil
			}
			needed, err := framework.InferForPodUpdate(
				&nodedeclaredfeatures.PodInfo{Spec: &w.Old.Spec, Status: &w.Old.Status},
				&nodedeclaredfeatures.PodInfo{Spec: &w.Object.Spec, Status: &w.Object.Status}, version.MajorMinor(1, 37))
			if err != nil || needed.IsEmpty() {
				return err
			}
			node := find[*corev1.Node](b.store, nodesResource, "", name)
			if node == nil {
				return fmt.Errorf("node %q not found", name)
			}
			match, err := framework.MatchNode(needed, node)
			if err == nil && !match.IsMatch {
				return fmt.Errorf("pod update requires features %s which are not available on node %q", strings.Join(match.UnsatisfiedRequirements, ", "), name)
			}
			return err
		}}
}
