package why

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/pods"
)

func (v *view) pod(pod *corev1.Pod) findings {
	switch {
	case pod.Status.Phase == corev1.PodSucceeded || well(pod):
		return nil
	case pod.Status.Phase == corev1.PodFailed && pod.Status.Reason != "":
		return ended(pod)
	case pod.Spec.NodeName == "":
		return v.unplaced(pod)
	}
	if lost := v.lostNode(pod); lost != nil && !pods.Terminal(pod) {
		return lost
	}
	var result findings
	if slices.ContainsFunc(statuses(pod), func(s corev1.ContainerStatus) bool { return s.State.Waiting != nil }) || pod.Status.Phase == corev1.PodPending {
		result = v.missingReferences(pod)
	}
	if result != nil {
		return result
	}
	for _, status := range statuses(pod) {
		result = append(result, v.container(pod, &status)...)
	}
	if len(result) > 0 {
		return result.or(result[:1])
	}
	if pod.Status.Phase == corev1.PodPending {
		return v.unstarted(pod)
	}
	for _, gate := range pod.Spec.ReadinessGates {
		if !pods.ConditionTrue(&pod.Status, gate.ConditionType) {
			return found("ReadinessGate", "the readiness gate %s is not true", gate.ConditionType).
				remedy("see to the controller that sets that condition, or take the gate out of spec.readinessGates")
		}
	}
	return found(underWay, "the pod is about to be ready")
}

// well reports whether a pod is ready, and looks set to stay so.
func well(pod *corev1.Pod) bool {
	return pods.Ready(pod) && !slices.ContainsFunc(statuses(pod), func(s corev1.ContainerStatus) bool { return unsteady(&s) })
}

func statuses(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
}

// ended explains a pod that its node refused or stopped.
func ended(pod *corev1.Pod) findings {
	switch pod.Status.Reason {
	case "Evicted":
		return found("Evicted", "node %s evicted the pod", pod.Spec.NodeName).given(pod.Status.Message).
			remedy("raise the pod's request or limit for what it ran out of, or free some on the node")
	case "DeadlineExceeded":
		return found("DeadlineExceeded", "the pod ran past its activeDeadlineSeconds").given(pod.Status.Message).remedy("allow it more time")
	}
	return found("Rejected", "node %s would not run the pod (%s)", pod.Spec.NodeName, pod.Status.Reason).given(pod.Status.Message).
		remedy("change the pod to suit the node, or leave spec.nodeName to the scheduler")
}

// lostNode explains a pod whose node is gone or not ready.
func (v *view) lostNode(pod *corev1.Pod) findings {
	node, missing := get(v, client.Nodes, "", pod.Spec.NodeName)
	if missing {
		return found("MissingNode", "the pod is bound to node %s, which does not exist", pod.Spec.NodeName).
			remedy("correct spec.nodeName, or leave it to the scheduler")
	}
	if node != nil && !nodeReady(node) {
		return v.explain(node)
	}
	return nil
}

// unstarted explains a pod that is placed, and none of whose containers says what keeps it.
func (v *view) unstarted(pod *corev1.Pod) findings {
	if !pods.ConditionTrue(&pod.Status, corev1.PodReadyToStartContainers) {
		if message := v.warning(pod, "FailedCreatePodSandBox", "NetworkNotReady"); message != "" {
			return found("SandboxFailed", "node %s cannot set up the pod's network or sandbox", pod.Spec.NodeName).given(message).
				remedy("see to the node's network plugin and container runtime")
		}
		if message := v.warning(pod, "FailedMount", "FailedAttachVolume", "FailedMapVolume"); message != "" {
			return found("MountFailed", "a volume cannot be mounted on node %s", pod.Spec.NodeName).given(message).
				remedy("correct the volume, or see to its driver")
		}
	}
	if pulling := v.event(pod, func(e *corev1.Event) bool { return e.Reason == "Pulling" }); pulling != "" {
		return found(underWay, "node %s is pulling the pod's images", pod.Spec.NodeName).given(pulling)
	}
	return found(underWay, "the pod is starting on node %s", pod.Spec.NodeName).given(v.warning(pod))
}

// need is a Secret or ConfigMap, or one key of it, without which a pod does not start.
type need struct {
	secret          bool
	name, key, user string
}

func needs(pod *corev1.Pod) (all []need) {
	add := func(secret bool, name string, optional *bool, user string, items ...corev1.KeyToPath) {
		if optional != nil && *optional {
			return
		}
		all = append(all, need{secret, name, "", user})
		for _, item := range items {
			all = append(all, need{secret, name, item.Key, user})
		}
	}
	mounted := map[string]bool{} // a node passes over the others
	for c := range pods.Containers(pod) {
		for _, mount := range c.VolumeMounts {
			mounted[mount.Name] = true
		}
		for _, variable := range c.Env {
			user, from := "variable "+variable.Name+" of container "+c.Name, cmp.Or(variable.ValueFrom, &corev1.EnvVarSource{})
			if s := from.SecretKeyRef; s != nil {
				add(true, s.Name, s.Optional, user, corev1.KeyToPath{Key: s.Key})
			}
			if m := from.ConfigMapKeyRef; m != nil {
				add(false, m.Name, m.Optional, user, corev1.KeyToPath{Key: m.Key})
			}
		}
		for _, from := range c.EnvFrom {
			if s := from.SecretRef; s != nil {
				add(true, s.Name, s.Optional, "envFrom of container "+c.Name)
			}
			if m := from.ConfigMapRef; m != nil {
				add(false, m.Name, m.Optional, "envFrom of container "+c.Name)
			}
		}
	}
	for _, volume := range where(pod.Spec.Volumes, func(volume corev1.Volume) bool { return mounted[volume.Name] }) {
		user := "volume " + volume.Name
		if s := volume.Secret; s != nil {
			add(true, s.SecretName, s.Optional, user, s.Items...)
		}
		if m := volume.ConfigMap; m != nil {
			add(false, m.Name, m.Optional, user, m.Items...)
		}
		for _, source := range cmp.Or(volume.Projected, &corev1.ProjectedVolumeSource{}).Sources {
			if s := source.Secret; s != nil {
				add(true, s.Name, s.Optional, user, s.Items...)
			}
			if m := source.ConfigMap; m != nil {
				add(false, m.Name, m.Optional, user, m.Items...)
			}
		}
	}
	return all
}

func (v *view) missingReferences(pod *corev1.Pod) (result findings) {
	for _, n := range needs(pod) {
		var keys []string
		var exists, missing bool
		kind, create := "ConfigMap", "configmap"
		if n.secret {
			var secret *corev1.Secret
			kind, create = "Secret", "secret generic"
			if secret, missing = get(v, client.Secrets, pod.Namespace, n.name); secret != nil {
				exists, keys = true, slices.Collect(maps.Keys(secret.Data))
			}
		} else {
			var configMap *corev1.ConfigMap
			if configMap, missing = get(v, client.ConfigMaps, pod.Namespace, n.name); configMap != nil {
				exists, keys = true, slices.AppendSeq(slices.Collect(maps.Keys(configMap.Data)), maps.Keys(configMap.BinaryData))
			}
		}
		switch {
		case missing:
			result = append(result, found("Missing"+kind, "%s %s does not exist", kind, n.name).given(n.user+" needs it").
				remedy("kubectl create %s %s -n %s --from-literal=KEY=VALUE", create, n.name, pod.Namespace)...)
		case exists && n.key != "" && !slices.Contains(keys, n.key):
			result = append(result, found("MissingKey", "%s %s has no key %s", kind, n.name, n.key).given(n.user+" needs it", "its keys: "+some(keys)).
				remedy("add the key, or correct its name in the pod's template")...)
		}
	}
	return result
}
