package api

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/proa-project/proa/internal/object"
)

var podsResource = schema.GroupResource{Resource: "pods"}

// podRequest aims a request at the pod that a binding or an eviction names.
func (a *API) podRequest(req *Request, body object.Object) *Request {
	return &Request{
		Kind:   a.registry.Lookup(podsResource.WithVersion("v1")),
		Key:    object.KeyOf(body),
		User:   req.User,
		DryRun: req.DryRun,
	}
}

// bind places a pod on a node.
func (a *API) bind(ctx context.Context, req *Request, body object.Object) (object.Object, error) {
	binding := body.(*corev1.Binding)
	if binding.Name == "" {
		return nil, apierrors.NewBadRequest("Name parameter required.")
	} else if problems := content.IsPathSegmentName(binding.Name); problems != nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("Name parameter invalid: %q: %s", binding.Name, problems[0]))
	}
	req = a.podRequest(req, binding)
	var wanted metav1.Preconditions
	if binding.UID != "" {
		wanted.UID = &binding.UID
	}
	if binding.ResourceVersion != "" {
		wanted.ResourceVersion = &binding.ResourceVersion
	}
	return nil, amend(ctx, a, req, func(pod *corev1.Pod) error {
		if err := checkPreconditions(req, &wanted, pod); err != nil {
			return err
		}
		if err := checkBindable(pod); err != nil {
			return apierrors.NewConflict(schema.GroupResource{Resource: "pods/binding"}, pod.Name, err)
		}
		pod.Spec.NodeName, pod.Status.NominatedNodeName = binding.Target.Name, ""
		pod.Annotations, pod.Labels = merged(pod.Annotations, binding.Annotations), merged(pod.Labels, binding.Labels)
		setCondition(pod, corev1.PodCondition{Type: corev1.PodScheduled, Status: corev1.ConditionTrue})
		return nil
	})
}

func checkBindable(pod *corev1.Pod) error {
	switch {
	case pod.DeletionTimestamp != nil:
		return fmt.Errorf("pod %s is being deleted, cannot be assigned to a host", pod.Name)
	case pod.Spec.NodeName != "":
		return fmt.Errorf("pod %s is already assigned to node %q", pod.Name, pod.Spec.NodeName)
	case len(pod.Spec.SchedulingGates) > 0:
		return fmt.Errorf("pod %s has non-empty .spec.schedulingGates", pod.Name)
	}
	return nil
}

// merged leaves both maps as they are.
func merged(base, extra map[string]string) map[string]string {
	if len(extra) == 0 {
		return base
	}
	all := make(map[string]string, len(base)+len(extra))
	maps.Copy(all, base)
	maps.Copy(all, extra)
	return all
}

// setCondition is for a shallow copy of a pod.
func setCondition(pod *corev1.Pod, c corev1.PodCondition) {
	c.LastTransitionTime = metav1.Now()
	conditions := slices.Clone(pod.Status.Conditions)
	if i := slices.IndexFunc(conditions, func(old corev1.PodCondition) bool { return old.Type == c.Type }); i >= 0 {
		if conditions[i].Status == c.Status {
			c.LastTransitionTime = conditions[i].LastTransitionTime
		}
		conditions[i] = c
	} else {
		conditions = append(conditions, c)
	}
	pod.Status.Conditions = conditions
}
