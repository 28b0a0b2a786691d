package network

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/proa-project/proa/internal/network/catalog"
	"github.com/proa-project/proa/internal/network/nft"
	"github.com/proa-project/proa/internal/network/proxy"
	"github.com/proa-project/proa/internal/object"
)

const (
	recordVersion = 1
	// sweepDelay gives the kernel time to remove a detached pod's link along with its namespace, which
	// it does for many at once.
	sweepDelay = 500 * time.Millisecond
)

// attachment is the record of a pod's place in the network. It is not synced, as what it describes
// does not outlive the kernel either.
type attachment struct {
	Version   int               `json:"version"`
	SandboxID string            `json:"sandboxID"`
	Netns     string            `json:"netns"`
	Pod       object.Key        `json:"pod"`
	UID       types.UID         `json:"uid"`
	Labels    map[string]string `json:"labels,omitempty"`
	Addrs     []netip.Addr      `json:"addrs"`
	HostPorts []hostPort        `json:"hostPorts,omitempty"`
	ByPlugins bool              `json:"byPlugins,omitempty"`
	Since     time.Time         `json:"since"`
}

type hostPort struct {
	HostIP   string          `json:"hostIP,omitempty"`
	Protocol corev1.Protocol `json:"protocol"`
	Host     uint16          `json:"host"`
	Pod      uint16          `json:"pod"`
}

// Attach connects the network namespace pinned at netnsPath, and returns the pod's addresses, the
// primary first. It waits until the network runs and the node has its pod ranges. Called again for
// the same sandbox, it returns the same addresses. Calls for one sandbox must not overlap.
func (n *Network) Attach(ctx context.Context, sandboxID, netnsPath string, pod *runtimeapi.PodSandboxConfig) ([]netip.Addr, error) {
	if err := await(ctx, n.ready, "the node's network to start"); err != nil {
		return nil, err
	}
	if known := n.attachment(sandboxID); known != nil {
		return slices.Clone(known.Addrs), nil
	}
	a := n.newAttachment(sandboxID, netnsPath, pod)
	for _, p := range pod.GetPortMappings() {
		if p.HostPort > 0 {
			a.HostPorts = append(a.HostPorts, hostPort{p.HostIp, corev1.Protocol(p.Protocol.String()), uint16(p.HostPort), uint16(p.ContainerPort)})
		}
	}
	if err := n.attach(ctx, a, pod.GetAnnotations()); err != nil {
		return nil, errors.Join(err, n.detach(context.WithoutCancel(ctx), a))
	}
	return slices.Clone(a.Addrs), nil
}

// Police has NetworkPolicies hold for a pod that its container runtime has connected. Detach undoes it.
func (n *Network) Police(ctx context.Context, sandboxID string, pod *runtimeapi.PodSandboxConfig, addrs []netip.Addr) error {
	if err := await(ctx, n.ready, "the node's network to start"); err != nil {
		return err
	}
	a := n.newAttachment(sandboxID, "", pod)
	n.mu.Lock()
	a.Addrs, n.attached[sandboxID] = addrs, a
	n.mu.Unlock()
	return n.record(ctx, a)
}

func (n *Network) newAttachment(sandboxID, netnsPath string, pod *runtimeapi.PodSandboxConfig) *attachment {
	about := pod.GetMetadata()
	return &attachment{
		Version: recordVersion, SandboxID: sandboxID, Netns: netnsPath, ByPlugins: n.CNI.Enabled, Since: time.Now(),
		Pod: object.Key{Namespace: about.GetNamespace(), Name: about.GetName()}, UID: types.UID(about.GetUid()), Labels: pod.GetLabels(),
	}
}

func (n *Network) attach(ctx context.Context, a *attachment, annotations map[string]string) error {
	if a.ByPlugins {
		if err := n.plugins.add(ctx, a, annotations); err != nil {
			return err
		}
		n.mu.Lock()
		n.attached[a.SandboxID] = a
		n.mu.Unlock()
	} else {
		if err := await(ctx, n.hasPodCIDRs, "the node to be given its pod range (spec.podCIDRs)"); err != nil {
			return err
		}
		podCIDRs, err := n.allocate(a)
		if err != nil {
			return err
		}
		if err := n.connect(a, podCIDRs); err != nil {
			return err
		}
	}
	return n.record(ctx, a)
}

// record saves an attachment, and puts it in force.
func (n *Network) record(ctx context.Context, a *attachment) error {
	if n.policy != nil {
		if err := n.policy.CatchUp(ctx, a.Pod.Namespace); err != nil {
			return err
		}
	}
	record, err := json.Marshal(a)
	if err != nil {
		return err
	}
	if err := os.WriteFile(n.recordPath(a.SandboxID), record, 0o600); err != nil {
		return err
	}
	if n.enforce(a) {
		return n.table.Commit()
	}
	return nil
}

// enforce puts a pod's host ports and policies in the table, and reports whether there may be any.
func (n *Network) enforce(a *attachment) bool {
	policed := n.policy != nil && n.policy.Attach(a.SandboxID, a.Pod, a.UID, a.Labels, a.Addrs)
	if len(a.HostPorts) == 0 || a.ByPlugins {
		return policed
	}
	wish := proxy.Wish{Local: a.Addrs}
	for _, p := range a.HostPorts {
		for _, addr := range a.Addrs {
			on := append(catalog.ParseAddrs(p.HostIP), nft.FamilyOf(addr).Unspecified())[0]
			if on.Is4() == addr.Is4() {
				wish.Claims = append(wish.Claims, proxy.Claim{
					Addr: on, Protocol: nft.ProtocolNumber(p.Protocol), Port: p.Host,
					Endpoints: []netip.AddrPort{netip.AddrPortFrom(addr, p.Pod)}, Masquerade: proxy.Never,
					Rank: proxy.HostPort, Since: a.Since,
				})
			}
		}
	}
	n.router.Set("sandbox "+a.SandboxID, wish)
	return true
}

// Drain returns once Services have stopped choosing a pod that has been deleted, so that it can be
// told to stop without refusing anybody. It returns at once for a pod that is behind no Service.
func (n *Network) Drain(ctx context.Context, pod types.UID) { n.drains.await(ctx, pod) }

// Detach frees what Attach took. It succeeds for a sandbox that it does not know.
func (n *Network) Detach(ctx context.Context, sandboxID string) error {
	if err := await(ctx, n.ready, "the node's network to start"); err != nil {
		return err
	}
	if a := n.attachment(sandboxID); a != nil {
		return n.detach(ctx, a)
	}
	return nil
}

func (n *Network) detach(ctx context.Context, a *attachment) error {
	if a.ByPlugins {
		if err := n.plugins.remove(ctx, a); err != nil {
			return err
		}
	} else {
		for _, addr := range a.Addrs {
			if err := ignoreMissing(n.links.RouteDel(&netlink.Route{Dst: ipNet(alone(addr)), Scope: netlink.SCOPE_NOWHERE})); err != nil {
				return fmt.Errorf("remove the route to %s: %w", addr, err)
			}
		}
		n.discard(podLinkName(a.SandboxID))
	}
	if len(a.HostPorts) > 0 {
		n.router.Set("sandbox "+a.SandboxID, proxy.Wish{})
	}
	if n.policy != nil {
		n.policy.Detach(a.SandboxID)
	}
	n.mu.Lock()
	delete(n.attached, a.SandboxID)
	n.mu.Unlock()
	return ignoreMissing(os.Remove(n.recordPath(a.SandboxID)))
}

func await(ctx context.Context, event <-chan struct{}, what string) error {
	select {
	case <-event:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("wait for %s: %w", what, context.Cause(ctx))
	}
}

func (n *Network) attachment(sandboxID string) *attachment {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.attached[sandboxID]
}

func (n *Network) recordPath(sandboxID string) string {
	return filepath.Join(n.RunDir, podLinkName(sandboxID)+".json")
}

// allocate gives the pod an address from each of the node's ranges, which it returns. It goes round
// each range, so that an address rests for as long as can be before another pod has it.
func (n *Network) allocate(a *attachment) ([]netip.Prefix, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	taken := make(map[netip.Addr]bool, len(n.attached))
	for _, other := range n.attached {
		for _, addr := range other.Addrs {
			taken[addr] = true
		}
	}
	var addrs []netip.Addr
	for _, cidr := range n.podCIDRs {
		addr := n.lastGiven[cidr]
		for range len(taken) + 1 {
			if addr = addr.Next(); !cidr.Contains(addr.Next()) {
				addr = gateway(cidr).Next()
			}
			if !taken[addr] {
				break
			}
		}
		if taken[addr] || !cidr.Contains(addr) {
			return nil, fmt.Errorf("no address is free in the node's pod range %s", cidr)
		}
		n.lastGiven[cidr] = addr
		addrs = append(addrs, addr)
	}
	a.Addrs, n.attached[a.SandboxID] = addrs, a
	delete(n.discarded, podLinkName(a.SandboxID))
	return n.podCIDRs, nil
}

// restore takes over the pods that an earlier run attached, and discards what is left of the others.
func (n *Network) restore() error {
	links, err := complete(n.links.LinkList)
	if err != nil {
		return fmt.Errorf("list links: %w", err)
	}
	unclaimed := map[string]bool{}
	for _, link := range links {
		if isPodLink(link) {
			unclaimed[link.Attrs().Name] = true
		}
	}
	if err := os.MkdirAll(n.RunDir, 0o700); err != nil {
		return err
	}
	files, err := os.ReadDir(n.RunDir)
	if err != nil {
		return err
	}
	for _, file := range files {
		path := filepath.Join(n.RunDir, file.Name())
		if ours, _ := filepath.Match(podLinkPrefix+"*.json", file.Name()); !ours {
			continue
		}
		record, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		a := &attachment{}
		whole := json.Unmarshal(record, a) == nil // if not, its Attach never returned
		if a.Version > recordVersion {
			return fmt.Errorf("%s was written by a newer proa: run that one, or reboot", path)
		}
		if !whole || !a.ByPlugins && !unclaimed[podLinkName(a.SandboxID)] {
			if err := os.Remove(path); err != nil {
				return err
			}
			continue
		}
		delete(unclaimed, podLinkName(a.SandboxID))
		n.attached[a.SandboxID] = a
		n.enforce(a)
	}
	for name := range unclaimed {
		n.discard(name)
	}
	return nil
}

// discard has a link removed in the background.
func (n *Network) discard(name string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.discarded[name] = time.Now().Add(sweepDelay)
	signal(n.sweepWanted)
}

// sweep removes the discarded links that the kernel has not, until ctx ends.
func (n *Network) sweep(ctx context.Context) {
	for await(ctx, n.sweepWanted, "") == nil {
		select {
		case <-ctx.Done():
			return
		case <-time.After(sweepDelay):
		}
		var due []string
		n.mu.Lock()
		for name, at := range n.discarded {
			if time.Now().Before(at) {
				signal(n.sweepWanted)
			} else {
				due = append(due, name)
				delete(n.discarded, name)
			}
		}
		n.mu.Unlock()
		for _, name := range due {
			if err := deleteLink(name); err != nil {
				n.Log.Warn("cannot remove a pod's link", "link", name, "error", err)
			}
		}
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
