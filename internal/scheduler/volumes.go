package scheduler

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/storage/ephemeral"
	volumehelpers "k8s.io/component-helpers/storage/volume"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/volumes"
)

// storage is what the scheduler keeps about volumes. Claims, volumes and limits are read when needed.
type storage struct {
	users   index[object.Key, *pod] // the placed pods that use each claim
	waiters set[*class]             // classes with claims, which any change in storage may help
	// promised has what was decided for open claims, until that has been written.
	promised map[types.UID]*choice
}

// volumeNeeds is what a pod's volumes ask of a node.
type volumeNeeds struct {
	bound     []*corev1.PersistentVolume
	exclusive []object.Key // claims that only one pod may use
	disks     []disk
	// open has the claims that are bound with the pod's placement, the smallest first.
	open []*openClaim
	// slots has what the pod needs of CSI drivers.
	slots []slot
	// unusable, if set, rules out every node.
	unusable reason
}

// limitsPlacement reports whether a volume that several pods may name alike bears on where they go.
func limitsPlacement(v *corev1.Volume) bool {
	return v.RBD != nil || v.Ephemeral == nil && v.CSI == nil && volumes.Persistent(v)
}

func (st *storage) track(p *pod) {
	for i := range p.object.Spec.Volumes {
		if claim, ok := volumes.ClaimOf(p.object, &p.object.Spec.Volumes[i]); ok {
			st.users.add(claim, p)
		}
	}
}

func (s *scheduler) untrackClaims(p *pod) {
	for i := range p.object.Spec.Volumes {
		claim, ok := volumes.ClaimOf(p.object, &p.object.Spec.Volumes[i])
		if !ok {
			continue
		}
		s.storage.users.remove(claim, p)
		for c := range s.storage.waiters {
			if c.volumes != nil && slices.Contains(c.volumes.exclusive, claim) {
				s.wake(c)
			}
		}
	}
}

// followStorage wakes the classes with claims when one of their claims changes, or any volume,
// storage class, driver, capacity or attachment.
func (s *scheduler) followStorage() {
	follow(s, client.PersistentVolumeClaims(s.Client), func(before, after *corev1.PersistentVolumeClaim) {
		changed := object.KeyOf(cmp.Or(after, before))
		for c := range s.storage.waiters {
			if slices.ContainsFunc(c.sample.Spec.Volumes, func(v corev1.Volume) bool { claim, _ := volumes.ClaimOf(c.sample, &v); return claim == changed }) {
				s.wake(c)
			}
		}
	})
	follow(s, client.PersistentVolumes(s.Client), func(_, _ *corev1.PersistentVolume) { s.storageChanged() })
	follow(s, client.StorageClasses(s.Client), func(_, _ *storagev1.StorageClass) {
		for c := range s.storage.waiters {
			s.wake(c)
		}
	})
	follow(s, client.CSIDrivers(s.Client), func(_, _ *storagev1.CSIDriver) { s.storageChanged() })
	follow(s, client.CSIStorageCapacities(s.Client), func(_, _ *storagev1.CSIStorageCapacity) { s.storageChanged() })
	follow(s, client.VolumeAttachments(s.Client), func(_, after *storagev1.VolumeAttachment) {
		if after == nil {
			s.storageChanged()
		}
	})
	follow(s, client.CSINodes(s.Client), func(_, _ *storagev1.CSINode) { s.storageChanged() })
}

// storageChanged leaves alone the classes that wait for a claim, since only the claim can help them.
func (s *scheduler) storageChanged() {
	for c := range s.storage.waiters {
		if c.refusal != nil && !c.refusal.everywhere {
			s.wake(c)
		}
	}
}

// prepareVolumes reads the claims of c, and returns an error if one keeps it off every node.
func (s *scheduler) prepareVolumes(c *class) error {
	var needs *volumeNeeds
	for i := range c.sample.Spec.Volumes {
		v := &c.sample.Spec.Volumes[i]
		if !limitsPlacement(v) && v.Ephemeral == nil {
			continue
		}
		if needs == nil {
			needs = &volumeNeeds{}
			s.followStorage()
			s.storage.waiters.add(c)
		}
		if d, ok := diskOf(v); ok {
			needs.disks = append(needs.disks, d)
		}
		if claim, ok := volumes.ClaimOf(c.sample, v); ok {
			if err := s.readClaim(needs, c.sample, v, claim); err != nil {
				return err
			}
		}
		if wanted, ok := s.slotOf(c.sample, v); ok {
			needs.slots = append(needs.slots, wanted)
		}
	}
	c.volumes = needs
	return nil
}

func (s *scheduler) readClaim(needs *volumeNeeds, pod *corev1.Pod, v *corev1.Volume, name object.Key) error {
	claim, err := client.PersistentVolumeClaims(s.Client).Find(s.ctx, name)
	switch {
	case err != nil:
		return err
	case claim == nil && v.Ephemeral != nil:
		return fmt.Errorf("waiting for ephemeral volume controller to create the persistentvolumeclaim %q", name.Name)
	case claim == nil:
		return fmt.Errorf("persistentvolumeclaim %q not found", name.Name)
	case claim.Status.Phase == corev1.ClaimLost:
		return fmt.Errorf("persistentvolumeclaim %q bound to non-existent persistentvolume %q", name.Name, claim.Spec.VolumeName)
	case claim.DeletionTimestamp != nil:
		return fmt.Errorf("persistentvolumeclaim %q is being deleted", name.Name)
	case v.Ephemeral != nil:
		if err := ephemeral.VolumeIsForPod(pod, claim); err != nil {
			return err
		}
	}
	if slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteOncePod) {
		needs.exclusive = append(needs.exclusive, name)
	}
	if !volumes.Bound(claim) && claim.Status.Phase != corev1.ClaimBound {
		return s.readOpenClaim(needs, claim)
	}
	if volume := s.volumeOf(claim); volume != nil {
		needs.bound = append(needs.bound, volume)
	} else {
		needs.unusable = volumeMissing
	}
	return nil
}

func (s *scheduler) volumeOf(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolume {
	if claim == nil || claim.Spec.VolumeName == "" {
		return nil
	}
	volume, _ := client.PersistentVolumes(s.Client).Find(s.ctx, object.Key{Name: claim.Spec.VolumeName})
	return volume
}

func (s *scheduler) checkVolumes(c *class, n *node) reason {
	needs := c.volumes
	if len(needs.disks) > 0 && c.anyNeighbour(n, func(p *pod) bool { return disksClash(needs.disks, p.object) }) {
		return diskInUse
	}
	for _, claim := range needs.exclusive {
		for user := range s.storage.users[claim] {
			if !user.absent {
				return claimInUse
			}
		}
	}
	if r := s.checkSlots(needs.slots, n); r != "" {
		return r
	}
	for _, volume := range needs.bound {
		if volumehelpers.CheckNodeAffinity(volume, n.object.Labels) != nil {
			return volumeElsewhere
		}
		if !inZoneOf(volume, n.object) {
			return volumeZone
		}
	}
	_, r := chooseVolumes(needs.open, n)
	return cmp.Or(needs.unusable, r)
}

// inZoneOf reports whether a node lies in one of the zones and regions that a volume is labelled
// with. A node with no such label at all lies everywhere.
func inZoneOf(volume *corev1.PersistentVolume, n *corev1.Node) bool {
	within, labelled := true, false
	for _, names := range [][2]string{
		{corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaZone},
		{corev1.LabelTopologyRegion, corev1.LabelFailureDomainBetaRegion},
	} {
		here := cmp.Or(n.Labels[names[0]], n.Labels[names[1]])
		labelled = labelled || here != ""
		if allowed := cmp.Or(volume.Labels[names[0]], volume.Labels[names[1]]); allowed != "" {
			within = within && slices.Contains(strings.Split(allowed, "__"), here)
		}
	}
	return within || !labelled
}

// disk is a network disk named in a pod itself, which two pods on a node can share only to read.
type disk struct {
	id       string
	readOnly bool
}

func diskOf(v *corev1.Volume) (disk, bool) {
	switch {
	case v.GCEPersistentDisk != nil:
		return disk{"gce/" + v.GCEPersistentDisk.PDName, v.GCEPersistentDisk.ReadOnly}, true
	case v.AWSElasticBlockStore != nil:
		return disk{"aws/" + v.AWSElasticBlockStore.VolumeID, false}, true
	case v.ISCSI != nil:
		return disk{"iscsi/" + v.ISCSI.IQN, v.ISCSI.ReadOnly}, true
	case v.RBD != nil:
		return disk{"rbd/" + v.RBD.RBDPool + "/" + v.RBD.RBDImage, v.RBD.ReadOnly}, true
	}
	return disk{}, false
}

func disksClash(wanted []disk, other *corev1.Pod) bool {
	for i := range other.Spec.Volumes {
		if b, ok := diskOf(&other.Spec.Volumes[i]); ok && slices.ContainsFunc(wanted, func(a disk) bool { return a.id == b.id && (!a.readOnly || !b.readOnly) }) {
			return true
		}
	}
	return false
}
