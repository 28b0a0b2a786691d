package kinds

import (
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

func ipAddresses() *Kind {
	type address = networkingv1.IPAddress
	return Def[*address]{
		Version: networkingv1.SchemeGroupVersion, Plural: "ipaddresses", Short: []string{"ip"},
		ValidName: func(name string, _ bool) []string {
			return mapped(validation.IsValidIP(nil, name), func(e *field.Error) string { return e.Detail })
		},
		Validate: func(c Check, a, old *address) {
			c = c.At("spec", "parentRef")
			if old != nil {
				c.immutable(a.Spec.ParentRef, old.Spec.ParentRef)
			}
			if a.Spec.ParentRef == nil {
				c.Required("")
			} else {
				checkAddressParent(c, a.Spec.ParentRef)
			}
		},
		Table: Table[*address]{NoAge: true, Columns: []Column[*address]{
			textColumn("ParentRef", "The object that has the address.", func(a *address) string {
				parent := a.Spec.ParentRef
				text := strings.ToLower(schema.GroupResource{Group: parent.Group, Resource: parent.Resource}.String())
				if parent.Namespace != "" {
					text += "/" + parent.Namespace
				}
				return text + "/" + parent.Name
			}),
		}},
	}.Build()
}

func checkAddressParent(c Check, parent *networkingv1.ParentReference) {
	if parent.Group != "" {
		c.At("group").DNSSubdomain(parent.Group)
	}
	c.At("resource").requiredPathSegment(parent.Resource)
	c.At("name").requiredPathSegment(parent.Name)
	c.At("namespace").Problems(parent.Namespace, content.IsPathSegmentName(parent.Namespace))
}
