// Package volumes is what the controllers, the scheduler and the node must agree on about
// persistent volumes: which claims a pod uses, which class and driver serve them, and what a
// volume and its attachments are called.
package volumes

import (
	"context"
	"iter"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/ephemeral"
	helpers "k8s.io/component-helpers/storage/volume"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
)

// ClaimOf returns the claim behind a volume of pod, if there is one.
func ClaimOf(pod *corev1.Pod, v *corev1.Volume) (object.Key, bool) {
	switch {
	case v.PersistentVolumeClaim != nil:
		return object.Key{Namespace: pod.Namespace, Name: v.PersistentVolumeClaim.ClaimName}, true
	case v.Ephemeral != nil:
		return object.Key{Namespace: pod.Namespace, Name: ephemeral.VolumeClaimName(pod, v)}, true
	}
	return object.Key{}, false
}

// Claims yields the claims that a pod names, each with its volume.
func Claims(pod *corev1.Pod) iter.Seq2[object.Key, *corev1.Volume] {
	return func(yield func(object.Key, *corev1.Volume) bool) {
		for i := range pod.Spec.Volumes {
			if key, ok := ClaimOf(pod, &pod.Spec.Volumes[i]); ok && !yield(key, &pod.Spec.Volumes[i]) {
				return
			}
		}
	}
}

// Persistent reports whether a volume is a claim, or one that a driver mounts.
func Persistent(v *corev1.Volume) bool {
	return v.PersistentVolumeClaim != nil || v.Ephemeral != nil || v.CSI != nil || v.FlexVolume != nil || v.NFS != nil ||
		v.ISCSI != nil || v.FC != nil || v.AWSElasticBlockStore != nil || v.AzureDisk != nil || v.AzureFile != nil ||
		v.Cinder != nil || v.GCEPersistentDisk != nil || v.PortworxVolume != nil || v.VsphereVolume != nil
}

// HasPersistent is a query's filter for the pods that have a [Persistent] volume.
func HasPersistent(o object.Object) bool {
	all := o.(*corev1.Pod).Spec.Volumes
	for i := range all {
		if Persistent(&all[i]) {
			return true
		}
	}
	return false
}

// Bound reports whether a claim and its volume have been made to name each other.
func Bound(claim *corev1.PersistentVolumeClaim) bool {
	return claim.Spec.VolumeName != "" && metav1.HasAnnotation(claim.ObjectMeta, helpers.AnnBindCompleted)
}

// Size returns the storage in a list, in a copy whose methods may be called.
func Size(list corev1.ResourceList) *resource.Quantity {
	return new(list[corev1.ResourceStorage].DeepCopy())
}

// Sized is a list that holds an amount of storage.
func Sized(size *resource.Quantity) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: size.DeepCopy()}
}

// Block reports whether a volume or claim is of a raw device.
func Block(mode *corev1.PersistentVolumeMode) bool {
	return mode != nil && *mode == corev1.PersistentVolumeBlock
}

// Candidates returns the volumes that could be bound to a claim, on some node.
func Candidates(ctx context.Context, c client.Client, claim *corev1.PersistentVolumeClaim) ([]*corev1.PersistentVolume, error) {
	class := helpers.GetPersistentVolumeClaimClass(claim)
	return client.PersistentVolumes(c).List(ctx, object.Query{Filter: func(o object.Object) bool {
		pv := o.(*corev1.PersistentVolume)
		free := pv.Spec.ClaimRef == nil && helpers.GetPersistentVolumeClass(pv) == class
		return (free || helpers.IsVolumeBoundToClaim(pv, claim)) && helpers.CheckAccessModes(claim, pv)
	}})
}

// Condition returns a claim's condition of some type, or nil.
func Condition(claim *corev1.PersistentVolumeClaim, kind corev1.PersistentVolumeClaimConditionType) *corev1.PersistentVolumeClaimCondition {
	if i := slices.IndexFunc(claim.Status.Conditions, func(c corev1.PersistentVolumeClaimCondition) bool { return c.Type == kind }); i >= 0 {
		return &claim.Status.Conditions[i]
	}
	return nil
}

// SetResizing records in a claim's status which step of growing it is at, with the conditions that
// tell of that in place of those of the last step. The empty step is the end.
func SetResizing(claim *corev1.PersistentVolumeClaim, step corev1.ClaimResourceStatus, conditions ...corev1.PersistentVolumeClaimCondition) {
	s := &claim.Status
	if delete(s.AllocatedResourceStatuses, corev1.ResourceStorage); step != "" {
		s.AllocatedResourceStatuses = map[corev1.ResourceName]corev1.ClaimResourceStatus{corev1.ResourceStorage: step}
	}
	for i := range conditions {
		conditions[i].Status, conditions[i].LastTransitionTime = corev1.ConditionTrue, metav1.Now()
		if old := Condition(claim, conditions[i].Type); old != nil {
			conditions[i].LastTransitionTime = old.LastTransitionTime
		}
	}
	s.Conditions = append(slices.DeleteFunc(s.Conditions, func(c corev1.PersistentVolumeClaimCondition) bool {
		return c.Type == corev1.PersistentVolumeClaimResizing || c.Type == corev1.PersistentVolumeClaimFileSystemResizePending ||
			c.Type == corev1.PersistentVolumeClaimControllerResizeError || c.Type == corev1.PersistentVolumeClaimNodeResizeError
	}), conditions...)
}

// The built-in class, whose volumes are folders on a node's disk.
const (
	BuiltInClass       = "proa-local"
	BuiltInProvisioner = "proa.io/local"
)

// IsAlias reports whether the built-in class stands in for one of this name while there is none.
// These are the names that k3s, kind and minikube have taught charts.
func IsAlias(class string) bool { return class == "local-path" || class == "standard" }

// ClassOf returns the class that serves a claim, or nil.
func ClassOf(ctx context.Context, c client.Client, claim *corev1.PersistentVolumeClaim) (*storagev1.StorageClass, error) {
	name := helpers.GetPersistentVolumeClaimClass(claim)
	if name == "" {
		return nil, nil
	}
	class, err := client.StorageClasses(c).Find(ctx, object.Key{Name: name})
	if class == nil && err == nil && IsAlias(name) {
		return client.StorageClasses(c).Find(ctx, object.Key{Name: BuiltInClass})
	}
	return class, err
}

// WaitsForPod reports whether a class, which may be nil, binds a claim only with a pod's placement.
func WaitsForPod(class *storagev1.StorageClass) bool {
	return class != nil && class.VolumeBindingMode != nil && *class.VolumeBindingMode == storagev1.VolumeBindingWaitForFirstConsumer
}

// Allows reports whether a class may make volumes for a node.
func Allows(class *storagev1.StorageClass, node *corev1.Node) bool {
	return len(class.AllowedTopologies) == 0 || slices.ContainsFunc(class.AllowedTopologies, func(term corev1.TopologySelectorTerm) bool {
		return len(term.MatchLabelExpressions) > 0 && !slices.ContainsFunc(term.MatchLabelExpressions, func(r corev1.TopologySelectorLabelRequirement) bool {
			value, labelled := node.Labels[r.Key]
			return !labelled || !slices.Contains(r.Values, value)
		})
	})
}
