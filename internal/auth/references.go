package auth

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

func podRunsAs(pod *corev1.Pod, account string) bool { return pod.Spec.ServiceAccountName == account }

func podUsesClaim(pod *corev1.Pod, name string) bool { return slices.Contains(claimsOf(pod), name) }

func claimsOf(pod *corev1.Pod) (names []string) {
	for i := range pod.Spec.Volumes {
		if v := &pod.Spec.Volumes[i]; v.PersistentVolumeClaim != nil {
			names = append(names, v.PersistentVolumeClaim.ClaimName)
		} else if v.Ephemeral != nil {
			names = append(names, pod.Name+"-"+v.Name)
		}
	}
	return names
}

func podUsesResourceClaim(pod *corev1.Pod, name string) bool {
	is := func(claim *string) bool { return claim != nil && *claim == name }
	extended := pod.Status.ExtendedResourceClaimStatus
	return extended != nil && extended.ResourceClaimName == name ||
		slices.ContainsFunc(pod.Spec.ResourceClaims, func(c corev1.PodResourceClaim) bool { return is(c.ResourceClaimName) }) ||
		slices.ContainsFunc(pod.Status.ResourceClaimStatuses, func(c corev1.PodResourceClaimStatus) bool { return is(c.ResourceClaimName) })
}

func podUsesConfigMap(pod *corev1.Pod, name string) bool {
	return anyVariable(pod,
		func(e *corev1.EnvVarSource) bool { return e.ConfigMapKeyRef != nil && e.ConfigMapKeyRef.Name == name },
		func(e corev1.EnvFromSource) bool { return e.ConfigMapRef != nil && e.ConfigMapRef.Name == name },
	) || slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.ConfigMap != nil && v.ConfigMap.Name == name ||
			v.Projected != nil && slices.ContainsFunc(v.Projected.Sources, func(p corev1.VolumeProjection) bool {
				return p.ConfigMap != nil && p.ConfigMap.Name == name
			})
	})
}

func podUsesSecret(pod *corev1.Pod, name string) bool {
	is := func(ref *corev1.LocalObjectReference) bool { return ref != nil && ref.Name == name }
	return slices.Contains(pod.Spec.ImagePullSecrets, corev1.LocalObjectReference{Name: name}) || anyVariable(pod,
		func(e *corev1.EnvVarSource) bool { return e.SecretKeyRef != nil && e.SecretKeyRef.Name == name },
		func(e corev1.EnvFromSource) bool { return e.SecretRef != nil && e.SecretRef.Name == name },
	) || slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.Secret != nil && v.Secret.SecretName == name ||
			v.CSI != nil && is(v.CSI.NodePublishSecretRef) ||
			v.FlexVolume != nil && is(v.FlexVolume.SecretRef) ||
			v.ISCSI != nil && is(v.ISCSI.SecretRef) ||
			v.Cinder != nil && is(v.Cinder.SecretRef) ||
			v.AzureFile != nil && v.AzureFile.SecretName == name ||
			v.Projected != nil && slices.ContainsFunc(v.Projected.Sources, func(p corev1.VolumeProjection) bool {
				return p.Secret != nil && p.Secret.Name == name
			})
	})
}

func anyVariable(pod *corev1.Pod, one func(*corev1.EnvVarSource) bool, all func(corev1.EnvFromSource) bool) bool {
	uses := func(c corev1.Container) bool {
		return slices.ContainsFunc(c.EnvFrom, all) ||
			slices.ContainsFunc(c.Env, func(e corev1.EnvVar) bool { return e.ValueFrom != nil && one(e.ValueFrom) })
	}
	return slices.ContainsFunc(pod.Spec.Containers, uses) || slices.ContainsFunc(pod.Spec.InitContainers, uses) ||
		slices.ContainsFunc(pod.Spec.EphemeralContainers, func(c corev1.EphemeralContainer) bool {
			return uses(corev1.Container(c.EphemeralContainerCommon))
		})
}

// volumeUsesSecret covers the Secrets that mounting a bound volume takes, and not those of a
// driver's controller.
func volumeUsesSecret(pv *corev1.PersistentVolume, namespace, name string) bool {
	is := func(ref *corev1.SecretReference) bool {
		return ref != nil && ref.Name == name && (ref.Namespace == namespace || ref.Namespace == "" && pv.Spec.ClaimRef.Namespace == namespace)
	}
	switch s := &pv.Spec; {
	case s.CSI != nil:
		return is(s.CSI.NodePublishSecretRef) || is(s.CSI.NodeStageSecretRef) || is(s.CSI.NodeExpandSecretRef)
	case s.FlexVolume != nil:
		return is(s.FlexVolume.SecretRef)
	case s.ISCSI != nil:
		return is(s.ISCSI.SecretRef)
	case s.Cinder != nil:
		return is(s.Cinder.SecretRef)
	case s.AzureFile != nil:
		ref := corev1.SecretReference{Name: s.AzureFile.SecretName}
		if s.AzureFile.SecretNamespace != nil {
			ref.Namespace = *s.AzureFile.SecretNamespace
		}
		return is(&ref)
	}
	return false
}
