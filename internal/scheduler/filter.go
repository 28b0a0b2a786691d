package scheduler

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/proa-project/proa/internal/pods"
)

// A reason says why a node does not fit, in the words that people and autoscalers know.
type reason string

const (
	notNamed         reason = "node(s) didn't satisfy plugin(s) [NodeAffinity]"
	cordoned         reason = "node(s) were unschedulable"
	tainted          reason = "node(s) had untolerated taint(s)"
	notSelected      reason = "node(s) didn't match Pod's node affinity/selector"
	lacksFeatures    reason = "node(s) didn't match Pod's required features"
	portsTaken       reason = "node(s) didn't have free ports for the requested pod ports"
	full             reason = "full" // spelled out by shortages
	outsideTopology  reason = "node(s) didn't match pod topology spread constraints (missing required label)"
	skewed           reason = "node(s) didn't match pod topology spread constraints"
	noCompany        reason = "node(s) didn't match pod affinity rules"
	avoidsPods       reason = "node(s) didn't match pod anti-affinity rules"
	avoidedByPods    reason = "node(s) didn't satisfy existing pods anti-affinity rules"
	diskInUse        reason = "node(s) had no available disk"
	claimInUse       reason = "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod"
	tooManyVolumes   reason = "node(s) exceed max volume count"
	volumeElsewhere  reason = "node(s) didn't match PersistentVolume's node affinity"
	volumeZone       reason = "node(s) had no available volume zone"
	volumeMissing    reason = "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)"
	noVolumeToBind   reason = "node(s) didn't find available persistent volumes to bind"
	noStorageRoom    reason = "node(s) did not have enough free storage"
	noDevices        reason = "cannot allocate all claims"
	devicesElsewhere reason = "resourceclaim not available on the node"
)

// curable reports whether taking pods off a node can remove the reason.
func (r reason) curable() bool {
	switch r {
	case portsTaken, full, skewed, avoidsPods, avoidedByPods, diskInUse, claimInUse, tooManyVolumes:
		return true
	}
	return false
}

// fromTopology reports whether the reason depends on other nodes than the one refused.
func (r reason) fromTopology() bool {
	return r == skewed || r == noCompany || r == avoidsPods || r == avoidedByPods
}

// check returns why the first pod of a prepared class cannot go to n, or "" if it can.
func (s *scheduler) check(c *class, n *node) reason {
	if r := c.placement.verdict(n).reason; r != "" {
		return r
	}
	if len(c.ports) > 0 && c.anyNeighbour(n, func(p *pod) bool { return portsClash(c.ports, p.object) }) {
		return portsTaken
	}
	if !c.hasRoom(n) {
		return full
	}
	if c.volumes != nil {
		if r := s.checkVolumes(c, n); r != "" {
			return r
		}
	}
	if r := c.checkSpread(n); r != "" {
		return r
	}
	if r := c.checkAffinity(n); r != "" {
		return r
	}
	for _, p := range n.nominated {
		switch {
		case !c.yieldsTo(p):
		case s.repels(c.sample, p.object, n):
			return avoidsPods
		case s.repels(p.object, c.sample, n):
			return avoidedByPods
		}
	}
	if c.devices != nil {
		return s.devicesOn(c, n).reason
	}
	return ""
}

// yieldsTo reports whether c has to leave alone the room that is held for a nominated pod.
func (c *class) yieldsTo(nominated *pod) bool {
	return nominated.priority >= c.priority && nominated.wait.class != c
}

// anyNeighbour reports whether match holds for a pod that one of c would share n with.
func (c *class) anyNeighbour(n *node, match func(*pod) bool) bool {
	return slices.ContainsFunc(n.pods, func(p *pod) bool { return !p.absent && match(p) }) ||
		slices.ContainsFunc(n.nominated, func(p *pod) bool { return c.yieldsTo(p) && match(p) })
}

func (c *class) hasRoom(n *node) bool {
	if len(n.nominated) == 0 {
		return n.podCount < n.maxPods && c.wants(n).fit(&n.used.amounts, &n.allocatable)
	}
	used, count := c.taken(n)
	return count < n.maxPods && c.wants(n).fit(&used, &n.allocatable)
}

// taken returns the resources and the number of pods on n that c cannot have.
func (c *class) taken(n *node) (used amounts, count int) {
	used.add(&n.used.amounts, 1)
	count = n.podCount
	for _, p := range n.nominated {
		if c.yieldsTo(p) {
			used.add(&p.needs.amounts, 1)
			count++
		}
	}
	return used, count
}

// short reports whether wanted is more than is left. Wanting none is fine on an overfull node.
func short(wanted, used, total int64) bool {
	return wanted > 0 && wanted > total-used
}

func (a *amounts) fit(used, total *amounts) bool {
	if short(a.cpu, used.cpu, total.cpu) || short(a.memory, used.memory, total.memory) || short(a.storage, used.storage, total.storage) {
		return false
	}
	if len(a.other) > 0 {
		for name, wanted := range a.other {
			if short(wanted, used.other[name], total.other[name]) {
				return false
			}
		}
	}
	return true
}

// shortages counts each thing that n has too little of.
func (c *class) shortages(n *node, counts reasons) {
	used, count := c.taken(n)
	if count >= n.maxPods {
		counts["Too many pods"]++
	}
	if short(c.needs.cpu, used.cpu, n.allocatable.cpu) {
		counts["Insufficient cpu"]++
	}
	if short(c.needs.memory, used.memory, n.allocatable.memory) {
		counts["Insufficient memory"]++
	}
	if short(c.needs.storage, used.storage, n.allocatable.storage) {
		counts["Insufficient ephemeral-storage"]++
	}
	for name, wanted := range c.wants(n).other {
		if short(wanted, used.other[name], n.allocatable.other[name]) {
			counts["Insufficient "+reason(name)]++
		}
	}
}

// reasons counts the nodes that were refused for each reason.
type reasons map[reason]int

// add counts n as refused to c for r.
func (counts reasons) add(c *class, n *node, r reason) {
	if r == full {
		c.shortages(n, counts)
	} else {
		counts[r]++
	}
}

func (counts reasons) describe(nodes int) string {
	var parts []string
	for r, count := range counts {
		if count > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", count, r))
		}
	}
	slices.Sort(parts)
	return unavailable(nodes, strings.Join(parts, ", "))
}

func unavailable(nodes int, why string) string {
	return fmt.Sprintf("0/%d nodes are available: %s.", nodes, why)
}

// hostPorts returns the ports that a pod takes on its node for as long as it runs.
func hostPorts(pod *corev1.Pod) []corev1.ContainerPort {
	var ports []corev1.ContainerPort
	collect := func(container *corev1.Container) {
		for _, port := range container.Ports {
			if port.HostPort > 0 {
				port.HostIP, port.Protocol = cmp.Or(port.HostIP, anyAddress), cmp.Or(port.Protocol, corev1.ProtocolTCP)
				ports = append(ports, port)
			}
		}
	}
	for i := range pod.Spec.InitContainers {
		if container := &pod.Spec.InitContainers[i]; pods.Sidecar(container) {
			collect(container)
		}
	}
	for i := range pod.Spec.Containers {
		collect(&pod.Spec.Containers[i])
	}
	return ports
}

const anyAddress = "0.0.0.0"

func portsClash(wanted []corev1.ContainerPort, other *corev1.Pod) bool {
	for _, b := range hostPorts(other) {
		for _, a := range wanted {
			if a.HostPort == b.HostPort && a.Protocol == b.Protocol && (a.HostIP == b.HostIP || a.HostIP == anyAddress || b.HostIP == anyAddress) {
				return true
			}
		}
	}
	return false
}
