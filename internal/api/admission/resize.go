package admission

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/component-helpers/resource"
)

// resizeFitsNode refuses at once a resize that the pod's node could never carry out.
func (b builtIn) resizeFitsNode() admission.Interface {
	return &rule[*corev1.Pod]{resource: podsResource, subresources: []string{"resize"}, on: onUpdate,
		validate: func(_ context.Context, w write[*corev1.Pod]) error {
			node := find[*corev1.Node](b.store, nodesResource, "", w.Old.Spec.NodeName)
			if node == nil || w.Object.Generation == w.Old.Generation {
				return nil
			}
			refuse := func(cause metav1.CauseType, why error) error {
				err := apierrors.NewForbidden(podsResource, w.GetName(), why)
				err.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: cause}}
				return err
			}
			if system, known := node.Labels[corev1.LabelOSStable]; known && system != "linux" {
				return refuse("UnsupportedPlatform", fmt.Errorf("pod resize is only supported on linux nodes, node %q is %q", node.Name, system))
			}
			requests := resource.PodRequests(w.Object, resource.PodResourcesOptions{})
			var lacking []string
			if asked, has := requests.Cpu().MilliValue(), node.Status.Allocatable.Cpu().MilliValue(); asked > has {
				lacking = append(lacking, fmt.Sprintf("cpu, requested: %d, allocatable: %d", asked, has))
			}
			if asked, has := requests.Memory().Value(), node.Status.Allocatable.Memory().Value(); asked > has {
				lacking = append(lacking, fmt.Sprintf("memory, requested: %d, allocatable: %d", asked, has))
			}
			if lacking != nil {
				return refuse("NodeCapacity", fmt.Errorf("node didn't have enough allocatable resources: %s", strings.Join(lacking, "; ")))
			}
			return nil
		}}
}
