package scheduler

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

// On a large cluster a search stops when it has found this many nodes that fit. A pod that prefers
// some nodes to others gets a longer one.
const (
	sampleSize       = 100
	choosySampleSize = 1000
)

// refusal is why no node fits a class.
type refusal struct {
	message string
	noNodes bool
	// everywhere is set if the cause lies in no node, as when a claim is missing.
	everywhere bool
	// byTopology is set if some node was refused because of the pods on others.
	byTopology bool
}

// scheduleNext decides for the first pod of the first active class, and for the rest of them too if
// nothing fits.
func (s *scheduler) scheduleNext() {
	c := s.active[0]
	p := c.pods[0]
	watch := s.metrics.start()
	s.prepare(c)
	obstacle := s.prepareVolumes(c)
	if obstacle == nil {
		obstacle = s.prepareDevices(c)
	}
	watch.lap(preFilterStep, obstacle == nil)
	if obstacle != nil {
		s.refuse(c, &refusal{message: unavailable(len(s.nodes), obstacle.Error()) + s.uselessPreemption(), everywhere: true})
		return
	}

	nodes := s.searchSpace(c)
	candidates := s.search(c, nodes)
	watch.lap(filterStep, len(candidates) > 0)
	if len(candidates) == 0 {
		s.noneFits(c, nodes)
		watch.lap(postFilterStep, p.wait.nominated != nil)
		return
	}
	n := s.best(c, candidates)
	watch.lap(scoreStep, true)
	// Watches are not ordered among themselves, and whoever cordons a node and then creates a pod
	// expects the first to count.
	if !s.refreshNode(n.name) {
		s.bind(p, n)
		watch.lap(reserveStep, true)
	}
}

// searchSpace returns the nodes that could fit c, as far as is known.
func (s *scheduler) searchSpace(c *class) []*node {
	var nodes []*node
	switch {
	case c.refusal != nil:
		if n := c.pods[0].wait.nominated; n != nil {
			c.hints.add(n)
		}
		nodes = slices.Collect(maps.Keys(c.hints))
	case c.placement.names != nil:
		for _, name := range c.placement.names {
			nodes = append(nodes, s.nodeByName[name])
		}
	default:
		return s.nodes
	}
	return slices.DeleteFunc(nodes, func(n *node) bool { return n == nil || n.object == nil })
}

// search returns some of the nodes that fit c, in a slice that is good until the next search.
func (s *scheduler) search(c *class, nodes []*node) []candidate {
	found := s.candidates[:0]
	if n := c.pods[0].wait.nominated; n != nil && n.object != nil && s.check(c, n) == "" {
		return append(found, candidate{node: n})
	}
	enough := sampleSize
	if s.Pack || c.placement.preferred != nil || len(c.preferences) > 0 {
		enough = choosySampleSize
	}
	// Starting one further each time also varies which of equal nodes comes first.
	at := (s.cursor + 1) % max(len(nodes), 1)
	for range nodes {
		if s.check(c, nodes[at]) == "" {
			if found = append(found, candidate{node: nodes[at]}); len(found) == enough {
				break
			}
		}
		if at++; at == len(nodes) {
			at = 0
		}
	}
	s.cursor, s.candidates = at, found
	return found
}

// noneFits makes room for the first pod of c among nodes if it can, and otherwise refuses the class.
func (s *scheduler) noneFits(c *class, nodes []*node) {
	p := c.pods[0]
	r := &refusal{message: "no nodes available to schedule pods", noNodes: true}
	var curable []*node
	counts := reasons{notNamed: len(s.nodes) - len(nodes)}
	for _, n := range nodes {
		why := s.check(c, n)
		counts.add(c, n, why)
		r.byTopology = r.byTopology || why.fromTopology()
		if why.curable() && c.wants(n).fit(&amounts{}, &n.allocatable) {
			curable = append(curable, n)
		}
	}
	if c.devices != nil {
		s.releaseConfining(c)
	}
	outcome := s.planPreemption(c, curable)
	r.byTopology = r.byTopology || outcome.byTopology
	switch {
	case c.refusal != nil: // only the hinted nodes were tried, so what was said of all still stands
		r = &refusal{message: c.refusal.message, byTopology: r.byTopology || c.refusal.byTopology}
	case len(s.nodes) > 0:
		r.message, r.noNodes = counts.describe(len(s.nodes)), false
		r.message += " preemption: " + outcome.summary
	}

	switch {
	case outcome.plan != nil:
		s.preempt(p, outcome.plan, r)
	case p.wait.nominated != nil && !outcome.awaitingVictims:
		s.renominate(p, nil) // and it is tried again among its equals
	default:
		s.refuse(c, r)
	}
}

// renominate moves the room that is held for p, which changes its class.
func (s *scheduler) renominate(p *pod, n *node) {
	s.dequeue(p)
	p.wait.decided = true
	s.nominate(p, n)
	s.enqueue(p)
}

// refuse sets c aside until something happens that could help it.
func (s *scheduler) refuse(c *class, r *refusal) {
	s.metrics.attempted(unschedulable)
	s.deactivate(c)
	c.refusal, c.hints = r, nil
	s.refused.add(c)
	if r.byTopology {
		for i := range c.hardSpread {
			c.hardSpread[i].census.awaitingChange.add(c)
		}
		for _, t := range c.attractors {
			t.census.awaitingChange.add(c)
		}
		for _, t := range slices.Concat(c.repellers, c.imposed.repellers) {
			t.census.awaitingFall.add(c)
		}
	}
	s.reportRefusal(c)
}

// reportInterval keeps a changing cluster from rewriting every waiting pod at each change.
const reportInterval = 2 * time.Second

// reportRefusal tells the pods of c why they wait: at once if they have not been told anything, and
// otherwise no more than once an interval, which is longer for many pods.
func (s *scheduler) reportRefusal(c *class) {
	early := reportInterval + time.Duration(len(c.pods))*10*time.Millisecond - time.Since(c.reportedAt)
	if early <= 0 {
		c.reportedAt = time.Now()
	} else if !c.reportDue {
		c.reportDue = true
		s.after(early, func() {
			if c.reportDue = false; c.refusal != nil {
				c.reportedAt = time.Time{}
				s.reportRefusal(c)
			}
		})
	}
	for _, p := range slices.Backward(c.pods) {
		if early > 0 && p.wait.report.Load() != nil {
			break // those that came earlier have been told too
		}
		s.report(p, c.refusal.message)
	}
}

func (s *scheduler) uselessPreemption() string {
	return " preemption: " + unavailable(len(s.nodes), fmt.Sprintf("%d %s", len(s.nodes), preemptionUseless))
}
