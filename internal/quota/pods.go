package quota

import (
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	podresources "k8s.io/component-helpers/resource"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/pods"
)

const (
	requestsPrefix = corev1.DefaultResourceRequestsPrefix
	limitsPrefix   = "limits."
)

func podRules() rules {
	return rules{charges: chargesPod, usage: podUsage, inScope: podInScope, required: podRequired,
		grows: func(a admission.Attributes) bool {
			pod, _ := a.GetObject().(*corev1.Pod)
			old, _ := a.GetOldObject().(*corev1.Pod)
			return a.GetSubresource() == "resize" || a.GetSubresource() == "" && pod != nil && old != nil && hasDeadline(pod) != hasDeadline(old)
		}}
}

func compute(name corev1.ResourceName) bool {
	return name == corev1.ResourceCPU || name == corev1.ResourceMemory || name == corev1.ResourceEphemeralStorage
}

func hugePages(name corev1.ResourceName) bool { return hasPrefix(name, corev1.ResourceHugePagesPrefix) }

func extended(name corev1.ResourceName) bool {
	return hasPrefix(name, resourcev1.ResourceDeviceClassPrefix) ||
		strings.Contains(string(name), "/") && !strings.Contains(string(name), corev1.ResourceDefaultNamespacePrefix)
}

func chargesPod(name corev1.ResourceName) bool {
	if rest, ok := strings.CutPrefix(string(name), requestsPrefix); ok {
		name = corev1.ResourceName(rest)
		return compute(name) || hugePages(name) || extended(name)
	}
	return name == corev1.ResourcePods || hugePages(name) || compute(corev1.ResourceName(strings.TrimPrefix(string(name), limitsPrefix)))
}

// ChargedUntil returns when a deleted pod stops counting even if it is still there, as it is when
// its node is lost. It is zero for any other pod.
func ChargedUntil(pod *corev1.Pod) time.Time {
	if pod.DeletionTimestamp == nil || pod.DeletionGracePeriodSeconds == nil {
		return time.Time{}
	}
	return pod.DeletionTimestamp.Add(time.Duration(*pod.DeletionGracePeriodSeconds) * time.Second)
}

func podUsage(item runtime.Object, used corev1.ResourceList) {
	pod := item.(*corev1.Pod)
	if until := ChargedUntil(pod); pods.Terminal(pod) || !until.IsZero() && !until.After(time.Now()) {
		return
	}
	used[corev1.ResourcePods] = number(1)
	options := podresources.PodResourcesOptions{UseStatusResources: true, InPlacePodLevelResourcesVerticalScalingEnabled: true}
	for name, amount := range podresources.PodRequests(pod, options) {
		if compute(name) || hugePages(name) {
			used[name], used[requestsPrefix+name] = amount, amount.DeepCopy()
		} else if extended(name) {
			used[requestsPrefix+name] = amount
		}
	}
	for name, amount := range podresources.PodLimits(pod, options) {
		if compute(name) {
			used[limitsPrefix+name] = amount
		}
	}
}

// podRequired refuses a pod that would escape a quota on CPU or memory by not asking for any.
func podRequired(limited []corev1.ResourceName, item runtime.Object) error {
	pod := item.(*corev1.Pod)
	if podresources.IsPodLevelResourcesSet(pod) {
		return nil
	}
	var problems []string
	for _, entry := range slices.Sorted(slices.Values(limited)) {
		rest, isLimit := strings.CutPrefix(strings.TrimPrefix(string(entry), requestsPrefix), limitsPrefix)
		name := corev1.ResourceName(rest)
		if name != corev1.ResourceCPU && name != corev1.ResourceMemory {
			continue
		}
		var missing []string
		for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			given := c.Resources.Requests
			if isLimit {
				given = c.Resources.Limits
			}
			if _, ok := given[name]; !ok {
				missing = append(missing, c.Name)
			}
		}
		if slices.Sort(missing); len(missing) > 0 {
			problems = append(problems, string(entry)+" for: "+strings.Join(missing, ","))
		}
	}
	if len(problems) == 0 {
		return nil
	}
	return errors.New("must specify " + strings.Join(problems, "; "))
}

func podInScope(item runtime.Object, s scope) bool {
	pod := item.(*corev1.Pod)
	switch s.ScopeName {
	case corev1.ResourceQuotaScopeTerminating:
		return hasDeadline(pod)
	case corev1.ResourceQuotaScopeNotTerminating:
		return !hasDeadline(pod)
	case corev1.ResourceQuotaScopeBestEffort:
		return pod.Status.QOSClass == corev1.PodQOSBestEffort // the API sets it before validating admission
	case corev1.ResourceQuotaScopeNotBestEffort:
		return pod.Status.QOSClass != corev1.PodQOSBestEffort
	case corev1.ResourceQuotaScopePriorityClass:
		return selects(s, pod.Spec.PriorityClassName)
	case corev1.ResourceQuotaScopeCrossNamespacePodAffinity:
		return crossesNamespaces(pod.Spec.Affinity)
	}
	return false
}

func hasDeadline(pod *corev1.Pod) bool { return pod.Spec.ActiveDeadlineSeconds != nil }

func crossesNamespaces(affinity *corev1.Affinity) bool {
	if affinity == nil {
		return false
	}
	toward, away := ptr.Deref(affinity.PodAffinity, corev1.PodAffinity{}), ptr.Deref(affinity.PodAntiAffinity, corev1.PodAntiAffinity{})
	terms := slices.Concat(toward.RequiredDuringSchedulingIgnoredDuringExecution, away.RequiredDuringSchedulingIgnoredDuringExecution)
	for _, weighted := range slices.Concat(toward.PreferredDuringSchedulingIgnoredDuringExecution, away.PreferredDuringSchedulingIgnoredDuringExecution) {
		terms = append(terms, weighted.PodAffinityTerm)
	}
	return slices.ContainsFunc(terms, func(t corev1.PodAffinityTerm) bool { return len(t.Namespaces) > 0 || t.NamespaceSelector != nil })
}
