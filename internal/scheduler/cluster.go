package scheduler

import (
	"maps"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
)

// cluster is the nodes and the pods on them, including pods whose bindings are still being written.
type cluster struct {
	pods       map[types.UID]*pod
	nodes      []*node // those that exist, in random order so that any stretch is a fair sample
	nodeByName map[string]*node
	// layout rises when a node comes, goes, or changes in more than its resources and images.
	layout     uint32
	topologies map[string]*topology
	priorities map[int32]int  // how many placed pods have each priority
	imageNodes map[string]int // how many nodes have each image
}

func newCluster() cluster {
	return cluster{
		pods: map[types.UID]*pod{}, nodeByName: map[string]*node{}, topologies: map[string]*topology{},
		priorities: map[int32]int{}, imageNodes: map[string]int{},
	}
}

type node struct {
	used        needs
	allocatable amounts
	podCount    int
	maxPods     int
	index       int    // in cluster.nodes
	version     uint32 // the layout at its last change
	// nominated pods have room held for them here, against pods of no higher priority.
	nominated []*pod
	pods      []*pod
	name      string
	object    *corev1.Node // nil if pods name a node that does not exist
	images    map[string]int64
}

type pod struct {
	object   *corev1.Pod
	needs    needs
	priority int32
	// absent is set while preemption tries how things would be without this pod.
	absent bool
	// evicted is set from when the scheduler decides to preempt it.
	evicted bool

	node      *node
	countedBy []*census
	wait      *wait // nil once a watch has shown the pod bound
}

// wait is the state of a pod that is not known to be bound.
type wait struct {
	arrival   uint64
	class     *class // nil while it is gated, being bound or backing off
	nominated *node
	// decided is set once the scheduler has chosen a nomination, and so no longer takes others'.
	decided  bool
	failures int
	// abandon, if set, ends the wait for its devices.
	abandon func()
	// report is what its status should say. Workers read it, so that a late one writes nothing stale.
	report atomic.Pointer[report]
}

// leaving reports whether the pod's room will come free with nothing more done.
func (p *pod) leaving() bool {
	return p.evicted || p.object.DeletionTimestamp != nil
}

func (s *scheduler) podChanged(before, after *corev1.Pod) {
	if before != nil && (after == nil || after.UID != before.UID) {
		s.forget(s.pods[before.UID])
	}
	if after == nil {
		return
	}
	p := s.pods[after.UID]
	unbound := after.Spec.NodeName == ""
	if pods.Terminal(after) || unbound && (after.DeletionTimestamp != nil || after.Spec.SchedulerName != corev1.DefaultSchedulerName) {
		s.forget(p)
		return
	}
	if p == nil {
		p = &pod{object: after, needs: needsOf(after), priority: corehelpers.PodPriority(after)}
		s.pods[after.UID] = p
		s.noticeSerials(after)
	}
	switch {
	case !unbound:
		s.dequeue(p)
		s.nominate(p, nil)
		p.wait = nil
		s.settle(p, after, s.nodeNamed(after.Spec.NodeName))
	case p.node != nil:
		s.settle(p, after, p.node) // its binding is on the way
	default:
		s.pendingChanged(p, after)
	}
}

// settle brings up to date a pod that is on node n.
func (s *scheduler) settle(p *pod, current *corev1.Pod, n *node) {
	old, wanted := p.object, p.needs
	if current.Generation != 1 { // otherwise it has never been resized
		wanted = needsOf(current)
	}
	resized := !wanted.equal(&p.needs.amounts)
	if p.node == n && !resized && maps.Equal(old.Labels, current.Labels) && (old.DeletionTimestamp == nil) == (current.DeletionTimestamp == nil) {
		p.object = current
		return
	}
	from := p.node
	if from != nil {
		s.unplace(p)
	}
	p.object, p.needs = current, wanted
	s.place(p, n)
	if from != nil && (from != n || resized) {
		s.roomFreed(from)
	}
}

func (s *scheduler) forget(p *pod) {
	if p == nil {
		return
	}
	delete(s.pods, p.object.UID)
	if p.wait != nil && p.wait.abandon != nil {
		p.wait.abandon()
	}
	s.dequeue(p)
	s.nominate(p, nil)
	s.vacate(p)
}

// vacate takes a pod off its node, if it is on one, and offers the room to others.
func (s *scheduler) vacate(p *pod) {
	if n := p.node; n != nil {
		s.unplace(p)
		s.roomFreed(n)
	}
}

func (s *scheduler) place(p *pod, n *node) {
	p.node = n
	n.pods = append(n.pods, p)
	n.hold(p, 1)
	s.priorities[p.priority]++
	s.count(p)
	s.storage.track(p)
}

func (s *scheduler) unplace(p *pod) {
	n := p.node
	s.untrackClaims(p)
	s.uncount(p)
	addTo(s.priorities, p.priority, -1)
	n.hold(p, -1)
	n.pods = without(n.pods, p)
	p.node = nil
}

func (n *node) hold(p *pod, sign int) {
	n.used.add(&p.needs, int64(sign))
	n.podCount += sign
}

// nominate holds room for p on n, and no longer where it was held before. n may be nil.
func (s *scheduler) nominate(p *pod, n *node) {
	if p.wait == nil || p.wait.nominated == n {
		return
	}
	old := p.wait.nominated
	if p.wait.nominated = n; n != nil {
		n.nominated = append(n.nominated, p)
	}
	if old != nil {
		old.nominated = without(old.nominated, p)
		if old != p.node {
			s.roomFreed(old)
		}
	}
}

func without(list []*pod, p *pod) []*pod {
	i := slices.Index(list, p)
	return slices.Delete(list, i, i+1)
}

func (s *scheduler) nodeNamed(name string) *node {
	n := s.nodeByName[name]
	if n == nil {
		n = &node{name: name}
		s.nodeByName[name] = n
	}
	return n
}

func (s *scheduler) dropIfUnused(n *node) {
	if n.object == nil && len(n.pods) == 0 && len(n.nominated) == 0 {
		delete(s.nodeByName, n.name)
	}
}

// refreshNode reads a node again, and reports whether that changed which pods fit it. It reads
// rather than takes the object of a watch, so that it can be called ahead of the watch.
func (s *scheduler) refreshNode(name string) bool {
	current, err := client.Nodes(s.Client).Find(s.ctx, object.Key{Name: name})
	if err != nil {
		s.logFailure(err, "read a node", "node", name)
		return false
	}
	n := s.nodeNamed(name)
	defer s.dropIfUnused(n)
	old := n.object
	if old == current {
		return false
	}
	n.object = current
	s.refreshImages(n, old)
	if current == nil {
		last := len(s.nodes) - 1
		s.swapNodes(n.index, last)
		s.nodes = slices.Delete(s.nodes, last, last+1)
		s.layoutChanged(n)
		return true
	}
	if old == nil {
		n.index = len(s.nodes)
		s.nodes = append(s.nodes, n)
		s.swapNodes(n.index, s.random.IntN(len(s.nodes)))
	}
	allocatable, maxPods := amountsOf(current.Status.Allocatable), int(scaled(current.Status.Allocatable[corev1.ResourcePods], 0))
	resized := !allocatable.equal(&n.allocatable) || maxPods != n.maxPods
	n.allocatable, n.maxPods = allocatable, maxPods
	switch {
	case old == nil || !sameTerms(old, current):
		s.layoutChanged(n)
	case resized:
		s.nodeChanged(n, false)
	default:
		return false
	}
	return true
}

// sameTerms reports whether two versions of a node welcome the same pods, resources aside.
func sameTerms(a, b *corev1.Node) bool {
	return a.Spec.Unschedulable == b.Spec.Unschedulable && maps.Equal(a.Labels, b.Labels) &&
		slices.Equal(a.Status.DeclaredFeatures, b.Status.DeclaredFeatures) &&
		slices.EqualFunc(a.Spec.Taints, b.Spec.Taints, func(x, y corev1.Taint) bool { return x.MatchTaint(&y) && x.Value == y.Value })
}

func (s *scheduler) swapNodes(i, j int) {
	s.nodes[i], s.nodes[j] = s.nodes[j], s.nodes[i]
	s.nodes[i].index, s.nodes[j].index = i, j
}

func (s *scheduler) layoutChanged(n *node) {
	s.layout++
	n.version = s.layout
	clear(s.topologies)
	s.nodeChanged(n, true)
}

func (s *scheduler) refreshImages(n *node, old *corev1.Node) {
	if old != nil && n.object != nil && slices.EqualFunc(old.Status.Images, n.object.Status.Images,
		func(a, b corev1.ContainerImage) bool { return slices.Equal(a.Names, b.Names) }) {
		return
	}
	for name := range n.images {
		addTo(s.imageNodes, name, -1)
	}
	if n.images = nil; n.object == nil || len(n.object.Status.Images) == 0 {
		return
	}
	n.images = map[string]int64{}
	for _, image := range n.object.Status.Images {
		for _, name := range image.Names {
			n.images[name] = image.SizeBytes
		}
	}
	for name := range n.images {
		s.imageNodes[name]++
	}
}
