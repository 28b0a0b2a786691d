package scheduler

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/pods"
)

// wantEvicted needs the victims to linger, as they do with no node to end them.
func (w *world) wantEvicted(want ...string) {
	w.Helper()
	w.settle()
	var got []string
	for _, p := range all(w, client.Pods) {
		if c := pods.Condition(&p.Status, corev1.DisruptionTarget); p.DeletionTimestamp != nil && c != nil && c.Reason == corev1.PodReasonPreemptionByScheduler {
			got = append(got, p.Name)
		}
	}
	if !slices.Equal(got, want) {
		w.Fatalf("evicted %v, want %v", got, want)
	}
}

func TestPodsArePlacedInOrderOfPriority(t *testing.T) {
	inWorld(t, func(w *world) {
		w.pod("low", cpu("3"))
		w.pod("high", cpu("3"), priority("high"))
		w.node("a")
		w.wantOn("high", "a")
		w.wantOn("low", "")
	})
}

func TestPreemptionEvictsTheFewestAndLeastAndHoldsTheirRoom(t *testing.T) {
	inWorld(t, func(w *world) {
		w.node("a")
		w.node("b")
		w.pod("a-medium", on("a"), cpu("4"), priority("medium"))
		w.pod("b-medium", on("b"), cpu("2"), priority("medium"))
		first, second := w.pod("b-low1", on("b"), cpu("1")), w.pod("b-low2", on("b"), cpu("1"))
		w.pod("b-free", on("b"))
		w.pod("urgent", cpu("2"), priority("high"))
		w.wantEvicted("b-low1", "b-low2")
		if got := w.current("urgent").Status.NominatedNodeName; got != "b" {
			w.Errorf("nominated %q, want b", got)
		}
		remove(w, client.Pods, first)
		w.pod("thief", cpu("1"))
		w.wantWaiting("thief", "Insufficient cpu")
		w.wantEvicted("b-low2")
		remove(w, client.Pods, second)
		w.wantOn("urgent", "b")
		w.wantOn("thief", "")
	})
}

func TestHeldRoomIsFreedWhenThePreemptorGoes(t *testing.T) {
	inWorld(t, func(w *world) {
		w.node("a")
		first := w.pod("first", on("a"), cpu("2"))
		w.pod("second", on("a"), cpu("2"))
		urgent := w.pod("urgent", cpu("4"), priority("high"))
		remove(w, client.Pods, first)
		w.pod("patient", cpu("1"))
		w.wantOn("patient", "")
		remove(w, client.Pods, urgent)
		w.wantOn("patient", "a")
	})
}

func TestPreemptionSparesWhatABudgetProtects(t *testing.T) {
	inWorld(t, func(w *world) {
		w.node("a")
		w.node("b")
		w.pod("guarded", on("a"), cpu("4"), labelled("app", "db"))
		w.pod("unguarded", on("b"), cpu("4"), priority("medium"))
		add(w, client.PodDisruptionBudgets, &policyv1.PodDisruptionBudget{
			ObjectMeta: inDefault("db"), Spec: policyv1.PodDisruptionBudgetSpec{Selector: selecting("app", "db"), MinAvailable: new(intstr.FromInt32(1))},
		})
		w.pod("urgent", cpu("4"), priority("high"))
		w.wantEvicted("unguarded")
		w.pod("also-urgent", cpu("4"), priority("high"))
		w.wantEvicted("guarded", "unguarded") // a budget yields when nothing else would do
	})
}

func TestEqualsAndPolitePodsEvictNobody(t *testing.T) {
	inWorld(t, func(w *world) {
		add(w, client.PriorityClasses, &schedulingv1.PriorityClass{Name: "polite", Value: 1000, PreemptionPolicy: new(corev1.PreemptNever)})
		w.node("a")
		w.pod("sitting", cpu("4"), priority("medium"))
		w.pod("equal", cpu("4"), priority("medium"))
		w.pod("polite", cpu("4"), priority("polite"))
		w.wantWaiting("polite", "not eligible due to preemptionPolicy=Never.")
		w.wantEvicted()
	})
}
