package kinds

import (
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

func pods() *Kind {
	type pod = corev1.Pod
	return Def[*pod]{
		Version: corev1.SchemeGroupVersion, Plural: "pods", Short: []string{"po"}, Categories: []string{"all"}, Namespaced: true,
		ReturnDeleted: true,
		Default:       defaultPod,
		Prepare:       preparePod,
		Validate:      thrifty(checkPod),
		Generation:    func(p, old *pod) bool { return !same(&p.Spec, &old.Spec) },
		Status: &Sub[*pod]{
			Prepare:  preparePodStatus,
			Validate: thrifty(checkPodStatus),
			Resets:   [][]string{{"spec"}, {"metadata", "deletionTimestamp"}, {"metadata", "ownerReferences"}},
		},
		Subresources: map[string]Sub[*pod]{
			"ephemeralcontainers": {Prepare: prepareEphemeralContainers, Validate: checkEphemeralContainersUpdate, Resets: [][]string{{"status"}}},
			"resize":              {Prepare: prepareResize, Validate: checkResize, Resets: [][]string{{"status"}}},
		},
		GracePeriod: podGracePeriod,
		Fields: Fields[*pod]{
			"spec.nodeName":            func(p *pod) string { return p.Spec.NodeName },
			"spec.host":                func(p *pod) string { return p.Spec.NodeName },
			"spec.restartPolicy":       func(p *pod) string { return string(p.Spec.RestartPolicy) },
			"spec.schedulerName":       func(p *pod) string { return p.Spec.SchedulerName },
			"spec.serviceAccountName":  func(p *pod) string { return p.Spec.ServiceAccountName },
			"spec.hostNetwork":         func(p *pod) string { return strconv.FormatBool(p.Spec.HostNetwork) },
			"status.phase":             func(p *pod) string { return string(p.Status.Phase) },
			"status.podIP":             func(p *pod) string { return p.Status.PodIP },
			"status.podIPs":            func(*pod) string { return "" }, // upstream accepts it, and gives it no value
			"status.nominatedNodeName": func(p *pod) string { return p.Status.NominatedNodeName },
		},
		Table: podTable(),
	}.Build()
}

func thrifty(validate func(c Check, p, old *corev1.Pod)) func(c Check, p, old *corev1.Pod) {
	return func(c Check, p, old *corev1.Pod) { c.thriftily(func(c Check) { validate(c, p, old) }) }
}

func podGracePeriod(p *corev1.Pod, requested *int64) int64 {
	if p.Spec.NodeName == "" || hasEnded(p) {
		return 0
	}
	seconds := ptr.Deref(requested, ptr.Deref(p.Spec.TerminationGracePeriodSeconds, 0))
	if seconds < 0 {
		return 1
	}
	return seconds
}

func hasEnded(p *corev1.Pod) bool {
	return p.Status.Phase == corev1.PodSucceeded || p.Status.Phase == corev1.PodFailed
}

func preparePod(p, old *corev1.Pod) {
	dropDisabledPodFields(&p.Spec)
	aliasServiceAccount(&p.Spec) // admission has filled it in since
	if old != nil {
		return
	}
	defaultPodLevelResources(&p.Spec)
	p.Status = corev1.PodStatus{Phase: corev1.PodPending, QOSClass: qosClass(&p.Spec)}
	if len(p.Spec.SchedulingGates) > 0 {
		p.Status.Conditions = []corev1.PodCondition{{
			Type: corev1.PodScheduled, Status: corev1.ConditionFalse, LastTransitionTime: metav1.Now().Rfc3339Copy(),
			Reason: corev1.PodReasonSchedulingGated, Message: "Scheduling is blocked due to non-empty scheduling gates",
		}}
	}
	mergeLabelKeys(p)
	adoptAppArmorAnnotations(p)
}

// qosClass goes by the pod's own resources if it has any, and by its containers' otherwise.
func qosClass(s *corev1.PodSpec) corev1.PodQOSClass {
	some, all := false, true
	add := func(r *corev1.ResourceRequirements) {
		for _, name := range [...]corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
			request, limit := r.Requests[name], r.Limits[name]
			some = some || request.Sign() > 0 || limit.Sign() > 0
			all = all && limit.Sign() > 0 && compare(request, limit) == 0
		}
	}
	if hasPodLevelResources(s) {
		add(s.Resources)
	} else {
		for c := range lastingContainers(s) {
			add(&c.Resources)
		}
	}
	switch {
	case !some:
		return corev1.PodQOSBestEffort
	case all:
		return corev1.PodQOSGuaranteed
	}
	return corev1.PodQOSBurstable
}

// mergeLabelKeys turns matchLabelKeys and its opposite into requirements, by the labels that the pod starts with.
func mergeLabelKeys(p *corev1.Pod) {
	merge := func(selector *metav1.LabelSelector, keys []string, operator metav1.LabelSelectorOperator) {
		for _, key := range keys {
			if value, ok := p.Labels[key]; ok && selector != nil {
				selector.MatchExpressions = append(slices.Clip(selector.MatchExpressions),
					metav1.LabelSelectorRequirement{Key: key, Operator: operator, Values: []string{value}})
			}
		}
	}
	for _, spread := range p.Spec.TopologySpreadConstraints {
		merge(spread.LabelSelector, spread.MatchLabelKeys, metav1.LabelSelectorOpIn)
	}
	eachAffinityTerm(Check{}, p.Spec.Affinity, func(_ Check, term *corev1.PodAffinityTerm) {
		merge(term.LabelSelector, term.MatchLabelKeys, metav1.LabelSelectorOpIn)
		merge(term.LabelSelector, term.MismatchLabelKeys, metav1.LabelSelectorOpNotIn)
	})
}

// adoptAppArmorAnnotations copies the deprecated annotations into the fields that replaced them.
func adoptAppArmorAnnotations(p *corev1.Pod) {
	if len(p.Annotations) == 0 || runsOn(&p.Spec, corev1.Windows) {
		return
	}
	for c := range allContainers(&p.Spec) {
		profile := appArmorProfileOf(p.Annotations[corev1.DeprecatedAppArmorBetaContainerAnnotationKeyPrefix+c.Name])
		if profile == nil || orZero(c.SecurityContext).AppArmorProfile != nil || same(profile, orZero(p.Spec.SecurityContext).AppArmorProfile) {
			continue
		}
		var report Report
		if checkAppArmor(Check{report: &report}, profile); len(report.Errors) == 0 {
			orDefault(&c.SecurityContext, corev1.SecurityContext{})
			c.SecurityContext.AppArmorProfile = profile
		}
	}
}

func appArmorProfileOf(annotation string) *corev1.AppArmorProfile {
	switch name, local := strings.CutPrefix(annotation, corev1.DeprecatedAppArmorBetaProfileNamePrefix); {
	case local:
		return &corev1.AppArmorProfile{Type: corev1.AppArmorProfileTypeLocalhost, LocalhostProfile: &name}
	case annotation == corev1.DeprecatedAppArmorBetaProfileRuntimeDefault:
		return &corev1.AppArmorProfile{Type: corev1.AppArmorProfileTypeRuntimeDefault}
	case annotation == corev1.DeprecatedAppArmorBetaProfileNameUnconfined:
		return &corev1.AppArmorProfile{Type: corev1.AppArmorProfileTypeUnconfined}
	}
	return nil
}

func runsOn(s *corev1.PodSpec, os corev1.OSName) bool { return s.OS != nil && s.OS.Name == os }

func isSidecar(c *corev1.Container) bool {
	return c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways
}
