package pods

import (
	"iter"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// Reference is an object that a pod needs. All but a ClusterTrustBundle are in the pod's namespace.
type Reference struct {
	// Resource is a plural name, such as "secrets".
	Resource, Name string
}

// References yields every object that a pod's node must read to run it, some more than once.
func References(pod *corev1.Pod) iter.Seq[Reference] {
	return func(yield func(Reference) bool) {
		more := true
		refer := func(resource, name string) { more = more && (name == "" || yield(Reference{resource, name})) }
		spec := &pod.Spec
		refer("serviceaccounts", spec.ServiceAccountName)
		for _, secret := range spec.ImagePullSecrets {
			refer("secrets", secret.Name)
		}
		for _, containers := range [...][]corev1.Container{spec.InitContainers, spec.Containers} {
			for i := range containers {
				environmentReferences(containers[i].Env, containers[i].EnvFrom, refer)
			}
		}
		for i := range spec.EphemeralContainers {
			environmentReferences(spec.EphemeralContainers[i].Env, spec.EphemeralContainers[i].EnvFrom, refer)
		}
		for i := range spec.Volumes {
			volumeReferences(pod, &spec.Volumes[i], refer)
		}
		for _, claim := range spec.ResourceClaims {
			refer("resourceclaims", ptr.Deref(claim.ResourceClaimName, ""))
		}
		for _, claim := range pod.Status.ResourceClaimStatuses {
			refer("resourceclaims", ptr.Deref(claim.ResourceClaimName, ""))
		}
		if extended := pod.Status.ExtendedResourceClaimStatus; extended != nil {
			refer("resourceclaims", extended.ResourceClaimName)
		}
	}
}

// Uses reports whether an object is among a pod's [References].
func Uses(pod *corev1.Pod, resource, name string) bool {
	for ref := range References(pod) {
		if ref == (Reference{resource, name}) {
			return true
		}
	}
	return false
}

func environmentReferences(variables []corev1.EnvVar, sources []corev1.EnvFromSource, refer func(resource, name string)) {
	for _, v := range variables {
		if v.ValueFrom != nil && v.ValueFrom.SecretKeyRef != nil {
			refer("secrets", v.ValueFrom.SecretKeyRef.Name)
		}
		if v.ValueFrom != nil && v.ValueFrom.ConfigMapKeyRef != nil {
			refer("configmaps", v.ValueFrom.ConfigMapKeyRef.Name)
		}
	}
	for _, s := range sources {
		if s.SecretRef != nil {
			refer("secrets", s.SecretRef.Name)
		}
		if s.ConfigMapRef != nil {
			refer("configmaps", s.ConfigMapRef.Name)
		}
	}
}

func volumeReferences(pod *corev1.Pod, v *corev1.Volume, refer func(resource, name string)) {
	var secret *corev1.LocalObjectReference
	switch {
	case v.Secret != nil:
		refer("secrets", v.Secret.SecretName)
	case v.ConfigMap != nil:
		refer("configmaps", v.ConfigMap.Name)
	case v.PersistentVolumeClaim != nil:
		refer("persistentvolumeclaims", v.PersistentVolumeClaim.ClaimName)
	case v.Ephemeral != nil:
		refer("persistentvolumeclaims", pod.Name+"-"+v.Name)
	case v.AzureFile != nil:
		refer("secrets", v.AzureFile.SecretName)
	case v.CSI != nil:
		secret = v.CSI.NodePublishSecretRef
	case v.FlexVolume != nil:
		secret = v.FlexVolume.SecretRef
	case v.ISCSI != nil:
		secret = v.ISCSI.SecretRef
	case v.Cinder != nil:
		secret = v.Cinder.SecretRef
	case v.Projected != nil:
		for _, p := range v.Projected.Sources {
			switch {
			case p.Secret != nil:
				refer("secrets", p.Secret.Name)
			case p.ConfigMap != nil:
				refer("configmaps", p.ConfigMap.Name)
			case p.ClusterTrustBundle != nil:
				refer("clustertrustbundles", ptr.Deref(p.ClusterTrustBundle.Name, ""))
			}
		}
	}
	if secret != nil {
		refer("secrets", secret.Name)
	}
}
