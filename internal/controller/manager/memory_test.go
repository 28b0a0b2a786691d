package manager_test

import (
	"flag"
	"runtime"
	"testing"
	"time"

	"github.com/proa-project/proa/internal/client"
)

var churn = flag.Int("churn", 2000, "how many pods come and go while memory must stay flat")

func TestPodsWithTolerationsComeAndGoInFlatMemory(t *testing.T) {
	const wave, slack = 500, 400 << 10
	simulateAlone(t, func(c *cluster) {
		for _, node := range []string{"a", "b"} {
			c.patch("nodes/"+node, "spec: {taints: [{key: k, effect: NoExecute}]}")
		}
		heapAfter := func(pods int) int64 {
			for range pods / wave {
				c.create("replicasets/web", "spec: {replicas: %d, selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}}, spec: %s}}",
					wave, podSpec("web", "tolerations: [{key: k, operator: Exists, effect: NoExecute, tolerationSeconds: 86400}]"))
				c.settle()
				want(c, "ready pods", get(c, client.ReplicaSets, "web").Status.ReadyReplicas, wave)
				c.delete("replicasets/web", background)
				c.pass(time.Minute)
				want(c, "pods left", len(all(c, client.Pods)), 0)
			}
			c.pass(70 * time.Minute) // for Events and the store's history to expire
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			return int64(stats.HeapAlloc)
		}
		before := heapAfter(4500) // which fills the caches that are bounded
		if grown := heapAfter(*churn) - before; grown > slack {
			t.Errorf("%d pods left %d KB behind", *churn, grown>>10)
		}
	})
}
