package lifecycle

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/proa-project/proa/internal/node/translate"
	"github.com/proa-project/proa/internal/pods"
)

// ledger is the room that pods have been granted.
type ledger struct {
	mu       sync.Mutex
	bookings map[types.UID]*booking
	used     map[corev1.ResourceName]int64
}

type booking struct {
	// amounts has processors in thousandths, and all else in whole units.
	amounts map[corev1.ResourceName]int64
	ports   []corev1.ContainerPort
	// deferred is woken when room is freed.
	deferred *worker
}

func amount(list corev1.ResourceList, name corev1.ResourceName) int64 {
	quantity := list[name]
	if name == corev1.ResourceCPU {
		return quantity.MilliValue()
	}
	return quantity.Value()
}

func newBooking(pod *corev1.Pod) *booking {
	b := &booking{amounts: map[corev1.ResourceName]int64{corev1.ResourcePods: 1}, ports: translate.HostPorts(pod)}
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	for name := range requests {
		b.amounts[name] = amount(requests, name)
	}
	return b
}

// names has a fixed order, so that a pod that lacks several resources is always told of the same one.
func (b *booking) names() []corev1.ResourceName {
	rank := func(name corev1.ResourceName) int {
		return slices.Index([]corev1.ResourceName{corev1.ResourcePods, corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage, name}, name)
	}
	return slices.SortedFunc(maps.Keys(b.amounts), func(x, y corev1.ResourceName) int { return cmp.Or(rank(x)-rank(y), cmp.Compare(x, y)) })
}

// book grants a pod its room, or says why not. With no node to judge by, it always does.
func (l *ledger) book(w *worker, pod *corev1.Pod, node *corev1.Node) *verdict {
	b := newBooking(pod)
	l.mu.Lock()
	defer l.mu.Unlock()
	if node != nil {
		if name, why := l.lacking(b, &booking{}, node); name != "" {
			return &verdict{reason: "OutOf" + string(name), message: why}
		}
		for _, port := range b.ports {
			for _, other := range l.bookings {
				if slices.ContainsFunc(other.ports, func(taken corev1.ContainerPort) bool { return clash(port, taken) }) {
					return &verdict{reason: "NodePorts", message: "Predicate NodePorts failed: node(s) didn't have free ports for the requested pod ports"}
				}
			}
		}
	}
	l.replace(w.uid, b)
	return nil
}

func clash(a, b corev1.ContainerPort) bool {
	everywhere := func(ip string) bool {
		parsed, err := netip.ParseAddr(ip)
		return err != nil || parsed == netip.IPv4Unspecified()
	}
	return a.HostPort == b.HostPort && a.Protocol == b.Protocol && (a.HostIP == b.HostIP || everywhere(a.HostIP) || everywhere(b.HostIP))
}

// lacking names a resource of which there is too little for b to take the place of held.
func (l *ledger) lacking(b, held *booking, node *corev1.Node) (corev1.ResourceName, string) {
	for _, name := range b.names() {
		wanted := b.amounts[name]
		if _, offered := node.Status.Allocatable[name]; wanted <= held.amounts[name] || !offered && pods.Extended(name) {
			continue // a scheduler may hand out resources that no node lists
		}
		if used, capacity := l.used[name]-held.amounts[name], amount(node.Status.Allocatable, name); wanted > capacity-used {
			return name, fmt.Sprintf("Node didn't have enough resource: %s, requested: %d, used: %d, capacity: %d", name, wanted, used, capacity)
		}
	}
	return "", ""
}

// resize changes a pod's room, or says why not yet or never.
func (l *ledger) resize(w *worker, pod *corev1.Pod, node *corev1.Node) *verdict {
	b := newBooking(pod)
	l.mu.Lock()
	defer l.mu.Unlock()
	held := l.bookings[w.uid]
	if held == nil {
		return &verdict{true, corev1.PodReasonInfeasible, "the pod is ending"}
	}
	lacked, why := l.lacking(b, held, node)
	if lacked == "" {
		l.replace(w.uid, b)
		return nil
	}
	for _, name := range b.names() {
		if capacity := amount(node.Status.Allocatable, name); b.amounts[name] > max(capacity, held.amounts[name]) {
			return &verdict{true, corev1.PodReasonInfeasible, fmt.Sprintf("Node didn't have enough capacity: %s, requested: %d, capacity: %d", name, b.amounts[name], capacity)}
		}
	}
	held.deferred = w
	return &verdict{true, corev1.PodReasonDeferred, why}
}

func (l *ledger) release(uid types.UID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.replace(uid, nil)
}

func (l *ledger) replace(uid types.UID, b *booking) {
	if l.bookings == nil {
		l.bookings, l.used = map[types.UID]*booking{}, map[corev1.ResourceName]int64{}
	}
	if old := l.bookings[uid]; old != nil {
		for name, held := range old.amounts {
			l.used[name] -= held
		}
		delete(l.bookings, uid)
		for _, other := range l.bookings {
			if other.deferred != nil {
				other.deferred.wake()
			}
		}
	}
	if b != nil {
		for name, wanted := range b.amounts {
			l.used[name] += wanted
		}
		l.bookings[uid] = b
	}
}
