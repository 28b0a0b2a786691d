// Package podgc removes the pods that no node will: those of a node that is gone or out of service,
// those deleted before they were placed, and the oldest ended ones when there are too many.
//
// A pod that had not ended is marked as failed first, so that a Job which holds it can count it.
package podgc

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
)

const (
	// Quarantine is how long a missing node has to register again before it loses its pods.
	Quarantine = 40 * time.Second
	// MostEnded is how many ended pods the cluster keeps.
	MostEnded = 12500
	// Counting the ended pods is a scan, so each one makes room for many more.
	endedSlack = 100
)

// task is a key of the loop: a node's pods, or one unplaced pod. The zero task is the ended pods.
type task struct {
	node string
	pod  object.Key
}

type collector struct {
	pods         client.Typed[*corev1.Pod]
	nodes        client.Typed[*corev1.Node]
	loop         *controller.Loop[task]
	ended        atomic.Int64
	missingSince controller.Memo[string, time.Time]
}

// Run runs the controller until ctx ends.
func Run(ctx context.Context, env controller.Env) error {
	c := &collector{pods: client.Pods(env.Client), nodes: client.Nodes(env.Client)}
	c.loop = controller.NewLoop("pod collection", env.Log, c.sync)
	return c.loop.Run(ctx,
		controller.On(c.nodes, func(before, after *corev1.Node) {
			if after == nil || outOfService(after) || before == nil && !c.missingSince.Get(after.Name).IsZero() {
				c.loop.Wake(task{node: controller.Latest(before, after).Name})
			}
		}),
		controller.On(c.pods, func(before, after *corev1.Pod) { c.podChanged(ctx, before, after) }))
}

func (c *collector) podChanged(ctx context.Context, before, after *corev1.Pod) {
	if was, is := before != nil && ended(before), after != nil && ended(after); was && !is {
		c.ended.Add(-1)
	} else if is && !was && c.ended.Add(1) > MostEnded {
		c.loop.Wake(task{})
	}
	switch {
	case after == nil:
	case after.Spec.NodeName == "":
		// With no finalizer, the delete that marked it is about to remove it, unless a crash came between.
		if after.DeletionTimestamp != nil && (before == nil || len(after.Finalizers) > 0) {
			c.loop.Wake(task{pod: object.KeyOf(after)})
		}
	case before == nil || before.Spec.NodeName == "" || after.DeletionTimestamp != nil:
		if node, _ := c.nodes.Find(ctx, object.Key{Name: after.Spec.NodeName}); node == nil || outOfService(node) {
			c.loop.Wake(task{node: after.Spec.NodeName})
		}
	}
}

func ended(o object.Object) bool {
	return o.GetDeletionTimestamp() == nil && pods.Terminal(o.(*corev1.Pod))
}

func outOfService(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService }) &&
		controller.NodeCondition(node, corev1.NodeReady).Status != corev1.ConditionTrue
}

func (c *collector) sync(ctx context.Context, t task) (controller.Next, error) {
	switch {
	case t.node != "":
		return c.syncNode(ctx, t.node)
	case t == task{}:
		return c.trimEnded(ctx)
	}
	pod, err := c.pods.Find(ctx, t.pod)
	if pod == nil || pod.DeletionTimestamp == nil || pod.Spec.NodeName != "" {
		return controller.Next{}, err
	}
	return controller.Next{}, c.remove(ctx, pod, "")
}

func (c *collector) syncNode(ctx context.Context, name string) (controller.Next, error) {
	node, nodeErr := c.nodes.Find(ctx, object.Key{Name: name})
	residents, err := c.pods.List(ctx, object.Query{Node: name})
	if err := cmp.Or(nodeErr, err); err != nil {
		return controller.Next{}, err
	}
	if node != nil || len(residents) == 0 {
		c.missingSince.Forget(name)
		doomed := controller.Filter(residents, func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil && outOfService(node) })
		return controller.Next{}, controller.Each(doomed, func(pod *corev1.Pod) error { return c.remove(ctx, pod, "") })
	}
	now := time.Now()
	since := controller.Earliest(c.missingSince.Get(name), now)
	if at := since.Add(Quarantine); at.After(now) {
		c.missingSince.Set(name, since)
		return controller.Next{At: at}, nil
	}
	err = controller.Each(residents, func(pod *corev1.Pod) error { return c.remove(ctx, pod, "PodGC: node no longer exists") })
	if err == nil {
		c.missingSince.Forget(name)
	}
	return controller.Next{}, err
}

// trimEnded deletes evicted pods first, and then the oldest.
func (c *collector) trimEnded(ctx context.Context) (controller.Next, error) {
	all, err := c.pods.List(ctx, object.Query{Filter: ended})
	if len(all) <= MostEnded {
		return controller.Next{}, err
	}
	rank := func(pod *corev1.Pod) int {
		if pod.Status.Reason == "Evicted" {
			return 0
		}
		return 1
	}
	slices.SortFunc(all, func(a, b *corev1.Pod) int { return cmp.Or(rank(a)-rank(b), controller.Oldest(a, b)) })
	return controller.Next{Examined: len(all)}, controller.Each(all[:len(all)-MostEnded+endedSlack], func(pod *corev1.Pod) error { return c.remove(ctx, pod, "") })
}

// remove deletes a pod with no grace. disruption, unless it is empty, says that the pod is not to blame.
func (c *collector) remove(ctx context.Context, pod *corev1.Pod, disruption string) error {
	if !pods.Terminal(pod) {
		err := controller.UpdateStatus(ctx, c.pods, pod, func(pod *corev1.Pod) {
			pod.Status.Phase, pod.Status.ObservedGeneration = corev1.PodFailed, pod.Generation
			if disruption != "" {
				pods.SetCondition(&pod.Status, corev1.PodCondition{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue,
					Reason: "DeletionByPodGC", Message: disruption, ObservedGeneration: pod.Generation})
			}
		})
		if err != nil {
			return err
		}
	}
	return c.pods.Delete(ctx, pod, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))})
}
