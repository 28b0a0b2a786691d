package lifecycle

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestAPodThatLacksSeveralResourcesAlwaysGetsOneVerdict(t *testing.T) {
	amounts := func(cpu, memory string) corev1.ResourceList {
		return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
	}
	requesting := func(cpu, memory string) *corev1.Pod {
		return &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: amounts(cpu, memory)}}}}}
	}
	node := &corev1.Node{Status: corev1.NodeStatus{Allocatable: amounts("2", "2Gi")}}
	node.Status.Allocatable[corev1.ResourcePods] = resource.MustParse("10")
	var l ledger
	growing := &worker{uid: "growing"}
	for _, w := range []*worker{growing, {uid: "neighbour"}} {
		if refused := l.book(w, requesting("1", "1Gi"), node); refused != nil {
			t.Fatal(refused)
		}
	}
	for range 100 { // for the orders of a map
		for want, got := range map[string]*verdict{
			"OutOfcpu":                 l.book(&worker{uid: "late"}, requesting("1", "1Gi"), node),
			corev1.PodReasonDeferred:   l.resize(growing, requesting("2", "2Gi"), node),
			corev1.PodReasonInfeasible: l.resize(growing, requesting("2", "3Gi"), node),
		} {
			if got == nil || got.reason != want {
				t.Fatalf("got %v, want %s", got, want)
			}
		}
	}
}
