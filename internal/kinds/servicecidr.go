package kinds

import (
	"net/netip"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

type serviceCIDR = networkingv1.ServiceCIDR

func serviceCIDRs() *Kind {
	return Def[*serviceCIDR]{
		Version: networkingv1.SchemeGroupVersion, Plural: "servicecidrs",
		Validate: checkServiceCIDR,
		Status:   guardedStatus[*serviceCIDR](nil),
		Table: Table[*serviceCIDR]{Columns: []Column[*serviceCIDR]{
			textColumn("CIDRs", "The ranges that Services get addresses from.", func(s *serviceCIDR) string { return strings.Join(s.Spec.CIDRs, ",") }),
		}},
	}.Build()
}

func checkServiceCIDR(c Check, s, old *serviceCIDR) {
	c, ranges := c.At("spec", "cidrs"), s.Spec.CIDRs
	if old != nil {
		// The only edit is to add the second family.
		had, before := old.Spec.CIDRs, c.Errors()
		if len(ranges) != len(had) && (len(had) != 1 || len(ranges) != 2) {
			c.Unchanged(ranges, had)
			return
		}
		for i := range had {
			c.Index(i).Unchanged(ranges[i], had[i])
		}
		if len(ranges) == len(had) || c.Errors() > before {
			return
		}
	}
	switch len(ranges) {
	case 0:
		c.Required("at least one CIDR required")
		return
	case 1:
	case 2:
		first, err1 := netip.ParsePrefix(ranges[0])
		second, err2 := netip.ParsePrefix(ranges[1])
		if err1 == nil && err2 == nil && first.Addr().Is4() == second.Addr().Is4() {
			c.Invalid(ranges, "may specify no more than one IP for each IP family, i.e 192.168.0.0/24 and 2001:db8::/64")
		}
	default:
		c.Invalid(ranges, "may only hold up to 2 values")
		return
	}
	for i, cidr := range ranges {
		c.Add(validation.IsValidCIDR(c.Index(i).Path(), cidr)...)
	}
}
