package admission

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"

	"github.com/proa-project/proa/internal/object"
)

func keepSystemNamespaces() admission.Interface {
	return &rule[*corev1.Namespace]{resource: namespacesResource, on: []admission.Operation{admission.Delete},
		mutate: func(_ context.Context, w write[*corev1.Namespace]) error {
			if name := w.GetName(); name == metav1.NamespaceDefault || name == metav1.NamespaceSystem || name == metav1.NamespacePublic {
				return errors.New("this namespace may not be deleted")
			}
			return nil
		}}
}

// taintNewNodes keeps pods off a node until it has been seen to be ready.
func taintNewNodes() admission.Interface {
	return &rule[*corev1.Node]{resource: nodesResource, on: onCreate, mutate: func(_ context.Context, w write[*corev1.Node]) error {
		taint := corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule}
		if spec := &w.Object.Spec; !slices.ContainsFunc(spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) }) {
			spec.Taints = append(spec.Taints, taint)
		}
		return nil
	}}
}

// defaultTolerations lets a pod outlast five minutes of trouble on its node.
func defaultTolerations() admission.Interface {
	return &rule[*corev1.Pod]{resource: podsResource, on: onWrite, mutate: func(_ context.Context, w write[*corev1.Pod]) error {
		spec := &w.Object.Spec
		for _, key := range [...]string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
			if !slices.ContainsFunc(spec.Tolerations, func(t corev1.Toleration) bool {
				return (t.Key == key || t.Key == "") && (t.Effect == corev1.TaintEffectNoExecute || t.Effect == "")
			}) {
				spec.Tolerations = append(spec.Tolerations, corev1.Toleration{
					Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(300)),
				})
			}
		}
		return nil
	}}
}

func (b builtIn) defaultIngressClass() admission.Interface {
	type ingress = networkingv1.Ingress
	return &rule[*ingress]{resource: networkingv1.Resource("ingresses"), on: onCreate, mutate: func(_ context.Context, w write[*ingress]) error {
		if _, named := w.Object.Annotations["kubernetes.io/ingress.class"]; named || w.Object.Spec.IngressClassName != nil {
			return nil
		}
		if class := newestMarked(b.store, networkingv1.Resource("ingressclasses"), networkingv1.AnnotationIsDefaultIngressClass); class != nil {
			w.Object.Spec.IngressClassName = new(class.GetName())
		}
		return nil
	}}
}

// topologyLabels copies a node's zone and region to a pod that is placed on it.
func (b builtIn) topologyLabels() admission.Interface {
	return &rule[object.Object]{resource: podsResource, subresources: []string{"", "binding"}, on: onCreate,
		mutate: func(_ context.Context, w write[object.Object]) error {
			name := object.NodeOf(w.Object)
			if binding, ok := w.Object.(*corev1.Binding); ok && binding.Target.Kind == "Node" {
				name = binding.Target.Name
			}
			node := find[*corev1.Node](b.store, nodesResource, "", name)
			if node == nil {
				return nil
			}
			for _, key := range [...]string{corev1.LabelTopologyZone, corev1.LabelTopologyRegion} {
				if value, ok := node.Labels[key]; ok {
					metav1.SetMetaDataLabel(w.Object.(metav1.ObjectMetaAccessor).GetObjectMeta().(*metav1.ObjectMeta), key, value)
				}
			}
			return nil
		}}
}
