package kinds

import (
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

type ingressClass = networkingv1.IngressClass

func ingressClasses() *Kind {
	return Def[*ingressClass]{
		Version: networkingv1.SchemeGroupVersion, Plural: "ingressclasses",
		Default: func(class *ingressClass) {
			if p := class.Spec.Parameters; p != nil {
				orDefault(&p.Scope, networkingv1.IngressClassParametersReferenceScopeCluster)
			}
		},
		Generation: specChanged[*ingressClass],
		Validate:   checkIngressClass,
		Table: Table[*ingressClass]{NoName: true, Columns: []Column[*ingressClass]{
			markedNameColumn(func(class *ingressClass) bool {
				return class.Annotations[networkingv1.AnnotationIsDefaultIngressClass] == "true"
			}),
			textColumn("Controller", "The controller that serves the class.", func(class *ingressClass) string { return class.Spec.Controller }),
			textColumn("Parameters", "The object that configures that controller.", func(class *ingressClass) string {
				p := class.Spec.Parameters
				if p == nil {
					return "<none>"
				}
				kind := p.Kind
				if p.APIGroup != nil {
					kind += "." + *p.APIGroup
				}
				return kind + "/" + p.Name
			}),
		}},
	}.Build()
}

func checkIngressClass(c Check, class, old *ingressClass) {
	c, s := c.At("spec"), &class.Spec
	c.At("controller").MaxBytes(s.Controller, 250)
	c.Add(validation.IsDomainPrefixedPath(c.At("controller").Path(), s.Controller)...)
	if old != nil {
		c.At("controller").Unchanged(s.Controller, old.Spec.Controller)
	}
	c, p := c.At("parameters"), s.Parameters
	if p == nil {
		return
	}
	checkIngressReference(c, &corev1.TypedLocalObjectReference{APIGroup: p.APIGroup, Kind: p.Kind, Name: p.Name})
	const cluster, namespace = networkingv1.IngressClassParametersReferenceScopeCluster, networkingv1.IngressClassParametersReferenceScopeNamespace
	switch {
	case !oneOf(c.At("scope"), *p.Scope, cluster, namespace):
	case *p.Scope == cluster && p.Namespace != nil:
		c.At("namespace").Forbidden("`parameters.scope` is set to 'Cluster'")
	case *p.Scope == namespace && p.Namespace == nil:
		c.At("namespace").Required("`parameters.scope` is set to 'Namespace'")
	case p.Namespace != nil:
		c.At("namespace").DNSLabel(*p.Namespace)
	}
}
