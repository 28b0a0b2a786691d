package manager_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
)

func (c *cluster) used(quota string, name corev1.ResourceName) string {
	amount := get(c, client.ResourceQuotas, quota).Status.Used[name].DeepCopy()
	return amount.String()
}

func TestQuotaIsExactUnderConcurrentWrites(t *testing.T) {
	simulate(t, func(c *cluster) {
		c.create("resourcequotas/limits", "spec: {hard: {secrets: 37}}")
		c.settle()
		for round := range 3 {
			var writers sync.WaitGroup
			for i := range 100 {
				writers.Go(func() {
					if _, err := c.tryCreate(fmt.Sprintf("secrets/s-%d-%d", round, i), "{}"); err != nil && !apierrors.IsForbidden(err) {
						t.Error(err)
					}
				})
			}
			writers.Wait()
			secrets := all(c, client.Secrets)
			want(c, "secrets", len(secrets), 37)
			for _, secret := range secrets[:10] { // with no time for the controller to notice
				c.delete("secrets/"+secret.Name, background)
			}
		}
		c.settle()
		want(c, "used", c.used("limits", "secrets"), "27")
	})
}

func TestQuotaChargesPodsWithinItsScopes(t *testing.T) {
	simulate(t, func(c *cluster) {
		const pod = "spec: {restartPolicy: Never, containers: [{name: main, image: %s, resources: {requests: {cpu: %s, ephemeral-storage: 1Gi}}}], %s}"
		refusal := func(_ object.Object, err error) string {
			_, why, _ := strings.Cut(fmt.Sprint(err), "is forbidden: ")
			return why
		}
		c.create("resourcequotas/limits", "spec: {hard: {requests.cpu: 1}, scopes: [NotTerminating]}")
		c.create("resourcequotas/disk", "spec: {hard: {requests.ephemeral-storage: 9Gi}}")
		c.settle()
		c.create("pods/ends", pod, "succeeds", "1", "")
		c.settle()
		c.create("pods/stays", pod, "web", "600m", "")
		c.create("pods/elsewhere", pod, "web", "5", "activeDeadlineSeconds: 900")
		want(c, "refusal", refusal(c.tryCreate("pods/large", pod, "web", "500m", "")),
			"exceeded quota: limits, requested: requests.cpu=500m, used: requests.cpu=600m, limited: requests.cpu=1")
		want(c, "refusal", refusal(c.tryCreate("pods/vague", "spec: %s", podSpec("web", ""))), "failed quota: limits: must specify requests.cpu for: main")
		c.patch("resourcequotas/limits", "status: {hard: {requests.cpu: 7}}")
		c.settle()
		want(c, "used", c.used("limits", "requests.cpu")+" "+c.used("disk", "requests.ephemeral-storage"), "600m 2Gi")
		want(c, "an overwritten limit", get(c, client.ResourceQuotas, "limits").Status.Hard.Name("requests.cpu", "").Value(), 1)
	})
}

func TestRefusedPodsAreReportedAndRetried(t *testing.T) {
	simulate(t, func(c *cluster) {
		failures := func() string {
			return each(get(c, client.ReplicaSets, "web").Status.Conditions, func(c appsv1.ReplicaSetCondition) string { return c.Reason })
		}
		c.create("resourcequotas/limits", "spec: {hard: {pods: 2}}")
		c.settle()
		c.create("replicasets/web", "spec: {replicas: 3, %s}", selecting("web"))
		c.settle()
		want(c, "pods and conditions", c.images()+" "+failures(), "web web FailedCreate")
		c.patch("resourcequotas/limits", "spec: {hard: {pods: 3}}")
		c.pass(time.Minute)
		want(c, "pods and conditions", c.images()+failures(), "web web web")
	})
}

func (c *cluster) evict(pod *corev1.Pod) error {
	_, err := c.Client.Create(c.ctx, client.Pods(c.Client).Target(object.KeyOf(pod), "eviction"), &policyv1.Eviction{Name: pod.Name})
	return err
}

func TestBudgetLimitsEvictions(t *testing.T) {
	simulate(t, func(c *cluster) {
		c.create("deployments/web", "spec: {replicas: 4, %s}", selecting("web"))
		c.create("poddisruptionbudgets/web", "spec: {maxUnavailable: 25%%, selector: {matchLabels: {app: web}}}")
		c.settle()
		running := all(c, client.Pods)
		c.must(nil, c.evict(running[0]))
		want(c, "a second eviction is refused", apierrors.IsTooManyRequests(c.evict(running[1])), true)
		c.settle()
		c.must(nil, c.evict(running[1]))
	})
}
