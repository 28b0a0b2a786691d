package scheduler

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/dynamic-resource-allocation/structured"
	"k8s.io/klog/v2"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
)

// allocationTimeout bounds the search for one pod's devices, which holds up all other pods and can
// be exponential in what a claim asks.
const allocationTimeout = 5 * time.Second

// deviceNeeds is what the first pod of a class asks of dynamic resource allocation, for one decision.
type deviceNeeds struct {
	allocated []grant
	open      []*resourcev1.ResourceClaim // copies of the claims that have no devices yet
	// backed is the class behind each of the pod's extended resources that has one.
	backed    map[corev1.ResourceName]string
	allocator structured.Allocator
	deadline  time.Time
	outcomes  map[*node]deviceOutcome
	// confining is the allocated claims that have ruled out a node.
	confining set[*resourcev1.ResourceClaim]
}

// grant is a claim with the devices that it has, or would have.
type grant struct {
	claim      *resourcev1.ResourceClaim
	allocation *resourcev1.AllocationResult
}

type deviceOutcome struct {
	grants []grant
	reason reason
}

// deviceClasses is all of them, as the allocator wants to read them.
type deviceClasses []*resourcev1.DeviceClass

func (all deviceClasses) List() ([]*resourcev1.DeviceClass, error) { return all, nil }

func (all deviceClasses) Get(name string) (*resourcev1.DeviceClass, error) {
	if i := slices.IndexFunc(all, func(c *resourcev1.DeviceClass) bool { return c.Name == name }); i >= 0 {
		return all[i], nil
	}
	return nil, fmt.Errorf("device class %s does not exist", name)
}

// prepareDevices reads the claims of c, and returns an error if one keeps it off every node.
func (s *scheduler) prepareDevices(c *class) error {
	pod := c.pods[0].object
	c.devices, c.claimKeys = nil, nil
	if len(pod.Spec.ResourceClaims) == 0 && len(c.needs.other) == 0 {
		return nil
	}
	s.ledger.waiters.add(c)
	follow(s, client.DeviceClasses(s.Client), func(_, _ *resourcev1.DeviceClass) { s.devicesFreed() })
	classes, err := client.DeviceClasses(s.Client).List(s.ctx, object.Query{})
	if err != nil {
		return err
	}
	needs := &deviceNeeds{backed: backing(c.needs.other, classes), deadline: time.Now().Add(allocationTimeout), outcomes: map[*node]deviceOutcome{}}
	if len(pod.Spec.ResourceClaims) == 0 && len(needs.backed) == 0 {
		return nil
	}
	if err := s.openLedger(); err != nil {
		return err
	}
	if len(needs.backed) > 0 {
		if err := s.dropStaleExtendedClaims(c, pod); err != nil {
			return err
		}
	}
	for i := range pod.Spec.ResourceClaims {
		if err := s.readResourceClaim(c, needs, &pod.Spec.ResourceClaims[i], classes); err != nil {
			return err
		}
	}
	offers, err := s.currentOffers()
	if err != nil {
		return err
	}
	features := structured.Features{ // those that are on by default in Kubernetes 1.37
		AdminAccess: true, ConsumableCapacity: true, DeviceBindingAndStatus: true, DeviceTaints: true,
		FractionalCapacityRange: true, PartitionableDevices: true, PrioritizedList: true,
	}
	needs.allocator, err = structured.NewAllocator(s.ctx, features, s.ledger.taken, deviceClasses(classes), offers, s.ledger.selectors)
	c.devices = needs
	return err
}

func (s *scheduler) readResourceClaim(c *class, needs *deviceNeeds, entry *corev1.PodResourceClaim, classes deviceClasses) error {
	pod := c.pods[0].object
	name, generated, err := resourceclaim.Name(pod, entry)
	if err != nil || name == nil {
		return err
	}
	key := object.Key{Namespace: pod.Namespace, Name: *name}
	if slices.Contains(c.claimKeys, key) {
		return nil
	}
	c.claimKeys = append(c.claimKeys, key)
	claim := s.recount(key)
	switch {
	case claim == nil:
		return fmt.Errorf("could not find ResourceClaim %q", key)
	case claim.DeletionTimestamp != nil:
		return fmt.Errorf("resourceclaim %q is being deleted", *name)
	case len(claim.Status.ReservedFor) >= resourcev1.ResourceClaimReservedForMaxSize && !resourceclaim.IsReservedForPod(pod, claim, false):
		return errors.New("resourceclaim in use")
	case generated:
		if err := resourceclaim.IsForPod(pod, claim, false); err != nil {
			return err
		}
	}
	if allocation := s.ledger.counted[key]; allocation != nil {
		needs.allocated = append(needs.allocated, grant{claim, allocation})
		return nil
	}
	needs.open = append(needs.open, object.Copy(claim))
	for _, request := range claim.Spec.Devices.Requests {
		if request.Exactly != nil {
			if _, err := classes.Get(request.Exactly.DeviceClassName); err != nil {
				return fmt.Errorf("request %s: %w", request.Name, err)
			}
		}
		for _, option := range request.FirstAvailable {
			if _, err := classes.Get(option.DeviceClassName); err != nil {
				return fmt.Errorf("request %s/%s: %w", request.Name, option.Name, err)
			}
		}
	}
	return nil
}

// devicesOn returns the devices that the first pod of c would have on n, or why it can have none.
func (s *scheduler) devicesOn(c *class, n *node) deviceOutcome {
	outcome, known := c.devices.outcomes[n]
	if !known {
		outcome = s.allocate(c.devices, c.pods[0].object, n)
		c.devices.outcomes[n] = outcome
	}
	return outcome
}

func (s *scheduler) allocate(needs *deviceNeeds, pod *corev1.Pod, n *node) deviceOutcome {
	for _, g := range needs.allocated {
		if selector := g.allocation.NodeSelector; selector != nil {
			if reaches, _ := corehelpers.MatchNodeSelectorTerms(n.object, selector); !reaches {
				needs.confining.add(g.claim)
				return deviceOutcome{reason: devicesElsewhere}
			}
		}
	}
	open := needs.open
	if claim, _ := extendedClaim(pod, needs.backedOn(n)); claim != nil {
		open = append(slices.Clip(open), claim)
	}
	grants := slices.Clone(needs.allocated)
	if len(open) == 0 {
		return deviceOutcome{grants: grants}
	}
	ctx, cancel := context.WithDeadline(klog.NewContext(s.ctx, klog.Logger{}), needs.deadline)
	defer cancel()
	results, err := needs.allocator.Allocate(ctx, n.object, open)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return deviceOutcome{reason: "timed out trying to allocate devices"}
	case err != nil:
		return deviceOutcome{reason: reason(err.Error())}
	case len(results) != len(open):
		return deviceOutcome{reason: noDevices}
	}
	for i := range results {
		grants = append(grants, grant{open[i], &results[i]})
	}
	return deviceOutcome{grants: grants}
}

// choiceScore is higher for devices that come earlier in the lists of alternatives that claims give.
func (o deviceOutcome) choiceScore() (score float64) {
	for _, g := range o.grants {
		for _, request := range g.claim.Spec.Devices.Requests {
			for rank, option := range request.FirstAvailable {
				name := resourceclaim.CreateSubRequestRef(request.Name, option.Name)
				if slices.ContainsFunc(g.allocation.Devices.Results, func(r resourcev1.DeviceRequestAllocationResult) bool { return r.Request == name }) {
					score += float64(resourcev1.FirstAvailableDeviceRequestMaxSize - rank)
				}
			}
		}
	}
	return score
}

// releaseConfining takes the devices from claims that keep a pod off some node and that no other pod
// uses, so that they can be allocated again where it fits.
func (s *scheduler) releaseConfining(c *class) {
	pod := c.pods[0].object
	for claim := range c.devices.confining {
		inUse := slices.ContainsFunc(claim.Status.ReservedFor, func(r resourcev1.ResourceClaimConsumerReference) bool { return r.UID != pod.UID })
		if !inUse && s.ledger.promised[object.KeyOf(claim)] == nil {
			s.reports.do(func() { s.unreserve(pod, claim) })
		}
	}
}
