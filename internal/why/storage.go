package why

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/storage/volume"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
)

func (v *view) claim(claim *corev1.PersistentVolumeClaim) findings {
	if claim.Status.Phase == corev1.ClaimBound {
		return nil
	}
	if name := claim.Spec.VolumeName; name != "" {
		if _, missing := get(v, client.PersistentVolumes, "", name); missing {
			return found("MissingVolume", "PersistentVolume %s does not exist", name).remedy("create it, or create the claim again without volumeName")
		}
		return v.noVolume(claim, name)
	}
	name := volume.GetPersistentVolumeClaimClass(claim)
	class, missing := get(v, client.StorageClasses, "", name)
	volumes, _ := list(v, client.PersistentVolumes, object.Query{})
	ofClass := where(volumes, func(pv *corev1.PersistentVolume) bool { return volume.GetPersistentVolumeClass(pv) == name })
	switch {
	case missing && len(ofClass) == 0:
		classes, _ := list(v, client.StorageClasses, object.Query{})
		return found("MissingStorageClass", "StorageClass %s does not exist", name).given("classes: " + names(classes)).
			remedy("create the class, or create the claim again with another storageClassName")
	case claim.Spec.StorageClassName == nil && name == "" && len(ofClass) == 0:
		return found("MissingStorageClass", "the claim names no StorageClass, and the cluster has no default one").
			remedy("annotate a class with storageclass.kubernetes.io/is-default-class=true")
	case missing || name == "" || class != nil && class.Provisioner == volume.NotSupportedProvisioner:
		return v.noVolume(claim, "")
	}
	if message := v.warning(claim, "ProvisioningFailed"); message != "" {
		return found("ProvisioningFailed", "the provisioner of class %s cannot make the volume", name).given(message).remedy("change what the message names")
	}
	if class == nil {
		return found(underWay, "the claim is not yet bound").given(v.event(claim, func(*corev1.Event) bool { return true }))
	}
	if *class.VolumeBindingMode == storagev1.VolumeBindingWaitForFirstConsumer && claim.Annotations[volume.AnnSelectedNode] == "" {
		return found(underWay, "class %s makes the volume once a pod that uses the claim is placed", name)
	}
	return found("NoProvisioner", "the provisioner %s has not made a volume", class.Provisioner).given("the claim is "+age(claim.CreationTimestamp.Time)+" old").
		remedy("check that the driver of class %s is installed and running", name)
}

// noVolume says what is amiss with each volume that a claim could otherwise have: the one named, or those of its class.
func (v *view) noVolume(claim *corev1.PersistentVolumeClaim, name string) findings {
	const most = 5
	request, class := claim.Spec.Resources.Requests.Storage(), volume.GetPersistentVolumeClaimClass(claim)
	result := found("NoMatchingVolume", "no PersistentVolume suits the claim, and nothing makes one").
		given(fmt.Sprintf("it asks for %s %v of class %q", request, claim.Spec.AccessModes, class))
	volumes, _ := list(v, client.PersistentVolumes, object.Query{})
	for _, pv := range volumes {
		var flaw string
		switch holder, sameClass := pv.Spec.ClaimRef, volume.GetPersistentVolumeClass(pv) == class; {
		case name != "" && pv.Name != name || name == "" && !sameClass:
			continue
		case !sameClass:
			flaw = fmt.Sprintf("is of class %q", pv.Spec.StorageClassName)
		case holder != nil && !volume.IsVolumeBoundToClaim(pv, claim):
			flaw = fmt.Sprintf("is %s, and kept for claim %s/%s", pv.Status.Phase, holder.Namespace, holder.Name)
		case pv.Spec.Capacity.Storage().Cmp(*request) < 0:
			flaw = "has only " + pv.Spec.Capacity.Storage().String()
		case !volume.CheckAccessModes(claim, pv):
			flaw = fmt.Sprint("allows only ", pv.Spec.AccessModes)
		case volume.CheckVolumeModeMismatches(&claim.Spec, &pv.Spec):
			flaw = "has another volumeMode"
		case claim.Spec.Selector != nil && !selector(claim.Spec.Selector).Matches(labels.Set(pv.Labels)):
			flaw = "lacks the labels of the claim's selector"
		default:
			return found(underWay, "the claim can be bound to volume %s, once a pod that uses it is placed", pv.Name)
		}
		if len(result[0].Evidence) <= most {
			result.given("volume " + pv.Name + " " + flaw)
		}
	}
	return result.remedy("create a volume that suits it, or use a class that has a provisioner")
}

func (v *view) volume(pv *corev1.PersistentVolume) findings {
	if pv.Status.Phase != corev1.VolumeFailed {
		return nil
	}
	return found("ReclaimFailed", "the volume cannot be reclaimed").given(pv.Status.Message, v.warning(pv)).remedy("remove its data by hand, and delete it")
}
