package scheduler

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	volumehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/volumes"
)

// claimsBoundTimeout is how long a pod holds its place while its volumes are made.
const claimsBoundTimeout = 10 * time.Minute

// openClaim is a claim that waits for its first pod to be placed, as read for one decision.
type openClaim struct {
	claim      *corev1.PersistentVolumeClaim
	class      *storagev1.StorageClass
	candidates []*corev1.PersistentVolume
	// selected is the node that a volume is already being made for, and reserved says that one has been chosen.
	selected string
	reserved bool
	// room selects the nodes for which the driver has enough capacity, if it reports any.
	room    []labels.Selector
	metered bool
}

// choice is the volume for a claim or, with none, the node to make one for.
type choice struct {
	claim  *corev1.PersistentVolumeClaim
	volume *corev1.PersistentVolume
	node   string
}

func (s *scheduler) readOpenClaim(needs *volumeNeeds, claim *corev1.PersistentVolumeClaim) (err error) {
	if slices.ContainsFunc(needs.open, func(o *openClaim) bool { return o.claim.UID == claim.UID }) {
		return nil
	}
	o := &openClaim{claim: claim, selected: claim.Annotations[volumehelpers.AnnSelectedNode]}
	if o.class, err = volumes.ClassOf(s.ctx, s.Client, claim); err != nil {
		return err
	}
	if claim.Spec.VolumeName != "" || !volumes.WaitsForPod(o.class) {
		return errors.New("pod has unbound immediate PersistentVolumeClaims")
	}
	if o.candidates, err = volumes.Candidates(s.ctx, s.Client, claim); err != nil {
		return err
	}
	for uid, promised := range s.storage.promised {
		switch {
		case uid == claim.UID && promised.volume == nil:
			o.selected = promised.node
		case uid == claim.UID:
			o.candidates, o.reserved = []*corev1.PersistentVolume{promised.volume}, true
		case promised.volume != nil:
			o.candidates = slices.DeleteFunc(o.candidates, func(pv *corev1.PersistentVolume) bool { return pv.UID == promised.volume.UID })
		}
	}
	o.reserved = o.reserved || slices.ContainsFunc(o.candidates, func(pv *corev1.PersistentVolume) bool {
		return pv.Spec.ClaimRef != nil && pv.Spec.ClaimRef.UID == claim.UID
	})
	needs.open = append(needs.open, o)
	slices.SortStableFunc(needs.open, func(a, b *openClaim) int {
		return volumes.Size(a.claim.Spec.Resources.Requests).Cmp(*volumes.Size(b.claim.Spec.Resources.Requests))
	})
	return s.readRoom(o)
}

func (s *scheduler) readRoom(o *openClaim) error {
	driver, err := client.CSIDrivers(s.Client).Find(s.ctx, object.Key{Name: volumes.DriverOf(o.class)})
	if o.metered = driver != nil && ptr.Deref(driver.Spec.StorageCapacity, false); !o.metered {
		return err
	}
	all, err := client.CSIStorageCapacities(s.Client).List(s.ctx, object.Query{})
	wanted := volumes.Size(o.claim.Spec.Resources.Requests)
	for _, c := range all {
		largest := c.Capacity
		if c.MaximumVolumeSize != nil {
			largest = c.MaximumVolumeSize
		}
		if c.StorageClassName != o.class.Name || largest == nil || wanted.Cmp(largest.DeepCopy()) > 0 {
			continue
		}
		if nodes, err := metav1.LabelSelectorAsSelector(c.NodeTopology); err == nil {
			o.room = append(o.room, nodes)
		}
	}
	return err
}

// chooseVolumes gives each claim a volume of its own on n, or says why it cannot.
func chooseVolumes(open []*openClaim, n *node) ([]*choice, reason) {
	var choices []*choice
	var taken map[string]*corev1.PersistentVolume
	for _, o := range open {
		c := &choice{claim: o.claim, node: n.name}
		if choices = append(choices, c); o.selected == "" {
			c.volume, _ = volumehelpers.FindMatchingVolume(o.claim, o.candidates, n.object, taken, true, true) // validation has seen to the selector
		}
		switch {
		case c.volume != nil:
			if taken == nil {
				taken = map[string]*corev1.PersistentVolume{}
			}
			taken[c.volume.Name] = c.volume
		case o.selected == n.name:
		case o.selected != "", o.reserved, o.class.Provisioner == volumehelpers.NotSupportedProvisioner, !volumes.Allows(o.class, n.object):
			return nil, noVolumeToBind
		case o.metered && !slices.ContainsFunc(o.room, func(nodes labels.Selector) bool { return nodes.Matches(labels.Set(n.object.Labels)) }):
			return nil, noStorageRoom
		}
	}
	return choices, ""
}

// bindClaims starts to bind a pod's open claims for n. What it returns waits for that, and then calls then.
func (s *scheduler) bindClaims(pod *corev1.Pod, open []*openClaim, n *node, then func() error) func() error {
	choices, _ := chooseVolumes(open, n)
	for _, c := range choices {
		s.storage.promised[c.claim.UID] = c
	}
	done := make(chan error, 1)
	s.bindings.workers.Go(func() {
		var err error
		for _, c := range choices {
			if err == nil {
				err = s.writeChoice(c)
			}
		}
		failed := err != nil
		s.inbox.post(func() {
			for _, c := range choices {
				if s.storage.promised[c.claim.UID] == c {
					delete(s.storage.promised, c.claim.UID)
				}
			}
			if failed {
				s.storageChanged()
			}
		})
		if err == nil {
			err = s.awaitClaims(pod, slices.Clone(choices))
		}
		done <- err
	})
	return func() error {
		if err := <-done; err != nil {
			return fmt.Errorf("binding volumes: %w", err)
		}
		return then()
	}
}

func (s *scheduler) writeChoice(c *choice) (err error) {
	taken := false
	if c.volume != nil {
		_, err = client.PersistentVolumes(s.Client).Modify(s.ctx, object.KeyOf(c.volume), func(pv *corev1.PersistentVolume) bool {
			taken = pv.UID != c.volume.UID || pv.DeletionTimestamp != nil || pv.Spec.ClaimRef != nil && !volumehelpers.IsVolumeBoundToClaim(pv, c.claim)
			bound, changed, err := volumehelpers.GetBindVolumeToClaim(pv, c.claim)
			if err == nil {
				*pv = *bound
			}
			return changed && !taken
		})
	} else {
		_, err = client.PersistentVolumeClaims(s.Client).Modify(s.ctx, object.KeyOf(c.claim), func(claim *corev1.PersistentVolumeClaim) bool {
			selected := claim.Annotations[volumehelpers.AnnSelectedNode]
			taken = claim.UID != c.claim.UID || selected != "" && selected != c.node
			metav1.SetMetaDataAnnotation(&claim.ObjectMeta, volumehelpers.AnnSelectedNode, c.node)
			return !taken && selected == "" && claim.Spec.VolumeName == ""
		})
	}
	if err == nil && taken {
		return fmt.Errorf("what was chosen for the claim %q has been taken meanwhile", c.claim.Name)
	}
	return err
}

// awaitClaims returns once every claim is bound to a volume that the node can reach, or will not be.
func (s *scheduler) awaitClaims(pod *corev1.Pod, choices []*choice) error {
	ctx, cancel := context.WithTimeoutCause(s.ctx, claimsBoundTimeout, errors.New("timed out waiting for the volumes"))
	defer cancel()
	changed := make(chan struct{}, 1)
	var err error
	watch := func(resource client.Resource, key object.Key) {
		err = errors.Join(err, s.Client.Watch(ctx, resource, object.Query{Namespace: key.Namespace, Name: key.Name}, func(_, _ object.Object) {
			select {
			case changed <- struct{}{}:
			default:
			}
		}))
	}
	watch(client.Pods(nil).Resource, object.KeyOf(pod))
	watch(client.Nodes(nil).Resource, object.Key{Name: choices[0].node})
	for _, c := range choices {
		if watch(client.PersistentVolumeClaims(nil).Resource, object.KeyOf(c.claim)); c.volume != nil {
			watch(client.PersistentVolumes(nil).Resource, object.KeyOf(c.volume))
		}
	}
	for err == nil {
		if current, _ := client.Pods(s.Client).Find(ctx, object.KeyOf(pod)); current == nil || current.UID != pod.UID || current.DeletionTimestamp != nil {
			return errors.New("the pod has been deleted")
		}
		node, err := client.Nodes(s.Client).Get(ctx, object.Key{Name: choices[0].node})
		if err != nil {
			return err
		}
		choices = slices.DeleteFunc(choices, func(c *choice) bool {
			bound, failure := s.claimBound(c, node.Labels)
			err = errors.Join(err, failure)
			return bound
		})
		if err != nil || len(choices) == 0 {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return err
}

func (s *scheduler) claimBound(c *choice, nodeLabels map[string]string) (bool, error) {
	claim, err := client.PersistentVolumeClaims(s.Client).Get(s.ctx, object.KeyOf(c.claim))
	switch {
	case err != nil:
		return false, err
	case claim.UID != c.claim.UID || claim.DeletionTimestamp != nil:
		return false, fmt.Errorf("persistentvolumeclaim %q is being deleted", claim.Name)
	case volumes.Bound(claim):
		if volume := s.volumeOf(claim); volume == nil || volumehelpers.CheckNodeAffinity(volume, nodeLabels) != nil {
			return false, fmt.Errorf("pv %q node affinity doesn't match node %q", claim.Spec.VolumeName, c.node)
		}
		return true, nil
	case c.volume != nil:
		if pv, _ := client.PersistentVolumes(s.Client).Find(s.ctx, object.KeyOf(c.volume)); pv == nil || !volumehelpers.IsVolumeBoundToClaim(pv, claim) {
			return false, fmt.Errorf("ClaimRef got reset for pv %q", c.volume.Name)
		}
	case claim.Annotations[volumehelpers.AnnSelectedNode] != c.node: // which is how a provisioner asks for another
		return false, fmt.Errorf("provisioning failed for PVC %q", claim.Name)
	}
	return false, nil
}
