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
		APIVersion: networkingv1.SchemeGroupVersion.String(), Kind: "IPAddress",
		Name:              name,
		UID:               uuid.NewUUID(),
		CreationTimestamp: metav1.Now().Rfc3339Copy(),
		Labels: map[string]string{
			networkingv1.LabelIPAddressFamily: string(familyOf(netip.MustParseAddr(name))),
			networkingv1.LabelManagedBy:       managedBy,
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

// claimAddresses takes an address for each family that old has none of.
func (r *reservation) claimAddresses(old *corev1.Service) {
	spec := &r.service.Spec
	if spec.Type == corev1.ServiceTypeExternalName || spec.ClusterIP == corev1.ClusterIPNone {
		return
	}
	held := 0
	if old != nil {
		held = len(old.Spec.ClusterIPs)
	}
	asked := slices.Clip(spec.ClusterIPs)
	spec.ClusterIPs = append(slices.Clone(asked), make([]string, max(len(spec.IPFamilies)-len(asked), 0))...)
	for i := held; i < len(spec.IPFamilies); i++ {
		r.start(func() (err error) {
			if spec.ClusterIPs[i] == "" {
				spec.ClusterIPs[i], err = r.claimAnyAddress(spec.IPFamilies[i])
				return err
			}
			addr, err := netip.ParseAddr(spec.ClusterIPs[i])
			if err != nil {
				return err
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
