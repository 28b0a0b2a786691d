package volume

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	helpers "k8s.io/component-helpers/storage/volume"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/volumes"
)

// syncVolume looks after a volume that has no claim. The claim's sync looks after one that has.
func (b *binder) syncVolume(ctx context.Context, key object.Key) error {
	pv, err := b.volumes.Find(ctx, key)
	if pv == nil {
		return err
	}
	if driver := volumes.MigratedTo(pv.Annotations[helpers.AnnDynamicallyProvisioned]); driver != "" && pv.Annotations[helpers.AnnMigratedTo] != driver {
		return controller.Update(ctx, b.volumes, pv, func(pv *persistentVolume) {
			pv.Annotations[helpers.AnnMigratedTo] = driver
			pv.Finalizers = slices.DeleteFunc(pv.Finalizers, func(f string) bool { return f == helpers.PVDeletionInTreeProtectionFinalizer })
		})
	}
	ref := pv.Spec.ClaimRef
	if ref == nil || ref.UID == "" {
		if pv.Status.Phase == corev1.VolumeAvailable && pv.DeletionTimestamp != nil {
			return b.finishDeletion(ctx, pv)
		}
		if ref == nil && pv.Status.Phase == corev1.VolumeBound && b.claimedByName(ctx, pv) {
			return nil // somebody has only wiped the reference, and the claim's sync restores it
		}
		return b.setPhase(ctx, pv, corev1.VolumeAvailable, "")
	}
	c, err := b.claims.Find(ctx, object.Key{Namespace: ref.Namespace, Name: ref.Name})
	switch {
	case err != nil:
		return err
	case c == nil || c.UID != ref.UID:
		return b.reclaim(ctx, pv)
	case c.Spec.VolumeName == "" && helpers.CheckVolumeModeMismatches(&c.Spec, &pv.Spec):
		b.Events.Warning(pv, "VolumeMismatch", "Cannot bind PersistentVolume to requested PersistentVolumeClaim %q due to incompatible volumeMode.", c.Name)
		b.Events.Warning(c, "VolumeMismatch", "Cannot bind PersistentVolume %q to requested PersistentVolumeClaim due to incompatible volumeMode.", pv.Name)
		return nil
	case c.Spec.VolumeName == "" || c.Spec.VolumeName == pv.Name:
		return nil
	case metav1.HasAnnotation(pv.ObjectMeta, helpers.AnnDynamicallyProvisioned) && pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete:
		return b.reclaim(ctx, pv) // it was made for a claim that has found another
	}
	return b.unbind(ctx, pv)
}

func (b *binder) claimedByName(ctx context.Context, pv *persistentVolume) bool {
	found, _ := b.claims.List(ctx, where(func(c *claim) bool { return c.Spec.VolumeName == pv.Name && c.Status.Phase == corev1.ClaimBound }))
	for _, c := range found {
		b.claimLoop.Wake(object.KeyOf(c))
	}
	return len(found) > 0
}

// unbind keeps a reservation that a user has made.
func (b *binder) unbind(ctx context.Context, pv *persistentVolume) error {
	return controller.Update(ctx, b.volumes, pv, func(pv *persistentVolume) {
		if pv.Spec.ClaimRef.UID = ""; metav1.HasAnnotation(pv.ObjectMeta, helpers.AnnBoundByController) {
			pv.Spec.ClaimRef = nil
			delete(pv.Annotations, helpers.AnnBoundByController)
		}
	})
}

func (b *binder) reclaim(ctx context.Context, pv *persistentVolume) error {
	provisioner := pv.Annotations[helpers.AnnDynamicallyProvisioned]
	switch policy := pv.Spec.PersistentVolumeReclaimPolicy; {
	case pv.Status.Phase != corev1.VolumeReleased && pv.Status.Phase != corev1.VolumeFailed:
		return b.setPhase(ctx, pv, corev1.VolumeReleased, "")
	case pv.DeletionTimestamp != nil:
		return b.finishDeletion(ctx, pv)
	case policy == corev1.PersistentVolumeReclaimRetain:
		return nil
	case policy == corev1.PersistentVolumeReclaimRecycle:
		return b.recycle(ctx, pv)
	case provisioner == volumes.BuiltInProvisioner:
		// The deletion comes first, so that the volume cannot be bound again while its data goes.
		if !controller.HasFinalizer(pv, helpers.PVDeletionInTreeProtectionFinalizer) {
			return controller.SetFinalizer(ctx, b.volumes, pv, helpers.PVDeletionInTreeProtectionFinalizer, true)
		}
		return b.volumes.Delete(ctx, pv, metav1.DeleteOptions{Preconditions: controller.Unchanged(pv)})
	case pv.Spec.CSI != nil, volumes.MigratedTo(provisioner) != "", provisioner != "" && !strings.HasPrefix(provisioner, "kubernetes.io/"):
		return nil // its provisioner deletes it
	}
	return b.fail(ctx, pv, "VolumeFailedDelete", fmt.Sprintf("error getting deleter volume plugin for volume %q: no deletable volume plugin matched", pv.Name))
}

func (b *binder) fail(ctx context.Context, pv *persistentVolume, reason, message string) error {
	if pv.Status.Phase != corev1.VolumeFailed {
		b.Events.Warning(pv, reason, "%s", message)
	}
	return b.setPhase(ctx, pv, corev1.VolumeFailed, message)
}

// finishDeletion removes the folder of a deleted volume of the built-in class, if its policy says so.
func (b *binder) finishDeletion(ctx context.Context, pv *persistentVolume) error {
	if pv.Annotations[helpers.AnnDynamicallyProvisioned] != volumes.BuiltInProvisioner || !controller.HasFinalizer(pv, helpers.PVDeletionInTreeProtectionFinalizer) {
		return nil
	}
	name := pv.Annotations[helpers.AnnSelectedNode]
	node, err := client.Nodes(b.Client).Find(ctx, object.Key{Name: name})
	switch {
	case err != nil || pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete:
	case node == nil:
		b.Events.Warning(pv, "VolumeFailedDelete", "node %s has left the cluster, so the volume's folder stays on its disk", name)
	default:
		if err = b.folders.delete(ctx, name, pv.Name); err != nil && ctx.Err() == nil {
			b.Events.Warning(pv, "VolumeFailedDelete", "%v", err)
		}
	}
	if err != nil {
		return err
	}
	return controller.SetFinalizer(ctx, b.volumes, pv, helpers.PVDeletionInTreeProtectionFinalizer, false)
}

const (
	recyclerLabel = "proa.io/recycler"
	// The annotations of a recycler: its volume, and the claim whose data it removes.
	recyclesAnnotation, recyclesForAnnotation = "proa.io/volume", "proa.io/claim-uid"
)

func recyclers() object.Query {
	return object.Query{Namespace: metav1.NamespaceDefault, Labels: labels.SelectorFromSet(labels.Set{recyclerLabel: "true"})}
}

// recycle empties a volume with a pod, and then offers it again.
func (b *binder) recycle(ctx context.Context, pv *persistentVolume) error {
	if pv.Spec.HostPath == nil && pv.Spec.NFS == nil {
		return b.fail(ctx, pv, "VolumeFailedRecycle", "No recycler plugin found for the volume!")
	}
	objects, wanted := client.Pods(b.Client), recycler(pv)
	pod, err := objects.Find(ctx, object.KeyOf(wanted))
	switch {
	case err != nil:
	case pod == nil:
		if _, err = objects.Create(ctx, wanted); err != nil {
			b.Events.Warning(pv, "VolumeFailedRecycle", "Recycle failed: %v", err)
		}
	case !metav1.IsControlledBy(pod, pv) || pod.Annotations[recyclesForAnnotation] != wanted.Annotations[recyclesForAnnotation]:
		if !metav1.IsControlledBy(pod, pv) {
			return fmt.Errorf("pod %s is in the way", pod.Name)
		}
		err = objects.Delete(ctx, pod, metav1.DeleteOptions{})
	case pod.Status.Phase == corev1.PodFailed:
		err = b.fail(ctx, pv, "VolumeFailedRecycle", "Recycle failed: see the log of pod "+pod.Name+", and delete that to try again")
	case pod.Status.Phase == corev1.PodSucceeded:
		if err = b.unbind(ctx, pv); err == nil {
			b.Events.Normal(pv, "VolumeRecycled", "Volume recycled")
			err = objects.Delete(ctx, pod, metav1.DeleteOptions{})
		}
	}
	return err
}

func recycler(pv *persistentVolume) *corev1.Pod {
	pv = object.Copy(pv)
	pod := &corev1.Pod{
		Namespace: metav1.NamespaceDefault, Name: "recycler-for-" + pv.Name, OwnerReferences: []metav1.OwnerReference{controller.Reference(pv)},
		Labels:      map[string]string{recyclerLabel: "true"},
		Annotations: map[string]string{recyclesAnnotation: pv.Name, recyclesForAnnotation: string(pv.Spec.ClaimRef.UID)},
		Spec: corev1.PodSpec{
			RestartPolicy: corev1.RestartPolicyNever, AutomountServiceAccountToken: new(false),
			Volumes: []corev1.Volume{{Name: "vol", HostPath: pv.Spec.HostPath, NFS: pv.Spec.NFS}},
			Containers: []corev1.Container{{
				Name: "pv-recycler", Image: "busybox:1.37", Command: []string{"find", "/scrub", "-xdev", "-mindepth", "1", "-delete"},
				VolumeMounts: []corev1.VolumeMount{{Name: "vol", MountPath: "/scrub"}},
			}},
		},
	}
	if affinity := pv.Spec.NodeAffinity; affinity != nil {
		pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: affinity.Required}}
	}
	return pod
}
