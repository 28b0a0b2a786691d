package scheduler

import (
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// checker says where a pod may go straight from the API's documentation. It remembers nothing, and
// shares no code with the scheduler.
type checker struct {
	nodes      []*corev1.Node
	namespaces []*corev1.Namespace
	placed     []*corev1.Pod
}

// node returns an empty one if there is none of that name.
func (k checker) node(name string) *corev1.Node {
	for _, n := range k.nodes {
		if n.Name == name {
			return n
		}
	}
	return &corev1.Node{}
}

func (k checker) fits(p *corev1.Pod, n *corev1.Node) bool {
	return !n.Spec.Unschedulable && tolerated(p, n) && wanted(p, n) && k.roomy(p, n) && k.evenlySpread(p, n) && k.accompanied(p, n) && k.undisturbed(p, n)
}

func tolerated(p *corev1.Pod, n *corev1.Node) bool {
	for _, taint := range n.Spec.Taints {
		if taint.Effect != corev1.TaintEffectPreferNoSchedule && !slices.ContainsFunc(p.Spec.Tolerations, func(t corev1.Toleration) bool {
			return t.Key == taint.Key && (t.Operator == corev1.TolerationOpExists || t.Value == taint.Value) && (t.Effect == "" || t.Effect == taint.Effect)
		}) {
			return false
		}
	}
	return true
}

func wanted(p *corev1.Pod, n *corev1.Node) bool {
	for name, value := range p.Spec.NodeSelector {
		if n.Labels[name] != value {
			return false
		}
	}
	if p.Spec.Affinity == nil || p.Spec.Affinity.NodeAffinity == nil {
		return true
	}
	return slices.ContainsFunc(p.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms, func(term corev1.NodeSelectorTerm) bool {
		for _, r := range slices.Concat(term.MatchExpressions, term.MatchFields) {
			value := n.Labels[r.Key]
			if r.Key == "metadata.name" {
				value = n.Name
			}
			if slices.Contains(r.Values, value) != (r.Operator == corev1.NodeSelectorOpIn) {
				return false
			}
		}
		return true
	})
}

func requested(p *corev1.Pod, name corev1.ResourceName) int64 {
	var sum int64
	for _, c := range p.Spec.Containers {
		sum += new(c.Resources.Requests[name]).MilliValue()
	}
	for _, c := range p.Spec.InitContainers {
		sum = max(sum, new(c.Resources.Requests[name]).MilliValue())
	}
	return sum
}

func (k checker) roomy(p *corev1.Pod, n *corev1.Node) bool {
	neighbours := slices.DeleteFunc(slices.Clone(k.placed), func(other *corev1.Pod) bool { return other.Spec.NodeName != n.Name })
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, widget} {
		left := new(n.Status.Allocatable[name]).MilliValue()
		for _, other := range neighbours {
			left -= requested(other, name)
		}
		if asked := requested(p, name); asked > 0 && asked > left {
			return false
		}
	}
	for _, other := range neighbours {
		for _, theirs := range other.Spec.Containers[0].Ports {
			for _, ours := range p.Spec.Containers[0].Ports {
				if ours.HostPort == theirs.HostPort && (ours.HostIP == theirs.HostIP || ours.HostIP == "" || theirs.HostIP == "") {
					return false
				}
			}
		}
	}
	return int64(len(neighbours)) < new(n.Status.Allocatable[corev1.ResourcePods]).Value()
}

func matches(selector *metav1.LabelSelector, set map[string]string) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && parsed.Matches(labels.Set(set))
}

func (k checker) evenlySpread(p *corev1.Pod, n *corev1.Node) bool {
	hard := slices.DeleteFunc(slices.Clone(p.Spec.TopologySpreadConstraints), func(c corev1.TopologySpreadConstraint) bool {
		return c.WhenUnsatisfiable != corev1.DoNotSchedule
	})
	unlabelled := func(n *corev1.Node) bool {
		return slices.ContainsFunc(hard, func(c corev1.TopologySpreadConstraint) bool { return n.Labels[c.TopologyKey] == "" })
	}
	if unlabelled(n) {
		return false
	}
	for _, c := range hard {
		counts := map[string]int{}
		for _, m := range k.nodes {
			if unlabelled(m) || c.NodeAffinityPolicy == nil && !wanted(p, m) || c.NodeTaintsPolicy != nil && !tolerated(p, m) {
				continue
			}
			counts[m.Labels[c.TopologyKey]] += 0
			for _, other := range k.placed {
				if other.Spec.NodeName == m.Name && other.Namespace == p.Namespace && other.DeletionTimestamp == nil && matches(c.LabelSelector, other.Labels) {
					counts[m.Labels[c.TopologyKey]]++
				}
			}
		}
		fewest, here := math.MaxInt, counts[n.Labels[c.TopologyKey]]
		for _, count := range counts {
			fewest = min(fewest, count)
		}
		if c.MinDomains != nil && len(counts) < int(*c.MinDomains) {
			fewest = 0
		}
		if matches(c.LabelSelector, p.Labels) {
			here++
		}
		if here-fewest > int(c.MaxSkew) {
			return false
		}
	}
	return true
}

// picks reports whether a term of owner's selects other.
func (k checker) picks(owner *corev1.Pod, term corev1.PodAffinityTerm, other *corev1.Pod) bool {
	covered := slices.Contains(term.Namespaces, other.Namespace) ||
		term.Namespaces == nil && term.NamespaceSelector == nil && owner.Namespace == other.Namespace ||
		slices.ContainsFunc(k.namespaces, func(ns *corev1.Namespace) bool {
			return ns.Name == other.Namespace && matches(term.NamespaceSelector, ns.Labels)
		})
	return covered && matches(term.LabelSelector, other.Labels)
}

func sameDomain(key string, a, b *corev1.Node) bool {
	return a.Labels[key] != "" && a.Labels[key] == b.Labels[key]
}

func (k checker) accompanied(p *corev1.Pod, n *corev1.Node) bool {
	if p.Spec.Affinity == nil {
		return true
	}
	terms := p.Spec.Affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	meetsAll := func(other *corev1.Pod) bool {
		return !slices.ContainsFunc(terms, func(term corev1.PodAffinityTerm) bool { return !k.picks(p, term, other) })
	}
	first, joined := meetsAll(p), true
	for _, term := range terms {
		if n.Labels[term.TopologyKey] == "" {
			return false
		}
		found := false
		for _, other := range k.placed {
			if m := k.node(other.Spec.NodeName); meetsAll(other) && m.Labels[term.TopologyKey] != "" {
				first, found = false, found || sameDomain(term.TopologyKey, n, m)
			}
		}
		joined = joined && found
	}
	return joined || first
}

func (k checker) undisturbed(p *corev1.Pod, n *corev1.Node) bool {
	for _, other := range k.placed {
		for _, pair := range [][2]*corev1.Pod{{p, other}, {other, p}} {
			if pair[0].Spec.Affinity == nil {
				continue
			}
			for _, term := range pair[0].Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
				if k.picks(pair[0], term, pair[1]) && sameDomain(term.TopologyKey, n, k.node(other.Spec.NodeName)) {
					return false
				}
			}
		}
	}
	return true
}

// without returns the checker for a cluster that lacks some pods.
func (k checker) without(gone func(*corev1.Pod) bool) checker {
	k.placed = slices.DeleteFunc(slices.Clone(k.placed), gone)
	return k
}

// explains reports whether some order of these bindings and evictions has each pod fit when it was bound.
// An eviction takes two moves: the pod is marked, and so no longer counts for spreading, and then it goes.
func (k checker) explains(bound, evicted []*corev1.Pod) bool {
	moves := slices.Concat(bound, evicted, evicted)
	hopeless := map[uint64]bool{}
	var search func(k checker, done uint64) bool
	search = func(k checker, done uint64) bool {
		if done == 1<<len(moves)-1 {
			return true
		}
		if hopeless[done] {
			return false
		}
		hopeless[done] = true
		for i, p := range moves {
			next := k.without(func(other *corev1.Pod) bool { return other.UID == p.UID })
			switch {
			case done&(1<<i) != 0, i < len(bound) && !k.fits(p, k.node(p.Spec.NodeName)):
				continue
			case i < len(bound):
				next.placed = append(next.placed, p)
			case len(next.placed) == len(k.placed):
				continue // it has to be bound first
			case i < len(bound)+len(evicted):
				next.placed = append(next.placed, p)
			case done&(1<<(i-len(evicted))) == 0:
				continue
			}
			if search(next, done|1<<i) {
				return true
			}
		}
		return false
	}
	return search(k, 0)
}
