package fairness

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
)

// gateWith has ten seats, shared equally by levels that queue.
func gateWith(lendablePercent int32, names ...string) *Gate {
	configurations := map[string]*priorityLevel{}
	for _, name := range names {
		configurations[name] = &priorityLevel{Spec: flowcontrolv1.PriorityLevelConfigurationSpec{Limited: &flowcontrolv1.LimitedPriorityLevelConfiguration{
			NominalConcurrencyShares: new(int32(1)), LendablePercent: &lendablePercent,
			LimitResponse: flowcontrolv1.LimitResponse{Queuing: &flowcontrolv1.QueuingConfiguration{Queues: 1024, HandSize: 3, QueueLengthLimit: 10}},
		}}}
	}
	g := New(nil, 10)
	g.configure(configurations)
	return g
}

// fill takes seats until a request would have to wait.
func fill(t *testing.T, g *Gate, l *level) (taken int) {
	impatient, cancel := context.WithCancel(t.Context())
	cancel()
	for g.enter(impatient, l, flowID{}) == nil {
		taken++
	}
	return taken
}

func TestFullLevelBorrowsOnlyWhatIsLent(t *testing.T) {
	g := gateWith(40, "busy", "idle")
	if taken := fill(t, g, g.levels["busy"]); taken != 7 {
		t.Errorf("took %d seats, not its own 5 and 2 more", taken)
	}
	if taken := fill(t, g, g.levels["idle"]); taken != 5 {
		t.Errorf("the lender got %d of its 5 seats", taken)
	}
}

func TestFloodDelaysOtherFlowsLittle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := gateWith(0, "only")
		l := g.levels["only"]
		fill(t, g, l)
		var served []string
		for _, name := range append(slices.Repeat([]string{"flood"}, 30), "quiet") {
			go func() {
				if err := g.enter(t.Context(), l, flowID{"", name}); err != nil {
					t.Error(err)
				}
				served = append(served, name)
				g.leave(l)
			}()
			synctest.Wait()
		}
		if err := g.enter(t.Context(), l, flowID{"", "flood"}); !errors.Is(err, ErrQueueFull) {
			t.Errorf("past its three queues of ten, the flood got %v", err)
		}
		g.leave(l)
		synctest.Wait()
		if len(served) != 31 || served[3] != "quiet" {
			t.Errorf("served in the order %v", served)
		}
	})
}

func TestQueuedRequestGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := gateWith(0, "only")
		l, began := g.levels["only"], time.Now()
		fill(t, g, l)
		if err := g.enter(t.Context(), l, flowID{}); !errors.Is(err, ErrTimeout) || time.Since(began) != WaitLimit || l.waiting != 0 || len(l.turns) != 0 {
			t.Errorf("got %v after %v, leaving %+v", err, time.Since(began), l)
		}
	})
}
