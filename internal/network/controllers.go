package network

import (
	"context"
	"log/slog"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/network/catalog"
	"github.com/proa-project/proa/internal/network/cidr"
)

// RunControllers runs what a cluster's network needs once rather than on each node, until ctx ends:
// it gives nodes their pod ranges, keeps the Service kube-dns, and is the built-in load balancer.
func RunControllers(ctx context.Context, c client.Client, settings Settings, log *slog.Logger) error {
	loops := []func(context.Context) error{
		func(ctx context.Context) error { return assignPodRanges(ctx, c, settings.Ranges, log) },
	}
	if !settings.NoDNS {
		loops = append(loops, func(ctx context.Context) error { return publishDNS(ctx, c, settings.Ranges.DNS(), log) })
	}
	if !settings.NoLoadBalancer && !settings.NoProxy {
		loops = append(loops, func(ctx context.Context) error { return balance(ctx, c, log) })
	}
	return controller.Together(ctx, loops...)
}

// addressOf returns a node's first address of a type in a family, if it has one that others can reach.
func addressOf(node *corev1.Node, kind corev1.NodeAddressType, ipv4 bool) netip.Addr {
	for _, a := range node.Status.Addresses {
		for _, addr := range catalog.ParseAddrs(a.Address) {
			if a.Type == kind && addr.Is4() == ipv4 && addr.IsGlobalUnicast() {
				return addr
			}
		}
	}
	return netip.Addr{}
}

// IsAt reports whether an address is a node's own, or in its part of the pod ranges.
func (r Ranges) IsAt(addr netip.Addr, node *corev1.Node) bool {
	if cidr.Contains(r.Pods, addr) {
		return cidr.Contains(r.partsOf(node), addr)
	}
	return addr == addressOf(node, corev1.NodeInternalIP, addr.Is4())
}

// partsOf returns those of a node's pod ranges that lie within the cluster's, in the cluster's order.
// No node can draw other traffic to itself by claiming a range.
func (r Ranges) partsOf(node *corev1.Node) []netip.Prefix {
	var parts []netip.Prefix
	for _, pods := range r.Pods {
		for _, text := range node.Spec.PodCIDRs {
			if p, err := netip.ParsePrefix(text); err == nil && pods.Contains(p.Addr()) && p.Bits() >= pods.Bits() {
				parts = append(parts, p.Masked())
			}
		}
	}
	return parts
}

// usable reports whether a node should be sent traffic.
func usable(node *corev1.Node) bool {
	return node != nil && node.DeletionTimestamp == nil && slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// onUsableNodes calls changed when the usable nodes do, or their addresses or labels.
func onUsableNodes(c client.Client, changed func()) controller.Rule {
	return controller.On(client.Nodes(c), func(before, after *corev1.Node) {
		if usable(before) != usable(after) || usable(after) &&
			(!slices.Equal(before.Status.Addresses, after.Status.Addresses) || balances(before) != balances(after)) {
			changed()
		}
	})
}
