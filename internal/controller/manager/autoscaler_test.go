package manager_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller/autoscaler"
)

// metricsServer answers, in version v1, with the items that it has been given for a request.
type metricsServer struct{ items sync.Map }

func (m *metricsServer) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	if items, ok := m.items.Load(strings.TrimSuffix(r.URL.Path+"?"+r.URL.Query().Get("labelSelector"), "?")); ok {
		_, _ = fmt.Fprintf(w, `{"items": [%s]}`, items)
	} else if strings.Count(r.URL.Path, "/") == 2 {
		_, _ = w.WriteString(`{"preferredVersion": {"version": "v1"}}`)
	} else {
		w.WriteHeader(http.StatusNotFound)
	}
	return w.Result(), nil
}

func (c *cluster) serveMetrics(group, path string, items ...string) {
	c.metrics.items.Store("/apis/"+group+"/v1/namespaces/default/"+path, strings.Join(items, ","))
}

// useCPU gives the first pods these amounts, and the others no sample.
func (c *cluster) useCPU(amounts ...string) {
	var items []string
	for i, pod := range all(c, client.Pods)[:len(amounts)] {
		items = append(items, fmt.Sprintf(`{"metadata": {"name": %q}, "timestamp": %q, "window": "1s", "containers": [{"name": "main", "usage": {"cpu": %q}}]}`,
			pod.Name, time.Now().Format(time.RFC3339), amounts[i]))
	}
	c.serveMetrics("metrics.k8s.io", "pods?app=web", items...)
}

func (c *cluster) autoscale(replicas int, spec string) {
	c.create("deployments/web", "spec: {replicas: %d, %s}", replicas, strings.Replace(selecting("web"), "name: main", "name: main, resources: {requests: {cpu: 100m}}", 1))
	c.settle()
	c.create("horizontalpodautoscalers/web", "spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}, maxReplicas: 20, %s}", spec)
	c.settle()
}

func (c *cluster) size() int { return int(*get(c, client.Deployments, "web").Spec.Replicas) }

func (c *cluster) scalingReasons() string {
	return each(get(c, client.HorizontalPodAutoscalers, "web").Status.Conditions, func(c autoscalingv2.HorizontalPodAutoscalerCondition) string { return c.Reason })
}

func TestAutoscalerSizesByCPU(t *testing.T) {
	for name, test := range map[string]struct {
		use  []string
		size int
	}{
		"above the target":               {[]string{"90m", "90m", "90m", "30m"}, 6},
		"within tolerance":               {[]string{"54m", "54m", "54m", "54m"}, 4},
		"below the target":               {[]string{"20m", "20m", "20m", "20m"}, 2},
		"unsampled pods count as idle":   {[]string{"90m", "90m"}, 4},
		"unsampled pods count as busy":   {[]string{"10m", "10m", "10m"}, 3},
		"no samples":                     {nil, 4},
		"more than the rate would allow": {[]string{"1", "1", "1", "1"}, 15},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(c *cluster) {
				c.autoscale(4, `metrics: [{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}],
  behavior: {scaleDown: {stabilizationWindowSeconds: 0}, scaleUp: {policies: [{type: Pods, value: 11, periodSeconds: 60}]}}`)
				c.useCPU(test.use...)
				c.pass(autoscaler.Period)
				want(c, "size", c.size(), test.size)
			})
		})
	}
}

func TestAutoscalerScalesDownOnlyWhenSure(t *testing.T) {
	simulate(t, func(c *cluster) {
		c.autoscale(2, `metrics: [{type: Pods, pods: {metric: {name: requests}, target: {type: AverageValue, averageValue: 10}}},
  {type: Object, object: {describedObject: {apiVersion: v1, kind: Service, name: front}, metric: {name: waiting}, target: {type: Value, value: 5}}}]`)
		serve := func(value int) {
			c.serveMetrics("custom.metrics.k8s.io", "pods/*/requests?app=web", strings.ReplaceAll(each(all(c, client.Pods), func(pod *corev1.Pod) string {
				return fmt.Sprintf(`{"describedObject":{"name":%q},"value":"%d"}`, pod.Name, value)
			}), " ", ","))
		}
		serve(100)
		c.pass(autoscaler.Period)
		want(c, "size", c.size(), 4)
		want(c, "conditions", c.scalingReasons(), "ScaleUpLimit SucceededRescale ValidMetricFound")
		serve(1)
		c.pass(10 * time.Minute)
		want(c, "size while a metric is missing", c.size(), 4)
		c.serveMetrics("custom.metrics.k8s.io", "services/front/waiting", `{"value": "2"}`)
		c.stop()
		c.startControllers()
		c.pass(5*time.Minute - time.Second)
		want(c, "size soon after a restart", c.size(), 4)
		c.settle()
		want(c, "size", c.size(), 2)
	})
}

func TestAutoscalerScalesToZeroAndBack(t *testing.T) {
	simulate(t, func(c *cluster) {
		queue := func(lengths ...string) {
			c.serveMetrics("external.metrics.k8s.io", "queue?name=mail", lengths...)
			c.pass(6 * time.Minute)
		}
		c.autoscale(1, `minReplicas: 0, metrics: [{type: External, external: {metric: {name: queue, selector: {matchLabels: {name: mail}}}, target: {type: AverageValue, averageValue: 10}}}]`)
		queue(`{"value": "0"}`)
		want(c, "size", c.size(), 0)
		queue(`{"value": "15"}`, `{"value": "10"}`)
		want(c, "size", c.size(), 3)
		c.patch("deployments/web", "spec: {replicas: 0}")
		c.pass(time.Minute)
		want(c, "size after a user has stopped it", c.size(), 0)
	})
}
