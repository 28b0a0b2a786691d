package scheduler

import (
	"iter"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// carriedTerm is how an affinity term of a placed pod bears on the pods that it selects.
type carriedTerm struct {
	topologyKey string
	forbids     bool
	weight      int32 // draws them to its domain, or drives them off if negative
	required    bool
}

// preference gives a node weight for each counted pod in its domain.
type preference struct {
	*tally
	weight int32
}

// imposed is what the terms of placed pods ask of a class.
type imposed struct {
	version     uint64
	repellers   []*tally
	preferences []preference
}

// carriedTerms yields all of a pod's affinity and anti-affinity terms.
func carriedTerms(pod *corev1.Pod) iter.Seq2[*corev1.PodAffinityTerm, carriedTerm] {
	return func(yield func(*corev1.PodAffinityTerm, carriedTerm) bool) {
		each := func(required []corev1.PodAffinityTerm, preferred []corev1.WeightedPodAffinityTerm, sign int32) bool {
			for i := range required {
				if !yield(&required[i], carriedTerm{topologyKey: required[i].TopologyKey, required: true, forbids: sign < 0, weight: sign}) {
					return false
				}
			}
			for i := range preferred {
				term := &preferred[i].PodAffinityTerm
				if !yield(term, carriedTerm{topologyKey: term.TopologyKey, weight: sign * preferred[i].Weight}) {
					return false
				}
			}
			return true
		}
		a := pod.Spec.Affinity
		if a == nil {
			return
		}
		if to := a.PodAffinity; to != nil && !each(to.RequiredDuringSchedulingIgnoredDuringExecution, to.PreferredDuringSchedulingIgnoredDuringExecution, 1) {
			return
		}
		if from := a.PodAntiAffinity; from != nil {
			each(from.RequiredDuringSchedulingIgnoredDuringExecution, from.PreferredDuringSchedulingIgnoredDuringExecution, -1)
		}
	}
}

func (s *scheduler) prepareAffinity(c *class) {
	var wanted podFilter // one pod has to meet all the required affinity terms
	var wantedKeys []string
	for term, carried := range carriedTerms(c.sample) {
		clause := s.clauseOf(c.sample, term)
		if carried.required && !carried.forbids {
			wanted, wantedKeys = append(wanted, clause), append(wantedKeys, term.TopologyKey)
			continue
		}
		t := s.censusOf(podFilter{clause}).tally(wholeScope(term.TopologyKey))
		if carried.forbids {
			c.repellers = append(c.repellers, t)
		} else {
			c.preferences = append(c.preferences, preference{t, carried.weight})
		}
	}
	for _, topologyKey := range wantedKeys {
		c.attractors = append(c.attractors, s.censusOf(wanted).tally(wholeScope(topologyKey)))
	}
}

func (s *scheduler) refreshImposed(c *class) {
	if c.imposed.version == s.selections.version {
		return
	}
	old := c.imposed
	c.imposed = imposed{version: s.selections.version}
	c.selfPicked = len(c.attractors) > 0 && s.selects(c.attractors[0].census.filter, c.sample)
	for l := range labelsOf(c.sample) {
		for carriers := range s.selections.carried[l] {
			// One that has emptied is kept, since the version does not rise when it fills again.
			if !s.selects(carriers.filter, c.sample) {
				continue
			}
			t := carriers.tally(wholeScope(carriers.term.topologyKey))
			if carriers.term.forbids {
				c.imposed.repellers = append(c.imposed.repellers, t)
			} else {
				c.imposed.preferences = append(c.imposed.preferences, preference{t, carriers.term.weight})
			}
		}
	}
	for _, t := range old.repellers {
		s.releaseTally(t, nil)
	}
	for _, p := range old.preferences {
		s.releaseTally(p.tally, nil)
	}
}

func (c *class) checkAffinity(n *node) reason {
	if len(c.attractors) > 0 {
		// The first pod of a group that wants its own company has none to join.
		first := c.selfPicked && !slices.ContainsFunc(c.attractors, func(t *tally) bool { return t.total > 0 })
		for _, t := range c.attractors {
			if count, ok := t.at(n); !ok || count == 0 && !first {
				return noCompany
			}
		}
	}
	for _, t := range c.repellers {
		if count, _ := t.at(n); count > 0 {
			return avoidsPods
		}
	}
	for _, t := range c.imposed.repellers {
		if count, _ := t.at(n); count > 0 {
			return avoidedByPods
		}
	}
	return ""
}

// repels reports whether the required anti-affinity of a keeps b off the node that a is headed for.
func (s *scheduler) repels(a, b *corev1.Pod, n *node) bool {
	for term, carried := range carriedTerms(a) {
		if _, inDomain := n.object.Labels[term.TopologyKey]; carried.forbids && inDomain && s.selects(podFilter{s.clauseOf(a, term)}, b) {
			return true
		}
	}
	return false
}

func (c *class) affinityScore(n *node) float64 {
	var sum int64
	for _, list := range [2][]preference{c.preferences, c.imposed.preferences} {
		for _, p := range list {
			count, _ := p.at(n)
			sum += int64(count) * int64(p.weight)
		}
	}
	return float64(sum)
}
