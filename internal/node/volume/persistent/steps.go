package persistent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	helpers "k8s.io/component-helpers/storage/volume"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/node/source"
	"github.com/proa-project/proa/internal/node/volume"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/volumes"
)

const (
	// RepublishEvery is how often a CSI driver that asks for it publishes a volume again.
	RepublishEvery = time.Minute

	groupAnnotation = "pv.beta.kubernetes.io/gid"
)

// sync takes whatever steps the volume is due. ctx ends with the pod, but a driver's call is not cut
// short for that: what it would have left behind could not be known.
func (u *use) sync(ctx context.Context, announce func()) error {
	r, err := volumes.Resolve(ctx, u.follower, u.pod, u.spec)
	p := u.ready.Load()
	switch {
	case p == nil || !p.holds():
		u.ready.Store(nil)
		if err == nil {
			err = u.check(r)
		}
		if err != nil {
			return u.failMount(ctx, fmt.Errorf("Unable to attach or mount volumes: unmounted volumes=[%s]: %w", u.name, err))
		}
		if p, err = u.mount(ctx, r); err != nil {
			return u.failMount(ctx, err)
		}
		u.ready.Store(p)
		announce()
	case u.driver == nil:
	case err == nil && u.source.Spec.CSI != nil && !time.Now().Before(u.republishAt):
		// After a restart this is also how the driver's wishes are learnt.
		if err := u.republish(ctx); err != nil {
			return u.failMount(ctx, u.failed("SetUp", err))
		}
	}
	if err != nil || r.Claim == nil || u.driver == nil {
		return err
	}
	return u.grow(ctx, r)
}

func (u *use) failMount(ctx context.Context, err error) error {
	var wait waiting
	if ctx.Err() == nil && !errors.As(err, &wait) {
		u.event(corev1.EventTypeWarning, "FailedMount", "%v", err)
	}
	return err
}

func (u *use) failed(step string, err error) error {
	return fmt.Errorf("MountVolume.%s failed for volume %q : %w", step, u.source.Name, err)
}

// check says why a volume is not for this pod, or this node.
func (u *use) check(r volumes.Resolved) error {
	block := volumes.Block(r.Spec.VolumeMode)
	all := slices.Concat(u.pod.Spec.InitContainers, u.pod.Spec.Containers)
	for i := range all {
		if block && slices.ContainsFunc(all[i].VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == u.name }) {
			return fmt.Errorf("volume %s has volumeMode Block, but is specified in volumeMounts", u.name)
		}
		if !block && slices.ContainsFunc(all[i].VolumeDevices, func(d corev1.VolumeDevice) bool { return d.Name == u.name }) {
			return fmt.Errorf("volume %s has volumeMode Filesystem, but is specified in volumeDevices", u.name)
		}
	}
	switch v := &r.Spec; {
	case v.HostPath == nil && u.driverOf(r.Source) == nil:
		return errors.New("no volume plugin matched: this node does not support that type of volume")
	case block && (v.HostPath != nil || v.NFS != nil || v.FlexVolume != nil):
		return errors.New("this type of volume does not support volumeMode Block")
	case u.source != nil && u.source.ID() != r.ID():
		return errors.New("its claim is now bound to another volume; delete the pod")
	case r.Claim != nil && r.Claim.DeletionTimestamp != nil && !slices.Contains(r.Claim.Finalizers, "kubernetes.io/pvc-protection"):
		return fmt.Errorf("error processing PVC %s: PVC is being deleted", object.KeyOf(r.Claim))
	case r.Volume != nil && !u.recorded.Load() && helpers.CheckNodeAffinity(r.Volume, u.Node().Labels) != nil:
		return fmt.Errorf("MountVolume.NodeAffinity check failed for volume %q : no matching NodeSelectorTerms", r.Name)
	}
	return nil
}

func (u *use) mount(ctx context.Context, r volumes.Resolved) (*published, error) {
	p := &published{Boot: u.BootID}
	if r.Volume != nil {
		if group, err := strconv.ParseInt(r.Volume.Annotations[groupAnnotation], 10, 32); err == nil && group >= 0 {
			p.Group = &group
		}
	}
	if r.Spec.HostPath != nil {
		mounted, err := volume.HostPath(r.Spec.HostPath).SetUp(ctx, u.pod)
		if err != nil {
			return nil, fmt.Errorf("MountVolume.SetUp failed for volume %q : %w", r.Name, err)
		}
		p.Path, p.Unchecked = mounted.Path, true
		return p, nil
	}
	err := u.enter(r.Source)
	if err == nil {
		u.traits, err = u.driver.prepare(ctx, u)
	}
	if err != nil {
		return nil, fmt.Errorf("MountVolume.SetUp failed for volume %q : %w", r.Name, err)
	}
	if err := u.awaitAttachment(ctx); err != nil {
		return nil, err
	}
	u.device.steps.Lock()
	defer u.device.steps.Unlock()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	first := !u.recorded.Load()
	if err := errors.Join(u.removeRecord(publishedSuffix), u.writeRecord()); err != nil {
		return nil, u.failed("SetUp", err)
	}
	err = u.stageAndPublish(p)
	if u.refused = (first || u.refused) && err != nil && !uncertain(err); err != nil {
		return nil, err
	}
	u.writePublished(p)
	u.republishAt = time.Now().Add(RepublishEvery)
	return p, nil
}

// enter makes u a user of its volume, unless that would clash with another.
func (u *use) enter(s *volumes.Source) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if d := u.devices[s.ID()]; d != nil {
		for _, other := range d.users {
			mine, theirs := s.Spec.FlexVolume, other.source.Spec.FlexVolume
			switch {
			case other.uid == u.uid:
			case slices.Contains(s.Spec.AccessModes, corev1.ReadWriteOncePod):
				return errors.New("volume uses the ReadWriteOncePod access mode and is already in use by another pod")
			case mine != nil && other.needsAttachment && !maps.Equal(mine.Options, theirs.Options):
				return errors.New("another pod on this node has attached a FlexVolume of this name and driver with other options; rename one")
			}
		}
	}
	u.join(u, s)
	for _, other := range u.pods[u.uid] {
		if other.device != nil && other.device != u.device && other.target == u.target {
			return fmt.Errorf("the pod's volume %s needs the same folder; rename the inline one", other.name)
		}
	}
	return nil
}

// awaitAttachment claims the volume in the node's status, and only then looks whether it is attached.
func (u *use) awaitAttachment(ctx context.Context) error {
	u.mu.Lock()
	was := u.needsAttachment
	u.needsAttachment = u.traits.attached
	u.mu.Unlock()
	if !was && !u.traits.attached {
		return nil
	}
	if err := u.reportInUse(ctx); err != nil || !u.traits.attached {
		return err
	}
	key := object.Key{Name: u.NodeName}
	node, err := source.Get(ctx, u.follower, client.Nodes, key)
	if err != nil {
		return err
	}
	entry := volumes.Attached(node, u.source.ID())
	if entry == nil || !slices.Contains(node.Status.VolumesInUse, entry.Name) {
		return waiting("waiting for the volume to be attached to this node")
	}
	u.follower.Forget(client.Nodes(nil).Resource, key)
	u.devicePath = entry.DevicePath
	return nil
}

func (u *use) stageAndPublish(p *published) (err error) {
	if d := u.device; !d.staged || d.stagedMount && !isMounted(u.staging) {
		if err := u.driver.stage(u.ctx, u); err != nil {
			return u.failed("MountDevice", err)
		}
		d.staged, d.stagedMount = true, isMounted(u.staging)
	}
	if p.Path, err = u.driver.publish(u.ctx, u); err != nil {
		return u.failed("SetUp", err)
	}
	p.Mount, p.Relabel = isMounted(p.Path), u.traits.relabel
	if volumes.Block(u.source.Spec.VolumeMode) {
		if !isDevice(p.Path) {
			return u.failed("SetUp", fmt.Errorf("the driver has answered, but there is no block device at %s", p.Path))
		}
		return nil
	}
	// An inline CSI volume may well be a plain folder, and holds nothing that could be lost.
	if !p.Mount && !u.source.Ephemeral && isBare(p.Path) {
		return u.failed("SetUp", fmt.Errorf("the driver has answered, but nothing is mounted at %s; if it runs in a pod, that needs mountPropagation: Bidirectional", p.Path))
	}
	if err := u.applyGroup(p.Path); err != nil {
		return u.failed("SetUp", fmt.Errorf("apply the pod's fsGroup: %w", err))
	}
	return nil
}

func (u *use) republish(ctx context.Context) (err error) {
	if u.traits, err = u.driver.prepare(ctx, u); errors.Is(err, errNoDriver) {
		return nil // the volume works meanwhile, and registering wakes it
	}
	if err == nil && u.traits.republish {
		u.device.steps.Lock()
		defer u.device.steps.Unlock()
		_, err = u.driver.publish(u.ctx, u)
	}
	if err == nil {
		u.republishAt = time.Now().Add(RepublishEvery)
	}
	return err
}

// others returns the volume's further users that pass a test.
func (u *use) others(test func(*use) bool) []*use {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(u.device.users), func(other *use) bool { return other == u || !test(other) })
}

// tearDown may be repeated until it succeeds.
func (u *use) tearDown(ctx context.Context) error {
	u.mu.Lock()
	stop, stopped := u.stop, u.stopped
	u.mu.Unlock()
	if stop != nil {
		stop()
		<-stopped
	}
	u.ready.Store(nil)
	if u.recorded.Load() {
		if err := u.release(ctx); err != nil {
			if u.pod != nil && ctx.Err() == nil {
				u.event(corev1.EventTypeWarning, "FailedUnMount", "UnmountVolume.TearDown failed for volume %q : %v", u.source.Name, err)
			}
			return fmt.Errorf("release volume %s: %w", u.source.Name, err)
		}
	}
	u.mu.Lock()
	if d := u.device; d != nil {
		if d.users = slices.DeleteFunc(d.users, func(other *use) bool { return other == u }); len(d.users) == 0 && u.devices[u.source.ID()] == d {
			delete(u.devices, u.source.ID())
		}
	}
	u.mu.Unlock()
	if u.needsAttachment {
		if err := client.IgnoreNotFound(u.reportInUse(ctx)); err != nil {
			return err
		}
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if delete(u.pods[u.uid], u.name); len(u.pods[u.uid]) == 0 {
		delete(u.pods, u.uid)
	}
	return nil
}

// release unstages the volume too, if this is its last pod.
func (u *use) release(ctx context.Context) error {
	d := u.device
	d.steps.Lock()
	defer d.steps.Unlock()
	err := u.removeRecord(publishedSuffix)
	if err == nil {
		err = u.driver.unpublish(ctx, u)
	}
	if err == nil && len(u.others(func(other *use) bool { return other.recorded.Load() })) == 0 {
		d.staged = false
		err = u.driver.unstage(ctx, u)
	}
	if errors.Is(err, errNoDriver) && u.refused && !d.held && !isMounted(u.target) && !isMounted(u.staging) {
		err = nil // it has nothing to undo
	}
	if err == nil {
		err = u.removeRecord(recordSuffix)
	}
	u.recorded.Store(err != nil)
	return err
}
