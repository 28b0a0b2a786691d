package statefulset

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
)

// ensureClaims makes an ordinal's claims exist, with the owner that the retention policy calls for.
// pod is nil if it is about to be created.
func (k *keeper) ensureClaims(ctx context.Context, set *appsv1.StatefulSet, ordinal int, pod *corev1.Pod) error {
	claims, owner := client.PersistentVolumeClaims(k.Client), claimOwner(set, ordinal, pod)
	ours := func(ref metav1.OwnerReference) bool {
		return ref.Kind == "StatefulSet" && ref.Name == set.Name || ref.Kind == "Pod" && ref.Name == podName(set, ordinal)
	}
	for i := range set.Spec.VolumeClaimTemplates {
		template := &set.Spec.VolumeClaimTemplates[i]
		key := object.Key{Namespace: set.Namespace, Name: template.Name + "-" + podName(set, ordinal)}
		claim, err := claims.Find(ctx, key)
		if err != nil {
			return err
		}
		if claim == nil {
			if pod == nil || pod.Status.Phase == corev1.PodPending && pod.DeletionTimestamp == nil {
				err = k.createClaim(ctx, set, template, key, owner)
			}
		} else if held := controller.Filter(claim.OwnerReferences, ours); pod == nil &&
			(claim.DeletionTimestamp != nil || slices.ContainsFunc(held, func(ref metav1.OwnerReference) bool { return ref.UID != set.UID })) {
			err = fmt.Errorf("claim %s is being deleted, and the pod must wait for a new one", key.Name)
		} else if ref := metav1.GetControllerOfNoCopy(claim); (ref == nil || ours(*ref)) &&
			!slices.EqualFunc(held, owner, func(a, b metav1.OwnerReference) bool { return a.UID == b.UID && ptr.Equal(a.Controller, b.Controller) }) {
			err = controller.Update(ctx, claims, claim, func(claim *corev1.PersistentVolumeClaim) {
				claim.OwnerReferences = append(slices.DeleteFunc(claim.OwnerReferences, ours), claimOwner(set, ordinal, pod)...)
			})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// claimOwner returns the object that an ordinal's claims are to be deleted with, if any.
func claimOwner(set *appsv1.StatefulSet, ordinal int, pod *corev1.Pod) []metav1.OwnerReference {
	const deleted = appsv1.DeletePersistentVolumeClaimRetentionPolicyType
	switch policy := set.Spec.PersistentVolumeClaimRetentionPolicy; {
	case policy == nil:
	case policy.WhenScaled == deleted && pod != nil && !wanted(set, ordinal):
		return []metav1.OwnerReference{controller.Reference(pod)}
	case policy.WhenDeleted == deleted:
		return []metav1.OwnerReference{controller.Reference(set)}
	}
	return nil
}

func (k *keeper) createClaim(ctx context.Context, set *appsv1.StatefulSet, template *corev1.PersistentVolumeClaim, key object.Key, owner []metav1.OwnerReference) error {
	claim := template.DeepCopy()
	claim.ObjectMeta = metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name, Annotations: claim.Annotations, Finalizers: claim.Finalizers,
		Labels: labels.Merge(claim.Labels, set.Spec.Selector.MatchLabels), OwnerReferences: slices.Clone(owner)}
	claim.TypeMeta = metav1.TypeMeta{}
	_, err := client.PersistentVolumeClaims(k.Client).Create(ctx, claim)
	if err == nil {
		k.Events.Normal(set, "SuccessfulCreate", "Created claim: %s", key.Name)
	} else if !controller.NamespaceEnding(err) {
		k.Events.Warning(set, "FailedCreate", "Error creating claim %s: %v", key.Name, err)
	}
	return err
}
