package scheduler

import (
	"container/list"
	"encoding/binary"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/object"
)

// A class is the waiting pods that are equivalent for scheduling, and all that is known of where
// they fit.
type class struct {
	key      string
	sample   *corev1.Pod
	needs    needs
	priority int32
	pods     []*pod        // in order of arrival
	position int           // in queue.active, or -1
	idle     *list.Element // in queue.idle

	// While refusal is set, no node fits the class but perhaps those in hints.
	refusal    *refusal
	hints      set[*node]
	reportedAt time.Time
	reportDue  bool

	// The rest is worked out when the class is first tried.
	placement   *placement
	ports       []corev1.ContainerPort
	images      []string
	hardSpread  []spread
	softSpread  []spread
	selfPicked  bool // the pod meets its own required affinity, so it can be the first of its group
	attractors  []*tally
	repellers   []*tally
	preferences []preference
	imposed     imposed

	// These are read afresh for each decision.
	volumes   *volumeNeeds
	devices   *deviceNeeds
	claimKeys []object.Key // the resource claims whose changes concern it
}

// prepare brings what is known of c up to date for a decision.
func (s *scheduler) prepare(c *class) {
	if c.placement == nil {
		c.placement = s.placementOf(c.sample)
		c.ports = hostPorts(c.sample)
		for _, containers := range [][]corev1.Container{c.sample.Spec.InitContainers, c.sample.Spec.Containers} {
			for i := range containers {
				c.images = append(c.images, withTag(containers[i].Image))
			}
		}
		s.prepareSpread(c)
		s.prepareAffinity(c)
	}
	s.refreshImposed(c)
	for t := range c.tallies {
		s.refreshTally(t)
	}
}

// tallies yields every count that c depends on.
func (c *class) tallies(yield func(*tally) bool) {
	for _, list := range [][]spread{c.hardSpread, c.softSpread} {
		for i := range list {
			if !yield(list[i].tally) {
				return
			}
		}
	}
	for _, list := range [][]*tally{c.attractors, c.repellers, c.imposed.repellers} {
		for _, t := range list {
			if !yield(t) {
				return
			}
		}
	}
	for _, list := range [][]preference{c.preferences, c.imposed.preferences} {
		for i := range list {
			if !yield(list[i].tally) {
				return
			}
		}
	}
}

// release lets go of what prepare took.
func (s *scheduler) release(c *class) {
	if c.placement == nil {
		return
	}
	for t := range c.tallies {
		s.releaseTally(t, c)
	}
	delete(s.storage.waiters, c)
	delete(s.ledger.waiters, c)
	if c.placement.users--; c.placement.users == 0 {
		delete(s.placements, c.placement.key)
	}
	*c = class{key: c.key, sample: c.sample, needs: c.needs, priority: c.priority, position: c.position}
}

func withTag(image string) string {
	if strings.LastIndex(image, ":") <= strings.LastIndex(image, "/") {
		return image + ":latest"
	}
	return image
}

// solitary reports whether something of the pod's own decides where it fits.
func solitary(p *pod) bool {
	spec := &p.object.Spec
	return p.wait.nominated != nil || len(spec.ResourceClaims) > 0 ||
		slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool { return v.Ephemeral != nil })
}

// classKey appends everything about p, whose sample is o, that bears on where it goes.
func classKey(k key, p *pod, o *corev1.Pod) key {
	spec := &o.Spec
	if solitary(p) {
		k = k.text(string(o.UID))
		for i := range o.Status.ResourceClaimStatuses {
			k = k.message(&o.Status.ResourceClaimStatuses[i])
		}
		if n := p.wait.nominated; n != nil {
			k = k.text(n.name)
		}
	}
	k = k.end().text(o.Namespace).labels(o.Labels).number(int64(p.priority)).flag(neverPreempts(o))
	if owner := metav1.GetControllerOfNoCopy(o); owner != nil {
		k = k.text(string(owner.UID))
	}
	k = k.end().number(p.needs.cpu).number(p.needs.memory).number(p.needs.storage).number(p.needs.rankedCPU).number(p.needs.rankedMemory)
	if len(p.needs.other) > 0 {
		for _, name := range slices.Sorted(maps.Keys(p.needs.other)) {
			k = k.text(string(name)).number(p.needs.other[name])
		}
	}
	k = placementKey(k.end(), o)
	if a := spec.Affinity; a != nil {
		k = k.message(&corev1.Affinity{PodAffinity: a.PodAffinity, PodAntiAffinity: a.PodAntiAffinity})
	}
	k = k.end()
	for i := range spec.TopologySpreadConstraints {
		k = k.message(&spec.TopologySpreadConstraints[i])
	}
	k = k.end()
	for _, port := range hostPorts(o) {
		k = k.text(port.HostIP).text(string(port.Protocol)).number(int64(port.HostPort))
	}
	k = k.end()
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			k = k.text(containers[i].Image)
		}
	}
	k = k.end()
	for i := range spec.Volumes {
		if v := &spec.Volumes[i]; limitsPlacement(v) {
			k = k.message(&v.VolumeSource)
		}
	}
	return k
}

// key spells values so that different sequences of them never read the same.
type key []byte

func (k key) end() key           { return append(k, 0) }
func (k key) number(n int64) key { return binary.AppendVarint(append(k, 1), n) }
func (k key) text(s string) key {
	return append(binary.AppendUvarint(append(k, 2), uint64(len(s))), s...)
}

func (k key) flag(on bool) key {
	if on {
		return append(k, 3)
	}
	return append(k, 4)
}

func (k key) labels(labels map[string]string) key {
	names := make([]string, 0, 16)
	for name := range labels {
		names = append(names, name)
	}
	slices.Sort(names)
	for _, name := range names {
		k = k.text(name).text(labels[name])
	}
	return k.end()
}

// message appends an API type in protobuf. It must hold no Quantity, since measuring one writes to it.
func (k key) message(m interface {
	Size() int
	MarshalToSizedBuffer([]byte) (int, error)
}) key {
	size := m.Size()
	k = slices.Grow(k.number(int64(size)), size)
	k = k[:len(k)+size]
	_, _ = m.MarshalToSizedBuffer(k[len(k)-size:]) // fails only in types with marshallers of their own
	return k
}
