package why

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
)

// readyEndpoint returns one of a Service's, or nil.
func (v *view) readyEndpoint(service *corev1.Service) (endpoint *discoveryv1.Endpoint, known bool) {
	all, known := v.endpoints[object.KeyOf(service)], v.endpoints != nil
	if !known {
		all, known = list(v, client.EndpointSlices, object.Query{Namespace: service.Namespace, Labels: labels.Set{discoveryv1.LabelServiceName: service.Name}.AsSelector()})
	}
	for _, slice := range all {
		for _, e := range slice.Endpoints {
			if e.Conditions.Ready == nil || *e.Conditions.Ready {
				return &e, true
			}
		}
	}
	return nil, known
}

func (v *view) service(service *corev1.Service) findings {
	if service.Spec.Type == corev1.ServiceTypeExternalName {
		return nil
	}
	endpoint, known := v.readyEndpoint(service)
	var result findings
	switch {
	case endpoint == nil && len(service.Spec.Selector) > 0:
		result = v.withoutEndpoints(service, known)
	case endpoint == nil && known && !v.surveying: // some are names that their addresses give meaning to
		result = found("NoEndpoints", "the Service has no selector, and no EndpointSlice gives it a ready endpoint").
			remedy("add spec.selector, or an EndpointSlice with the label %s=%s", discoveryv1.LabelServiceName, service.Name)
	case endpoint != nil && endpoint.TargetRef != nil && endpoint.TargetRef.Kind == "Pod":
		if pod, _ := get(v, client.Pods, service.Namespace, endpoint.TargetRef.Name); pod != nil {
			result = wrongPort(service, pod)
		}
	}
	if result != nil || service.Spec.Type != corev1.ServiceTypeLoadBalancer || len(service.Status.LoadBalancer.Ingress) > 0 {
		return result
	}
	return found("NoLoadBalancer", "no load balancer has given the Service an address").given(v.warning(service)).
		remedy("see to the cluster's load balancer, or use the type NodePort")
}

func (v *view) withoutEndpoints(service *corev1.Service, certain bool) findings {
	wanted := labels.Set(service.Spec.Selector)
	selected, known := list(v, client.Pods, object.Query{Namespace: service.Namespace, Labels: wanted.AsSelector()})
	selected = where(selected, pods.Active)
	switch i := slices.IndexFunc(selected, pods.Ready); {
	case i >= 0 && !certain:
		return wrongPort(service, selected[i])
	case i >= 0:
		return wrongPort(service, selected[i]).or(found(underWay, "its endpoints are about to follow its pods"))
	case len(selected) > 0:
		result := v.sample(selected)
		return result.or(result[:min(len(result), 1)]).given(fmt.Sprintf("the Service has no endpoints: none of its %d pods is ready", len(selected)))
	case !known && !certain:
		return nil
	case !known:
		return found("NoEndpoints", "the Service has no ready endpoints")
	}
	deployments, _ := list(v, client.Deployments, object.Query{Namespace: service.Namespace})
	for _, d := range deployments {
		if !wanted.AsSelector().Matches(labels.Set(d.Spec.Template.Labels)) {
			continue
		}
		if *d.Spec.Replicas > 0 {
			return v.explain(d).given("the Service has no endpoints")
		}
		if v.surveying {
			return nil
		}
		return found("ScaledToZero", "Deployment %s is scaled to zero", d.Name).remedy("%s", kubectl("scale", d, "--replicas=1"))
	}
	return found("NoMatchingPod", "no pod has the labels %s", wanted).given(v.nearestPod(service)).remedy("make the Service's selector and the pods' labels agree")
}

// nearestPod describes the pod that a selector was most likely meant for.
func (v *view) nearestPod(service *corev1.Service) string {
	all, _ := list(v, client.Pods, object.Query{Namespace: service.Namespace})
	likeness := func(pod *corev1.Pod) (score int) {
		for key, wanted := range service.Spec.Selector {
			for has, value := range pod.Labels {
				if value == wanted || has == key && (strings.Contains(value, wanted) || strings.Contains(wanted, value)) {
					score += 2
				}
				if has == key {
					score++
				}
			}
		}
		return score
	}
	if len(all) == 0 {
		return "namespace " + service.Namespace + " has no pods"
	}
	pod := slices.MaxFunc(all, func(a, b *corev1.Pod) int { return likeness(a) - likeness(b) })
	return fmt.Sprintf("the nearest is pod %s, with %s", pod.Name, cmp.Or(labels.Set(pod.Labels).String(), "no labels"))
}

// wrongPort goes by what a pod declares. It need not declare a port that it listens on, so a number
// counts as wrong only if the Service reaches none of those that it does declare.
func wrongPort(service *corev1.Service, pod *corev1.Pod) findings {
	var declared []corev1.ContainerPort
	var probed []intstr.IntOrString
	for c := range pods.Containers(pod) {
		declared = append(declared, c.Ports...)
		for _, probe := range []*corev1.Probe{c.ReadinessProbe, c.LivenessProbe, c.StartupProbe} {
			if port, has := probePort(probe); has {
				probed = append(probed, port)
			}
		}
	}
	astray := where(service.Spec.Ports, func(p corev1.ServicePort) bool {
		return !slices.ContainsFunc(declared, isPort(p.TargetPort)) && !slices.Contains(probed, p.TargetPort)
	})
	for _, p := range astray {
		if p.TargetPort.Type == intstr.String || len(declared) > 0 && len(astray) == len(service.Spec.Ports) {
			return found("WrongPort", "port %d leads to port %s, which the pods do not declare", p.Port, p.TargetPort.String()).
				given(fmt.Sprintf("ports of pod %s: %s", pod.Name, portNames(declared))).remedy("set targetPort to the port that the pods listen on")
		}
	}
	return nil
}

func (v *view) ingress(ingress *networkingv1.Ingress) (result findings) {
	backends := []*networkingv1.IngressBackend{ingress.Spec.DefaultBackend}
	for _, rule := range ingress.Spec.Rules {
		for _, path := range cmp.Or(rule.HTTP, &networkingv1.HTTPIngressRuleValue{}).Paths {
			backends = append(backends, &path.Backend)
		}
	}
	for _, backend := range backends {
		if backend != nil && backend.Service != nil {
			result = append(result, v.backend(ingress.Namespace, backend.Service)...)
		}
	}
	for _, tls := range ingress.Spec.TLS {
		if _, missing := get(v, client.Secrets, ingress.Namespace, tls.SecretName); missing {
			result = append(result, found("MissingSecret", "Secret %s does not exist", tls.SecretName).given("spec.tls names it for "+some(tls.Hosts)).
				remedy("kubectl create secret tls %s -n %s --cert=FILE --key=FILE", tls.SecretName, ingress.Namespace)...)
		}
	}
	if len(result) > 0 || len(ingress.Status.LoadBalancer.Ingress) > 0 {
		return result
	}
	classes, known := list(v, client.IngressClasses, object.Query{})
	if name := ingress.Spec.IngressClassName; known && name != nil {
		if _, missing := get(v, client.IngressClasses, "", *name); missing {
			return found("MissingIngressClass", "IngressClass %s does not exist", *name).given("classes: " + names(classes)).
				remedy("correct spec.ingressClassName, or install that controller")
		}
	}
	return found("NoIngressController", "no controller has given the Ingress an address").given(v.warning(ingress), "classes: "+names(classes)).
		remedy("name the class of a running controller in spec.ingressClassName")
}

func (v *view) backend(namespace string, backend *networkingv1.IngressServiceBackend) findings {
	service, missing := get(v, client.Services, namespace, backend.Name)
	if missing {
		all, _ := list(v, client.Services, object.Query{Namespace: namespace})
		return found("MissingService", "the backend Service %s does not exist", backend.Name).given("Services here: "+names(all)).
			remedy("create it in namespace %s, or correct the name", namespace)
	}
	if service == nil || service.Spec.Type == corev1.ServiceTypeExternalName {
		return nil
	}
	var ports []corev1.ContainerPort
	for _, p := range service.Spec.Ports {
		ports = append(ports, corev1.ContainerPort{Name: p.Name, ContainerPort: p.Port})
	}
	if wanted := intstr.Parse(cmp.Or(backend.Port.Name, fmt.Sprint(backend.Port.Number))); !slices.ContainsFunc(ports, isPort(wanted)) {
		return found("WrongPort", "Service %s has no port %s", service.Name, wanted.String()).given("its ports: " + portNames(ports)).
			remedy("name a port of the Service in the backend, not one of its pods")
	}
	return v.explain(service)
}
