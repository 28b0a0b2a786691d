package manager_test

import (
	"fmt"
	"testing"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
)

func (c *cluster) webSlices() []*discoveryv1.EndpointSlice {
	return controller.Filter(all(c, client.EndpointSlices), func(s *discoveryv1.EndpointSlice) bool { return s.Labels[discoveryv1.LabelServiceName] == "web" })
}

// served says READY/ALL endpoints of the Service's slices.
func (c *cluster) served() string {
	var ready, total int
	for _, slice := range c.webSlices() {
		total += len(slice.Endpoints)
		ready += len(controller.Filter(slice.Endpoints, func(e discoveryv1.Endpoint) bool { return *e.Conditions.Ready }))
	}
	return fmt.Sprintf("%d/%d", ready, total)
}

func TestEndpointsFollowPods(t *testing.T) {
	simulate(t, func(c *cluster) {
		c.create("services/web", "spec: {selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}")
		c.settle()
		want(c, "slices with no pods", len(c.webSlices()), 1)
		c.create("pods/sick", "{metadata: {labels: {app: web}}, spec: %s}", podSpec("unready", ""))
		c.create("deployments/web", "spec: {replicas: 120, %s}", selecting("web"))
		c.settle()
		want(c, "endpoints", c.served(), "120/121")
		want(c, "port", *c.webSlices()[0].Ports[0].Port, 8080)
		subset := get(c, client.Endpoints, "web").Subsets[0]
		want(c, "addresses", []int{len(subset.Addresses), len(subset.NotReadyAddresses)}, []int{120, 1})
		c.delete("endpointslices/"+c.webSlices()[0].Name, background)
		c.settle()
		want(c, "endpoints after a slice is deleted", c.served(), "120/121")
		c.patch("deployments/web", "spec: {replicas: 1}")
		c.settle()
		want(c, "endpoints", c.served(), "1/2")
		c.delete("services/web", background)
		c.settle()
		want(c, "anything is left", len(c.webSlices()) > 0 || c.exists("endpoints/web"), false)
	})
}

func TestUsersEndpointsAreMirrored(t *testing.T) {
	simulate(t, func(c *cluster) {
		c.create("endpoints/web", "subsets: [{addresses: [{ip: 10.1.2.3}], notReadyAddresses: [{ip: 10.1.2.4}], ports: [{port: 80}]}]")
		c.create("services/web", "spec: {ports: [{port: 80}]}")
		c.settle()
		want(c, "endpoints", c.served(), "1/2")
		c.delete("endpoints/web", background)
		c.settle()
		want(c, "slices", len(c.webSlices()), 0)
	})
}

func TestServiceRangeOutlastsItsAddresses(t *testing.T) {
	simulate(t, func(c *cluster) {
		ready := func() string { return string(get(c, client.ServiceCIDRs, "extra").Status.Conditions[0].Status) }
		c.create("servicecidrs/extra", "spec: {cidrs: [10.200.0.0/24]}")
		c.settle()
		want(c, "ready", ready(), "True")
		c.create("services/web", "spec: {clusterIP: 10.200.0.7, ports: [{port: 80}]}")
		c.delete("servicecidrs/extra", background)
		c.pass(time.Minute)
		want(c, "ready once deleted", ready(), "False")
		c.delete("services/web", background)
		c.settle()
		want(c, "the range exists", c.exists("servicecidrs/extra"), false)
	})
}
