// Package daemonset keeps one pod of each DaemonSet on every node that it fits, and rolls them to a
// new template within the limits on surge and unavailability. The scheduler binds the pods.
package daemonset

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/controller/workload"
	"github.com/proa-project/proa/internal/object"
)

const (
	hashLabel       = appsv1.DefaultDaemonSetUniqueLabelKey
	generationLabel = "pod-template-generation"
)

type keeper struct {
	controller.Env
	sets     client.Typed[*appsv1.DaemonSet]
	throttle workload.Throttle
}

// Run runs the controller until ctx ends.
func Run(ctx context.Context, env controller.Env) error {
	k := &keeper{Env: env, sets: client.DaemonSets(env.Client)}
	loop := controller.NewLoop("DaemonSet", env.Log, k.sync)
	var selectors controller.Selectors
	return loop.Run(ctx,
		controller.Selecting(loop.Wake, &selectors, k.sets, func(ds *appsv1.DaemonSet) *metav1.LabelSelector { return ds.Spec.Selector }),
		controller.Claimable(loop, client.Pods(env.Client), "DaemonSet", &selectors),
		workload.OnRevisions(loop, env.Client, "DaemonSet", &selectors),
		controller.On(client.Nodes(env.Client), func(before, after *corev1.Node) {
			if before != nil && after != nil && maps.Equal(before.Labels, after.Labels) && controller.SameTaints(before, after) {
				return
			}
			sets, _ := k.sets.List(ctx, object.Query{}) // reads are from memory
			for _, ds := range sets {
				loop.Wake(object.KeyOf(ds))
			}
		}))
}

func (k *keeper) sync(ctx context.Context, key object.Key) (controller.Next, error) {
	ds, err := k.sets.Find(ctx, key)
	if ds == nil || ds.DeletionTimestamp != nil {
		k.throttle.Forget(key)
		return controller.Next{}, err
	}
	claim := controller.Claim[*corev1.Pod]{Owner: ds, Owners: k.sets.Resource, Selector: controller.Selector(ds.Spec.Selector)}
	owned, err := claim.Settle(ctx, client.Pods(k.Client))
	if err != nil {
		return controller.Next{}, err
	}
	history, err := workload.Versioned{Owner: ds, Owners: k.sets.Resource, Selector: ds.Spec.Selector, Template: &ds.Spec.Template,
		Collisions: ds.Status.CollisionCount, HashLabel: hashLabel}.Record(ctx, k.Client)
	if err != nil || history.Latest == nil {
		return controller.Next{}, err
	}
	nodes, err := client.Nodes(k.Client).List(ctx, object.Query{})
	if err != nil {
		return controller.Next{}, err
	}
	hash := cmp.Or(history.Latest.Labels[hashLabel], workload.Hash(&ds.Spec.Template, history.Collisions))

	p := decide(ds, nodes, owned, hash, k.throttle.NotBefore(ds), time.Now())
	p.status.CollisionCount = history.Collisions
	if p.status.NumberReady == p.status.DesiredNumberScheduled {
		k.throttle.Forget(key)
	}
	for _, pod := range p.delete {
		if pod.Status.Phase == corev1.PodFailed {
			k.Events.Warning(ds, "FailedDaemonPod", "Found failed daemon pod %s/%s on node %s, will try to kill it", pod.Namespace, pod.Name, nodeOf(pod))
		}
	}
	return controller.Next{At: p.wakeAt, Examined: len(nodes)}, controller.All(
		func() error {
			created, err := workload.CreatePods(ctx, k.Env, ds, len(p.create), func(i int) *corev1.Pod { return newPod(ds, hash, p.create[i]) })
			k.throttle.Created(ds, created, int(p.status.DesiredNumberScheduled))
			return err
		},
		func() error { return workload.DeletePods(ctx, k.Env, ds, p.delete) },
		func() error {
			if equality.Semantic.DeepEqual(&p.status, &ds.Status) {
				return nil
			}
			return controller.UpdateStatus(ctx, k.sets, ds, func(ds *appsv1.DaemonSet) { p.status.DeepCopyInto(&ds.Status) })
		},
		func() error {
			return history.Trim(ctx, k.Client, ds.Spec.RevisionHistoryLimit, func(r *appsv1.ControllerRevision) bool {
				return slices.ContainsFunc(owned, func(pod *corev1.Pod) bool { return pod.Labels[hashLabel] == r.Labels[hashLabel] })
			})
		})
}

func newPod(ds *appsv1.DaemonSet, hash, node string) *corev1.Pod {
	pod := workload.NewPod(ds, &ds.Spec.Template)
	pod.Labels[hashLabel] = hash
	if generation, ok := ds.Annotations[appsv1.DeprecatedTemplateGeneration]; ok {
		pod.Labels[generationLabel] = generation
	}
	pod.Spec.Tolerations = tolerations(&pod.Spec)
	pod.Spec.Affinity = cmp.Or(pod.Spec.Affinity, &corev1.Affinity{})
	pod.Spec.Affinity.NodeAffinity = cmp.Or(pod.Spec.Affinity.NodeAffinity, &corev1.NodeAffinity{})
	pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchFields: []corev1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}},
	}}}
	return pod
}

// nodeOf returns the node that a pod is on, or is meant for.
func nodeOf(pod *corev1.Pod) string {
	a := pod.Spec.Affinity
	if pod.Spec.NodeName != "" || a == nil || a.NodeAffinity == nil || a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return pod.Spec.NodeName
	}
	for _, term := range a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
		for _, field := range term.MatchFields {
			if field.Key == metav1.ObjectNameField && field.Operator == corev1.NodeSelectorOpIn && len(field.Values) == 1 {
				return field.Values[0]
			}
		}
	}
	return ""
}

// tolerations adds those that keep a daemon on a node in trouble, which it may be needed to cure.
func tolerations(spec *corev1.PodSpec) []corev1.Toleration {
	all := slices.Clone(spec.Tolerations)
	tolerate := func(effect corev1.TaintEffect, keys ...string) {
		for _, key := range keys {
			t := corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: effect}
			if i := slices.IndexFunc(all, func(own corev1.Toleration) bool { return t.MatchToleration(&own) }); i >= 0 {
				all[i] = t
			} else {
				all = append(all, t)
			}
		}
	}
	tolerate(corev1.TaintEffectNoExecute, corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable)
	tolerate(corev1.TaintEffectNoSchedule, corev1.TaintNodeDiskPressure, corev1.TaintNodeMemoryPressure, corev1.TaintNodePIDPressure, corev1.TaintNodeUnschedulable)
	if spec.HostNetwork {
		tolerate(corev1.TaintEffectNoSchedule, corev1.TaintNodeNetworkUnavailable)
	}
	return all
}
