package admission

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apiserver/pkg/admission"
)

var priorityClassesResource = schedulingv1.Resource("priorityclasses")

func (b builtIn) priorities() []admission.Interface {
	type class = schedulingv1.PriorityClass
	return []admission.Interface{
		&rule[*corev1.Pod]{resource: podsResource, on: onWrite, mutate: b.resolvePriority},
		&rule[*class]{resource: priorityClassesResource, on: onWrite, validate: func(_ context.Context, w write[*class]) error {
			if other := b.defaultPriorityClass(); w.Object.GlobalDefault && other != nil && other.Name != w.Object.Name {
				return fmt.Errorf("PriorityClass %v is already marked as default. Only one default can exist", other.Name)
			}
			return nil
		}},
	}
}

// defaultPriorityClass returns the lowest, should a race have made several.
func (b builtIn) defaultPriorityClass() (lowest *schedulingv1.PriorityClass) {
	for _, class := range list[*schedulingv1.PriorityClass](b.store, priorityClassesResource, "") {
		if class.GlobalDefault && (lowest == nil || class.Value < lowest.Value) {
			lowest = class
		}
	}
	return lowest
}

func (b builtIn) resolvePriority(_ context.Context, w write[*corev1.Pod]) error {
	spec := &w.Object.Spec
	if !w.creating() {
		spec.Priority, spec.PreemptionPolicy = cmp.Or(spec.Priority, w.Old.Spec.Priority), cmp.Or(spec.PreemptionPolicy, w.Old.Spec.PreemptionPolicy)
		return nil
	}
	var class *schedulingv1.PriorityClass
	if name := spec.PriorityClassName; name == "" {
		class = b.defaultPriorityClass()
	} else if class = find[*schedulingv1.PriorityClass](b.store, priorityClassesResource, "", name); class == nil {
		return fmt.Errorf("no PriorityClass with name %v was found", name)
	}
	priority, policy := int32(0), corev1.PreemptLowerPriority
	if class != nil {
		spec.PriorityClassName, priority, policy = class.Name, class.Value, *class.PreemptionPolicy
	}
	if spec.Priority != nil && *spec.Priority != priority {
		return fmt.Errorf("the integer value of priority (%d) must not be provided in pod spec; "+
			"priority admission controller computed %d from the given PriorityClass name", *spec.Priority, priority)
	}
	if spec.PreemptionPolicy != nil && *spec.PreemptionPolicy != policy {
		return fmt.Errorf("the string value of PreemptionPolicy (%s) must not be provided in pod spec; "+
			"priority admission controller computed %s from the given PriorityClass name", *spec.PreemptionPolicy, policy)
	}
	spec.Priority, spec.PreemptionPolicy = &priority, &policy
	return nil
}
