// Package resourceclaim makes the ResourceClaims that pods ask for by template, and gives a claim's
// devices back when its last pod is done with them. The scheduler allocates them.
package resourceclaim

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
)

type claim = resourcev1.ResourceClaim

type keeper struct {
	controller.Env
	pods   client.Typed[*corev1.Pod]
	claims client.Typed[*claim]
}

// task is a key of the loop: a claim, or else a pod.
type task struct {
	object.Key
	claim bool
}

// Run runs the controller until ctx ends.
func Run(ctx context.Context, env controller.Env) error {
	k := &keeper{env, client.Pods(env.Client), client.ResourceClaims(env.Client)}
	loop := controller.NewLoop("ResourceClaim", env.Log, func(ctx context.Context, t task) (controller.Next, error) {
		if t.claim {
			return controller.Next{}, k.syncClaim(ctx, t.Key)
		}
		return controller.Next{}, k.syncPod(ctx, t.Key)
	})
	wakePods := func(namespace string) {
		waiting, _ := k.pods.List(ctx, object.Query{Namespace: namespace, Filter: func(o object.Object) bool { // reads are from memory
			return claiming(o) && o.(*corev1.Pod).Status.Phase == corev1.PodPending
		}})
		for _, pod := range waiting {
			loop.Wake(task{Key: object.KeyOf(pod)})
		}
	}
	return loop.Run(ctx,
		controller.OnQuery(k.pods, object.Query{Filter: claiming}, func(before, after *corev1.Pod) {
			if after != nil && !done(after) {
				loop.Wake(task{Key: object.KeyOf(after)})
				return
			}
			pod := controller.Latest(before, after)
			for name := range resourceclaim.PodClaims(pod) {
				loop.Wake(task{object.Key{Namespace: pod.Namespace, Name: name}, true})
			}
		}),
		controller.On(k.claims, func(before, after *claim) {
			if after == nil {
				if owner, ok := controller.ControllerKey(before, "Pod"); ok {
					loop.Wake(task{Key: owner})
				}
				return
			}
			loop.Wake(task{object.KeyOf(after), true})
			// The scheduler reserves as it allocates. Somebody else may not, for a pod that names its node.
			if before != nil && before.Status.Allocation == nil && after.Status.Allocation != nil && metav1.GetControllerOfNoCopy(after) == nil {
				wakePods(after.Namespace)
			}
		}),
		controller.On(client.ResourceClaimTemplates(env.Client), func(before, after *resourcev1.ResourceClaimTemplate) {
			if before == nil {
				wakePods(after.Namespace)
			}
		}))
}

func claiming(o object.Object) bool {
	pod := o.(*corev1.Pod)
	return len(pod.Spec.ResourceClaims) > 0 || pod.Status.ExtendedResourceClaimStatus != nil
}

// done reports whether a pod will never use a device again.
func done(pod *corev1.Pod) bool {
	return pods.Terminal(pod) || pod.DeletionTimestamp != nil && pod.Spec.NodeName == ""
}

func (k *keeper) syncPod(ctx context.Context, key object.Key) error {
	pod, err := k.pods.Find(ctx, key)
	if pod == nil || !pods.Active(pod) {
		return err
	}
	statuses := slices.Clone(pod.Status.ResourceClaimStatuses)
	for i := range pod.Spec.ResourceClaims {
		entry := &pod.Spec.ResourceClaims[i]
		c, err := k.claimFor(ctx, pod, entry)
		if err != nil {
			if !controller.NamespaceEnding(err) {
				k.Events.Warning(pod, "FailedResourceClaimCreation", "PodResourceClaim %s: %v", entry.Name, err)
			}
			return controller.IgnoreNamespaceEnding(err)
		}
		if c == nil {
			continue
		}
		if entry.ResourceClaimTemplateName != nil {
			status := corev1.PodResourceClaimStatus{Name: entry.Name, ResourceClaimName: new(c.Name)}
			if at := slices.IndexFunc(statuses, func(s corev1.PodResourceClaimStatus) bool { return s.Name == entry.Name }); at >= 0 {
				statuses[at] = status
			} else {
				statuses = append(statuses, status)
			}
		}
		if pod.Spec.NodeName != "" && c.Status.Allocation != nil && !resourceclaim.IsReservedForPod(pod, c, false) {
			if err := controller.UpdateStatus(ctx, k.claims, c, func(c *claim) {
				c.Status.ReservedFor = append(c.Status.ReservedFor, resourcev1.ResourceClaimConsumerReference{Resource: "pods", Name: pod.Name, UID: pod.UID})
			}); err != nil {
				return err
			}
		}
	}
	if resourceclaim.PodStatusEqual(statuses, pod.Status.ResourceClaimStatuses) {
		return nil
	}
	return controller.UpdateStatus(ctx, k.pods, pod, func(pod *corev1.Pod) { pod.Status.ResourceClaimStatuses = statuses })
}

// claimFor finds or makes the claim of one of a pod's entries. It returns nil if there is none yet,
// or none is needed.
func (k *keeper) claimFor(ctx context.Context, pod *corev1.Pod, entry *corev1.PodResourceClaim) (*claim, error) {
	if entry.ResourceClaimName != nil {
		return k.claims.Find(ctx, object.Key{Namespace: pod.Namespace, Name: *entry.ResourceClaimName})
	}
	if name, _, err := resourceclaim.Name(pod, entry); err == nil && name == nil || entry.ResourceClaimTemplateName == nil {
		return nil, nil
	}
	owned, err := controller.Controlled(ctx, k.claims, pod)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(owned, func(c *claim) bool { return c.Annotations[resourcev1.PodResourceClaimAnnotation] == entry.Name }); i >= 0 {
		return owned[i], nil
	}
	template, err := client.ResourceClaimTemplates(k.Client).Get(ctx, object.Key{Namespace: pod.Namespace, Name: *entry.ResourceClaimTemplateName})
	if err != nil {
		return nil, fmt.Errorf("resource claim template %q: %w", *entry.ResourceClaimTemplateName, err)
	}
	c := &claim{Spec: *template.Spec.Spec.DeepCopy(),
		Namespace: pod.Namespace, GenerateName: pod.Name[:min(len(pod.Name), 180)] + "-" + entry.Name + "-",
		Labels: maps.Clone(template.Spec.Labels), Annotations: maps.Clone(template.Spec.Annotations),
		OwnerReferences: []metav1.OwnerReference{controller.Reference(pod)}}
	metav1.SetMetaDataAnnotation(&c.ObjectMeta, resourcev1.PodResourceClaimAnnotation, entry.Name)
	return k.claims.Create(ctx, c)
}

func (k *keeper) syncClaim(ctx context.Context, key object.Key) error {
	c, err := k.claims.Find(ctx, key)
	if c == nil {
		return err
	}
	reserved := controller.Filter(c.Status.ReservedFor, func(ref resourcev1.ResourceClaimConsumerReference) bool {
		pod, err := k.pods.Find(ctx, object.Key{Namespace: key.Namespace, Name: ref.Name})
		return ref.APIGroup != "" || ref.Resource != "pods" || err != nil || pod != nil && pod.UID == ref.UID && !done(pod)
	})
	ours := controller.HasFinalizer(c, resourcev1.Finalizer)
	released, deleted := len(reserved) < len(c.Status.ReservedFor), c.DeletionTimestamp != nil
	switch {
	case released || ours && deleted && len(reserved) == 0 && c.Status.Allocation != nil:
		edited := object.Copy(c)
		if edited.Status.ReservedFor = reserved; len(reserved) == 0 && ours {
			edited.Status.Allocation, edited.Status.Devices = nil, nil
		}
		if c, err = k.claims.UpdateStatus(ctx, edited); err != nil || c.Status.Allocation != nil {
			return client.IgnoreNotFound(err)
		}
		return k.unprotect(ctx, c)
	case ours && deleted && c.Status.Allocation == nil:
		return k.unprotect(ctx, c)
	case deleted || len(reserved) > 0:
		return nil
	}
	owner, ok := controller.ControllerKey(c, "Pod")
	if !ok {
		return nil
	}
	pod, err := k.pods.Find(ctx, owner)
	if pod == nil || !metav1.IsControlledBy(c, pod) || !done(pod) {
		return err // one whose pod is gone is garbage
	}
	return k.claims.Delete(ctx, c, metav1.DeleteOptions{})
}

// unprotect fails with a conflict if the claim has been allocated again.
func (k *keeper) unprotect(ctx context.Context, c *claim) error {
	return controller.Update(ctx, k.claims, c, func(c *claim) {
		c.Finalizers = slices.DeleteFunc(c.Finalizers, func(f string) bool { return f == resourcev1.Finalizer })
	})
}
