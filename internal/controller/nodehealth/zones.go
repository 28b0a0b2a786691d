package nodehealth

import (
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	// Pace is the least time between the evictions of two nodes of a zone.
	Pace = 10 * time.Second
	// A zone that has lost most of its nodes is evicted at slowPace if it is large, and otherwise not.
	slowPace        = 100 * time.Second
	largeZone       = 50
	troubledShare   = 0.55
	troubledAtLeast = 3

	uncountedLabel = "node.kubernetes.io/exclude-disruption"
)

// zones paces evictions by the health of each zone. The zero value is empty.
type zones struct {
	mu     sync.Mutex
	byName map[zoneName]*zone
	all    tally
	ready  map[string]corev1.ConditionStatus
}

type zoneName struct{ region, zone string }

type zone struct {
	tally
	members   int
	lastAt    time.Time
	lastNamed string
}

// tally leaves out the nodes that have asked not to be counted.
type tally struct{ nodes, unready int }

func zoneOf(node *corev1.Node) zoneName {
	return zoneName{node.Labels[corev1.LabelTopologyRegion], node.Labels[corev1.LabelTopologyZone]}
}

// pace is zero if no node may be evicted.
func (t tally) pace() time.Duration {
	switch {
	case t.lost() || t.unready < troubledAtLeast || float64(t.unready) < troubledShare*float64(t.nodes):
		return Pace
	case t.nodes > largeZone:
		return slowPace
	}
	return 0
}

func (t tally) lost() bool { return t.unready > 0 && t.unready == t.nodes }

func (t *tally) count(node *corev1.Node, sign int) {
	if _, uncounted := node.Labels[uncountedLabel]; uncounted {
		return
	}
	if t.nodes += sign; readyCondition(node).Status != corev1.ConditionTrue {
		t.unready += sign
	}
}

// update follows a change to a node. It returns the nodes that are not ready, if their prospects changed.
func (z *zones) update(before, after *corev1.Node) (wake []string) {
	z.mu.Lock()
	defer z.mu.Unlock()
	if z.byName == nil {
		z.byName, z.ready = map[zoneName]*zone{}, map[string]corev1.ConditionStatus{}
	}
	wasLost, paces := z.all.lost(), map[zoneName]time.Duration{}
	count := func(node *corev1.Node, sign int) {
		name := zoneOf(node)
		if z.byName[name] == nil {
			z.byName[name] = &zone{}
		}
		in := z.byName[name]
		if _, noted := paces[name]; !noted {
			paces[name] = in.pace()
		}
		in.count(node, sign)
		z.all.count(node, sign)
		in.members += sign
	}
	if before != nil {
		count(before, -1)
		delete(z.ready, before.Name)
	}
	if after != nil {
		count(after, 1)
		z.ready[after.Name] = readyCondition(after).Status
	}
	changed := wasLost != z.all.lost()
	for name, was := range paces {
		if changed = changed || z.byName[name].pace() != was; z.byName[name].members == 0 {
			delete(z.byName, name)
		}
	}
	if changed {
		for name, status := range z.ready {
			if status != corev1.ConditionTrue {
				wake = append(wake, name)
			}
		}
	}
	return wake
}

// readiness is the status of a node's Ready condition, as the watch last saw it.
func (z *zones) readiness(node string) corev1.ConditionStatus {
	z.mu.Lock()
	defer z.mu.Unlock()
	return z.ready[node]
}

// mayEvict reports whether a node that is down is to lose its pods, and if not, when to ask again.
func (z *zones) mayEvict(node *corev1.Node, now time.Time) (bool, time.Time) {
	z.mu.Lock()
	defer z.mu.Unlock()
	in := z.byName[zoneOf(node)]
	switch {
	case z.all.lost():
		return false, time.Time{} // the pods have nowhere to go, and it may be we who are cut off
	case evicting(node):
		return true, time.Time{}
	case in == nil || in.pace() == 0 || z.ready[node.Name] != readyCondition(node).Status:
		return false, time.Time{}
	}
	if at := in.lastAt.Add(in.pace()); at.After(now) && in.lastNamed != node.Name {
		return false, at
	}
	in.lastAt, in.lastNamed = now, node.Name
	return true, time.Time{}
}
