// Package workload is what the controllers that make pods from a template have in common: creating
// and deleting pods, choosing which to lose, naming and keeping revisions, and not replacing pods
// faster than is any use.
package workload

import (
	"cmp"
	"context"
	"encoding/binary"
	"hash/fnv"
	"maps"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
)

// Burst is the most pods that one sync creates, so that it soon notices a change to their owner.
const Burst = 2048

// NewPod returns a pod of the template that owner controls. Its labels are never nil.
func NewPod(owner object.Object, template *corev1.PodTemplateSpec) *corev1.Pod {
	pod := &corev1.Pod{
		Namespace:       owner.GetNamespace(),
		GenerateName:    owner.GetName() + "-",
		Labels:          make(map[string]string, len(template.Labels)),
		Annotations:     maps.Clone(template.Annotations),
		Finalizers:      slices.Clone(template.Finalizers),
		OwnerReferences: []metav1.OwnerReference{controller.Reference(owner)}}
	maps.Copy(pod.Labels, template.Labels)
	template.Spec.DeepCopyInto(&pod.Spec)
	return pod
}

// CreatePods creates n pods, a few at first and then many at once, and returns how many it did.
func CreatePods(ctx context.Context, env controller.Env, owner object.Object, n int, newPod func(i int) *corev1.Pod) (int, error) {
	var created atomic.Int64
	err := controller.SlowStart(n, func(i int) error {
		pod, err := client.Pods(env.Client).Create(ctx, newPod(i))
		switch {
		case err == nil:
			created.Add(1)
			env.Events.Normal(owner, "SuccessfulCreate", "Created pod: %s", pod.Name)
		case !controller.NamespaceEnding(err):
			env.Events.Warning(owner, "FailedCreate", "Error creating: %v", err)
		}
		return err
	})
	return int(created.Load()), controller.IgnoreNamespaceEnding(err)
}

// DeletePods deletes pods gracefully, many at once.
func DeletePods(ctx context.Context, env controller.Env, owner object.Object, doomed []*corev1.Pod) error {
	return controller.SlowStart(len(doomed), func(i int) error {
		err := client.Pods(env.Client).Delete(ctx, doomed[i], metav1.DeleteOptions{})
		if err != nil {
			env.Events.Warning(owner, "FailedDelete", "Error deleting: %v", err)
		} else {
			env.Events.Normal(owner, "SuccessfulDelete", "Deleted pod: %s", doomed[i].Name)
		}
		return err
	})
}

// LeastUseful returns the n pods that are best lost: those furthest from serving, then the cheapest
// by their annotation, those that crowd a node, and the newest.
func LeastUseful(candidates []*corev1.Pod, n int, minReadySeconds int32, now time.Time) []*corev1.Pod {
	if n <= 0 {
		return nil
	}
	if n >= len(candidates) {
		return candidates
	}
	type ranked struct {
		pod                *corev1.Pod
		progress, crowding int
		cost, readyAt      int64
		restarts           int32
	}
	all := make([]ranked, len(candidates))
	for i, pod := range candidates {
		r := ranked{pod: pod, progress: progress(pod, minReadySeconds, now)}
		if cost, ok := pod.Annotations[corev1.PodDeletionCost]; ok {
			r.cost, _ = strconv.ParseInt(cost, 10, 32) // the API has validated it
		}
		if pods.Ready(pod) {
			r.readyAt = pods.Condition(&pod.Status, corev1.PodReady).LastTransitionTime.Unix()
		}
		for j := range pod.Status.ContainerStatuses {
			r.restarts = max(r.restarts, pod.Status.ContainerStatuses[j].RestartCount)
		}
		all[i] = r
	}
	worstFirst := func(a, b ranked) int {
		return cmp.Or(cmp.Compare(a.progress, b.progress), cmp.Compare(a.cost, b.cost), cmp.Compare(b.crowding, a.crowding),
			cmp.Compare(b.readyAt, a.readyAt), cmp.Compare(b.restarts, a.restarts), controller.Oldest(b.pod, a.pod))
	}
	// A pod's crowding is the number of better pods on its node, so that nodes are thinned evenly.
	slices.SortFunc(all, worstFirst)
	better := map[string]int{}
	for i := range slices.Backward(all) {
		all[i].crowding = better[all[i].pod.Spec.NodeName]
		better[all[i].pod.Spec.NodeName]++
	}
	slices.SortFunc(all, worstFirst)
	worst := make([]*corev1.Pod, n)
	for i := range worst {
		worst[i] = all[i].pod
	}
	return worst
}

// progress grows as a pod gets nearer to serving.
func progress(pod *corev1.Pod, minReadySeconds int32, now time.Time) int {
	available, _ := pods.Available(pod, minReadySeconds, now)
	switch {
	case available:
		return 5
	case pods.Ready(pod):
		return 4
	case pod.Spec.NodeName == "":
		return 0
	case pod.Status.Phase == corev1.PodRunning:
		return 3
	case pod.Status.Phase == corev1.PodUnknown:
		return 2
	}
	return 1
}

// Hash names a template, in characters that are safe in a label and spell no word. Templates are
// told apart by comparing them, never by this: a later release may hash the same one differently.
func Hash(template *corev1.PodTemplateSpec, collisions *int32) string {
	encoded, _ := template.DeepCopy().Marshal() // generated code, which cannot fail for this type
	if collisions != nil && *collisions != 0 {
		encoded = binary.LittleEndian.AppendUint32(encoded, uint32(*collisions))
	}
	hash := fnv.New32a()
	_, _ = hash.Write(encoded)
	return rand.SafeEncodeString(strconv.FormatUint(uint64(hash.Sum32()), 10))
}

// HashedName joins an owner's name and a hash, within the length that a name may have.
func HashedName(owner, hash string) string {
	const longest = 253
	return owner[:min(len(owner), longest-1-len(hash))] + "-" + hash
}
