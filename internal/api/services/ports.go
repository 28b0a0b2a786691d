package services

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

const (
	firstNodePort, lastNodePort = 30000, 32767
	// handPickedPorts is how many of the lowest are given out only when the rest are taken.
	handPickedPorts = 86
)

// portsResource is not served, and its name has no dot, so no custom resource can share it.
var portsResource = store.Resource{Group: "proa", Resource: "nodeports"}

func portClaim(port int32) claim { return claim{portsResource, strconv.Itoa(int(port))} }

func newPortClaim(name string, holder *corev1.Service) object.Object {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "proa/v1", "kind": "NodePort", "metadata": map[string]any{"name": name},
		"namespace": holder.Namespace, "service": holder.Name,
	}}
}

func portHolder(o object.Object) (key object.Key, ours bool) {
	c, ours := o.(*unstructured.Unstructured)
	if ours {
		key.Namespace, _ = c.Object["namespace"].(string)
		key.Name, _ = c.Object["service"].(string)
	}
	return key, ours
}

func hasNodePorts(spec *corev1.ServiceSpec) bool {
	return spec.Type == corev1.ServiceTypeNodePort || spec.Type == corev1.ServiceTypeLoadBalancer
}

func hasHealthCheck(spec *corev1.ServiceSpec) bool {
	return spec.Type == corev1.ServiceTypeLoadBalancer && spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
}

func wantsNodePorts(spec *corev1.ServiceSpec) bool {
	return spec.Type == corev1.ServiceTypeNodePort || hasNodePorts(spec) && (spec.AllocateLoadBalancerNodePorts == nil || *spec.AllocateLoadBalancerNodePorts)
}

// nodePortsOf returns each once. It accepts nil.
func nodePortsOf(service *corev1.Service) []int32 {
	if service == nil || !hasNodePorts(&service.Spec) {
		return nil
	}
	ports := []int32{service.Spec.HealthCheckNodePort}
	for _, p := range service.Spec.Ports {
		ports = append(ports, p.NodePort)
	}
	slices.Sort(ports)
	return slices.DeleteFunc(slices.Compact(ports), func(port int32) bool { return port == 0 })
}

// claimPorts takes the node ports that are asked for and old lacks, and picks those left open.
func (r *reservation) claimPorts(old *corev1.Service) {
	spec := &r.service.Spec
	if !hasNodePorts(spec) {
		return
	}
	asked, held := nodePortsOf(r.service), nodePortsOf(old)
	claimPort := func(port *int32, path *field.Path) {
		if *port == 0 {
			r.tasks.Go(func() error { return r.claimAnyPort(port, asked) })
		} else if !slices.Contains(held, *port) {
			held = append(held, *port) // one number may serve several protocols
			r.tasks.Go(func() error { return r.claimPort(*port, path) })
		}
	}
	// A Service port that comes in several protocols gets one node port: see sharePorts.
	numbered := map[int32]bool{}
	for _, p := range spec.Ports {
		numbered[p.Port] = numbered[p.Port] || p.NodePort != 0
	}
	for i := range spec.Ports {
		if p := &spec.Ports[i]; p.NodePort != 0 || wantsNodePorts(spec) && !numbered[p.Port] {
			numbered[p.Port] = true
			claimPort(&p.NodePort, field.NewPath("spec", "ports").Index(i).Child("nodePort"))
		}
	}
	if hasHealthCheck(spec) {
		held = nodePortsOf(old) // it cannot share a number
		claimPort(&spec.HealthCheckNodePort, field.NewPath("spec", "healthCheckNodePort"))
	}
}

func (r *reservation) sharePorts() {
	ports := r.service.Spec.Ports
	for i, p := range ports {
		if p.NodePort == 0 && wantsNodePorts(&r.service.Spec) {
			ports[i].NodePort = ports[slices.IndexFunc(ports, func(q corev1.ServicePort) bool { return q.Port == p.Port && q.NodePort != 0 })].NodePort
		}
	}
}

func (r *reservation) claimPort(port int32, path *field.Path) error {
	if port < firstNodePort || port > lastNodePort {
		return field.Invalid(path, port, fmt.Sprintf("provided port is not in the valid range. The range of valid ports is %d-%d", firstNodePort, lastNodePort))
	}
	taken, err := r.take(portClaim(port))
	if err == nil && !taken {
		return field.Invalid(path, port, "provided port is already allocated")
	}
	return err
}

func (r *reservation) claimAnyPort(port *int32, avoid []int32) error {
	for offset := range shuffled(lastNodePort-firstNodePort+1, handPickedPorts-1) {
		candidate := firstNodePort + int32(offset)
		if slices.Contains(avoid, candidate) {
			continue
		}
		if taken, err := r.take(portClaim(candidate)); taken || err != nil {
			*port = candidate
			return err
		}
	}
	return apierrors.NewInternalError(errors.New("failed to allocate a nodePort: range is full"))
}
