package kinds

import corev1 "k8s.io/api/core/v1"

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

func checkPod(c Check, p, old *corev1.Pod)                       {}
func checkPodStatus(c Check, p, old *corev1.Pod)                 {}
func checkResize(c Check, p, old *corev1.Pod)                    {}
func checkEphemeralContainersUpdate(c Check, p, old *corev1.Pod) {}
func preparePodStatus(p, old *corev1.Pod)                        {}
func prepareResize(p, old *corev1.Pod)                           {}
func prepareEphemeralContainers(p, old *corev1.Pod)              {}
func checkAppArmor(c Check, p *corev1.AppArmorProfile)           {}

func eachAffinityTerm(c Check, a *corev1.Affinity, f func(Check, *corev1.PodAffinityTerm)) {}
