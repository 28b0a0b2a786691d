package scheduler

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// A census counts some of the placed pods on each node, and is kept up to date as they come and go.
// It counts either the pods that its filter selects, or those that carry one affinity term, in which
// case the filter is that term's.
type census struct {
	key     string
	filter  podFilter
	term    *carriedTerm // nil if it counts what the filter selects
	anchors []label
	perNode map[*node]int32
	members set[*pod]
	tallies []*tally
	// Refused classes wait for the count to fall anywhere, or to change at all.
	awaitingFall, awaitingChange set[*class]
}

// A tally is a census summed by the domains of one topology.
type tally struct {
	census *census
	scope  scope
	users  int
	layout uint32
	*topology
	counts []int32 // by domain
	total  int32
	// fewest is the lowest of counts, and atFewest the number of domains that have it.
	fewest, atFewest int32
}

// scope says which nodes lie in which domain.
type scope struct {
	key         string
	topologyKey string
	eligible    func(*corev1.Node) bool // nil if all are
}

// topology numbers the values of one label across the eligible nodes.
type topology struct {
	domainOf []int32 // by node index; -1 for a node outside every domain
	domains  int
}

// maxTopologies bounds what is remembered between changes of layout.
const maxTopologies = 64

func (s *scheduler) topologyOf(sc *scope) *topology {
	if t := s.topologies[sc.key]; t != nil {
		return t
	}
	t := &topology{domainOf: make([]int32, len(s.nodes))}
	numbers := map[string]int32{}
	for i, n := range s.nodes {
		value, ok := n.object.Labels[sc.topologyKey]
		if !ok || sc.eligible != nil && !sc.eligible(n.object) {
			t.domainOf[i] = -1
			continue
		}
		number, known := numbers[value]
		if !known {
			number = int32(len(numbers))
			numbers[value] = number
		}
		t.domainOf[i] = number
	}
	t.domains = len(numbers)
	if len(s.topologies) >= maxTopologies {
		clear(s.topologies)
	}
	s.topologies[sc.key] = t
	return t
}

func wholeScope(topologyKey string) scope {
	return scope{key: topologyKey, topologyKey: topologyKey}
}

// tally returns the sums of c by the domains of sc, to be let go with releaseTally.
func (c *census) tally(sc scope) *tally {
	at := slices.IndexFunc(c.tallies, func(t *tally) bool { return t.scope.key == sc.key })
	if at < 0 {
		at = len(c.tallies)
		c.tallies = append(c.tallies, &tally{census: c, scope: sc})
	}
	c.tallies[at].users++
	return c.tallies[at]
}

func (s *scheduler) releaseTally(t *tally, user *class) {
	c := t.census
	delete(c.awaitingFall, user)
	delete(c.awaitingChange, user)
	if t.users--; t.users == 0 {
		c.tallies = slices.DeleteFunc(c.tallies, func(other *tally) bool { return other == t })
		s.dropIfNeedless(c)
	}
}

// refreshTally sums t again if nodes have changed since it last was.
func (s *scheduler) refreshTally(t *tally) {
	if t.topology != nil && t.layout == s.layout {
		return
	}
	t.layout, t.topology, t.total = s.layout, s.topologyOf(&t.scope), 0
	t.counts = make([]int32, t.domains)
	for n, count := range t.census.perNode {
		if n.object != nil && t.domainOf[n.index] >= 0 {
			t.counts[t.domainOf[n.index]] += count
			t.total += count
		}
	}
	t.findFewest()
}

func (t *tally) findFewest() {
	t.fewest, t.atFewest = 0, 0
	for i, count := range t.counts {
		if i == 0 || count < t.fewest {
			t.fewest, t.atFewest = count, 1
		} else if count == t.fewest {
			t.atFewest++
		}
	}
}

// at returns the count in n's domain, and whether it lies in one.
func (t *tally) at(n *node) (int32, bool) {
	domain := t.domainOf[n.index]
	if domain < 0 {
		return 0, false
	}
	return t.counts[domain], true
}

// shift adds delta, which is 1 or -1, to the count in n's domain.
func (t *tally) shift(n *node, delta int32) {
	domain := t.domainOf[n.index]
	if domain < 0 {
		return
	}
	t.counts[domain] += delta
	t.total += delta
	switch count := t.counts[domain]; {
	case count < t.fewest:
		t.fewest, t.atFewest = count, 1
	case count == t.fewest:
		t.atFewest++
	case count-delta == t.fewest:
		if t.atFewest--; t.atFewest == 0 {
			t.findFewest()
		}
	}
}

// shiftTallies changes the sums that are up to date. The others start from perNode when next used.
func (s *scheduler) shiftTallies(c *census, n *node, delta int32) {
	for _, t := range c.tallies {
		if t.topology != nil && t.layout == s.layout && n.object != nil {
			t.shift(n, delta)
		}
	}
}

func (s *scheduler) enter(c *census, p *pod) {
	p.countedBy = append(p.countedBy, c)
	c.members.add(p)
	c.perNode[p.node]++
	s.shiftTallies(c, p.node, 1)
	s.wakeAll(&c.awaitingChange)
}

// count enters a pod that has just been placed in each census that concerns it.
func (s *scheduler) count(p *pod) {
	for l := range labelsOf(p.object) {
		s.selections.pods.add(l, p)
		for c := range s.selections.selecting[l] {
			if s.selects(c.filter, p.object) {
				s.enter(c, p)
			}
		}
	}
	for term, carried := range carriedTerms(p.object) {
		if c := s.carriersOf(p.object, term, carried); !slices.Contains(p.countedBy, c) {
			s.enter(c, p)
		}
	}
}

func (s *scheduler) uncount(p *pod) {
	for l := range labelsOf(p.object) {
		s.selections.pods.remove(l, p)
	}
	for _, c := range p.countedBy {
		delete(c.members, p)
		addTo(c.perNode, p.node, -1)
		s.shiftTallies(c, p.node, -1)
		s.wakeAll(&c.awaitingChange)
		s.wakeAll(&c.awaitingFall)
		s.dropIfNeedless(c)
	}
	p.countedBy = nil
}
