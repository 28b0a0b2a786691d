package manager_test

import (
	"testing"
	"time"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/pods"
)

const deviceRequest = "{devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu}}]}}"

// allocate does what the scheduler would, short of reserving the claim.
func (c *cluster) allocate(claim, tolerations string) {
	c.patch("resourceclaims/"+claim, "metadata: {finalizers: [resource.kubernetes.io/delete-protection]}")
	c.patch("resourceclaims/"+claim, "status: {allocation: {devices: {results: [{request: gpu, driver: example.com, pool: a, device: %s, tolerations: [%s]}]}}}", claim, tolerations)
}

func TestClaimFromATemplateLastsAsLongAsItsPodRuns(t *testing.T) {
	simulate(t, func(c *cluster) {
		c.silent.Store("a", true)
		c.create("pods/web", "spec: %s", podSpec("succeeds", "nodeName: a, restartPolicy: Never, resourceClaims: [{name: gpu, resourceClaimTemplateName: late}]"))
		c.settle()
		c.create("resourceclaimtemplates/late", "spec: {spec: %s}", deviceRequest)
		c.settle()
		want(c, "claims", names(all(c, client.ResourceClaims)), *get(c, client.Pods, "web").Status.ResourceClaimStatuses[0].ResourceClaimName)
		c.silent.Delete("a")
		c.patch("pods/web", "metadata: {labels: {wake: up}}")
		c.settle()
		want(c, "claims", names(all(c, client.ResourceClaims)), "")
	})
}

func TestSharedClaimIsFreedByItsLastPod(t *testing.T) {
	simulate(t, func(c *cluster) {
		c.create("resourceclaims/shared", "spec: %s", deviceRequest)
		for _, name := range []string{"first", "second"} {
			c.create("pods/"+name, "spec: %s", podSpec("web", "nodeName: a, resourceClaims: [{name: gpu, resourceClaimName: shared}]"))
		}
		c.allocate("shared", "")
		c.settle()
		want(c, "reservations", len(get(c, client.ResourceClaims, "shared").Status.ReservedFor), 2)
		c.delete("pods/first", background)
		c.settle()
		want(c, "reservations", len(get(c, client.ResourceClaims, "shared").Status.ReservedFor), 1)
		c.delete("pods/second", background)
		c.settle()
		claim := get(c, client.ResourceClaims, "shared")
		want(c, "it is free", claim.Status.Allocation == nil && len(claim.Finalizers) == 0, true)
	})
}

func TestDeviceTaintEvicts(t *testing.T) {
	simulate(t, func(c *cluster) {
		for name, tolerations := range map[string]string{"none": "", "brief": "{operator: Exists, effect: NoExecute, tolerationSeconds: 60}", "always": "{operator: Exists}"} {
			c.create("resourceclaims/"+name, "spec: %s", deviceRequest)
			c.allocate(name, tolerations)
			c.create("pods/"+name, "spec: %s", podSpec("web", "nodeName: a, resourceClaims: [{name: gpu, resourceClaimName: "+name+"}]"))
		}
		c.settle()
		c.create("devicetaintrules/broken", "spec: {deviceSelector: {pool: a}, taint: {key: example.com/broken, effect: None}}")
		c.settle()
		want(c, "a trial", get(c, client.DeviceTaintRules, "broken").Status.Conditions[0].Message, "Pods that would be evicted if the effect was NoExecute: 2.")
		c.patch("devicetaintrules/broken", "spec: {taint: {effect: NoExecute}}")
		c.settle()
		want(c, "pods", names(all(c, client.Pods)), "always brief")
		c.pass(time.Minute)
		want(c, "pods", names(all(c, client.Pods)), "always")
		want(c, "the tolerant pod runs", pods.Ready(get(c, client.Pods, "always")), true)
		want(c, "the rule", get(c, client.DeviceTaintRules, "broken").Status.Conditions[0].Reason, "Completed")
	})
}
