package scheduler

import (
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"
	dracel "k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/structured"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
)

// ledger is the devices that drivers offer, and those that claims have taken. Nothing is read or
// watched for it until a pod asks for a device.
type ledger struct {
	taken   structured.AllocatedState
	holders map[structured.DeviceID]int
	shares  map[structured.SharedDeviceID]int
	// counted is the allocation of each claim, as it stands in taken.
	counted map[object.Key]*resourcev1.AllocationResult
	// promised is the allocations that pods on their way to a node rely on, stored yet or not.
	promised map[object.Key]*promise
	// offers is the slices with the taints of DeviceTaintRules added, or nil if that is out of date.
	offers    []*resourcev1.ResourceSlice
	selectors *dracel.Cache
	waiters   set[*class]
}

type promise struct {
	allocation *resourcev1.AllocationResult
	pods       int
}

// openLedger reads all claims, and keeps up with them and with the offers from then on.
func (s *scheduler) openLedger() error {
	l := &s.ledger
	if l.counted != nil {
		return nil
	}
	claims := client.ResourceClaims(s.Client)
	follow(s, claims, func(before, after *resourcev1.ResourceClaim) {
		if after == nil {
			after = before
		}
		s.claimChanged(after)
	})
	follow(s, client.ResourceSlices(s.Client), func(_, _ *resourcev1.ResourceSlice) { s.offersChanged() })
	follow(s, client.DeviceTaintRules(s.Client), func(_, _ *resourcev1.DeviceTaintRule) { s.offersChanged() })
	all, err := claims.List(s.ctx, object.Query{})
	if err != nil {
		return err
	}
	l.taken = structured.AllocatedState{
		AllocatedDevices: sets.New[structured.DeviceID](), AllocatedSharedDeviceIDs: sets.New[structured.SharedDeviceID](),
		AggregatedCapacity: structured.NewConsumedCapacityCollection(),
	}
	l.holders, l.shares = map[structured.DeviceID]int{}, map[structured.SharedDeviceID]int{}
	l.counted, l.promised = map[object.Key]*resourcev1.AllocationResult{}, map[object.Key]*promise{}
	l.selectors = dracel.NewCache(64, dracel.Features{EnableConsumableCapacity: true})
	for _, claim := range all {
		s.recount(object.KeyOf(claim))
	}
	return nil
}

func (s *scheduler) claimChanged(claim *resourcev1.ResourceClaim) {
	key := object.KeyOf(claim)
	s.recount(key)
	for c := range s.ledger.waiters {
		if slices.Contains(c.claimKeys, key) {
			s.wake(c)
		}
	}
}

func (s *scheduler) offersChanged() {
	s.ledger.offers = nil
	s.devicesFreed()
}

func (s *scheduler) devicesFreed() {
	for c := range s.ledger.waiters {
		s.wake(c)
	}
}

// recount reads a claim again, and brings what it has taken up to date. It returns nil if the claim is gone.
func (s *scheduler) recount(key object.Key) *resourcev1.ResourceClaim {
	l := &s.ledger
	claim, err := client.ResourceClaims(s.Client).Find(s.ctx, key)
	if err != nil {
		s.logFailure(err, "read a resource claim", "claim", key)
		return nil
	}
	var current *resourcev1.AllocationResult
	if claim != nil && claim.Status.Allocation != nil {
		current = claim.Status.Allocation
	} else if p := l.promised[key]; p != nil {
		current = p.allocation
	}
	old := l.counted[key]
	if old == current {
		return claim
	}
	l.count(old, -1)
	l.count(current, 1)
	if l.counted[key] = current; current == nil {
		delete(l.counted, key)
	}
	if old != nil && (current == nil || !sameDevices(old, current)) {
		s.devicesFreed()
	}
	return claim
}

func sameDevices(a, b *resourcev1.AllocationResult) bool {
	return slices.EqualFunc(a.Devices.Results, b.Devices.Results, func(x, y resourcev1.DeviceRequestAllocationResult) bool {
		return x.Driver == y.Driver && x.Pool == y.Pool && x.Device == y.Device && equality.Semantic.DeepEqual(x.ShareID, y.ShareID)
	})
}

func (l *ledger) count(allocation *resourcev1.AllocationResult, sign int) {
	if allocation == nil {
		return
	}
	for _, result := range allocation.Devices.Results {
		id := structured.MakeDeviceID(result.Driver, result.Pool, result.Device)
		switch {
		case result.AdminAccess != nil && *result.AdminAccess: // which takes the device from nobody
		case result.ShareID == nil:
			hold(l.holders, l.taken.AllocatedDevices, id, sign)
		default:
			hold(l.shares, l.taken.AllocatedSharedDeviceIDs, structured.MakeSharedDeviceID(id, result.ShareID), sign)
			if consumed := structured.NewDeviceConsumedCapacity(id, result.ConsumedCapacity); sign > 0 {
				l.taken.AggregatedCapacity.Insert(consumed)
			} else {
				l.taken.AggregatedCapacity.Remove(consumed)
			}
		}
	}
}

// hold keeps id in taken for as long as it has a holder.
func hold[ID comparable](holders map[ID]int, taken sets.Set[ID], id ID, sign int) {
	if addTo(holders, id, sign); holders[id] > 0 {
		taken.Insert(id)
	} else {
		taken.Delete(id)
	}
}

// promise counts an allocation as a claim's until fulfil has been called as often.
func (s *scheduler) promise(key object.Key, allocation *resourcev1.AllocationResult) {
	if s.ledger.promised[key] == nil {
		s.ledger.promised[key] = &promise{allocation: allocation}
	}
	s.ledger.promised[key].pods++
	s.recount(key)
}

func (s *scheduler) fulfil(key object.Key) {
	p := s.ledger.promised[key]
	if p.pods--; p.pods == 0 {
		delete(s.ledger.promised, key)
		s.recount(key)
	}
}

// currentOffers returns copies of the slices, since the allocator's arithmetic writes to quantities.
func (s *scheduler) currentOffers() ([]*resourcev1.ResourceSlice, error) {
	if s.ledger.offers != nil {
		return s.ledger.offers, nil
	}
	rules, err := client.DeviceTaintRules(s.Client).List(s.ctx, object.Query{})
	if err != nil {
		return nil, err
	}
	offers, err := client.ResourceSlices(s.Client).List(s.ctx, object.Query{})
	if err != nil {
		return nil, err
	}
	for i := range offers {
		offers[i] = object.Copy(offers[i])
		for _, rule := range rules {
			applyTaintRule(rule, &offers[i].Spec)
		}
	}
	s.ledger.offers = offers
	return offers, nil
}

func applyTaintRule(rule *resourcev1.DeviceTaintRule, offer *resourcev1.ResourceSliceSpec) {
	covers := func(wanted *string, name string) bool { return wanted == nil || *wanted == name }
	selector := rule.Spec.DeviceSelector
	if selector == nil || !covers(selector.Driver, offer.Driver) || !covers(selector.Pool, offer.Pool.Name) {
		return
	}
	for i := range offer.Devices {
		if device := &offer.Devices[i]; covers(selector.Device, device.Name) {
			device.Taints = append(device.Taints, rule.Spec.Taint)
		}
	}
}
