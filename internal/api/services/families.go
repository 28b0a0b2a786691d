package services

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/proa-project/proa/internal/kinds"
)

// unmanaged reports whether a Service's endpoints are the user's own, which need not be of the cluster's families.
func unmanaged(spec *corev1.ServiceSpec) bool {
	return spec.ClusterIP == corev1.ClusterIPNone && len(spec.Selector) == 0
}

// chooseFamilies completes ipFamilyPolicy and ipFamilies, and refuses what the cluster cannot give.
// Each step counts on those before it having found nothing.
func (al *Allocator) chooseFamilies(ctx context.Context, service, old *corev1.Service) field.ErrorList {
	spec := &service.Spec
	switch {
	case spec.Type == corev1.ServiceTypeExternalName:
		return nil
	case spec.IPFamilyPolicy != nil:
	case old != nil && old.Spec.IPFamilyPolicy != nil:
		spec.IPFamilyPolicy = old.Spec.IPFamilyPolicy
	case unmanaged(spec):
		spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack)
	default:
		spec.IPFamilyPolicy = new(corev1.IPFamilyPolicySingleStack)
	}
	var report kinds.Report
	root := report.Check(ctx)
	if kinds.CheckServiceAddresses(root, service); report.Errors != nil {
		return report.Errors
	}
	c := root.At("spec")
	if old != nil {
		followPolicy(c, spec, &old.Spec)
	}
	if al.inferFamilies(c, spec); report.Errors == nil {
		al.completeFamilies(c, spec)
	}
	return report.Errors
}

// followPolicy lets a Service give up its second family by its policy, and by nothing else.
func followPolicy(c kinds.Check, spec, old *corev1.ServiceSpec) {
	if policy := *spec.IPFamilyPolicy; policy != corev1.IPFamilyPolicySingleStack {
		if len(spec.ClusterIPs) > 0 && len(spec.ClusterIPs) < len(old.ClusterIPs) {
			c.At("ipFamilyPolicy").Invalid(policy, "must be 'SingleStack' to release the secondary cluster IP")
		}
		if len(spec.IPFamilies) > 0 && len(spec.IPFamilies) < len(old.IPFamilies) {
			c.At("ipFamilyPolicy").Invalid(policy, "must be 'SingleStack' to release the secondary IP family")
		}
		return
	}
	if len(spec.IPFamilies) > 1 && slices.Equal(spec.IPFamilies, old.IPFamilies) {
		spec.IPFamilies = spec.IPFamilies[:1:1]
	}
	if len(spec.ClusterIPs) > 1 && slices.Equal(spec.ClusterIPs, old.ClusterIPs) {
		spec.ClusterIPs = spec.ClusterIPs[:1:1]
	}
}

// inferFamilies adds those of the addresses that are asked for.
func (al *Allocator) inferFamilies(c kinds.Check, spec *corev1.ServiceSpec) {
	const needsDualStack = "must be 'RequireDualStack' or 'PreferDualStack' when multiple %s are specified"
	if policy := *spec.IPFamilyPolicy; policy == corev1.IPFamilyPolicySingleStack {
		if len(spec.ClusterIPs) == 2 {
			c.At("ipFamilyPolicy").Invalidf(policy, needsDualStack, "cluster IPs")
		}
		if len(spec.IPFamilies) == 2 {
			c.At("ipFamilyPolicy").Invalidf(policy, needsDualStack, "IP families")
		}
	}
	for i, ip := range spec.ClusterIPs {
		switch addr, err := netip.ParseAddr(ip); {
		case err != nil || i < len(spec.IPFamilies):
		case slices.Contains(al.families, familyOf(addr)):
			spec.IPFamilies = append(slices.Clip(spec.IPFamilies), familyOf(addr))
		default:
			c.At("clusterIPs").Index(i).Invalid(spec.ClusterIPs, fmt.Sprintf("%s is not configured on this cluster", familyOf(addr)))
		}
	}
}

func (al *Allocator) completeFamilies(c kinds.Check, spec *corev1.ServiceSpec) {
	policy := *spec.IPFamilyPolicy
	if len(spec.IPFamilies) == 0 {
		spec.IPFamilies = []corev1.IPFamily{al.families[0]}
	}
	if !unmanaged(spec) {
		if policy == corev1.IPFamilyPolicyRequireDualStack && len(al.families) < 2 {
			c.At("ipFamilyPolicy").Invalid(policy, "this cluster is not configured for dual-stack services")
		}
		for i, family := range spec.IPFamilies {
			if !slices.Contains(al.families, family) {
				c.At("ipFamilies").Index(i).Invalid(family, "not configured on this cluster")
			}
		}
	}
	if policy != corev1.IPFamilyPolicySingleStack && len(spec.IPFamilies) == 1 && (unmanaged(spec) || len(al.families) == 2) {
		other := corev1.IPv6Protocol
		if spec.IPFamilies[0] == other {
			other = corev1.IPv4Protocol
		}
		spec.IPFamilies = append(slices.Clip(spec.IPFamilies), other)
	}
}
