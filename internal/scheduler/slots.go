package scheduler

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/volumes"
)

// slot is one volume of a CSI driver, which can attach only so many to a node.
type slot struct{ driver, handle string }

// slotOf counts a claim that has no volume yet by its class.
func (s *scheduler) slotOf(pod *corev1.Pod, v *corev1.Volume) (slot, bool) {
	if !volumes.Persistent(v) {
		return slot{}, false
	}
	r, err := volumes.Resolve(s.ctx, s.Client, pod, v)
	if err == nil && r.Spec.CSI != nil && !r.Ephemeral {
		return slot{r.Spec.CSI.Driver, r.Spec.CSI.VolumeHandle}, true
	}
	if err != nil && r.Claim != nil {
		if class, _ := volumes.ClassOf(s.ctx, s.Client, r.Claim); class != nil {
			return slot{volumes.DriverOf(class), string(r.Claim.UID)}, true
		}
	}
	return slot{}, false
}

func (s *scheduler) checkSlots(wanted []slot, n *node) reason {
	if len(wanted) == 0 {
		return ""
	}
	var installed []storagev1.CSINodeDriver
	if info, _ := client.CSINodes(s.Client).Find(s.ctx, object.Key{Name: n.name}); info != nil {
		installed = info.Spec.Drivers
	}
	var used set[slot]
	counts, counted := map[string]int32{}, false
	take := func(one slot) bool {
		_, known := used[one]
		if used.add(one); !known {
			counts[one.driver]++
		}
		return !known
	}
	for _, one := range wanted {
		i := slices.IndexFunc(installed, func(d storagev1.CSINodeDriver) bool { return d.Name == one.driver })
		if i < 0 {
			if driver, _ := client.CSIDrivers(s.Client).Find(s.ctx, object.Key{Name: one.driver}); driver != nil && ptr.Deref(driver.Spec.PreventPodSchedulingIfMissing, false) {
				return reason(one.driver + " CSI driver is not installed on the node")
			}
			continue
		}
		limit := ptr.Deref(installed[i].Allocatable, storagev1.VolumeNodeResources{}).Count
		if limit == nil {
			continue
		}
		if !counted {
			counted = true
			s.eachSlotOn(n, func(one slot) { take(one) })
		}
		if take(one) && counts[one.driver] > *limit {
			return tooManyVolumes
		}
	}
	return ""
}

// eachSlotOn visits the volumes of a node's pods, and those that are yet to be detached from it.
func (s *scheduler) eachSlotOn(n *node, visit func(slot)) {
	var freed set[slot] // by the pods that preemption is trying without
	for _, p := range n.pods {
		for i := range p.object.Spec.Volumes {
			if one, ok := s.slotOf(p.object, &p.object.Spec.Volumes[i]); ok && p.absent {
				freed.add(one)
			} else if ok {
				visit(one)
			}
		}
	}
	attachments, _ := client.VolumeAttachments(s.Client).List(s.ctx, object.Query{Node: n.name})
	for _, a := range attachments {
		pv, _ := client.PersistentVolumes(s.Client).Find(s.ctx, object.Key{Name: ptr.Deref(a.Spec.Source.PersistentVolumeName, "")})
		if pv == nil || pv.Spec.CSI == nil {
			continue
		}
		one := slot{pv.Spec.CSI.Driver, pv.Spec.CSI.VolumeHandle}
		if _, leaving := freed[one]; !leaving {
			visit(one)
		}
	}
}
