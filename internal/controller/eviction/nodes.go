package eviction

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
)

type nodeEvictor struct {
	controller.Env
	loop    *controller.Loop[string]
	watches controller.Watches[string]
	// since holds, for each node, when each of its pods was first seen to be on borrowed time.
	since controller.Memo[string, map[types.UID]time.Time]
}

// RunNodeTaints evicts for the taints of nodes until ctx ends.
func RunNodeTaints(ctx context.Context, env controller.Env) error {
	e := &nodeEvictor{Env: env}
	e.loop = controller.NewLoop("node taints", env.Log, e.sync)
	return e.loop.Run(ctx, controller.OnQuery(client.Nodes(env.Client), object.Query{Filter: tainted}, func(before, after *corev1.Node) {
		if before == nil || after == nil || !controller.SameTaints(before, after) {
			e.loop.Wake(controller.Latest(before, after).Name)
		}
	}))
}

func evicts(taint corev1.Taint) bool { return taint.Effect == corev1.TaintEffectNoExecute }

func tainted(node object.Object) bool {
	return slices.ContainsFunc(node.(*corev1.Node).Spec.Taints, evicts)
}

func (e *nodeEvictor) sync(ctx context.Context, name string) (controller.Next, error) {
	node, err := client.Nodes(e.Client).Find(ctx, object.Key{Name: name})
	if node == nil || !tainted(node) {
		e.watches.Stop(name)
		e.since.Forget(name)
		return controller.Next{}, err
	}
	pods := client.Pods(e.Client)
	staying := object.Query{Node: name, Filter: func(o object.Object) bool { return o.GetDeletionTimestamp() == nil }}
	if _, err := e.watches.Set(ctx, e.Client, name, staying, []client.Resource{pods.Resource}, func(_, _ object.Object) { e.loop.Wake(name) }); err != nil {
		return controller.Next{}, err
	}
	residents, err := pods.List(ctx, staying)
	if err != nil {
		return controller.Next{}, err
	}

	now, next := time.Now(), controller.Next{Examined: len(residents)}
	known, since := e.since.Get(name), map[types.UID]time.Time{}
	var due []*corev1.Pod
	for _, pod := range residents {
		seconds, limited := endurance(pod.Spec.Tolerations, node.Spec.Taints)
		if !limited {
			continue
		}
		since[pod.UID] = controller.Earliest(known[pod.UID], now)
		if at := controller.After(since[pod.UID], seconds); at.After(now) {
			next.At = controller.Earliest(next.At, at)
		} else {
			due = append(due, pod)
		}
	}
	e.since.Set(name, since)
	return next, controller.Each(due, func(pod *corev1.Pod) error {
		e.Events.Normal(pod, "TaintManagerEviction", "Marking for deletion Pod %s", object.KeyOf(pod))
		return evict(ctx, e.Env, pod, "DeletionByTaintManager", "Taint manager: deleting due to NoExecute taint")
	})
}

// endurance returns for how long a pod may stay under the taints, if there is a limit.
func endurance(tolerations []corev1.Toleration, taints []corev1.Taint) (seconds int64, limited bool) {
	for _, taint := range controller.Filter(taints, evicts) {
		toleration := controller.Toleration(tolerations, taint)
		if toleration == nil {
			return 0, true
		}
		if limit := toleration.TolerationSeconds; limit != nil && (!limited || *limit < seconds) {
			seconds, limited = *limit, true
		}
	}
	return seconds, limited
}
