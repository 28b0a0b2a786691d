package manager_test

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/controller/nodehealth"
	"github.com/proa-project/proa/internal/controller/podgc"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
)

func (c *cluster) taints(node string) string {
	return each(get(c, client.Nodes, node).Spec.Taints, func(t corev1.Taint) string { return t.Key[len("node.kubernetes.io/"):] + ":" + string(t.Effect) })
}

func (c *cluster) readiness(node string) corev1.ConditionStatus {
	return controller.NodeCondition(get(c, client.Nodes, node), corev1.NodeReady).Status
}

func TestNodeConditionsBecomeTaints(t *testing.T) {
	simulate(t, func(c *cluster) {
		want(c, "a ready node's taints", c.taints("a"), "")
		c.patch("nodes/a", `status: {conditions: [{type: Ready, status: "False"}, {type: DiskPressure, status: "True"}, {type: PIDPressure, status: "False"}]}`)
		c.patch("nodes/a", "spec: {unschedulable: true}")
		c.pass(0)
		want(c, "taints", c.taints("a"), "disk-pressure:NoSchedule not-ready:NoExecute not-ready:NoSchedule unschedulable:NoSchedule")
		c.patch("nodes/a", `status: {conditions: [{type: Ready, status: "True"}, {type: MemoryPressure, status: "True"}]}`)
		c.patch("nodes/a", "spec: {unschedulable: false}")
		c.pass(0)
		want(c, "taints", c.taints("a"), "memory-pressure:NoSchedule")
	})
}

func TestSilentNodeLosesItsPods(t *testing.T) {
	simulate(t, func(c *cluster) {
		c.create("pods/web", "spec: %s", podSpec("web", "nodeName: a"))
		c.settle() // which ends at a heartbeat
		c.silent.Store("a", true)
		c.pass(nodehealth.Grace - time.Second)
		want(c, "within its grace", c.readiness("a"), corev1.ConditionTrue)
		c.pass(time.Second)
		want(c, "after its grace", c.readiness("a"), corev1.ConditionUnknown)
		want(c, "taints", c.taints("a"), "unreachable:NoExecute unreachable:NoSchedule")
		want(c, "its pod is ready", pods.Ready(get(c, client.Pods, "web")), false)
		c.pass(299 * time.Second)
		want(c, "its pod stays while it tolerates that", pods.Active(get(c, client.Pods, "web")), true)
		c.pass(time.Second)
		pod := get(c, client.Pods, "web")
		want(c, "its pod is deleted", pods.Terminating(pod), true)
		want(c, "reason", pods.Condition(&pod.Status, corev1.DisruptionTarget).Reason, "DeletionByTaintManager")

		c.patch("nodes/a", "spec: {taints: [{key: node.kubernetes.io/out-of-service, effect: NoExecute}]}")
		c.settle()
		want(c, "the pod outlasts a node that is out of service", c.exists("pods/web"), false)

		c.silent.Delete("a")
		c.patch("nodes/a", `status: {conditions: [{type: Ready, status: "True"}]}`)
		c.pass(2 * nodehealth.Grace)
		want(c, "taints once it is back", c.taints("a"), "out-of-service:NoExecute")
	})
}

func TestNothingIsEvictedWhenAllNodesAreSilent(t *testing.T) {
	simulate(t, func(c *cluster) {
		c.create("pods/web", "spec: %s", podSpec("web", "nodeName: a"))
		c.silent.Store("a", true)
		c.pass(time.Minute)
		c.silent.Store("b", true)
		c.pass(time.Hour)
		want(c, "taints", c.taints("a"), "unreachable:NoSchedule")
		want(c, "the pod stays", pods.Active(get(c, client.Pods, "web")), true)
	})
}

func TestNodesAreEvictedOneAtATime(t *testing.T) {
	simulate(t, func(c *cluster) {
		for i := range 4 {
			c.addNode(fmt.Sprint("healthy-", i))
		}
		evicting := func() int {
			return len(controller.Filter(all(c, client.Nodes), func(n *corev1.Node) bool { return len(n.Spec.Taints) == 2 }))
		}
		for _, node := range []string{"a", "b"} {
			c.patch("nodes/"+node, `status: {conditions: [{type: Ready, status: "False"}]}`)
		}
		c.pass(nodehealth.Pace - time.Second)
		want(c, "at first", evicting(), 1)
		c.pass(time.Second)
		want(c, "later", evicting(), 2)
	})
}

func TestTaintEvictionFollowsTolerations(t *testing.T) {
	simulate(t, func(c *cluster) {
		c.create("pods/none", "spec: %s", podSpec("web", "nodeName: a"))
		c.create("pods/brief", "spec: %s", podSpec("web", "nodeName: a, tolerations: [{key: k, operator: Exists, effect: NoExecute, tolerationSeconds: 20}]"))
		c.create("pods/long", "spec: %s", podSpec("web", "nodeName: a, tolerations: [{key: k, operator: Exists, effect: NoExecute, tolerationSeconds: 60}]"))
		c.create("pods/always", "spec: %s", podSpec("web", "nodeName: a, tolerations: [{key: k, operator: Exists}]"))
		c.patch("nodes/a", "spec: {taints: [{key: k, effect: NoExecute}]}")
		c.pass(19 * time.Second)
		want(c, "pods", names(all(c, client.Pods)), "always brief long")
		c.create("pods/late", "spec: %s", podSpec("web", "nodeName: a"))
		c.settle()
		want(c, "pods", names(all(c, client.Pods)), "always long")
		c.patch("nodes/a", "spec: {taints: []}")
		c.pass(time.Hour)
		want(c, "pods after the taint is lifted", names(all(c, client.Pods)), "always long")
	})
}

func TestPodsOfAMissingNodeAreCollected(t *testing.T) {
	simulate(t, func(c *cluster) {
		c.silent.Store("nowhere", true)
		c.create("pods/lost", "spec: %s", podSpec("web", "nodeName: nowhere"))
		c.create("pods/held", "{metadata: {finalizers: [example.com/hold]}, spec: %s}", podSpec("web", "nodeName: a"))
		c.create("pods/early", "spec: %s", podSpec("web", "nodeName: late"))
		c.delete("nodes/a", background)
		c.pass(podgc.Quarantine - time.Second)
		want(c, "pods in quarantine", names(all(c, client.Pods)), "early held lost")
		c.addNode("late")
		c.settle()
		want(c, "pods", names(all(c, client.Pods)), "early held")
		held := get(c, client.Pods, "held")
		want(c, "phase", held.Status.Phase, corev1.PodFailed)
		want(c, "reason", pods.Condition(&held.Status, corev1.DisruptionTarget).Reason, "DeletionByPodGC")
	})
}

func TestIdleClusterWritesOnlyHeartbeats(t *testing.T) {
	simulate(t, func(c *cluster) {
		c.create("deployments/web", "spec: {replicas: 2, %s}", selecting("web"))
		c.create("services/web", "spec: {selector: {app: web}, ports: [{port: 80}]}")
		c.pass(2 * time.Hour) // for Events to expire
		served, _ := c.Client.Resources(c.ctx)
		idle := false
		for _, s := range served {
			c.must(nil, c.Client.Watch(c.ctx, s.Resource, object.Query{}, func(before, after object.Object) {
				if idle && s.Kind != "Lease" {
					t.Errorf("%s %s was written", s.Kind, controller.Latest(before, after).GetName())
				}
			}))
		}
		c.pass(0)
		idle = true
		c.stop()
		c.startControllers()
		c.pass(time.Hour)
	})
}
