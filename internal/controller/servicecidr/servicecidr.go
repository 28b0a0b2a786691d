// Package servicecidr keeps a deleted ServiceCIDR for as long as a Service has an address that no
// other range covers, and says in its Ready condition whether addresses are taken from it.
package servicecidr

import (
	"context"
	"net/netip"
	"slices"
	"time"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
)

const (
	finalizer = "networking.k8s.io/service-cidr-finalizer"
	allocator = "ipallocator.k8s.io"
	// Grace lets an address that was being chosen when its range was deleted arrive.
	Grace = 10 * time.Second
)

type keeper struct {
	ranges    client.Typed[*networkingv1.ServiceCIDR]
	addresses client.Typed[*networkingv1.IPAddress]
}

// Run runs the controller until ctx ends.
func Run(ctx context.Context, env controller.Env) error {
	k := keeper{client.ServiceCIDRs(env.Client), client.IPAddresses(env.Client)}
	loop := controller.NewLoop("ServiceCIDR", env.Log, k.sync)
	return loop.Run(ctx,
		controller.On(k.ranges, func(_, _ *networkingv1.ServiceCIDR) { loop.Wake(struct{}{}) }),
		controller.On(k.addresses, func(before, _ *networkingv1.IPAddress) {
			if before != nil {
				loop.Wake(struct{}{})
			}
		}))
}

func (k keeper) sync(ctx context.Context, _ struct{}) (next controller.Next, err error) {
	all, err := k.ranges.List(ctx, object.Query{})
	if err != nil {
		return next, err
	}
	now := time.Now()
	live := controller.Filter(all, func(r *networkingv1.ServiceCIDR) bool { return r.DeletionTimestamp == nil })
	for _, r := range all {
		if r.DeletionTimestamp != nil && r.DeletionTimestamp.Add(Grace).After(now) {
			next.At = controller.Earliest(next.At, r.DeletionTimestamp.Add(Grace))
		}
	}
	return next, controller.Each(all, func(r *networkingv1.ServiceCIDR) error {
		if r.DeletionTimestamp == nil {
			if !controller.HasFinalizer(r, finalizer) {
				return controller.SetFinalizer(ctx, k.ranges, r, finalizer, true) // which wakes it again
			}
			return k.report(ctx, r, metav1.ConditionTrue, "", "Kubernetes Service CIDR is ready")
		}
		stranded, err := k.addresses.List(ctx, object.Query{Filter: func(o object.Object) bool {
			addr, _ := netip.ParseAddr(o.GetName())
			return o.GetLabels()[networkingv1.LabelManagedBy] == allocator && covers(r, addr) &&
				!slices.ContainsFunc(live, func(other *networkingv1.ServiceCIDR) bool { return covers(other, addr) })
		}})
		switch {
		case len(stranded) > 0:
			return k.report(ctx, r, metav1.ConditionFalse, networkingv1.ServiceCIDRReasonTerminating,
				"There are still IPAddresses referencing the ServiceCIDR, please remove them or create a new ServiceCIDR")
		case err != nil || r.DeletionTimestamp.Add(Grace).After(now):
			return err
		}
		return controller.SetFinalizer(ctx, k.ranges, r, finalizer, false)
	})
}

func covers(r *networkingv1.ServiceCIDR, addr netip.Addr) bool {
	return slices.ContainsFunc(r.Spec.CIDRs, func(cidr string) bool {
		prefix, err := netip.ParsePrefix(cidr)
		return err == nil && prefix.Contains(addr)
	})
}

func (k keeper) report(ctx context.Context, r *networkingv1.ServiceCIDR, status metav1.ConditionStatus, reason, message string) error {
	if meta.IsStatusConditionPresentAndEqual(r.Status.Conditions, networkingv1.ServiceCIDRConditionReady, status) {
		return nil
	}
	return controller.UpdateStatus(ctx, k.ranges, r, func(r *networkingv1.ServiceCIDR) {
		meta.SetStatusCondition(&r.Status.Conditions, metav1.Condition{Type: networkingv1.ServiceCIDRConditionReady, Status: status, Reason: reason, Message: message})
	})
}
