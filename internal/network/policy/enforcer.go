//go:build linux

// Package policy enforces NetworkPolicies for the pods of one node.
//
// A pod's rules are in the table once CatchUp and Attach have returned, whether or not the API shows its addresses
// yet. A node may always reach its own pods, and a pod itself. Connections that were allowed stay
// open. Until a policy exists there is no rule for packets to pass, and no pod is watched.
package policy

import (
	"context"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/network/catalog"
	"github.com/proa-project/proa/internal/network/nft"
	"github.com/proa-project/proa/internal/object"
)

// Config describes the node.
type Config struct {
	Client client.Client
	Log    *slog.Logger
	Node   string
	// Pods has a range for each family that is served.
	Pods []netip.Prefix
	// PodLinks starts the names of the links to pods, if each has its own.
	PodLinks string
	// DNS and DNSListener, if set, are where pods ask the built-in name server, and where it listens.
	DNS         netip.Addr
	DNSListener netip.AddrPort
}

// member is a pod as policies see it.
type member struct {
	namespace string
	labels    labels.Set
	addrs     []netip.Addr
	ports     []corev1.ContainerPort // the named ones
}

// sandbox is a pod that is attached to this node.
type sandbox struct {
	uid types.UID
	member
}

// Enforcer is safe for concurrent use.
type Enforcer struct {
	Config
	table *nft.Table

	mu         sync.Mutex
	changed    chan struct{} // closed and replaced by each rebuild
	following  bool          // pods and namespaces are known
	policies   map[object.Key]*policy
	groups     map[string]*group // those that the policies name
	namespaces map[string]labels.Set
	pods       map[types.UID]member
	sandboxes  map[string]sandbox
	// guarded is the sandbox that holds each local address: the last to be given it.
	guarded map[netip.Addr]string
}

// New returns an enforcer that knows of no policy.
func New(table *nft.Table, config Config) *Enforcer {
	return &Enforcer{
		Config: config, table: table, changed: make(chan struct{}), policies: map[object.Key]*policy{}, namespaces: map[string]labels.Set{},
		pods: map[types.UID]member{}, sandboxes: map[string]sandbox{}, guarded: map[netip.Addr]string{},
	}
}

// Follow puts the rules for the existing policies in the table and returns. It keeps them current until ctx ends.
func (e *Enforcer) Follow(ctx context.Context) error {
	var loaded bool
	followPods := sync.OnceValue(func() error { return e.followPods(ctx) })
	err := client.NetworkPolicies(e.Client).Watch(ctx, object.Query{}, func(before, after *networkingv1.NetworkPolicy) {
		e.mu.Lock()
		if after == nil {
			delete(e.policies, object.KeyOf(before))
		} else {
			e.policies[object.KeyOf(after)] = compile(after)
		}
		e.rebuild()
		late := loaded
		e.mu.Unlock()
		if late {
			if err := followPods(); err != nil && ctx.Err() == nil {
				e.Log.Error("NetworkPolicies are not enforced", "error", err)
			}
		}
	})
	e.mu.Lock()
	loaded = true
	some := len(e.policies) > 0
	e.mu.Unlock()
	if err == nil && some {
		return followPods()
	}
	return err
}

func (e *Enforcer) followPods(ctx context.Context) error {
	if err := client.Namespaces(e.Client).Watch(ctx, object.Query{}, e.namespaceChanged); err != nil {
		return err
	}
	if err := client.Pods(e.Client).Watch(ctx, object.Query{}, e.podChanged); err != nil {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.following = true
	e.rebuild()
	return nil
}

func (e *Enforcer) namespaceChanged(before, after *corev1.Namespace) {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case after == nil:
		delete(e.namespaces, before.Name)
	case before == nil || !maps.Equal(before.Labels, after.Labels):
		e.namespaces[after.Name] = after.Labels
		e.rebuild()
	}
}

func (e *Enforcer) podChanged(before, after *corev1.Pod) {
	e.mu.Lock()
	defer e.mu.Unlock()
	changes := map[string]nft.Fragment{}
	if before != nil && (after == nil || before.UID != after.UID) {
		delete(e.pods, before.UID)
		changes[podOwner(before.UID)] = nft.Fragment{}
	}
	if after != nil {
		m := memberOf(after)
		old, known := e.pods[after.UID]
		if known && maps.Equal(old.labels, m.labels) && slices.Equal(old.addrs, m.addrs) {
			return
		}
		e.pods[after.UID] = m
		changes[podOwner(after.UID)] = e.memberships(m)
		if after.Spec.NodeName == e.Node {
			for id, s := range e.sandboxes {
				if s.uid == after.UID {
					s.labels, s.ports = m.labels, m.ports
					e.sandboxes[id] = s
					changes[sandboxOwner(id)] = e.isolation(id)
				}
			}
		}
	}
	e.put(changes)
}

func memberOf(pod *corev1.Pod) member {
	m := member{namespace: pod.Namespace, labels: pod.Labels}
	// The address of a pod that has ended may be another's by now.
	if !pod.Spec.HostNetwork && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
		for _, ip := range pod.Status.PodIPs {
			m.addrs = append(m.addrs, catalog.ParseAddrs(ip.IP)...)
		}
	}
	for _, containers := range [][]corev1.Container{pod.Spec.Containers, pod.Spec.InitContainers} {
		for i := range containers {
			for _, port := range containers[i].Ports {
				if port.Name != "" {
					m.ports = append(m.ports, port)
				}
			}
		}
	}
	return m
}

// Attach guards a sandbox on this node, and reports whether there is any policy to commit. The labels
// stand in until the pod has been seen.
func (e *Enforcer) Attach(id string, pod object.Key, uid types.UID, podLabels map[string]string, addrs []netip.Addr) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	s := sandbox{uid, member{namespace: pod.Namespace, labels: podLabels, addrs: addrs}}
	if m, ok := e.pods[uid]; ok {
		s.labels, s.ports = m.labels, m.ports
	}
	e.sandboxes[id] = s
	affected := []string{id}
	for _, addr := range addrs {
		if other, ok := e.guarded[addr]; ok {
			affected = append(affected, other)
		}
		e.guarded[addr] = id
	}
	changes := map[string]nft.Fragment{}
	for _, id := range affected {
		changes[sandboxOwner(id)] = e.isolation(id)
	}
	e.put(changes)
	return len(e.policies) > 0
}

// Detach forgets a sandbox.
func (e *Enforcer) Detach(id string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, addr := range e.sandboxes[id].addrs {
		if e.guarded[addr] == id {
			delete(e.guarded, addr)
		}
	}
	delete(e.sandboxes, id)
	e.put(map[string]nft.Fragment{sandboxOwner(id): {}})
}

func podOwner(uid types.UID) string { return "policy pod " + string(uid) }
func sandboxOwner(id string) string { return "policy sandbox " + id }

func (e *Enforcer) put(changes map[string]nft.Fragment) {
	if e.following && len(e.policies) > 0 {
		e.table.Put(changes)
	}
}

// rebuild works everything out again. The table sends the kernel only what differs.
func (e *Enforcer) rebuild() {
	close(e.changed)
	e.changed = make(chan struct{})
	if !e.following {
		return
	}
	e.groups = map[string]*group{}
	for _, p := range e.policies {
		for _, g := range p.groups {
			e.groups[g.name] = g
		}
	}
	changes := map[string]nft.Fragment{"policy": e.base()}
	for uid, m := range e.pods {
		changes[podOwner(uid)] = e.memberships(m)
	}
	for id := range e.sandboxes {
		changes[sandboxOwner(id)] = e.isolation(id)
	}
	e.table.Put(changes)
}
