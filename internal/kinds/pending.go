package kinds

import corev1 "k8s.io/api/core/v1"

func defaultPodSpec(s *corev1.PodSpec) { orValue(&s.RestartPolicy, corev1.RestartPolicyAlways) }

func defaultClaimSpec(s *corev1.PersistentVolumeClaimSpec) {
	orDefault(&s.VolumeMode, corev1.PersistentVolumeFilesystem)
}

func checkClaimSpec(c Check, s, old *corev1.PersistentVolumeClaimSpec) {}

func defaultPersistentVolumeSpec(s *corev1.PersistentVolumeSpec) {}

func checkPersistentVolumeSpec(c Check, s *corev1.PersistentVolumeSpec, name string, inline bool) {}

func checkTolerations(c Check, tolerations []corev1.Toleration) {}

func checkNodeSelector(c Check, s *corev1.NodeSelector) {}

func checkNodeSelectorTerm(c Check, term *corev1.NodeSelectorTerm) {}

func checkCSIDriverName(c Check, name string) {}

func checkResourceList(c Check, list corev1.ResourceList) {}

func checkEndpointIP(c Check, ip string) {}
