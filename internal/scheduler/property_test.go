package scheduler

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
)

var seeds = flag.Int("seeds", 20, "how many random clusters the property test tries")

const widget corev1.ResourceName = "example.com/widget"

func TestNoPodBreaksAConstraintOrWaitsWhileANodeFits(t *testing.T) {
	var bound, evicted, waiting int
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			inWorld(t, func(w *world) {
				g := &game{world: w, Rand: rand.New(rand.NewPCG(uint64(seed), 0))}
				g.play()
				bound, evicted, waiting = bound+g.bindings, evicted+g.evictions, waiting+g.refusals
			}, func(c *Config) { c.Pack = seed%4 == 3 })
		})
	}
	t.Logf("checked %d bindings, %d evictions and %d refusals", bound, evicted, waiting)
	if bound == 0 {
		t.Error("no pod was placed, so nothing was checked")
	}
}

// game changes a cluster at random, and checks what the scheduler makes of each change.
type game struct {
	*world
	*rand.Rand
	serial                        int
	bindings, evictions, refusals int

	mu          sync.Mutex
	bound, gone []*corev1.Pod // since the last check
}

func pick[T any](g *game, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g *game) oneIn(n int) bool { return g.IntN(n) == 0 }

func (g *game) name(prefix string) string {
	g.serial++
	return fmt.Sprint(prefix, g.serial)
}

func (g *game) play() {
	g.namespace("other")
	g.must(client.Pods(g.api).Watch(g.Context(), object.Query{}, func(before, after *corev1.Pod) {
		g.mu.Lock()
		defer g.mu.Unlock()
		switch {
		case before == nil:
		case after != nil && before.Spec.NodeName != after.Spec.NodeName:
			g.bound = append(g.bound, after)
		case after == nil && pods.ConditionTrue(&before.Status, corev1.DisruptionTarget):
			g.gone = append(g.gone, before)
		}
	}))
	for range 3 {
		g.addNode()
	}
	for step := range 80 {
		g.change()
		g.settle()
		if problem := g.check(); problem != "" {
			g.Fatalf("after step %d, %s", step, problem)
		}
	}
	for _, p := range all(g.world, client.Pods) {
		remove(g.world, client.Pods, p)
	}
	g.wantNothingKept()
}

func (g *game) change() {
	nodes, existing := all(g.world, client.Nodes), all(g.world, client.Pods)
	switch roll := g.IntN(20); {
	case roll < 8 && len(existing) < 24 || len(existing) == 0:
		template := g.randomPod()
		for range 1 + g.IntN(4) {
			p := template.DeepCopy()
			p.Name = g.name("p")
			add(g.world, client.Pods, p)
		}
	case roll < 11:
		remove(g.world, client.Pods, pick(g, existing...))
	case roll < 13:
		edit(g.world, client.Pods, pick(g, existing...), func(p *corev1.Pod) { p.Labels["app"] = g.app() })
	case roll < 14:
		editStatus(g.world, client.Pods, pick(g, existing...), func(p *corev1.Pod) { p.Status.Phase = corev1.PodSucceeded })
	case roll < 15:
		ns := &corev1.Namespace{Name: pick(g, "default", "other")}
		edit(g.world, client.Namespaces, ns, func(ns *corev1.Namespace) { ns.Labels["team"] = pick(g, "red", "blue") })
	case roll < 16 && len(nodes) < 7 || len(nodes) < 2:
		g.addNode()
	case roll < 17:
		remove(g.world, client.Nodes, pick(g, nodes...))
	case roll < 18:
		editStatus(g.world, client.Nodes, pick(g, nodes...), func(n *corev1.Node) { n.Status.Allocatable = g.room() })
	default:
		edit(g.world, client.Nodes, pick(g, nodes...), g.dress)
	}
}

func (g *game) app() string { return pick(g, "a", "b", "c") }

func (g *game) room() corev1.ResourceList {
	room := cpus(pick(g, "2", "4", "8"))
	room[corev1.ResourcePods], room[widget] = resource.MustParse(pick(g, "3", "110")), resource.MustParse(pick(g, "0", "2"))
	return room
}

func (g *game) dress(n *corev1.Node) {
	n.Labels = map[string]string{host: n.Name, "disk": pick(g, "fast", "slow")}
	if !g.oneIn(6) {
		n.Labels[zone] = pick(g, "x", "y", "z")
	}
	n.Spec.Unschedulable, n.Spec.Taints = g.oneIn(8), nil
	if g.oneIn(4) {
		n.Spec.Taints = []corev1.Taint{{Key: "reserved", Value: pick(g, "1", "2"), Effect: pick(g, corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule)}}
	}
}

// addNode lifts the taint that admission adds only in a later step, so that each step is one change.
func (g *game) addNode() {
	n := &corev1.Node{Name: g.name("n"), Status: corev1.NodeStatus{Capacity: g.room()}}
	g.dress(n)
	taints := slices.Clone(n.Spec.Taints)
	n = add(g.world, client.Nodes, n)
	g.settle()
	if problem := g.check(); problem != "" {
		g.Fatalf("after a node came, %s", problem)
	}
	edit(g.world, client.Nodes, n, func(n *corev1.Node) { n.Spec.Taints = taints })
}

func (g *game) selector() *metav1.LabelSelector {
	if g.oneIn(3) {
		operator := pick(g, metav1.LabelSelectorOpIn, metav1.LabelSelectorOpNotIn)
		return &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "app", Operator: operator, Values: []string{g.app(), g.app()}}}}
	}
	return selecting("app", g.app())
}

func (g *game) terms(oneIn int) (terms []corev1.PodAffinityTerm) {
	for g.oneIn(oneIn) {
		term := corev1.PodAffinityTerm{TopologyKey: pick(g, host, zone), LabelSelector: g.selector()}
		if g.oneIn(4) {
			term.Namespaces = []string{"other"}
		}
		if g.oneIn(4) {
			term.NamespaceSelector = pick(g, selecting("team", "red"), &metav1.LabelSelector{})
		}
		terms = append(terms, term)
	}
	return terms
}

func (g *game) randomPod() *corev1.Pod {
	p := newPod("", labelled("app", g.app()), cpu(pick(g, "0", "500m", "1", "2")), priority(pick(g, "", "", "medium", "high")))
	spec, main := &p.Spec, &p.Spec.Containers[0]
	p.Namespace, spec.TerminationGracePeriodSeconds = pick(g, "default", "default", "other"), new(int64(0))
	if g.oneIn(8) {
		spec.InitContainers = []corev1.Container{{Name: "init", Image: "app", Resources: corev1.ResourceRequirements{Requests: cpus("3")}}}
	}
	if g.oneIn(8) {
		main.Resources.Limits = corev1.ResourceList{widget: resource.MustParse("1")}
	}
	if g.oneIn(6) {
		main.Ports = []corev1.ContainerPort{{ContainerPort: 80, HostPort: 80, HostIP: pick(g, "", "127.0.0.1", "127.0.0.2")}}
	}
	if g.oneIn(3) {
		spec.Tolerations = []corev1.Toleration{pick(g, corev1.Toleration{Key: "reserved", Value: "1"}, corev1.Toleration{Key: "reserved", Operator: corev1.TolerationOpExists})}
	}
	if g.oneIn(6) {
		spec.NodeSelector = map[string]string{"disk": "fast"}
	}
	affinity := affinityOf(p)
	affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution = g.terms(6)
	affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution = g.terms(4)
	for _, term := range g.terms(5) {
		preferred := &affinity.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution
		*preferred = append(*preferred, corev1.WeightedPodAffinityTerm{Weight: 10, PodAffinityTerm: term})
	}
	if g.oneIn(6) {
		operator := pick(g, corev1.NodeSelectorOpIn, corev1.NodeSelectorOpNotIn)
		term := pick(g,
			corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: zone, Operator: operator, Values: []string{"x", "y"}}}},
			corev1.NodeSelectorTerm{MatchFields: []corev1.NodeSelectorRequirement{{Key: "metadata.name", Operator: operator, Values: []string{pick(g, "n1", "n2")}}}})
		affinity.NodeAffinity = &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}}}
	}
	for _, key := range []string{zone, host} {
		if !g.oneIn(4) {
			continue
		}
		c := corev1.TopologySpreadConstraint{
			TopologyKey: key, MaxSkew: pick[int32](g, 1, 1, 2), LabelSelector: pick(g, g.selector(), selecting("app", p.Labels["app"])),
			WhenUnsatisfiable:  pick(g, corev1.DoNotSchedule, corev1.DoNotSchedule, corev1.ScheduleAnyway),
			NodeAffinityPolicy: pick(g, nil, new(corev1.NodeInclusionPolicyIgnore)), NodeTaintsPolicy: pick(g, nil, new(corev1.NodeInclusionPolicyHonor)),
		}
		if c.WhenUnsatisfiable == corev1.DoNotSchedule && g.oneIn(4) {
			c.MinDomains = new(int32(3))
		}
		spec.TopologySpreadConstraints = append(spec.TopologySpreadConstraints, c)
	}
	return p
}

// check returns what the checker disagrees with, if anything.
func (g *game) check() string {
	g.mu.Lock()
	bound, evicted := g.bound, g.gone
	g.bound, g.gone = nil, nil
	g.mu.Unlock()
	now := checker{nodes: all(g.world, client.Nodes), namespaces: all(g.world, client.Namespaces)}
	var waiting []*corev1.Pod
	for _, p := range all(g.world, client.Pods) {
		switch {
		case pods.Terminal(p):
		case p.Spec.NodeName == "":
			waiting = append(waiting, p)
		default:
			now.placed = append(now.placed, p)
		}
	}
	g.bindings, g.evictions, g.refusals = g.bindings+len(bound), g.evictions+len(evicted), g.refusals+len(waiting)

	before := now
	before.placed = slices.Clone(now.placed)
	for _, victim := range evicted {
		victim = object.Shallow(victim)
		victim.DeletionTimestamp = nil
		before.placed = append(before.placed, victim)
	}
	before = before.without(func(p *corev1.Pod) bool {
		return slices.ContainsFunc(bound, func(other *corev1.Pod) bool { return other.UID == p.UID })
	})
	if !before.explains(bound, evicted) {
		return fmt.Sprintf("no order of binding %v and evicting %v keeps the rules", describe(bound), describe(evicted))
	}
	for _, victim := range evicted {
		if !slices.ContainsFunc(slices.Concat(bound, waiting), func(p *corev1.Pod) bool { return *p.Spec.Priority > *victim.Spec.Priority }) {
			return victim.Name + " was evicted for no pod of higher priority"
		}
	}
	for _, p := range waiting {
		if whyWaiting(p) == "" {
			return p.Name + " waits and does not say why"
		}
		for _, n := range now.nodes {
			cleared := now.without(func(other *corev1.Pod) bool {
				return other.Spec.NodeName == n.Name && *other.Spec.Priority < *p.Spec.Priority
			})
			if now.fits(p, n) {
				return fmt.Sprintf("%s waits though %s fits it: %s", p.Name, n.Name, whyWaiting(p))
			} else if now.accompanied(p, n) && cleared.fits(p, n) {
				return fmt.Sprintf("%s waits though it could preempt on %s: %s", p.Name, n.Name, whyWaiting(p))
			}
		}
	}
	return ""
}

func describe(list []*corev1.Pod) (names []string) {
	for _, p := range list {
		names = append(names, p.Name+"@"+p.Spec.NodeName)
	}
	return names
}

// wantNothingKept checks that a cluster with no pods costs the scheduler nothing beyond its idle classes.
func (w *world) wantNothingKept() {
	w.Helper()
	s := w.scheduler
	w.settle()
	if s.idle.Len() > maxIdleClasses {
		w.Errorf("%d classes are idle", s.idle.Len())
	}
	s.inbox.post(func() {
		for s.idle.Len() > 0 {
			s.retire(s.idle.Front().Value.(*class))
		}
	})
	w.settle()
	for what, count := range map[string]int{
		"pods": len(s.pods), "classes": len(s.classes), "refusals": len(s.refused), "waiting pods": s.waiting, "placements": len(s.placements),
		"censuses": len(s.selections.byKey), "labels": len(s.selections.pods), "anchors": len(s.selections.selecting) + len(s.selections.carried),
		"priorities": len(s.priorities), "missing nodes": len(s.nodeByName) - len(s.nodes), "promises": len(s.ledger.promised),
	} {
		if count != 0 {
			w.Errorf("with no pods left, the scheduler keeps %d %s", count, what)
		}
	}
}
