package scheduler

import (
	"cmp"
	"container/heap"
	"container/list"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// maxIdleClasses is how many classes with no waiting pod keep their counts up to date, in case more
// of their pods follow.
const maxIdleClasses = 256

// queue holds the pods that wait for a node, by class.
type queue struct {
	classes  map[string]*class
	active   classHeap   // those worth trying
	refused  set[*class] // those with a refusal
	idle     list.List   // those with no pods, the longest idle first
	arrivals uint64
	waiting  int
	key      key // scratch space

	serialsMatter bool
}

func newQueue() queue {
	return queue{classes: map[string]*class{}}
}

// pendingChanged takes in a pod that is neither bound nor being bound.
func (s *scheduler) pendingChanged(p *pod, current *corev1.Pod) {
	if p.wait == nil {
		s.arrivals++
		p.wait = &wait{arrival: s.arrivals}
	} else if current.Generation != p.object.Generation {
		p.needs = needsOf(current)
	}
	p.object = current
	if !p.wait.decided {
		s.nominate(p, s.nodeByName[current.Status.NominatedNodeName])
	}
	backingOff := p.wait.failures > 0 && p.wait.class == nil
	if len(current.Spec.SchedulingGates) == 0 && !backingOff {
		s.enqueue(p)
	}
}

// enqueue files p under its class, moving it there if it has changed.
func (s *scheduler) enqueue(p *pod) {
	sample := s.sampleOf(p.object)
	s.key = classKey(s.key[:0], p, sample)
	if old := p.wait.class; old != nil && old.key == string(s.key) {
		return
	}
	s.dequeue(p)
	c := s.classes[string(s.key)]
	if c == nil {
		c = &class{key: string(s.key), sample: sample, needs: p.needs, priority: p.priority, position: -1}
		s.classes[c.key] = c
	}
	if c.idle != nil {
		s.idle.Remove(c.idle)
		c.idle = nil
	}
	at, _ := c.find(p)
	c.pods = slices.Insert(c.pods, at, p)
	p.wait.class = c
	s.waiting++
	if c.refusal != nil && c.position < 0 {
		s.report(p, c.refusal.message) // it shares the evaluation that its class has had
		return
	}
	s.activate(c)
}

func (c *class) find(p *pod) (int, bool) {
	return slices.BinarySearchFunc(c.pods, p, func(a, b *pod) int { return cmp.Compare(a.wait.arrival, b.wait.arrival) })
}

func (s *scheduler) dequeue(p *pod) {
	if p.wait == nil || p.wait.class == nil {
		return
	}
	c := p.wait.class
	if c.pods[0] == p {
		c.pods[0] = nil
		c.pods = c.pods[1:]
	} else {
		at, _ := c.find(p)
		c.pods = slices.Delete(c.pods, at, at+1)
	}
	p.wait.class = nil
	s.waiting--
	if len(c.pods) > 0 {
		if c.position >= 0 {
			heap.Fix(&s.active, c.position)
		}
		return
	}
	s.deactivate(c)
	s.clearRefusal(c)
	c.pods = nil
	c.idle = s.idle.PushBack(c)
	if solitary(p) {
		s.retire(c)
	} else if s.idle.Len() > maxIdleClasses {
		s.retire(s.idle.Front().Value.(*class))
	}
}

// retire drops an idle class.
func (s *scheduler) retire(c *class) {
	s.idle.Remove(c.idle)
	delete(s.classes, c.key)
	s.release(c)
}

func (s *scheduler) activate(c *class) {
	if c.position >= 0 {
		heap.Fix(&s.active, c.position)
	} else {
		heap.Push(&s.active, c)
	}
}

func (s *scheduler) deactivate(c *class) {
	if c.position >= 0 {
		heap.Remove(&s.active, c.position)
	}
}

func (s *scheduler) clearRefusal(c *class) {
	c.refusal, c.hints = nil, nil
	delete(s.refused, c)
}

// wake has a refused class tried again on every node.
func (s *scheduler) wake(c *class) {
	if c.refusal != nil {
		s.clearRefusal(c)
		s.activate(c)
	}
}

func (s *scheduler) wakeAll(waiters *set[*class]) {
	for c := range *waiters {
		s.wake(c)
	}
	*waiters = nil
}

// roomFreed has n tried again by each refused class that it might now suit.
func (s *scheduler) roomFreed(n *node) {
	if n.object == nil {
		s.dropIfUnused(n)
		return
	}
	for c := range s.refused {
		if c.refusal.everywhere || c.placement.verdict(n).reason != "" {
			continue
		}
		worthTrying := c.hasRoom(n)
		if nominated := c.pods[0].wait.nominated; nominated != nil {
			worthTrying = worthTrying || nominated == n
		} else {
			worthTrying = worthTrying || s.mayPreempt(c) && n.hasPodBelow(c.priority)
		}
		if worthTrying && len(c.hints) >= sampleSize {
			s.wake(c)
		} else if worthTrying {
			c.hints.add(n)
			s.activate(c)
		}
	}
}

// nodeChanged wakes the refused classes that a node's coming, going or changing may help.
func (s *scheduler) nodeChanged(n *node, layout bool) {
	for c := range s.refused {
		switch {
		case c.refusal.everywhere:
		case layout && (c.refusal.byTopology || c.refusal.noNodes), c.pods[0].wait.nominated == n,
			n.object != nil && c.placement.verdict(n).reason == "":
			s.wake(c)
		}
	}
}

// classHeap orders classes by priority, and then by how long their first pod has waited.
type classHeap []*class

func (h classHeap) Len() int { return len(h) }

func (h classHeap) Less(i, j int) bool {
	if h[i].priority != h[j].priority {
		return h[i].priority > h[j].priority
	}
	return h[i].pods[0].wait.arrival < h[j].pods[0].wait.arrival
}

func (h classHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].position, h[j].position = i, j
}

func (h *classHeap) Push(x any) {
	c := x.(*class)
	c.position = len(*h)
	*h = append(*h, c)
}

func (h *classHeap) Pop() any {
	last := len(*h) - 1
	c := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	c.position = -1
	return c
}
