package kinds

import (
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
)

type runtimeClass = nodev1.RuntimeClass

func runtimeClasses() *Kind {
	return Def[*runtimeClass]{
		Version: nodev1.SchemeGroupVersion, Plural: "runtimeclasses",
		CreateOnUpdate: true, NeedsResourceVersion: true, AnyFinalizer: true,
		Validate: checkRuntimeClass,
		Table: Table[*runtimeClass]{Columns: []Column[*runtimeClass]{
			textColumn("Handler", "The runtime that runs pods of the class.", func(r *runtimeClass) string { return r.Handler }),
		}},
	}.Build()
}

func checkRuntimeClass(c Check, r, old *runtimeClass) {
	if old != nil {
		c.At("handler").immutable(r.Handler, old.Handler)
	}
	if c.At("handler").NotEmpty(r.Handler) && old == nil {
		c.At("handler").DNSLabel(r.Handler)
	}
	if r.Overhead != nil {
		checkResources(c.At("overhead"), &corev1.ResourceRequirements{Limits: r.Overhead.PodFixed}, nil, checkContainerResourceName)
	}
	if r.Scheduling == nil {
		return
	}
	c, s := c.At("scheduling"), r.Scheduling
	c.At("nodeSelector").Labels(s.NodeSelector)
	for key := range s.NodeSelector {
		adviseOnNodeLabel(c.At("nodeSelector"), key)
	}
	checkTolerations(c.At("tolerations"), s.Tolerations)
	var tolerated seen[corev1.Toleration]
	for i, t := range s.Tolerations {
		if t.TolerationSeconds = nil; tolerated.again(t) {
			c.At("tolerations").Index(i).Duplicate(s.Tolerations[i])
		}
	}
}
