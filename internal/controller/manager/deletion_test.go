package manager_test

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller/event"
	"github.com/proa-project/proa/internal/object"
)

var everything object.Query

func ownedBy(owners ...object.Object) string {
	return "metadata: {ownerReferences: [" + each(owners, func(o object.Object) string {
		return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, name: %s, uid: %s, blockOwnerDeletion: true},", o.GetName(), o.GetUID())
	}) + "]}"
}

func TestOrphanedPodsStay(t *testing.T) {
	simulate(t, func(c *cluster) {
		c.create("replicasets/web", "spec: {replicas: 2, %s}", selecting("web"))
		c.settle()
		c.delete("replicasets/web", orphan)
		c.settle()
		want(c, "the owner exists", c.exists("replicasets/web"), false)
		want(c, "owners of each pod", each(all(c, client.Pods), func(pod *corev1.Pod) string { return fmt.Sprint(len(pod.OwnerReferences)) }), "0 0")
	})
}

func TestForegroundDeletionWaitsForEveryLevel(t *testing.T) {
	simulate(t, func(c *cluster) {
		c.create("deployments/web", "spec: {%s}", selecting("web"))
		c.settle()
		pod := "pods/" + names(all(c, client.Pods))
		c.patch(pod, "metadata: {finalizers: [example.com/hold]}")
		c.delete("deployments/web", foreground)
		c.settle()
		want(c, "the Deployment waits", c.exists("deployments/web"), true)
		c.patch(pod, "metadata: {finalizers: []}")
		c.settle()
		want(c, "what is left", names(all(c, client.Deployments))+c.revisions()+c.images(), "")
	})
}

func TestGarbageHasNoOwnerLeft(t *testing.T) {
	simulate(t, func(c *cluster) {
		first, second := c.create("configmaps/first", "{}"), c.create("configmaps/second", "{}")
		c.create("secrets/shared", "%s", ownedBy(first, second))
		c.create("secrets/stillborn", "%s", ownedBy(&corev1.ConfigMap{Name: "first", UID: "another"}))
		c.create("secrets/foreign", "metadata: {ownerReferences: [{apiVersion: example.com/v1, kind: Unknown, name: x, uid: x}]}")
		c.delete("configmaps/first", foreground)
		c.settle()
		want(c, "secrets", names(all(c, client.Secrets)), "foreign shared")
		want(c, "the first owner exists", c.exists("configmaps/first"), false)
		c.stop()
		c.delete("configmaps/second", background)
		c.startControllers()
		c.settle()
		want(c, "secrets", names(all(c, client.Secrets)), "foreign")
	})
}

func TestCycleOfOwnersIsDeleted(t *testing.T) {
	simulate(t, func(c *cluster) {
		first := c.create("configmaps/first", "{}")
		third := c.create("configmaps/third", "%s", ownedBy(c.create("configmaps/second", "%s", ownedBy(first))))
		c.patch("configmaps/first", "%s", ownedBy(third))
		c.delete("configmaps/first", foreground)
		c.settle()
		want(c, "what is left", names(all(c, client.ConfigMaps)), "kube-root-ca.crt")
	})
}

func TestNamespaceLosesItsPodsFirst(t *testing.T) {
	simulate(t, func(c *cluster) {
		c.create("namespaces/shop", "{}")
		c.settle()
		c.create("configmaps/shop/settings", "{}")
		c.create("deployments/shop/web", "spec: {%s}", selecting("web"))
		c.create("pods/shop/held", "{metadata: {finalizers: [example.com/hold]}, spec: %s}", podSpec("web", ""))
		c.settle()
		c.delete("namespaces/shop", background)
		c.settle()
		want(c, "the ConfigMap stays", c.exists("configmaps/shop/settings"), true)
		want(c, "conditions", each(get(c, client.Namespaces, "shop").Status.Conditions, func(c corev1.NamespaceCondition) string { return c.Reason }),
			"ContentDeleted ParsedGroupVersions ResourcesDiscovered SomeFinalizersRemain SomeResourcesRemain")
		c.patch("pods/shop/held", "metadata: {finalizers: []}")
		c.settle()
		want(c, "anything is left", c.exists("namespaces/shop") || c.exists("configmaps/shop/settings") || c.exists("deployments/shop/web"), false)
	})
}

func TestEventsExpireAfterTheirLastWrite(t *testing.T) {
	simulate(t, func(c *cluster) {
		for _, name := range []string{"once", "again"} {
			c.create("events/"+name, "involvedObject: {kind: Pod, namespace: default, name: web}")
		}
		c.pass(event.Life - time.Second)
		want(c, "events", names(all(c, client.Events)), "again once")
		c.patch("events/again", "count: 2")
		c.pass(event.SweepGap + time.Second)
		want(c, "events", names(all(c, client.Events)), "again")
		c.pass(event.Life)
		want(c, "events", names(all(c, client.Events)), "")
	})
}
