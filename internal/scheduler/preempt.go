package scheduler

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
)

const (
	preemptionUseless reason = "Preemption is not helpful for scheduling"
	noVictims         reason = "No preemption victims found for incoming pod"
)

// preemptionPlan is the pods to evict from one node.
type preemptionPlan struct {
	node       *node
	victims    []*pod // the most important first
	violations int    // how many of them a disruption budget does not allow
}

type preemptionOutcome struct {
	plan            *preemptionPlan
	summary         string
	awaitingVictims bool
	byTopology      bool
}

// budget is a PodDisruptionBudget, less the evictions that its status does not show yet.
type budget struct {
	object   *policyv1.PodDisruptionBudget
	selector labels.Selector
	left     int32
}

func neverPreempts(pod *corev1.Pod) bool {
	return pod.Spec.PreemptionPolicy != nil && *pod.Spec.PreemptionPolicy == corev1.PreemptNever
}

func (s *scheduler) mayPreempt(c *class) bool {
	for priority := range s.priorities {
		if priority < c.priority {
			return !neverPreempts(c.sample)
		}
	}
	return false
}

func (n *node) hasPodBelow(priority int32) bool {
	return slices.ContainsFunc(n.pods, func(p *pod) bool { return p.priority < priority })
}

// planPreemption looks among nodes for the least harmful way to make room for the first pod of c.
func (s *scheduler) planPreemption(c *class, nodes []*node) preemptionOutcome {
	if neverPreempts(c.sample) {
		return preemptionOutcome{summary: "not eligible due to preemptionPolicy=Never."}
	}
	if n := c.pods[0].wait.nominated; slices.Contains(nodes, n) && slices.ContainsFunc(n.pods, func(p *pod) bool { return p.priority < c.priority && p.leaving() }) {
		return preemptionOutcome{summary: "not eligible due to a terminating pod on the nominated node.", awaitingVictims: true}
	}
	counts := reasons{preemptionUseless: len(s.nodes) - len(nodes)}
	if !s.mayPreempt(c) {
		counts[noVictims] = len(nodes)
		return preemptionOutcome{summary: counts.describe(len(s.nodes))}
	}

	var outcome preemptionOutcome
	budgets := s.currentBudgets()
	offset, found := s.random.IntN(len(nodes)+1), 0
	for i := range nodes {
		n := nodes[(offset+i)%len(nodes)]
		plan, why := s.planOn(c, n, budgets)
		if plan == nil {
			counts.add(c, n, why)
			outcome.byTopology = outcome.byTopology || why.fromTopology()
			continue
		}
		if outcome.plan == nil || plan.compare(outcome.plan) < 0 {
			outcome.plan = plan
		}
		if found++; found >= sampleSize && outcome.plan.violations == 0 {
			break
		}
	}
	if outcome.plan == nil {
		outcome.summary = counts.describe(len(s.nodes))
	} else {
		outcome.summary = fmt.Sprintf("found a potential placement for pod on node %s, preempting %d victims", outcome.plan.node.name, len(outcome.plan.victims))
	}
	return outcome
}

// planOn takes all pods of lower priority off n, and puts back as many as it can, starting with those
// that a budget protects and then the most important. Pods that are leaving anyway stay off.
func (s *scheduler) planOn(c *class, n *node, budgets map[string][]*budget) (*preemptionPlan, reason) {
	lower := s.lower[:0]
	for _, p := range n.pods {
		if p.priority < c.priority {
			lower = append(lower, p)
			s.setAbsent(p, true)
		}
	}
	defer func() {
		for _, p := range lower {
			s.setAbsent(p, false)
		}
		clear(lower)
		s.lower = lower
	}()
	if len(lower) == 0 {
		return nil, noVictims
	}
	if why := s.check(c, n); why != "" {
		return nil, why
	}
	slices.SortStableFunc(lower, byImportance)
	protected := overBudget(lower, budgets)
	plan := &preemptionPlan{node: n}
	for _, firstRound := range []bool{true, false} {
		for _, p := range lower {
			if protected[p] != firstRound || p.leaving() {
				continue
			}
			if s.setAbsent(p, false); s.check(c, n) == "" {
				continue
			}
			s.setAbsent(p, true)
			if plan.victims = append(plan.victims, p); firstRound {
				plan.violations++
			}
		}
	}
	slices.SortStableFunc(plan.victims, byImportance)
	return plan, ""
}

// setAbsent takes a pod out of all that check looks at, or puts it back, and wakes nobody.
func (s *scheduler) setAbsent(p *pod, absent bool) {
	if p.absent == absent {
		return
	}
	sign := 1
	if p.absent = absent; absent {
		sign = -1
	}
	p.node.hold(p, sign)
	for _, c := range p.countedBy {
		s.shiftTallies(c, p.node, int32(sign))
	}
}

// byImportance orders pods by falling priority, and then by how long they have run.
func byImportance(a, b *pod) int {
	if a.priority != b.priority {
		return cmp.Compare(b.priority, a.priority)
	}
	return cmp.Compare(a.startedAt(), b.startedAt())
}

func (p *pod) startedAt() int64 {
	if at := p.object.Status.StartTime; at != nil {
		return at.Unix()
	}
	return math.MaxInt64
}

// compare orders plans by rising harm.
func (a *preemptionPlan) compare(b *preemptionPlan) int {
	if len(a.victims) == 0 || len(b.victims) == 0 {
		return cmp.Compare(len(a.victims), len(b.victims))
	}
	return cmp.Or(
		cmp.Compare(a.violations, b.violations),
		cmp.Compare(a.victims[0].priority, b.victims[0].priority),
		cmp.Compare(a.prioritySum(), b.prioritySum()),
		cmp.Compare(len(a.victims), len(b.victims)),
		cmp.Compare(b.victims[0].startedAt(), a.victims[0].startedAt()),
	)
}

// prioritySum counts from the lowest priority there can be, so that each victim adds to it.
func (a *preemptionPlan) prioritySum() (sum int64) {
	for _, p := range a.victims {
		sum += int64(p.priority) - math.MinInt32
	}
	return sum
}

// currentBudgets returns the disruption budgets by namespace.
func (s *scheduler) currentBudgets() map[string][]*budget {
	all, err := client.PodDisruptionBudgets(s.Client).List(s.ctx, object.Query{})
	s.logFailure(err, "list disruption budgets")
	known, byNamespace := s.budgets, map[string][]*budget{}
	s.budgets = make(map[types.UID]*budget, len(all))
	for _, o := range all {
		b := known[o.UID]
		if b == nil || b.object.ResourceVersion != o.ResourceVersion {
			b = &budget{object: o, selector: parseSelector(o.Spec.Selector), left: o.Status.DisruptionsAllowed}
		}
		s.budgets[o.UID] = b
		byNamespace[o.Namespace] = append(byNamespace[o.Namespace], b)
	}
	return byNamespace
}

func (b *budget) covers(p *pod) bool {
	_, counted := b.object.Status.DisruptedPods[p.object.Name]
	return !counted && !p.leaving() && b.object.Namespace == p.object.Namespace && b.selector.Matches(labels.Set(p.object.Labels))
}

// overBudget returns the pods that a budget would not allow to go, were all evicted in order.
func overBudget(victims []*pod, budgets map[string][]*budget) map[*pod]bool {
	if len(budgets) == 0 {
		return nil
	}
	over, spent := map[*pod]bool{}, map[*budget]int32{}
	for _, p := range victims {
		for _, b := range budgets[p.object.Namespace] {
			if b.covers(p) {
				spent[b]++
				over[p] = over[p] || spent[b] > b.left
			}
		}
	}
	return over
}

// preempt evicts a plan's victims, and holds their room for p until they have gone.
func (s *scheduler) preempt(p *pod, plan *preemptionPlan, r *refusal) {
	s.metrics.preempted(len(plan.victims))
	for _, outranked := range slices.Clone(plan.node.nominated) {
		if outranked.priority < p.priority && outranked.wait.class != nil {
			s.renominate(outranked, nil)
		}
	}
	s.renominate(p, plan.node)
	s.report(p, r.message)
	for _, victim := range plan.victims {
		for _, b := range s.budgets {
			if b.covers(victim) {
				b.left--
			}
		}
		s.evict(victim, p, plan.node.name)
	}
	c := p.wait.class
	s.prepare(c)
	s.refuse(c, r)
}

func (s *scheduler) evict(victim, preemptor *pod, nodeName string) {
	victim.evicted = true
	o, by := victim.object, preemptor.object
	s.bindings.do(func() {
		api := client.Pods(s.Client)
		_, err := api.ModifyStatus(s.ctx, object.KeyOf(o), func(current *corev1.Pod) bool {
			return current.UID == o.UID && pods.SetCondition(&current.Status, corev1.PodCondition{
				Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, ObservedGeneration: current.Generation,
				Reason:  corev1.PodReasonPreemptionByScheduler,
				Message: by.Spec.SchedulerName + ": preempting to accommodate a higher priority pod",
			})
		})
		if client.IgnoreNotFound(err) == nil {
			err = api.Delete(s.ctx, o, metav1.DeleteOptions{})
		}
		if err == nil {
			s.events.Normal(o, "Preempted", "Preempted by pod %s on node %s", by.UID, nodeName)
			return
		}
		s.logFailure(err, "preempt a pod", "pod", object.KeyOf(o))
		s.after(maxBackoff, func() { s.reprieve(victim) })
	})
}

// reprieve undoes an eviction that could not be written, so that those who wait for it plan again.
func (s *scheduler) reprieve(victim *pod) {
	if victim.evicted = false; victim.node == nil {
		return
	}
	for _, p := range victim.node.nominated {
		if c := p.wait.class; c != nil {
			s.wake(c)
		}
	}
}
