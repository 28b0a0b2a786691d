// Package nodehealth notices nodes that fall silent, and turns nodes' conditions into taints.
//
// Silence is measured on this machine's clock from the last heartbeat that it saw, so a node's clock
// does not matter and a restart begins every grace period anew. A healthy node causes no write.
// Taints that evict are added slowly, and not at all when the fault is likelier ours than the nodes'.
package nodehealth

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
)

const (
	// Grace is how long a node may be silent before its conditions become unknown.
	Grace = 50 * time.Second
	// FirstGrace is the same for a node that has never reported.
	FirstGrace = time.Minute
)

type monitor struct {
	controller.Env
	nodes client.Typed[*corev1.Node]
	loop  *controller.Loop[string]
	zones zones

	mu    sync.Mutex
	heard map[string]time.Time
}

// Run runs the controller until ctx ends.
func Run(ctx context.Context, env controller.Env) error {
	m := &monitor{Env: env, nodes: client.Nodes(env.Client), heard: map[string]time.Time{}}
	m.loop = controller.NewLoop("Node", env.Log, m.sync)
	return m.loop.Run(ctx,
		controller.On(m.nodes, m.nodeChanged),
		controller.OnQuery(client.Leases(env.Client), object.Query{Namespace: corev1.NamespaceNodeLease}, m.leaseChanged))
}

func (m *monitor) nodeChanged(before, after *corev1.Node) {
	name := controller.Latest(before, after).Name
	m.mu.Lock()
	if after == nil {
		delete(m.heard, name)
	} else if before == nil || reported(before, after) {
		m.heard[name] = time.Now()
	}
	m.mu.Unlock()
	for _, unready := range m.zones.update(before, after) {
		m.loop.Wake(unready)
	}
	m.loop.Wake(name)
}

// reported tells a node's own word from the edits of others.
func reported(before, after *corev1.Node) bool {
	was, is := readyCondition(before), readyCondition(after)
	return is.Status != corev1.ConditionUnknown && (was.Status != is.Status || !was.LastHeartbeatTime.Equal(&is.LastHeartbeatTime))
}

// leaseChanged wakes nothing: the node's timer finds that it has been heard from since it was set.
func (m *monitor) leaseChanged(before, after *coordinationv1.Lease) {
	if after == nil || before != nil && before.Spec.RenewTime.Equal(after.Spec.RenewTime) {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, known := m.heard[after.Name]; known {
		m.heard[after.Name] = time.Now()
	}
}

// lapsesAt is zero until the watch has caught up with the node.
func (m *monitor) lapsesAt(node *corev1.Node) time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	heard, known := m.heard[node.Name]
	switch status := readyCondition(node).Status; {
	case !known || status == corev1.ConditionUnknown || status != m.zones.readiness(node.Name):
		return time.Time{}
	case status == "":
		return heard.Add(FirstGrace)
	}
	return heard.Add(Grace)
}

func (m *monitor) sync(ctx context.Context, name string) (controller.Next, error) {
	node, err := m.nodes.Find(ctx, object.Key{Name: name})
	if node == nil {
		return controller.Next{}, err
	}
	now := time.Now()
	lapsesAt := m.lapsesAt(node)
	if !lapsesAt.IsZero() && !lapsesAt.After(now) {
		err := controller.UpdateStatus(ctx, m.nodes, node, func(node *corev1.Node) { markUnknown(node, now) })
		if err == nil && readyCondition(node).Status == corev1.ConditionTrue {
			m.Events.Normal(node, "NodeNotReady", "Node %s status is now: NodeNotReady", name)
		}
		return controller.Next{}, err // the write wakes it again
	}

	var evict bool
	var turnAt time.Time
	if down(node) {
		evict, turnAt = m.zones.mayEvict(node, now)
	}
	if taints := decideTaints(node, evict, now); !slices.EqualFunc(taints, node.Spec.Taints, sameTaint) {
		err = controller.Update(ctx, m.nodes, node, func(node *corev1.Node) { node.Spec.Taints = taints })
	}
	if down(node) {
		err = cmp.Or(err, m.markPodsNotReady(ctx, name))
	}
	return controller.Next{At: controller.Earliest(lapsesAt, turnAt)}, err
}

// markPodsNotReady takes a node's pods out of their Services, which the node may be unable to do.
func (m *monitor) markPodsNotReady(ctx context.Context, node string) error {
	ready, err := client.Pods(m.Client).List(ctx, object.Query{Node: node, Filter: func(o object.Object) bool { return pods.Ready(o.(*corev1.Pod)) }})
	if err != nil {
		return err
	}
	return controller.Each(ready, func(pod *corev1.Pod) error {
		err := controller.UpdateStatus(ctx, client.Pods(m.Client), pod, func(pod *corev1.Pod) {
			pods.SetCondition(&pod.Status, corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionFalse, ObservedGeneration: pod.Generation})
		})
		if err == nil {
			m.Events.Warning(pod, "NodeNotReady", "Node is not ready")
		}
		return err
	})
}
