// Package downward answers a pod's questions about itself, for its variables and its volumes alike.
package downward

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Addresses are those of a pod and of its node, the primary family first.
type Addresses struct {
	Pod, Host []string
}

// Field returns the text that a fieldRef stands for.
func Field(pod *corev1.Pod, path string, addresses Addresses) (string, error) {
	if name, rest, ok := strings.Cut(path, "['"); ok {
		switch key := strings.TrimSuffix(rest, "']"); name {
		case "metadata.labels":
			return pod.Labels[key], nil
		case "metadata.annotations":
			return pod.Annotations[key], nil
		}
	}
	switch path {
	case "metadata.name":
		return pod.Name, nil
	case "metadata.namespace":
		return pod.Namespace, nil
	case "metadata.uid":
		return string(pod.UID), nil
	case "metadata.labels":
		return lines(pod.Labels), nil
	case "metadata.annotations":
		return lines(pod.Annotations), nil
	case "spec.nodeName", "spec.host":
		return pod.Spec.NodeName, nil
	case "spec.serviceAccountName":
		return pod.Spec.ServiceAccountName, nil
	case "status.hostIP":
		return first(addresses.Host), nil
	case "status.hostIPs":
		return strings.Join(addresses.Host, ","), nil
	case "status.podIP":
		return first(addresses.Pod), nil
	case "status.podIPs":
		return strings.Join(addresses.Pod, ","), nil
	}
	return "", fmt.Errorf("unsupported fieldPath: %s", path)
}

func first(addresses []string) string {
	if len(addresses) == 0 {
		return ""
	}
	return addresses[0]
}

func lines(m map[string]string) string {
	keys := slices.Sorted(maps.Keys(m))
	for i, key := range keys {
		keys[i] = key + "=" + strconv.Quote(m[key])
	}
	return strings.Join(keys, "\n")
}

// Resource returns the number that a resourceFieldRef stands for, rounded up. own is the container
// that asks, if one does. A limit that is not set is the pod's, or else all that the node can give.
func Resource(pod *corev1.Pod, own *corev1.Container, ref *corev1.ResourceFieldSelector, allocatable corev1.ResourceList) (string, error) {
	container := own
	if ref.ContainerName != "" {
		container = find(pod, ref.ContainerName)
	}
	if container == nil {
		return "", fmt.Errorf("container %s not found", ref.ContainerName)
	}
	kind, text, _ := strings.Cut(ref.Resource, ".")
	name := corev1.ResourceName(text)
	amount := container.Resources.Requests[name]
	if kind == "limits" {
		amount = container.Resources.Limits[name]
		if amount.IsZero() && pod.Spec.Resources != nil {
			amount = pod.Spec.Resources.Limits[name]
		}
		if amount.IsZero() {
			amount = allocatable[name]
		}
	} else if kind != "requests" {
		return "", fmt.Errorf("unsupported container resource: %s", ref.Resource)
	}

	divisor := ref.Divisor.DeepCopy()
	if divisor.IsZero() {
		divisor.Set(1)
	}
	value, unit := amount.Value(), divisor.Value()
	if name == corev1.ResourceCPU {
		value, unit = amount.MilliValue(), divisor.MilliValue()
	}
	return strconv.FormatInt(value/unit+min(value%unit, 1), 10), nil
}

func find(pod *corev1.Pod, name string) *corev1.Container {
	for _, list := range [][]corev1.Container{pod.Spec.Containers, pod.Spec.InitContainers} {
		for i := range list {
			if list[i].Name == name {
				return &list[i]
			}
		}
	}
	return nil
}
