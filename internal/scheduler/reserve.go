package scheduler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
)

// deviceReadyTimeout is how long a driver has to meet its devices' binding conditions.
const deviceReadyTimeout = 10 * time.Minute

// bindWithDevices writes the claims of p, waits until their devices are ready, and then calls bind.
// That can take minutes, so it has a goroutine of its own rather than a worker.
func (s *scheduler) bindWithDevices(p *pod, grants []grant, backed map[corev1.ResourceName]string, bind func() error) {
	o := p.object
	promised := make([]object.Key, len(grants))
	for i, g := range grants {
		// A claim that is yet to be made goes by a name that no real one can have.
		promised[i] = object.Key{Namespace: o.Namespace, Name: cmp.Or(g.claim.Name, "/"+string(o.UID))}
		s.promise(promised[i], g.allocation)
	}
	ctx, cancel := context.WithTimeoutCause(s.ctx, deviceReadyTimeout, errors.New("device binding timeout"))
	p.wait.abandon = cancel
	s.bindings.workers.Go(func() {
		defer cancel()
		err := s.reserveAll(ctx, o, grants, backed)
		if err == nil {
			err = bind()
		}
		if err != nil && s.ctx.Err() == nil && !s.isBound(o) {
			for _, g := range grants {
				s.unreserve(o, g.claim)
			}
		}
		s.inbox.post(func() {
			for i, g := range grants {
				s.recount(object.KeyOf(g.claim))
				s.fulfil(promised[i])
			}
			if err != nil {
				s.bindingFailed(p, err)
			}
		})
	})
}

// isBound tells a binding that failed from one whose answer was lost. In doubt, it says yes.
func (s *scheduler) isBound(pod *corev1.Pod) bool {
	current, err := client.Pods(s.Client).Find(s.ctx, object.KeyOf(pod))
	return err != nil || current != nil && current.UID == pod.UID && current.Spec.NodeName != ""
}

// reserveAll puts in grants the claim for extended resources, once that has been made.
func (s *scheduler) reserveAll(ctx context.Context, pod *corev1.Pod, grants []grant, backed map[corev1.ResourceName]string) error {
	var extended *corev1.PodExtendedResourceClaimStatus
	for i := range grants {
		if grants[i].claim.Name == "" {
			claim, mappings := extendedClaim(pod, backed)
			claim, err := client.ResourceClaims(s.Client).Create(ctx, claim)
			if err != nil {
				return fmt.Errorf("create a claim for extended resources: %w", err)
			}
			grants[i].claim, extended = claim, &corev1.PodExtendedResourceClaimStatus{ResourceClaimName: claim.Name, RequestMappings: mappings}
		}
		if err := s.reserve(ctx, pod, grants[i]); err != nil {
			return fmt.Errorf("reserve the resourceclaim %q: %w", grants[i].claim.Name, err)
		}
	}
	if extended != nil || pod.Status.ExtendedResourceClaimStatus != nil {
		_, err := client.Pods(s.Client).ModifyStatus(ctx, object.KeyOf(pod), func(current *corev1.Pod) bool {
			current.Status.ExtendedResourceClaimStatus = extended.DeepCopy()
			return current.UID == pod.UID
		})
		if err != nil {
			return err
		}
	}
	for _, g := range grants {
		if err := s.awaitDevices(ctx, g); err != nil {
			return err
		}
	}
	return nil
}

func (s *scheduler) reserve(ctx context.Context, pod *corev1.Pod, g grant) error {
	claims, key := client.ResourceClaims(s.Client), object.KeyOf(g.claim)
	_, err := claims.Modify(ctx, key, func(claim *resourcev1.ResourceClaim) bool {
		if claim.UID != g.claim.UID || slices.Contains(claim.Finalizers, resourcev1.Finalizer) {
			return false
		}
		claim.Finalizers = append(claim.Finalizers, resourcev1.Finalizer)
		return true
	})
	if err != nil {
		return err
	}
	changed := false
	_, err = claims.ModifyStatus(ctx, key, func(claim *resourcev1.ResourceClaim) bool {
		if claim.Status.Allocation == nil {
			claim.Status.Allocation = g.allocation.DeepCopy()
			claim.Status.Allocation.AllocationTimestamp = new(metav1.Now())
		}
		if !resourceclaim.IsReservedForPod(pod, claim, false) {
			claim.Status.ReservedFor = append(claim.Status.ReservedFor, resourcev1.ResourceClaimConsumerReference{Resource: "pods", Name: pod.Name, UID: pod.UID})
		}
		changed = claim.UID != g.claim.UID || claim.DeletionTimestamp != nil || !sameDevices(claim.Status.Allocation, g.allocation)
		return !changed
	})
	if err == nil && changed {
		return errors.New("it was deleted or allocated meanwhile")
	}
	return err
}

// awaitDevices returns once drivers have met the binding conditions of a claim's devices.
func (s *scheduler) awaitDevices(ctx context.Context, g grant) error {
	if !slices.ContainsFunc(g.allocation.Devices.Results, func(r resourcev1.DeviceRequestAllocationResult) bool { return len(r.BindingConditions) > 0 }) {
		return nil
	}
	ctx, settle := context.WithCancelCause(ctx)
	defer settle(nil)
	errReady := errors.New("ready")
	query := object.Query{Namespace: g.claim.Namespace, Name: g.claim.Name}
	err := client.ResourceClaims(s.Client).Watch(ctx, query, func(_, claim *resourcev1.ResourceClaim) {
		if ready, err := devicesReady(claim); err != nil || ready {
			settle(cmp.Or(err, errReady))
		}
	})
	if err != nil {
		return err
	}
	<-ctx.Done()
	if err := context.Cause(ctx); !errors.Is(err, errReady) {
		return fmt.Errorf("resourceclaim %q: %w", g.claim.Name, err)
	}
	return nil
}

func devicesReady(claim *resourcev1.ResourceClaim) (bool, error) {
	if claim == nil || claim.Status.Allocation == nil {
		return false, errors.New("it has lost its devices")
	}
	ready := true
	for _, result := range claim.Status.Allocation.Devices.Results {
		var conditions []metav1.Condition
		for _, d := range claim.Status.Devices {
			if d.Driver == result.Driver && d.Pool == result.Pool && d.Device == result.Device {
				conditions = append(conditions, d.Conditions...)
			}
		}
		for _, kind := range result.BindingFailureConditions {
			if c := meta.FindStatusCondition(conditions, kind); c != nil && c.Status == metav1.ConditionTrue {
				return false, fmt.Errorf("device %s failed to bind: %s: %s", result.Device, c.Reason, c.Message)
			}
		}
		for _, kind := range result.BindingConditions {
			ready = ready && meta.IsStatusConditionTrue(conditions, kind)
		}
	}
	return ready, nil
}

// unreserve takes a pod off a claim, which gives up its devices if no other pod uses it. A claim
// for extended resources is deleted too.
func (s *scheduler) unreserve(pod *corev1.Pod, claim *resourcev1.ResourceClaim) {
	claims, key := client.ResourceClaims(s.Client), object.KeyOf(claim)
	_, err := claims.ModifyStatus(s.ctx, key, func(current *resourcev1.ResourceClaim) bool {
		status := &current.Status
		status.ReservedFor = slices.DeleteFunc(status.ReservedFor, func(r resourcev1.ResourceClaimConsumerReference) bool { return r.UID == pod.UID })
		if len(status.ReservedFor) == 0 {
			*status = resourcev1.ResourceClaimStatus{}
		}
		return current.UID == claim.UID
	})
	if err == nil && isExtendedClaim(claim) {
		_, err = claims.Modify(s.ctx, key, func(current *resourcev1.ResourceClaim) bool {
			current.Finalizers = slices.DeleteFunc(current.Finalizers, func(name string) bool { return name == resourcev1.Finalizer })
			return current.UID == claim.UID
		})
		if err == nil {
			err = claims.Delete(s.ctx, claim, metav1.DeleteOptions{})
		}
	}
	s.logFailure(client.IgnoreNotFound(err), "release a resource claim", "claim", key)
}
