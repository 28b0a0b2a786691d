// Package services gives Services their IP families, cluster IPs and node ports.
//
// Each address and port is claimed by creating a key in the store before the Service is written, so
// no two Services get the same one, however many servers there are. A claim that a crash leaves
// without its Service is released by [Allocator.Repair].
package services

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/proa-project/proa/internal/api"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

var servicesResource = store.Resource{Resource: "services"}

// Allocator serves one API.
type Allocator struct {
	store    *store.Store
	families []corev1.IPFamily // the cluster's, primary first
	log      *slog.Logger
}

// Install has an API's Services allocated for. ranges are the default ones, primary first; addresses
// come from whichever ServiceCIDRs exist.
func Install(a *api.API, ranges []netip.Prefix, log *slog.Logger) *Allocator {
	al := &Allocator{store: a.Store(), log: log}
	for _, r := range ranges {
		al.families = append(al.families, familyOf(r.Addr()))
	}
	a.Reserve(servicesResource, al.reserve)
	return al
}

// claim names one address or port.
type claim struct {
	pool store.Resource
	name string
}

// claimsOf returns what a Service holds. It accepts nil.
func claimsOf(service *corev1.Service) []claim {
	if service == nil {
		return nil
	}
	var claims []claim
	for _, ip := range service.Spec.ClusterIPs {
		if addr, err := netip.ParseAddr(ip); err == nil {
			claims = append(claims, addressClaim(addr))
		}
	}
	for _, port := range nodePortsOf(service) {
		claims = append(claims, portClaim(port))
	}
	return claims
}

// reservation is the claims that one write takes. They are taken concurrently, to share a disk sync.
type reservation struct {
	*Allocator
	ctx     context.Context
	service *corev1.Service
	dryRun  bool
	tasks   sync.WaitGroup
	results []*error

	mu    sync.Mutex
	taken []claim
}

func (al *Allocator) reserve(ctx context.Context, req *api.Request, o, oldObject object.Object) (func(bool), error) {
	service, _ := o.(*corev1.Service)
	old, _ := oldObject.(*corev1.Service)
	r := &reservation{Allocator: al, ctx: ctx, service: service, dryRun: req.DryRun}
	settle := func(stored bool) {
		if req.DryRun {
			return
		}
		unwanted, holder := r.taken, service
		if stored {
			kept := claimsOf(service)
			unwanted, holder = slices.DeleteFunc(claimsOf(old), func(c claim) bool { return slices.Contains(kept, c) }), old
		}
		al.release(context.WithoutCancel(ctx), unwanted, holder)
	}
	if service == nil {
		return settle, nil
	}
	refuse := func(errs ...*field.Error) error {
		return apierrors.NewInvalid(schema.GroupKind{Kind: "Service"}, service.Name, errs)
	}
	if errs := al.chooseFamilies(ctx, service, old); errs != nil {
		return nil, refuse(errs...)
	}
	r.claimAddresses(old)
	r.claimPorts(old)
	if err := r.wait(); err != nil {
		settle(false)
		if invalid, ok := errors.AsType[*field.Error](err); ok {
			err = refuse(invalid)
		}
		return nil, err
	}
	if len(service.Spec.ClusterIPs) > 0 && service.Spec.ClusterIP == "" {
		service.Spec.ClusterIP = service.Spec.ClusterIPs[0]
	}
	r.sharePorts()
	return settle, nil
}

func (r *reservation) start(task func() error) {
	result := new(error)
	r.results = append(r.results, result)
	r.tasks.Go(func() { *result = task() })
}

// wait returns the error of the task that was started first, so that a request always gets the same answer.
func (r *reservation) wait() error {
	r.tasks.Wait()
	for _, result := range r.results {
		if *result != nil {
			return *result
		}
	}
	return nil
}

// take reports false if somebody else holds the claim.
func (r *reservation) take(c claim) (bool, error) {
	if r.store.Get(c.pool, object.Key{Name: c.name}) != nil {
		return false, nil
	}
	if !r.dryRun {
		if err := r.create(r.ctx, c, r.service); errors.Is(err, store.ErrConflict) {
			return false, nil
		} else if err != nil {
			return false, err
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if slices.Contains(r.taken, c) {
		return false, nil
	}
	r.taken = append(r.taken, c)
	return true, nil
}

func (al *Allocator) create(ctx context.Context, c claim, holder *corev1.Service) error {
	o := newPortClaim(c.name, holder)
	if c.pool == addressesResource {
		o = newIPAddress(c.name, holder)
	}
	_, err := al.store.Put(ctx, c.pool, o, nil, store.PutOptions{})
	return err
}

func holderOf(c object.Object) (key object.Key, ours bool) {
	if key, ours = addressHolder(c); !ours {
		key, ours = portHolder(c)
	}
	return key, ours
}

func (al *Allocator) release(ctx context.Context, claims []claim, holder *corev1.Service) {
	var releases sync.WaitGroup
	for _, c := range claims {
		releases.Go(func() {
			record := al.store.Get(c.pool, object.Key{Name: c.name})
			if record == nil {
				return
			}
			if key, _ := holderOf(record.Object); key != object.KeyOf(holder) {
				return
			}
			if _, err := al.store.Delete(ctx, c.pool, record); err != nil && !errors.Is(err, store.ErrConflict) {
				al.log.Warn("a Service's address or port stays claimed until the next start", "claim", c.name, "error", err)
			}
		})
	}
	releases.Wait()
}

func (al *Allocator) holds(key object.Key, c claim) *corev1.Service {
	if record := al.store.Get(servicesResource, key); record != nil && slices.Contains(claimsOf(record.Object.(*corev1.Service)), c) {
		return record.Object.(*corev1.Service)
	}
	return nil
}

// Repair releases the claims that no Service holds, so call it before Services can be written. From
// then until ctx ends it restores any IPAddress that is deleted while its Service has the address.
func (al *Allocator) Repair(ctx context.Context) error {
	if !al.store.Shared() { // which is left to Sweep
		for record, pool := range al.orphans() {
			if _, err := al.store.Delete(ctx, pool, record); err != nil && !errors.Is(err, store.ErrUnavailable) {
				return err
			}
		}
	}
	al.store.Follow(ctx, addressesResource, object.Query{}, func(before, after object.Object) {
		if after != nil {
			return
		}
		c := claim{addressesResource, before.GetName()}
		key, _ := holderOf(before)
		if service := al.holds(key, c); service != nil {
			if err := al.create(ctx, c, service); err != nil && !errors.Is(err, store.ErrConflict) && ctx.Err() == nil {
				al.log.Warn("cannot restore a Service's IPAddress", "address", c.name, "error", err)
			}
		}
	})
	return nil
}
