package manager_test

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/pods"
)

// turmoil stops the controllers after random numbers of their writes, so also between those of one
// sync, and has every change to a pod checked against all the pods as they then were.
type turmoil struct {
	*cluster
	random *rand.Rand

	mu       sync.Mutex
	pods     map[types.UID]*corev1.Pod // the deleted ones too
	gone     map[types.UID]bool
	check    func()
	restarts int
}

func simulateTurmoil(t *testing.T, test func(*turmoil)) {
	for seed := range uint64(8) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			simulate(t, func(c *cluster) {
				s := &turmoil{cluster: c, random: rand.New(rand.NewPCG(seed, 0)), pods: map[types.UID]*corev1.Pod{}, gone: map[types.UID]bool{}, check: func() {}}
				c.must(nil, client.Pods(c.Client).Watch(c.ctx, everything, func(before, after *corev1.Pod) {
					s.mu.Lock()
					defer s.mu.Unlock()
					pod := controller.Latest(before, after)
					s.pods[pod.UID], s.gone[pod.UID] = pod, after == nil
					s.check()
				}))
				test(s)
				if s.restarts == 0 {
					t.Error("the controllers were never stopped in the middle of their work")
				}
			})
		})
	}
}

func (s *turmoil) count(matches func(*corev1.Pod) bool) (n int) {
	for uid, pod := range s.pods {
		if !s.gone[uid] && matches(pod) {
			n++
		}
	}
	return n
}

func serving(pod *corev1.Pod) bool { return pods.Active(pod) && pods.Ready(pod) }

// require has the numbers of live and of serving pods stay within bounds from now on.
func (s *turmoil) require(leastServing, mostLive int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.check = func() {
		if up, live := s.count(serving), s.count(pods.Active); up < leastServing || live > mostLive {
			s.t.Errorf("%d pods serve and %d live; want at least %d and at most %d", up, live, leastServing, mostLive)
			s.check = func() {}
		}
	}
}

// endure restarts the controllers again and again, calling meddle each time, and then lets them finish.
func (s *turmoil) endure(meddle func()) {
	steady := s.config.ClientFor
	for range 25 {
		s.stop()
		budget := &crashing{left: s.random.IntN(6)}
		s.config.ClientFor = func(name string) client.Client { return crashingClient{steady(name), budget} }
		s.startControllers()
		s.pass(time.Duration(s.random.Int64N(int64(2 * podStep))))
		if budget.spent() {
			s.restarts++
		}
		meddle()
	}
	s.stop()
	s.config.ClientFor = steady
	s.startControllers()
	s.pass(11 * time.Minute) // a Job's longest back-off
}

func (s *turmoil) wantAll(n int, image string) {
	s.t.Helper()
	current := controller.Filter(all(s.cluster, client.Pods), func(pod *corev1.Pod) bool { return serving(pod) && pod.Spec.Containers[0].Image == image })
	want(s.cluster, "serving pods of "+image+", and all pods", []int{len(current), len(all(s.cluster, client.Pods))}, []int{n, n})
}

func TestDeploymentKeepsItsLimitsThroughRestarts(t *testing.T) {
	simulateTurmoil(t, func(s *turmoil) {
		size, surge := 5+s.random.IntN(8), s.random.IntN(3)
		unavailable := s.random.IntN(3) + max(1-surge, 0)
		s.create("deployments/web", "spec: {replicas: %d, strategy: {rollingUpdate: {maxSurge: %d, maxUnavailable: %d}}, %s}", size, surge, unavailable, selecting("v0"))
		s.settle()
		s.require(size-unavailable, size+surge)
		s.setImage("deployments/web", "v1")
		s.endure(func() {
			if s.random.IntN(6) == 0 {
				s.setImage("deployments/web", []string{"v0", "v1", "v2", "unready"}[s.random.IntN(4)])
			}
		})
		s.setImage("deployments/web", "last")
		s.endure(func() {})
		s.wantAll(size, "last")

		s.require(2, size)
		s.patch("deployments/web", "spec: {replicas: 2}")
		s.endure(func() {})
		s.wantAll(2, "last")
	})
}

func TestBudgetHoldsThroughRestarts(t *testing.T) {
	simulateTurmoil(t, func(s *turmoil) {
		size, unavailable := 4+s.random.IntN(6), 1+s.random.IntN(2)
		s.create("deployments/web", "spec: {replicas: %d, %s}", size, selecting("web"))
		s.create("poddisruptionbudgets/web", "spec: {maxUnavailable: %d, selector: {matchLabels: {app: web}}}", unavailable)
		s.settle()
		s.require(size-unavailable, size)
		s.endure(func() { _ = controller.Each(all(s.cluster, client.Pods), s.evict) })
		s.wantAll(size, "web")
		want(s.cluster, "some pods were evicted", len(s.pods) > size, true)
	})
}

func TestStatefulSetKeepsItsOrderThroughRestarts(t *testing.T) {
	simulateTurmoil(t, func(s *turmoil) {
		size, unavailable := 3+s.random.IntN(4), 1+s.random.IntN(2)
		policy := []string{"OrderedReady", "Parallel"}[s.random.IntN(2)]
		s.create("statefulsets/web", "spec: {replicas: %d, podManagementPolicy: %s, updateStrategy: {rollingUpdate: {maxUnavailable: %d}}, %s}", size, policy, unavailable, selecting("v0"))
		s.settle()
		s.require(size-unavailable, size)
		s.setImage("statefulsets/web", "v1")
		s.endure(func() {})
		s.wantAll(size, "v1")

		s.require(1, size)
		s.patch("statefulsets/web", "spec: {replicas: 1}")
		s.endure(func() {})
		want(s.cluster, "pods", names(all(s.cluster, client.Pods)), "web-0")
		// A name is free only once its pod is gone, so an ordinal ran twice only if one was forced out.
		for uid, pod := range s.pods {
			want(s.cluster, pod.Name+" went while it ran", s.gone[uid] && !pods.Terminal(pod), false)
		}
		want(s.cluster, "pods ever made", len(s.pods), 2*size)
	})
}

func TestDaemonSetKeepsItsLimitsThroughRestarts(t *testing.T) {
	simulateTurmoil(t, func(s *turmoil) {
		for _, node := range []string{"c", "d", "e"} {
			s.addNode(node)
		}
		surge := s.random.IntN(3)
		unavailable := max(2-2*surge, 0)
		s.create("daemonsets/web", "spec: {updateStrategy: {rollingUpdate: {maxSurge: %d, maxUnavailable: %d}}, %s}", surge, unavailable, selecting("v0"))
		s.settle()
		s.require(5-unavailable, 5+surge)
		s.setImage("daemonsets/web", "v1")
		s.endure(func() {})
		s.wantAll(5, "v1")
	})
}

func TestJobCountsEachPodOnceThroughRestarts(t *testing.T) {
	simulateTurmoil(t, func(s *turmoil) {
		completions, parallelism := 10+s.random.IntN(15), 1+s.random.IntN(5)
		mode := []string{"Indexed", "NonIndexed"}[s.random.IntN(2)]
		s.require(0, parallelism)
		s.create("jobs/work", "spec: {completions: %d, parallelism: %d, completionMode: %s, backoffLimit: 99, podReplacementPolicy: Failed, %s}",
			completions, parallelism, mode, runOnce("succeeds"))
		s.endure(func() {
			// Ended pods are cleared away at once, and now and then a running one.
			for _, pod := range all(s.cluster, client.Pods) {
				if pods.Terminal(pod) || s.random.IntN(40) == 0 {
					s.must(nil, client.Pods(s.Client).Delete(s.ctx, pod, controller.InBackground()))
				}
			}
		})
		ended := map[corev1.PodPhase]int{}
		for _, pod := range s.pods {
			ended[pod.Status.Phase]++
		}
		want(s.cluster, "pods that succeeded", ended[corev1.PodSucceeded], completions)
		want(s.cluster, "outcome", s.outcome(), fmt.Sprintf("%d/%d CompletionsReached", completions, ended[corev1.PodFailed]))
	})
}
