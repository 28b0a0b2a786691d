package kinds

import (
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/diff"
	"k8s.io/utils/ptr"
)

// checkPodSpecUpdate allows the few edits that a running pod can follow.
func checkPodSpecUpdate(c Check, s, old *corev1.PodSpec) {
	if !checkImageUpdates(c.At(regularList), s.Containers, old.Containers) || !checkImageUpdates(c.At(initList), s.InitContainers, old.InitContainers) {
		return
	}
	switch deadline, c := s.ActiveDeadlineSeconds, c.At("activeDeadlineSeconds"); {
	case deadline == nil && old.ActiveDeadlineSeconds != nil:
		c.Invalid(deadline, "must not update from a positive integer to nil value")
	case deadline == nil:
	case *deadline < 0 || *deadline > math.MaxInt32:
		inRange(c, *deadline, 0, math.MaxInt32)
		return
	case *deadline > ptr.Deref(old.ActiveDeadlineSeconds, math.MaxInt32):
		c.Invalid(*deadline, "must be less than or equal to previous value")
		return
	}
	for _, was := range old.Tolerations {
		if !slices.ContainsFunc(s.Tolerations, func(t corev1.Toleration) bool { return t.MatchToleration(&was) }) {
			c.At("tolerations").Forbidden("existing toleration can not be modified except its tolerationSeconds")
			break
		}
	}
	for i, gate := range s.SchedulingGates {
		// Of gates with one name, upstream blames the last.
		if !slices.Contains(old.SchedulingGates, gate) && !slices.Contains(s.SchedulingGates[i+1:], gate) {
			c.At("schedulingGates").Index(i).At("name").Forbidden("only deletion is allowed, but found new scheduling gate '" + gate.Name + "'")
		}
	}

	// With the allowed edits undone, nothing else may differ.
	rest := *s
	rest.Containers, rest.InitContainers = withImagesOf(s.Containers, old.Containers), withImagesOf(s.InitContainers, old.InitContainers)
	rest.ActiveDeadlineSeconds, rest.Tolerations, rest.SchedulingGates = old.ActiveDeadlineSeconds, old.Tolerations, old.SchedulingGates
	if len(old.SchedulingGates) > 0 {
		checkNarrowed(c, &rest, old)
	}
	if !same(&rest, old) {
		c.Forbidden("pod updates may not change fields other than `spec.containers[*].image`,`spec.initContainers[*].image`," +
			"`spec.activeDeadlineSeconds`,`spec.tolerations` (only additions to existing tolerations)," +
			"`spec.terminationGracePeriodSeconds` (allow it to be set to 1 if it was previously negative)\n" + diff.Diff(old.DeepCopy(), rest.DeepCopy()))
	}
}

func checkImageUpdates(c Check, containers, old []corev1.Container) bool {
	if len(containers) != len(old) {
		c.Forbidden("pod updates may not add or remove containers")
	}
	return len(containers) == len(old)
}

func withImagesOf(containers, from []corev1.Container) []corev1.Container {
	containers = slices.Clone(containers)
	for i := range containers {
		containers[i].Image = from[i].Image
	}
	return containers
}

// checkNarrowed lets a gated pod's choice of nodes shrink, and then undoes that edit in s.
func checkNarrowed(c Check, s, old *corev1.PodSpec) {
	for key, value := range old.NodeSelector {
		if now, ok := s.NodeSelector[key]; !ok || now != value {
			c.At("nodeSelector").Invalid(s.NodeSelector, "only additions to spec.nodeSelector are allowed (no mutations or deletions)")
			break
		}
	}
	s.NodeSelector = old.NodeSelector

	required := func(s *corev1.PodSpec) []corev1.NodeSelectorTerm {
		return orZero(orZero(orZero(s.Affinity).NodeAffinity).RequiredDuringSchedulingIgnoredDuringExecution).NodeSelectorTerms
	}
	extends := func(list, old []corev1.NodeSelectorRequirement) bool {
		return len(list) >= len(old) && same(list[:len(old)], old)
	}
	terms, oldTerms := required(s), required(old)
	if c := c.At("affinity", "nodeAffinity", requiredTerms, "nodeSelectorTerms"); len(oldTerms) > 0 && len(terms) != len(oldTerms) {
		c.Invalid(terms, "no additions/deletions to non-empty NodeSelectorTerms list are allowed")
	} else {
		for i, was := range oldTerms {
			wasEmpty, isEmpty := was.Size() == 0, terms[i].Size() == 0
			if wasEmpty && !isEmpty || !extends(terms[i].MatchExpressions, was.MatchExpressions) || !extends(terms[i].MatchFields, was.MatchFields) {
				c.Index(i).Invalid(terms[i], "only additions are allowed (no mutations or deletions)")
			}
		}
	}
	if now, was := orZero(s.Affinity), orZero(old.Affinity); !same(now.NodeAffinity, was.NodeAffinity) {
		undone := corev1.Affinity{NodeAffinity: was.NodeAffinity, PodAffinity: now.PodAffinity, PodAntiAffinity: now.PodAntiAffinity}
		if s.Affinity = &undone; old.Affinity == nil && undone == (corev1.Affinity{}) {
			s.Affinity = nil
		}
	}
}

// keepOnly undoes an update of a pod, but for the edit that a subresource takes from it.
func keepOnly(p, old *corev1.Pod, take func(to, from *corev1.PodSpec)) {
	spec := old.Spec
	take(&spec, &p.Spec)
	dropDisabledPodFields(&spec)
	p.Spec, p.Status = spec, old.Status
	metav1.ResetObjectMetaForStatus(p, old)
	if !same(&p.Spec, &old.Spec) {
		p.Generation++
	}
}

func prepareEphemeralContainers(p, old *corev1.Pod) {
	keepOnly(p, old, func(to, from *corev1.PodSpec) { to.EphemeralContainers = from.EphemeralContainers })
}

func checkEphemeralContainersUpdate(c Check, p, old *corev1.Pod) {
	if _, static := p.Annotations[corev1.MirrorPodAnnotationKey]; static {
		c.At("").Forbidden("static pods do not support ephemeral containers")
		return
	}
	checkPodItself(c, p)
	c, now := c.At("spec", ephemeralList), p.Spec.EphemeralContainers
	for _, was := range old.Spec.EphemeralContainers {
		if i := slices.IndexFunc(now, func(e corev1.EphemeralContainer) bool { return e.Name == was.Name }); i < 0 {
			c.Forbidden(`existing ephemeral containers "` + was.Name + "\" may not be removed\n")
		} else if !same(&now[i], &was) {
			c.Forbidden(`existing ephemeral containers "` + was.Name + "\" may not be changed\n" + diff.Diff(was.DeepCopy(), now[i]))
		}
	}
}

func prepareResize(p, old *corev1.Pod) {
	resized := func(old, asked []corev1.Container) []corev1.Container {
		if len(asked) != len(old) {
			return asked // to be refused
		}
		list := slices.Clone(old)
		for i := range list {
			list[i].Name, list[i].Resources, list[i].ResizePolicy = asked[i].Name, asked[i].Resources, asked[i].ResizePolicy
		}
		return list
	}
	keepOnly(p, old, func(to, from *corev1.PodSpec) {
		to.Containers, to.InitContainers = resized(to.Containers, from.Containers), resized(to.InitContainers, from.InitContainers)
		to.Resources = from.Resources
		defaultPodLevelResources(to)
	})
}

func checkResize(c Check, p, old *corev1.Pod) {
	if _, static := old.Annotations[corev1.MirrorPodAnnotationKey]; static {
		c.At("").Forbidden("static pods cannot be resized")
		return
	}
	if runsOn(&old.Spec, corev1.Windows) {
		c.At("").Forbidden("windows pods cannot be resized")
		return
	}
	checkPodItself(c, p)
	c = c.At("spec")
	if qosClass(&p.Spec) != old.Status.QOSClass {
		c.Invalid(p.Status.QOSClass, "Pod QOS Class may not change as a result of resizing")
	}
	othersChanged := false
	checkRequirements := func(c Check, r, old *corev1.ResourceRequirements) {
		checkNoneRemoved(c, "requests", r.Requests, old.Requests)
		checkNoneRemoved(c, "limits", r.Limits, old.Limits)
		othersChanged = othersChanged || !same(withoutCPUAndMemory(r), withoutCPUAndMemory(old))
	}
	checkList := func(list string, containers, old []corev1.Container) {
		c := c.At(list)
		if len(containers) != len(old) {
			c.Forbidden(list + " may not be added or removed on resize")
			return
		}
		for i := range containers {
			if containers[i].Name != old[i].Name {
				c.Index(i).At("name").Forbidden(list + " may not be renamed or reordered on resize")
			}
			checkRequirements(c.Index(i).At("resources"), &containers[i].Resources, &old[i].Resources)
			othersChanged = othersChanged || !slices.Equal(containers[i].ResizePolicy, old[i].ResizePolicy)
		}
	}
	checkList(regularList, p.Spec.Containers, old.Spec.Containers)
	checkList(initList, p.Spec.InitContainers, old.Spec.InitContainers)
	checkRequirements(c.At("resources"), orZero(p.Spec.Resources), orZero(old.Spec.Resources))
	if othersChanged || old.Spec.Resources == nil && p.Spec.Resources != nil && !hasPodLevelResources(&p.Spec) {
		c.Forbidden("only cpu and memory resources are mutable")
	}
}

func checkNoneRemoved(c Check, side string, list, old corev1.ResourceList) {
	for name := range old {
		if _, ok := list[name]; !ok {
			c.At(side).Forbidden("resource " + side + " cannot be removed")
			return
		}
	}
}

func withoutCPUAndMemory(r *corev1.ResourceRequirements) *corev1.ResourceRequirements {
	r = r.DeepCopy()
	for _, list := range []corev1.ResourceList{r.Requests, r.Limits} {
		delete(list, corev1.ResourceCPU)
		delete(list, corev1.ResourceMemory)
	}
	return r
}
