package fairness

import (
	"context"
	"hash/maphash"
	"math"
	"slices"
	"time"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	"k8s.io/apiserver/pkg/util/shufflesharding"
	"k8s.io/utils/ptr"
)

// WaitLimit is the longest that a request is queued.
const WaitLimit = 15 * time.Second

// level is the state of a limited priority level. It outlasts changes to its configuration.
type level struct {
	nominal, lendable, borrowable int
	queuing                       *flowcontrolv1.QueuingConfiguration // nil if it refuses instead
	seed                          maphash.Seed

	running, waiting int
	queues           map[int][]chan struct{} // only those that are not empty
	turns            []int                   // their numbers, with the next to be served first
}

type flowID struct{ schema, distinguisher string }

func sharesOf(c *flowcontrolv1.PriorityLevelConfiguration) (shares, lendablePercent int32) {
	if s := c.Spec.Limited; s != nil {
		return ptr.Deref(s.NominalConcurrencyShares, 0), ptr.Deref(s.LendablePercent, 0)
	}
	if s := c.Spec.Exempt; s != nil {
		return ptr.Deref(s.NominalConcurrencyShares, 0), 0
	}
	return 0, 0
}

// configure needs g.mu.
func (g *Gate) configure(configurations map[string]*flowcontrolv1.PriorityLevelConfiguration) {
	total := 0.0
	for _, c := range configurations {
		shares, _ := sharesOf(c)
		total += float64(shares)
	}
	for name, l := range g.levels {
		if c := configurations[name]; c == nil || c.Spec.Limited == nil {
			l.nominal = math.MaxInt // lets its queues through
			g.dispatch(l)
			delete(g.levels, name)
		}
	}
	for name, c := range configurations {
		if c.Spec.Limited == nil {
			continue
		}
		l := g.levels[name]
		if l == nil {
			l = &level{seed: maphash.MakeSeed(), queues: map[int][]chan struct{}{}}
			g.levels[name] = l
		}
		shares, lendable := sharesOf(c)
		l.nominal = int(math.Ceil(float64(g.seats) * float64(shares) / max(total, 1)))
		part := func(percent int32) int { return int(math.Round(float64(l.nominal) * float64(percent) / 100)) }
		l.lendable, l.borrowable, l.queuing = part(lendable), g.seats, c.Spec.Limited.LimitResponse.Queuing
		if percent := c.Spec.Limited.BorrowingLimitPercent; percent != nil {
			l.borrowable = part(*percent)
		}
	}
	for _, l := range g.levels {
		g.dispatch(l)
	}
}

// hasSeat needs g.mu. A level never waits for the seats that it has lent.
func (g *Gate) hasSeat(l *level) bool {
	if l.running < l.nominal {
		return true
	}
	spare := 0
	for _, other := range g.levels {
		spare += min(other.lendable, other.nominal-other.running) // below zero for a borrower
	}
	return spare > 0 && l.running-l.nominal < l.borrowable
}

func (g *Gate) enter(ctx context.Context, l *level, flow flowID) error {
	g.mu.Lock()
	if l.waiting == 0 && g.hasSeat(l) {
		l.running++
		g.mu.Unlock()
		return nil
	}
	seated := make(chan struct{})
	queue, err := l.enqueue(flow, seated)
	g.mu.Unlock()
	if err != nil {
		return err
	}
	select {
	case <-seated:
		return nil
	case <-ctx.Done():
	case <-time.After(WaitLimit):
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	i := slices.Index(l.queues[queue], seated)
	if i < 0 {
		return nil // it was seated meanwhile
	}
	if !l.remove(queue, i) {
		l.turns = slices.DeleteFunc(l.turns, func(q int) bool { return q == queue })
	}
	return ErrTimeout
}

// enqueue chooses the shortest of the few queues that a flow is dealt.
func (l *level) enqueue(flow flowID, seated chan struct{}) (queue int, err error) {
	if l.queuing == nil {
		return 0, ErrNoSeat
	}
	dealer, err := shufflesharding.NewDealer(int(l.queuing.Queues), int(l.queuing.HandSize))
	if err != nil {
		return 0, ErrNoSeat // validation refuses such sizes
	}
	queue = slices.MinFunc(dealer.DealIntoHand(maphash.Comparable(l.seed, flow), nil), func(a, b int) int { return len(l.queues[a]) - len(l.queues[b]) })
	if len(l.queues[queue]) >= int(l.queuing.QueueLengthLimit) {
		return 0, ErrQueueFull
	}
	if len(l.queues[queue]) == 0 {
		l.turns = append(l.turns, queue)
	}
	l.queues[queue] = append(l.queues[queue], seated)
	l.waiting++
	return queue, nil
}

// remove takes a request out of a queue, and reports whether others are left in it.
func (l *level) remove(queue, i int) bool {
	l.waiting--
	if l.queues[queue] = slices.Delete(l.queues[queue], i, i+1); len(l.queues[queue]) > 0 {
		return true
	}
	delete(l.queues, queue)
	return false
}

func (g *Gate) leave(l *level) {
	g.mu.Lock()
	defer g.mu.Unlock()
	l.running--
	g.dispatch(l)
	for _, borrower := range g.levels {
		g.dispatch(borrower)
	}
}

// dispatch seats as many waiting requests as it can. It needs g.mu.
func (g *Gate) dispatch(l *level) {
	for l.waiting > 0 && g.hasSeat(l) {
		queue := l.turns[0]
		l.turns = l.turns[1:]
		close(l.queues[queue][0])
		l.running++
		if l.remove(queue, 0) {
			l.turns = append(l.turns, queue)
		}
	}
}
