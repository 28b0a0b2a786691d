package admission

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apiserver/pkg/admission"
)

var errOverhead = errors.New("pod rejected: Pod's Overhead doesn't match RuntimeClass's defined Overhead")

// runtimeClasses gives a pod the overhead and placement of its class.
func (b builtIn) runtimeClasses() admission.Interface {
	return &rule[*corev1.Pod]{resource: podsResource, on: onCreate,
		mutate: func(_ context.Context, w write[*corev1.Pod]) error {
			spec := &w.Object.Spec
			class, err := b.runtimeClassOf(spec)
			if class == nil {
				return err
			}
			if class.Overhead != nil && len(spec.Overhead) == 0 {
				spec.Overhead = class.Overhead.PodFixed.DeepCopy()
			}
			return addScheduling(spec, class.Scheduling)
		},
		validate: func(_ context.Context, w write[*corev1.Pod]) error {
			spec := &w.Object.Spec
			switch class, err := b.runtimeClassOf(spec); {
			case err != nil:
				return err
			case class != nil && class.Overhead != nil:
				if !equality.Semantic.DeepEqual(class.Overhead.PodFixed, spec.Overhead) {
					return errOverhead
				}
			case len(spec.Overhead) > 0:
				return errors.New("pod rejected: Pod Overhead set without corresponding RuntimeClass defined Overhead")
			}
			return nil
		}}
}

func (b builtIn) runtimeClassOf(spec *corev1.PodSpec) (*nodev1.RuntimeClass, error) {
	if spec.RuntimeClassName == nil {
		return nil, nil
	}
	class := find[*nodev1.RuntimeClass](b.store, nodev1.Resource("runtimeclasses"), "", *spec.RuntimeClassName)
	if class == nil {
		return nil, fmt.Errorf("pod rejected: RuntimeClass %q not found", *spec.RuntimeClassName)
	}
	return class, nil
}

func addScheduling(spec *corev1.PodSpec, scheduling *nodev1.Scheduling) error {
	if scheduling == nil {
		return nil
	}
	for key, value := range scheduling.NodeSelector {
		if own, set := spec.NodeSelector[key]; set && own != value {
			return fmt.Errorf("conflict: runtimeClass.scheduling.nodeSelector[%s] = %s; pod.spec.nodeSelector[%s] = %s", key, value, key, own)
		}
		if spec.NodeSelector == nil {
			spec.NodeSelector = map[string]string{}
		}
		spec.NodeSelector[key] = value
	}
	all := slices.Concat(spec.Tolerations, scheduling.DeepCopy().Tolerations)
	spec.Tolerations = nil
	for i, t := range all {
		covered := func(by corev1.Toleration) bool { return covers(by, t) }
		widened := func(by corev1.Toleration) bool { return covers(by, t) && !equality.Semantic.DeepEqual(by, t) }
		if !slices.ContainsFunc(spec.Tolerations, covered) && !slices.ContainsFunc(all[i+1:], widened) {
			spec.Tolerations = append(spec.Tolerations, t)
		}
	}
	return nil
}

// covers reports whether one toleration tolerates all that another does, and for at least as long.
func covers(wide, t corev1.Toleration) bool {
	anyValue := wide.Operator == corev1.TolerationOpExists
	lasts := wide.Effect != corev1.TaintEffectNoExecute || wide.TolerationSeconds == nil || t.TolerationSeconds != nil && *t.TolerationSeconds <= *wide.TolerationSeconds
	return equality.Semantic.DeepEqual(wide, t) || lasts && (wide.Key == t.Key || wide.Key == "" && anyValue) &&
		(wide.Effect == t.Effect || wide.Effect == "") && (anyValue || t.Operator == corev1.TolerationOpEqual && t.Value == wide.Value)
}
