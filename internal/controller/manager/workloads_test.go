package manager_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/pods"
)

// revisions says REVISION:IMAGE:REPLICAS of each ReplicaSet.
func (c *cluster) revisions() string {
	return each(all(c, client.ReplicaSets), func(rs *appsv1.ReplicaSet) string {
		return fmt.Sprintf("%s:%s:%d", rs.Annotations["deployment.kubernetes.io/revision"], rs.Spec.Template.Spec.Containers[0].Image, *rs.Spec.Replicas)
	})
}

func (c *cluster) rollout() string {
	return each(get(c, client.Deployments, "web").Status.Conditions, func(c appsv1.DeploymentCondition) string { return c.Reason })
}

func TestDeploymentRollsAndUndoes(t *testing.T) {
	simulate(t, func(c *cluster) {
		c.create("deployments/web", "spec: {replicas: 3, revisionHistoryLimit: 1, %s}", selecting("v1"))
		c.settle()
		want(c, "pods", c.images(), "v1 v1 v1")
		c.setImage("deployments/web", "v2")
		c.settle()
		want(c, "pods", c.images(), "v2 v2 v2")
		want(c, "history", c.revisions(), "1:v1:0 2:v2:3")
		c.setImage("deployments/web", "v1")
		c.settle()
		want(c, "history after undoing", c.revisions(), "2:v2:0 3:v1:3")
		c.setImage("deployments/web", "v3")
		c.settle()
		want(c, "history within its limit", c.revisions(), "3:v1:0 4:v3:3")
		want(c, "conditions", c.rollout(), "MinimumReplicasAvailable NewReplicaSetAvailable")
		c.delete("deployments/web", background)
		c.settle()
		want(c, "what is left", c.images()+c.revisions(), "")
	})
}

func TestBadRolloutStopsScalesInProportionAndTimesOut(t *testing.T) {
	simulate(t, func(c *cluster) {
		c.create("deployments/web", "spec: {replicas: 10, strategy: {rollingUpdate: {maxSurge: 3, maxUnavailable: 2}}, %s}", selecting("v1"))
		c.settle()
		c.setImage("deployments/web", "unready")
		c.settle()
		want(c, "sets", c.revisions(), "1:v1:8 2:unready:5")
		c.patch("deployments/web", "spec: {replicas: 30}")
		c.settle()
		want(c, "sets", c.revisions(), "1:v1:20 2:unready:13")
		c.pass(590 * time.Second)
		want(c, "conditions", c.rollout(), "MinimumReplicasUnavailable ReplicaSetUpdated")
		c.pass(10 * time.Second)
		want(c, "conditions", c.rollout(), "MinimumReplicasUnavailable ProgressDeadlineExceeded")
	})
}

func TestPausedDeploymentScalesButDoesNotRoll(t *testing.T) {
	simulate(t, func(c *cluster) {
		c.create("deployments/web", "spec: {strategy: {type: Recreate}, %s}", selecting("v1"))
		c.settle()
		c.patch("deployments/web", "spec: {paused: true, replicas: 2}")
		c.setImage("deployments/web", "v2")
		c.settle()
		want(c, "pods", c.images(), "v1 v1")
		c.patch("deployments/web", "spec: {paused: false}")
		c.pass(podStep / 2)
		want(c, "pods while the old ones stop", c.images(), "v1 v1")
		c.settle()
		want(c, "pods", c.images(), "v2 v2")
	})
}

func TestReplicatorsAdoptAndRelease(t *testing.T) {
	for path, spec := range map[string]string{
		"replicasets/web":            selecting("made"),
		"replicationcontrollers/web": "template: {metadata: {labels: {app: web}}, spec: " + podSpec("made", "") + "}",
	} {
		t.Run(path, func(t *testing.T) {
			simulate(t, func(c *cluster) {
				c.create("pods/stray", "{metadata: {labels: {app: web}}, spec: %s}", podSpec("stray", ""))
				c.create(path, "spec: {replicas: 2, %s}", spec)
				c.settle()
				want(c, "pods", c.images(), "made stray")
				c.patch("pods/stray", "metadata: {labels: {app: other}}")
				c.settle()
				want(c, "pods", c.images(), "made made stray")
				want(c, "the stray's owners", len(get(c, client.Pods, "stray").OwnerReferences), 0)
			})
		})
	}
}

func TestRejectedPodsNeverRunHot(t *testing.T) {
	for _, path := range []string{"deployments/web", "statefulsets/web", "daemonsets/web"} {
		t.Run(path, func(t *testing.T) {
			simulate(t, func(c *cluster) {
				created := 0
				c.must(nil, client.Pods(c.Client).Watch(c.ctx, everything, func(before, _ *corev1.Pod) {
					if before == nil {
						created++
					}
				}))
				c.create(path, "spec: {%s}", selecting("rejected"))
				c.pass(time.Hour)
				if kept := len(all(c, client.Pods)); created < 10 || created > 300 || kept > 25 {
					t.Errorf("in an hour %d pods were created and %d kept", created, kept)
				}
			})
		})
	}
}

func TestStatefulSetKeepsOrderAndClaims(t *testing.T) {
	simulate(t, func(c *cluster) {
		c.create("statefulsets/web", `spec: {replicas: 3, %s, persistentVolumeClaimRetentionPolicy: {whenScaled: Delete},
  volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]}`,
			strings.Replace(selecting("v1"), "containers:", "nodeName: a, containers:", 1)) // the scheduler would wait for volumes
		c.settle()
		want(c, "pods", names(all(c, client.Pods)), "web-0 web-1 web-2")
		c.patch("statefulsets/web", "spec: {updateStrategy: {rollingUpdate: {partition: 1}}}")
		c.setImage("statefulsets/web", "unready")
		c.settle()
		want(c, "pods after a bad template", c.images(), "unready v1 v1")
		want(c, "the first to change", pods.Ready(get(c, client.Pods, "web-2")), false)
		c.setImage("statefulsets/web", "v2")
		c.delete("pods/web-2", background)
		c.delete("pods/web-0", background)
		c.settle()
		want(c, "pods on each side of the partition", c.images(), "v1 v2 v2")
		c.patch("statefulsets/web", "spec: {replicas: 1}")
		c.settle()
		want(c, "pods", names(all(c, client.Pods)), "web-0")
		kept := controller.Filter(all(c, client.PersistentVolumeClaims), func(claim *corev1.PersistentVolumeClaim) bool { return claim.DeletionTimestamp == nil })
		want(c, "claims", names(kept), "data-web-0")
	})
}

func TestDaemonSetFollowsNodesAndRolls(t *testing.T) {
	simulate(t, func(c *cluster) {
		nodes := func() string {
			return each(all(c, client.Pods), func(pod *corev1.Pod) string { return pod.Spec.NodeName })
		}
		c.create("daemonsets/web", "spec: {%s}", selecting("v1"))
		c.addNode("c")
		c.settle()
		want(c, "nodes", nodes(), "a b c")
		c.setImage("daemonsets/web", "unready")
		c.settle()
		want(c, "pods after a bad template", c.images(), "unready v1 v1")
		c.setImage("daemonsets/web", "v2")
		c.settle()
		want(c, "pods", c.images(), "v2 v2 v2")
		want(c, "revisions", len(all(c, client.ControllerRevisions)), 3)
		c.patch("nodes/b", "spec: {taints: [{key: k, effect: NoExecute}]}")
		c.settle()
		want(c, "nodes", nodes(), "a c")
		want(c, "status", get(c, client.DaemonSets, "web").Status.NumberAvailable, 2)
	})
}
