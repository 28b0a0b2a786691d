// Package endpoints publishes where each Service's pods are: as EndpointSlices, and as the older
// Endpoints. It also mirrors the Endpoints that users write into slices.
//
// An endpoint stays in its slice, so a change to one pod rewrites one slice. Slices that others
// manage are left alone, and ours are put back if they are edited or deleted.
package endpoints

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	netutils "k8s.io/utils/net"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
)

// selectorOf returns nil for a Service whose endpoints do not come from pods.
func selectorOf(service *corev1.Service) *metav1.LabelSelector {
	if len(service.Spec.Selector) == 0 || service.Spec.Type == corev1.ServiceTypeExternalName {
		return nil
	}
	return &metav1.LabelSelector{MatchLabels: service.Spec.Selector}
}

// addressable reports whether a pod has an address that is still its own.
func addressable(o object.Object) bool {
	pod := o.(*corev1.Pod)
	return len(pod.Status.PodIPs) > 0 && !pods.Terminal(pod)
}

func backends(service *corev1.Service) object.Query {
	return object.Query{Namespace: service.Namespace, Labels: labels.SelectorFromValidatedSet(service.Spec.Selector), Filter: addressable}
}

// onBackends wakes the Services of a pod when its endpoint could differ.
func onBackends(c client.Client, selectors *controller.Selectors, wake func(object.Key)) controller.Rule {
	return controller.OnQuery(client.Pods(c), object.Query{Filter: addressable}, func(before, after *corev1.Pod) {
		if before != nil && after != nil && maps.Equal(before.Labels, after.Labels) {
			if pods.Ready(before) == pods.Ready(after) && pods.Active(before) == pods.Active(after) &&
				slices.Equal(before.Status.PodIPs, after.Status.PodIPs) && before.Spec.NodeName == after.Spec.NodeName {
				return
			}
			before = nil
		}
		for _, pod := range controller.Present(before, after) {
			selectors.Matching(pod, wake)
		}
	})
}

func familyOf(ip string) corev1.IPFamily {
	if netutils.IsIPv6String(ip) {
		return corev1.IPv6Protocol
	}
	return corev1.IPv4Protocol
}

func families(service *corev1.Service) []corev1.IPFamily {
	if len(service.Spec.IPFamilies) == 0 {
		return []corev1.IPFamily{familyOf(service.Spec.ClusterIP)}
	}
	return service.Spec.IPFamilies
}

// addressOf returns "" if the pod has no address of that family.
func addressOf(pod *corev1.Pod, family corev1.IPFamily) string {
	for _, ip := range pod.Status.PodIPs {
		if parsed := netutils.ParseIPSloppy(ip.IP); parsed != nil && (parsed.To4() == nil) == (family == corev1.IPv6Protocol) {
			return parsed.String()
		}
	}
	return ""
}

// hostnameOf returns the name that the Service's DNS gives the pod, if any.
func hostnameOf(pod *corev1.Pod, service *corev1.Service) string {
	if pod.Spec.Subdomain == service.Name {
		return pod.Spec.Hostname
	}
	return ""
}

func referTo(pod *corev1.Pod) *corev1.ObjectReference {
	return &corev1.ObjectReference{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
}

// portsOf returns the Service's ports as the pod serves them, without the named ones that it lacks.
func portsOf(pod *corev1.Pod, service *corev1.Service) []corev1.EndpointPort {
	ports := make([]corev1.EndpointPort, 0, len(service.Spec.Ports))
	for i := range service.Spec.Ports {
		port := &service.Spec.Ports[i]
		number := port.TargetPort.IntVal
		if port.TargetPort.Type == intstr.String {
			number = namedPort(pod, port.TargetPort.StrVal, port.Protocol)
		}
		if number != 0 {
			ports = append(ports, corev1.EndpointPort{Name: port.Name, Port: number, Protocol: port.Protocol, AppProtocol: port.AppProtocol})
		}
	}
	return ports
}

func namedPort(pod *corev1.Pod, name string, protocol corev1.Protocol) int32 {
	for kind, containers := range [][]corev1.Container{pod.Spec.Containers, pod.Spec.InitContainers} {
		for i := range containers {
			for _, port := range containers[i].Ports {
				if port.Name == name && port.Protocol == protocol && (kind == 0 || pods.Sidecar(&containers[i])) {
					return port.ContainerPort
				}
			}
		}
	}
	return 0
}

// inheritedLabels returns a Service's labels, for its slices or Endpoints.
func inheritedLabels(service *corev1.Service) map[string]string {
	inherited := labels.Merge(service.Labels, nil)
	if delete(inherited, corev1.IsHeadlessService); service.Spec.ClusterIP == corev1.ClusterIPNone {
		inherited[corev1.IsHeadlessService] = ""
	}
	return inherited
}

// unlessEmpty returns nil for "".
func unlessEmpty(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}
