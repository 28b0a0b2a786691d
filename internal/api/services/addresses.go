package services

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

const managedBy = "ipallocator.k8s.io"

var (
	addressesResource = store.Resource{Group: networkingv1.GroupName, Resource: "ipaddresses"}
	rangesResource    = store.Resource{Group: networkingv1.GroupName, Resource: "servicecidrs"}
)

func addressClaim(addr netip.Addr) claim { return claim{addressesResource, addr.String()} }

func familyOf(addr netip.Addr) corev1.IPFamily {
	if addr.Is4() {
		return corev1.IPv4Protocol
	}
	return corev1.IPv6Protocol
}

func newIPAddress(name string, holder *corev1.Service) object.Object {
	return &networkingv1.IPAddress{
		TypeMeta: metav1.TypeMeta{APIVersion: networkingv1.SchemeGroupVersion.String(), Kind: "IPAddress"},
		ObjectMeta: metav1.ObjectMeta{
			Name:              name,
			UID:               uuid.NewUUID(),
			CreationTimestamp: metav1.Now().Rfc3339Copy(),
			Labels: map[string]string{
				networkingv1.LabelIPAddressFamily: string(familyOf(netip.MustParseAddr(name))),
				networkingv1.LabelManagedBy:       managedBy,
			},
		},
		Spec: networkingv1.IPAddressSpec{
			ParentRef: &networkingv1.ParentReference{Resource: "services", Namespace: holder.Namespace, Name: holder.Name},
		},
	}
}

func addressHolder(o object.Object) (key object.Key, ours bool) {
	address, ok := o.(*networkingv1.IPAddress)
	if !ok || address.Labels[networkingv1.LabelManagedBy] != managedBy {
		return key, false
	}
	return object.Key{Namespace: address.Spec.ParentRef.Namespace, Name: address.Spec.ParentRef.Name}, true
}

// chooseFamilies completes ipFamilyPolicy and ipFamilies, and refuses what the cluster cannot give.
// What is wrong in itself is left for validation to name.
func (al *Allocator) chooseFamilies(service, old *corev1.Service) error {
	spec, path := &service.Spec, field.NewPath("spec")
	if spec.Type == corev1.ServiceTypeExternalName {
		return nil
	}
	// Such a Service's endpoints are the user's own, and need not be of the cluster's families.
	unmanaged := spec.ClusterIP == corev1.ClusterIPNone && len(spec.Selector) == 0
	switch {
	case spec.IPFamilyPolicy != nil:
	case old != nil && old.Spec.IPFamilyPolicy != nil:
		spec.IPFamilyPolicy = old.Spec.IPFamilyPolicy
	case unmanaged:
		spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack)
	default:
		spec.IPFamilyPolicy = new(corev1.IPFamilyPolicySingleStack)
	}
	policy := *spec.IPFamilyPolicy
	spec.IPFamilies = slices.Clip(spec.IPFamilies)
	if policy == corev1.IPFamilyPolicySingleStack {
		if old != nil && len(spec.IPFamilies) > 1 && slices.Equal(spec.IPFamilies, old.Spec.IPFamilies) {
			spec.IPFamilies = spec.IPFamilies[:1:1]
		}
		if old != nil && len(spec.ClusterIPs) > 1 && slices.Equal(spec.ClusterIPs, old.Spec.ClusterIPs) {
			spec.ClusterIPs = spec.ClusterIPs[:1:1]
		}
		const needsDualStack = "must be 'RequireDualStack' or 'PreferDualStack' when multiple %s are specified"
		if len(spec.ClusterIPs) == 2 {
			return field.Invalid(path.Child("ipFamilyPolicy"), policy, fmt.Sprintf(needsDualStack, "cluster IPs"))
		}
		if len(spec.IPFamilies) == 2 {
			return field.Invalid(path.Child("ipFamilyPolicy"), policy, fmt.Sprintf(needsDualStack, "IP families"))
		}
	}

	for i, ip := range spec.ClusterIPs {
		if addr, err := netip.ParseAddr(ip); err == nil && i == len(spec.IPFamilies) {
			if !slices.Contains(al.families, familyOf(addr)) {
				return field.Invalid(path.Child("clusterIPs").Index(i), spec.ClusterIPs, fmt.Sprintf("%s is not configured on this cluster", familyOf(addr)))
			}
			spec.IPFamilies = append(spec.IPFamilies, familyOf(addr))
		}
	}
	if len(spec.IPFamilies) == 0 {
		spec.IPFamilies = append(spec.IPFamilies, al.families[0])
	}
	if !unmanaged {
		if policy == corev1.IPFamilyPolicyRequireDualStack && len(al.families) < 2 {
			return field.Invalid(path.Child("ipFamilyPolicy"), policy, "this cluster is not configured for dual-stack services")
		}
		for i, family := range spec.IPFamilies {
			if (family == corev1.IPv4Protocol || family == corev1.IPv6Protocol) && !slices.Contains(al.families, family) {
				return field.Invalid(path.Child("ipFamilies").Index(i), family, "not configured on this cluster")
			}
		}
	}
	if policy != corev1.IPFamilyPolicySingleStack && len(spec.IPFamilies) == 1 && (unmanaged || len(al.families) == 2) {
		other := corev1.IPv6Protocol
		if spec.IPFamilies[0] == other {
			other = corev1.IPv4Protocol
		}
		spec.IPFamilies = append(spec.IPFamilies, other)
	}
	return nil
}

// claimAddresses takes an address for each family that old has none of.
func (r *reservation) claimAddresses(old *corev1.Service) {
	spec := &r.service.Spec
	if spec.Type == corev1.ServiceTypeExternalName || spec.ClusterIP == corev1.ClusterIPNone || len(spec.IPFamilies) > 2 {
		return
	}
	held := 0
	if old != nil {
		held = len(old.Spec.ClusterIPs)
	}
	asked := slices.Clip(spec.ClusterIPs)
	spec.ClusterIPs = append(slices.Clone(asked), make([]string, max(len(spec.IPFamilies)-len(asked), 0))...)
	for i := held; i < len(spec.IPFamilies); i++ {
		r.tasks.Go(func() (err error) {
			if spec.ClusterIPs[i] == "" {
				spec.ClusterIPs[i], err = r.claimAnyAddress(spec.IPFamilies[i])
				return err
			}
			addr, err := netip.ParseAddr(spec.ClusterIPs[i])
			if err != nil {
				return nil // validation names it
			}
			refuse := func(why string) error {
				return field.Invalid(field.NewPath("spec", "clusterIPs"), asked, fmt.Sprintf("failed to allocate IP %s: %s", addr, why))
			}
			if !slices.ContainsFunc(r.ranges(familyOf(addr)), func(p netip.Prefix) bool { return usable(p, addr) }) {
				return refuse("the provided network does not match the current range")
			}
			taken, err := r.take(addressClaim(addr))
			if err == nil && !taken {
				return refuse("provided IP is already allocated")
			}
			return err
		})
	}
}

func (r *reservation) claimAnyAddress(family corev1.IPFamily) (string, error) {
	if !slices.Contains(r.families, family) {
		return "", nil // validation names it
	}
	for _, prefix := range r.ranges(family) {
		// Ranges are at most this wide for choosing from, which is as many Services as could ever exist.
		size := uint64(1) << min(prefix.Addr().BitLen()-prefix.Bits(), 32)
		for offset := range shuffled(size, min(max(size/16, 16), 256)) {
			bytes := prefix.Addr().As16()
			binary.BigEndian.PutUint64(bytes[8:], binary.BigEndian.Uint64(bytes[8:])+offset)
			addr := netip.AddrFrom16(bytes).Unmap()
			if !usable(prefix, addr) {
				continue
			}
			if taken, err := r.take(addressClaim(addr)); taken || err != nil {
				return addr.String(), err
			}
		}
	}
	return "", apierrors.NewInternalError(errors.New("failed to allocate a serviceIP: range is full"))
}

// shuffled yields every offset below size once, from a random one on. Those up to low come last, as
// they are the ones that people pick by hand.
func shuffled(size, low uint64) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		low := min(low+1, size)
		for _, band := range [...]struct{ from, width uint64 }{{low, size - low}, {0, low}} {
			start := rand.Uint64N(max(band.width, 1))
			for i := range band.width {
				if !yield(band.from + (start+i)%band.width) {
					return
				}
			}
		}
	}
}

// usable leaves out a range's first address, and IPv4's broadcast address.
func usable(p netip.Prefix, addr netip.Addr) bool {
	return p.Contains(addr) && addr != p.Addr() && (addr.Is6() || p.Contains(addr.Next()))
}

// ranges returns those of a family that are not being deleted.
func (al *Allocator) ranges(family corev1.IPFamily) []netip.Prefix {
	var prefixes []netip.Prefix
	for _, o := range al.store.List(rangesResource, object.Query{}) {
		for _, cidr := range o.(*networkingv1.ServiceCIDR).Spec.CIDRs {
			if p, err := netip.ParsePrefix(cidr); err == nil && familyOf(p.Addr()) == family && o.GetDeletionTimestamp() == nil {
				prefixes = append(prefixes, p.Masked())
			}
		}
	}
	return prefixes
}
