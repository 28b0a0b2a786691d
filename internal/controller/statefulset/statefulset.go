// Package statefulset keeps the numbered pods of each StatefulSet, and their volume claims.
//
// A pod's name is its ordinal's, so no ordinal can run twice: a replacement is made only when the
// pod before it is gone. Claims are made before their pod, and outlive it unless a policy says not.
package statefulset

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/controller/workload"
	"github.com/proa-project/proa/internal/object"
)

type keeper struct {
	controller.Env
	sets     client.Typed[*appsv1.StatefulSet]
	throttle workload.Throttle
}

// Run runs the controller until ctx ends.
func Run(ctx context.Context, env controller.Env) error {
	k := &keeper{Env: env, sets: client.StatefulSets(env.Client)}
	loop := controller.NewLoop("StatefulSet", env.Log, k.sync)
	var selectors controller.Selectors
	wakeClaimants := controller.WakeClaimants[*corev1.Pod](loop, "StatefulSet", &selectors)
	return loop.Run(ctx,
		controller.Selecting(loop.Wake, &selectors, k.sets, func(s *appsv1.StatefulSet) *metav1.LabelSelector { return s.Spec.Selector }),
		workload.OnRevisions(loop, env.Client, "StatefulSet", &selectors),
		controller.On(client.Pods(env.Client), func(before, after *corev1.Pod) {
			// A stranger's pod, or that of an earlier set of this name, may have held the ordinal.
			if wakeClaimants(before, after); after == nil {
				selectors.Matching(before, loop.Wake)
			}
		}))
}

func (k *keeper) sync(ctx context.Context, key object.Key) (controller.Next, error) {
	set, err := k.sets.Find(ctx, key)
	if set == nil {
		k.throttle.Forget(key)
		return controller.Next{}, err
	}
	claim := controller.Claim[*corev1.Pod]{Owner: set, Owners: k.sets.Resource, Selector: controller.Selector(set.Spec.Selector),
		Member: func(pod *corev1.Pod) bool { return ordinalOf(set, pod) >= 0 }}
	owned, err := claim.Settle(ctx, client.Pods(k.Client))
	if err != nil {
		return controller.Next{}, err
	}
	history, err := workload.Versioned{Owner: set, Owners: k.sets.Resource, Selector: set.Spec.Selector, Template: &set.Spec.Template,
		Collisions: set.Status.CollisionCount, HashLabel: "controller.kubernetes.io/hash"}.Record(ctx, k.Client)
	if err != nil || history.Latest == nil {
		return controller.Next{}, err
	}
	current := history.Latest
	if i := slices.IndexFunc(history.Older, func(r *appsv1.ControllerRevision) bool { return r.Name == set.Status.CurrentRevision }); i >= 0 {
		current = history.Older[i]
	}

	p := decide(set, owned, history.Latest.Name, k.throttle.NotBefore(set), time.Now())
	applyErr := k.apply(ctx, set, owned, p, current, history.Latest)
	if len(p.create)+len(p.delete) > 0 {
		if owned, err = controller.Controlled(ctx, client.Pods(k.Client), set); err != nil {
			return controller.Next{}, err
		}
	}
	status, changeAt := statusOf(set, owned, current.Name, history.Latest.Name, time.Now())
	status.CollisionCount = new(ptr.Deref(history.Collisions, 0))
	if status.ReadyReplicas == *set.Spec.Replicas {
		k.throttle.Forget(key)
	}
	if !equality.Semantic.DeepEqual(&status, &set.Status) {
		err = controller.UpdateStatus(ctx, k.sets, set, func(set *appsv1.StatefulSet) { status.DeepCopyInto(&set.Status) })
	}
	trimErr := history.Trim(ctx, k.Client, set.Spec.RevisionHistoryLimit, func(r *appsv1.ControllerRevision) bool {
		return r.Name == status.CurrentRevision || slices.ContainsFunc(owned, func(pod *corev1.Pod) bool { return revisionOf(pod) == r.Name })
	})
	return controller.Next{At: controller.Earliest(p.wakeAt, changeAt), Examined: len(owned)}, cmp.Or(applyErr, err, trimErr)
}

func (k *keeper) apply(ctx context.Context, set *appsv1.StatefulSet, owned []*corev1.Pod, p plan, current, latest *appsv1.ControllerRevision) error {
	if set.DeletionTimestamp != nil {
		return nil
	}
	// First, because a claim that is to go with its pod must be owned by it before that is deleted.
	if err := controller.Each(controller.Filter(owned, func(pod *corev1.Pod) bool { return len(set.Spec.VolumeClaimTemplates) > 0 || !identified(set, pod) }),
		func(pod *corev1.Pod) error { return k.mend(ctx, set, pod) }); err != nil {
		return err
	}
	for _, pod := range p.delete {
		if pod.Status.Phase == corev1.PodFailed {
			k.Events.Warning(set, "RecreatingFailedPod", "StatefulSet %s/%s is recreating failed Pod %s", set.Namespace, set.Name, pod.Name)
		}
	}
	return controller.All(
		func() error { return workload.DeletePods(ctx, k.Env, set, p.delete) },
		func() error { return k.create(ctx, set, p.create, current, latest) })
}

func (k *keeper) create(ctx context.Context, set *appsv1.StatefulSet, ordinals []int, current, latest *appsv1.ControllerRevision) error {
	newPods := make([]*corev1.Pod, len(ordinals))
	claimErr := controller.SlowStart(len(ordinals), func(i int) (err error) {
		template, revision := &set.Spec.Template, latest
		if ordinals[i] < firstUpdated(set) && current != latest {
			if template, err = workload.TemplateOf(current); err != nil {
				return err
			}
			revision = current
		}
		if err := k.ensureClaims(ctx, set, ordinals[i], nil); err != nil {
			return err
		}
		newPods[i] = newPod(set, template, revision.Name, ordinals[i])
		return nil
	})
	newPods = slices.DeleteFunc(newPods, func(pod *corev1.Pod) bool { return pod == nil })
	created, err := workload.CreatePods(ctx, k.Env, set, len(newPods), func(i int) *corev1.Pod { return newPods[i] })
	k.throttle.Created(set, created, int(*set.Spec.Replicas))
	return cmp.Or(controller.IgnoreNamespaceEnding(claimErr), err)
}

// mend restores a pod's identifying labels, and brings its claims into line.
func (k *keeper) mend(ctx context.Context, set *appsv1.StatefulSet, pod *corev1.Pod) error {
	ordinal := ordinalOf(set, pod)
	if !identified(set, pod) {
		if err := controller.Update(ctx, client.Pods(k.Client), pod, func(pod *corev1.Pod) {
			pod.Labels = labels.Merge(pod.Labels, identity(set, ordinal))
		}); err != nil {
			return err
		}
	}
	return controller.IgnoreNamespaceEnding(k.ensureClaims(ctx, set, ordinal, pod))
}

func podName(set *appsv1.StatefulSet, ordinal int) string {
	return set.Name + "-" + strconv.Itoa(ordinal)
}

func identity(set *appsv1.StatefulSet, ordinal int) labels.Set {
	return labels.Set{appsv1.StatefulSetPodNameLabel: podName(set, ordinal), appsv1.PodIndexLabel: strconv.Itoa(ordinal)}
}

func identified(set *appsv1.StatefulSet, pod *corev1.Pod) bool {
	return pod.Labels[appsv1.StatefulSetPodNameLabel] == pod.Name && pod.Labels[appsv1.PodIndexLabel] == pod.Name[len(set.Name)+1:]
}

func newPod(set *appsv1.StatefulSet, template *corev1.PodTemplateSpec, revision string, ordinal int) *corev1.Pod {
	pod := workload.NewPod(set, template)
	pod.Name = podName(set, ordinal)
	pod.Labels = labels.Merge(pod.Labels, identity(set, ordinal))
	pod.Labels[appsv1.StatefulSetRevisionLabel] = revision
	pod.Spec.Hostname, pod.Spec.Subdomain = pod.Name, set.Spec.ServiceName
	var claimed []corev1.Volume
	for i := range set.Spec.VolumeClaimTemplates {
		name := set.Spec.VolumeClaimTemplates[i].Name
		claimed = append(claimed, corev1.Volume{Name: name,
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name + "-" + pod.Name}})
		pod.Spec.Volumes = slices.DeleteFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == name })
	}
	pod.Spec.Volumes = append(claimed, pod.Spec.Volumes...)
	return pod
}
