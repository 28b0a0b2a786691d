package network

import (
	"context"
	"log/slog"
	"net/netip"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/network/cidr"
	"github.com/proa-project/proa/internal/object"
)

// podRanges knows which part of the cluster's pod ranges each node has.
type podRanges struct {
	cluster Ranges
	log     *slog.Logger

	mu sync.Mutex
	// held includes ranges that have been chosen for a node but not yet written to it.
	held    map[string][]netip.Prefix
	waiting map[string]bool // nodes for which none was free
}

// assignPodRanges gives each node that lacks them a range of each family, until ctx ends.
func assignPodRanges(ctx context.Context, c client.Client, cluster Ranges, log *slog.Logger) error {
	r := &podRanges{cluster: cluster, log: log, held: map[string][]netip.Prefix{}, waiting: map[string]bool{}}
	nodes := client.Nodes(c)
	loop := controller.NewLoop("pod range", log, func(ctx context.Context, name string) (controller.Next, error) {
		chosen := r.choose(name)
		if len(chosen) == 0 {
			return controller.Next{}, nil
		}
		_, err := nodes.Modify(ctx, object.Key{Name: name}, func(node *corev1.Node) bool {
			if len(node.Spec.PodCIDRs) > 0 {
				return false
			}
			for _, p := range chosen {
				node.Spec.PodCIDRs = append(node.Spec.PodCIDRs, p.String())
			}
			node.Spec.PodCIDR = node.Spec.PodCIDRs[0]
			return true
		})
		return controller.Next{}, client.IgnoreNotFound(err)
	})
	return loop.Run(ctx, controller.On(nodes, func(before, after *corev1.Node) {
		if before == nil || after == nil || before.UID != after.UID || !slices.Equal(before.Spec.PodCIDRs, after.Spec.PodCIDRs) {
			r.note(controller.Latest(before, after).Name, after, loop.Wake)
		}
	}))
}

// note records what a node, which is nil if it has gone, holds. It wakes those that need a choice.
func (r *podRanges) note(name string, node *corev1.Node, wake func(string)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.waiting, name)
	if node == nil {
		delete(r.held, name)
		for other := range r.waiting {
			wake(other)
		}
		return
	}
	r.held[name] = r.cluster.partsOf(node)
	if len(node.Spec.PodCIDRs) == 0 {
		wake(name)
	}
}

// choose returns the node's ranges, the same each time, or none if it has gone or none is free.
func (r *podRanges) choose(name string) []netip.Prefix {
	r.mu.Lock()
	defer r.mu.Unlock()
	if held, exists := r.held[name]; !exists || len(held) > 0 {
		return held
	}
	var taken, chosen []netip.Prefix
	for _, held := range r.held {
		taken = append(taken, held...)
	}
	for _, pods := range r.cluster.Pods {
		free := firstFree(pods, nodeBits(pods), taken)
		if !free.IsValid() {
			if len(r.waiting) == 0 {
				r.log.Warn("the pod range is used up, so further nodes cannot run pods; delete a node, or start a cluster with a larger --pod-range", "range", pods, "node", name)
			}
			r.waiting[name] = true
			return nil
		}
		chosen = append(chosen, free)
	}
	r.held[name] = chosen
	delete(r.waiting, name)
	return chosen
}

// nodeBits is the length of a node's prefix: the usual one, where the cluster's range has room for it.
func nodeBits(pods netip.Prefix) int {
	if pods.Addr().Is4() {
		return max(pods.Bits(), 24)
	}
	if pods.Bits() < 64 {
		return 64
	}
	return max(pods.Bits(), min(pods.Bits()+8, 120))
}

// firstFree returns the lowest prefix of a length within p that overlaps none that is taken.
func firstFree(p netip.Prefix, bits int, taken []netip.Prefix) netip.Prefix {
	for _, free := range cidr.Subtract(p, taken) {
		if free.Bits() <= bits {
			return netip.PrefixFrom(free.Addr(), bits)
		}
	}
	return netip.Prefix{}
}
