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

	portTaken = "provided port is already allocated"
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
	asked, given := nodePortsOf(r.service), slices.Clone(spec.Ports)
	// served maps each node port that is held to the Service port that it was taken for.
	served := map[int32]int32{}
	for _, port := range nodePortsOf(old) {
		served[port] = 0
	}
	// A Service port that comes in several protocols gets one node port: see sharePorts.
	picked := map[int32]bool{}
	for i := range spec.Ports {
		p, path := &spec.Ports[i], field.NewPath("spec", "ports").Index(i).Child("nodePort")
		if p.NodePort == 0 && !wantsNodePorts(spec) {
			continue
		}
		number := p.NodePort
		if number == 0 && !picked[p.Port] {
			number = sharedPort(given, p.Port)
		}
		switch port, held := served[number]; {
		case number == 0 && !picked[p.Port]:
			picked[p.Port] = true
			r.start(func() error { return r.claimAnyPort(&p.NodePort, asked) })
		case number == 0:
		case !held:
			served[number] = p.Port
			r.start(func() error { return r.claimPort(number, path) })
		case old == nil && port != p.Port:
			r.start(func() error { return field.Invalid(path, number, portTaken) })
		}
	}
	if hasHealthCheck(spec) && (old == nil || !hasHealthCheck(&old.Spec)) {
		r.claimHealthCheckPort(&spec.HealthCheckNodePort, asked, served)
	}
}

func (r *reservation) claimHealthCheckPort(port *int32, asked []int32, served map[int32]int32) {
	_, held := served[*port]
	r.start(func() (err error) {
		switch {
		case *port == 0:
			return r.claimAnyPort(port, asked)
		case held:
			err = field.Invalid(nil, *port, portTaken)
		default:
			err = r.claimPort(*port, nil)
		}
		if invalid, ok := errors.AsType[*field.Error](err); ok { // upstream answers so
			return apierrors.NewInternalError(fmt.Errorf("failed to allocate requested HealthCheck NodePort %d: %s", *port, invalid.Detail))
		}
		return err
	})
}

// sharedPort returns the first node port that a Service port has in any protocol, or 0.
func sharedPort(ports []corev1.ServicePort, port int32) int32 {
	if i := slices.IndexFunc(ports, func(p corev1.ServicePort) bool { return p.Port == port && p.NodePort != 0 }); i >= 0 {
		return ports[i].NodePort
	}
	return 0
}

func (r *reservation) sharePorts() {
	ports := r.service.Spec.Ports
	for i, p := range ports {
		if p.NodePort == 0 && wantsNodePorts(&r.service.Spec) {
			ports[i].NodePort = sharedPort(ports, p.Port)
		}
	}
}

func (r *reservation) claimPort(port int32, path *field.Path) error {
	if port < firstNodePort || port > lastNodePort {
		return field.Invalid(path, port, fmt.Sprintf("provided port is not in the valid range. The range of valid ports is %d-%d", firstNodePort, lastNodePort))
	}
	taken, err := r.take(portClaim(port))
	if err == nil && !taken {
		return field.Invalid(path, port, portTaken)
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
