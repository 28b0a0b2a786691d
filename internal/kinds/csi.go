package kinds

import (
	"math"
	"strings"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"
)

type (
	csiDriver        = storagev1.CSIDriver
	csiNode          = storagev1.CSINode
	volumeAttachment = storagev1.VolumeAttachment
)

func csiDrivers() *Kind {
	return Def[*csiDriver]{
		Version: storagev1.SchemeGroupVersion, Plural: "csidrivers",
		ReturnDeleted: true, NeedsResourceVersion: true,
		Default: func(d *csiDriver) {
			s := &d.Spec
			orDefault(&s.AttachRequired, true)
			orDefault(&s.FSGroupPolicy, storagev1.ReadWriteOnceWithFSTypeFSGroupPolicy)
			for _, flag := range []**bool{&s.PodInfoOnMount, &s.StorageCapacity, &s.RequiresRepublish, &s.SELinuxMount, &s.PreventPodSchedulingIfMissing} {
				orDefault(flag, false)
			}
			if len(s.VolumeLifecycleModes) == 0 {
				s.VolumeLifecycleModes = []storagev1.VolumeLifecycleMode{storagev1.VolumeLifecyclePersistent}
			}
		},
		// A new driver has no generation, but its changes are counted.
		Prepare: func(d, old *csiDriver) {
			if old != nil && specChanged(d, old) {
				d.Generation = old.Generation + 1
			}
		},
		Validate: checkCSIDriver,
		Table: Table[*csiDriver]{Columns: []Column[*csiDriver]{
			boolColumn("AttachRequired", "Whether volumes are attached before use.", func(d *csiDriver) bool { return *d.Spec.AttachRequired }),
			boolColumn("PodInfoOnMount", "Whether the driver is told of the pod.", func(d *csiDriver) bool { return *d.Spec.PodInfoOnMount }),
			boolColumn("StorageCapacity", "Whether scheduling heeds its capacity.", func(d *csiDriver) bool { return *d.Spec.StorageCapacity }),
			textColumn("TokenRequests", "The audiences of the tokens that it gets.", func(d *csiDriver) string {
				if d.Spec.TokenRequests == nil {
					return "<unset>"
				}
				return strings.Join(mapped(d.Spec.TokenRequests, func(t storagev1.TokenRequest) string { return t.Audience }), ",")
			}),
			boolColumn("RequiresRepublish", "Whether mounts are refreshed.", func(d *csiDriver) bool { return *d.Spec.RequiresRepublish }),
			textColumn("Modes", "The kinds of volume that it serves.", func(d *csiDriver) string {
				return strings.Join(mapped(d.Spec.VolumeLifecycleModes, func(m storagev1.VolumeLifecycleMode) string { return string(m) }), ",")
			}),
		}},
	}.Build()
}

func checkCSIDriver(root Check, d, old *csiDriver) {
	c, s := root.At("spec"), &d.Spec
	oneOf(c.At("fsGroupPolicy"), *s.FSGroupPolicy,
		storagev1.FileFSGroupPolicy, storagev1.NoneFSGroupPolicy, storagev1.ReadWriteOnceWithFSTypeFSGroupPolicy)
	for _, mode := range s.VolumeLifecycleModes {
		oneOf(c.At("volumeLifecycleModes"), mode, storagev1.VolumeLifecyclePersistent, storagev1.VolumeLifecycleEphemeral)
	}
	var audiences seen[string]
	for i, t := range s.TokenRequests {
		switch c := c.At("tokenRequests").Index(i); {
		case audiences.again(t.Audience):
			c.At("audience").Duplicate(t.Audience)
		case t.ExpirationSeconds == nil:
		case *t.ExpirationSeconds < 600:
			c.At("expirationSeconds").Invalid(*t.ExpirationSeconds, "may not specify a duration less than 10 minutes")
		case *t.ExpirationSeconds > 1<<32:
			c.At("expirationSeconds").Invalid(*t.ExpirationSeconds, "may not specify a duration larger than 2^32 seconds")
		}
	}
	if n := s.NodeAllocatableUpdatePeriodSeconds; n != nil && *n < 10 {
		c.At("nodeAllocatableUpdatePeriodSeconds").Invalid(*n, "must be greater than or equal to 10 seconds")
	}
	switch {
	case len(s.TokenRequests) == 0 && s.ServiceAccountTokenInSecrets != nil:
		c.At("serviceAccountTokenInSecrets").Invalid(*s.ServiceAccountTokenInSecrets, "serviceAccountTokenInSecrets is set but no tokenRequests are specified")
	case len(s.TokenRequests) > 0 && s.ServiceAccountTokenInSecrets == nil && (old == nil || !same(s.TokenRequests, old.Spec.TokenRequests)):
		root.Warn("spec.serviceAccountTokenInSecrets is unset; if supported by this CSI driver, set to true to prevent possible logging of tokens in volume attributes")
	}
	if old != nil {
		c.At("attachedRequired").Unchanged(s.AttachRequired, old.Spec.AttachRequired)
		c.At("volumeLifecycleModes").Unchanged(s.VolumeLifecycleModes, old.Spec.VolumeLifecycleModes)
	}
}

func csiNodes() *Kind {
	return Def[*csiNode]{
		Version: storagev1.SchemeGroupVersion, Plural: "csinodes",
		ReturnDeleted: true, NeedsResourceVersion: true,
		Validate: checkCSINode,
		// All that a status holds belongs to a feature that is off.
		Status: &Sub[*csiNode]{Resets: [][]string{{"metadata"}, {"spec"}}, Prepare: func(n, old *csiNode) {
			keepMetadata(n, old)
			n.Status.StorageHealth = nil
		}},
		Table: Table[*csiNode]{Columns: []Column[*csiNode]{
			intColumn("Drivers", "The drivers that the node has.", func(n *csiNode) int { return len(n.Spec.Drivers) }),
		}},
	}.Build()
}

func checkCSINode(c Check, n, old *csiNode) {
	var names seen[string]
	drivers := c.At("spec", "drivers")
	for i, d := range n.Spec.Drivers {
		c := drivers.Index(i)
		checkCSIDriverName(c.At("name"), d.Name)
		if names.again(d.Name) {
			c.At("name").Duplicate(d.Name)
		}
		c.At("nodeID").NotEmpty(d.NodeID)
		if len(d.NodeID) > 256 {
			c.At("nodeID").Invalid(d.NodeID, "must be 256 characters or less")
		}
		if d.Allocatable != nil {
			optionalNotNegative(c.At("allocatable", "count"), d.Allocatable.Count)
		}
		var keys seen[string]
		for _, key := range d.TopologyKeys {
			c.NotEmpty(key)
			if keys.again(key) {
				c.Duplicate(key)
			}
			c.LabelKey(key)
		}
		for _, was := range orZero(old).Spec.Drivers {
			if was.Name == d.Name && (was.NodeID != d.NodeID || !same(was.TopologyKeys, d.TopologyKeys)) {
				drivers.Invalid(d, "field is immutable")
			}
		}
	}
}

func csiStorageCapacities() *Kind {
	type capacity = storagev1.CSIStorageCapacity
	return Def[*capacity]{
		Version: storagev1.SchemeGroupVersion, Plural: "csistoragecapacities", Namespaced: true,
		NeedsResourceVersion: true,
		Validate: func(c Check, s, old *capacity) {
			c.At("nodeTopology").Selector(s.NodeTopology)
			c.At("storageClassName").DNSSubdomain(s.StorageClassName)
			if s.Capacity != nil {
				c.At("capacity").NotNegativeQuantity(*s.Capacity)
			}
			if s.NodeTopology != nil {
				warnSelectorNodeLabels(c.At("nodeTopology"), s.NodeTopology)
			}
			if old != nil {
				c.At("nodeTopology").Unchanged(s.NodeTopology, old.NodeTopology)
				c.At("storageClassName").Unchanged(s.StorageClassName, old.StorageClassName)
			}
		},
		Table: createdAtTable[*capacity](),
	}.Build()
}

func volumeAttachments() *Kind {
	attacher := textColumn("Attacher", "The driver that attaches the volume.", func(a *volumeAttachment) string { return a.Spec.Attacher })
	attacher.Format = "name"
	return Def[*volumeAttachment]{
		Version: storagev1.SchemeGroupVersion, Plural: "volumeattachments",
		ReturnDeleted: true, NeedsResourceVersion: true,
		Default: func(a *volumeAttachment) {
			if s := a.Spec.Source.InlineVolumeSpec; s != nil {
				defaultPersistentVolumeSpec(s)
			}
		},
		Validate: checkVolumeAttachment,
		Status:   guardedStatus(checkAttachmentStatus),
		Table: Table[*volumeAttachment]{Columns: []Column[*volumeAttachment]{
			attacher,
			textColumn("PV", "The volume.", func(a *volumeAttachment) string { return ptr.Deref(a.Spec.Source.PersistentVolumeName, "") }),
			textColumn("Node", "The node that it is attached to.", func(a *volumeAttachment) string { return a.Spec.NodeName }),
			boolColumn("Attached", "Whether that is done.", func(a *volumeAttachment) bool { return a.Status.Attached }),
		}},
	}.Build()
}

func checkVolumeAttachment(c Check, a, old *volumeAttachment) {
	c, s := c.At("spec"), &a.Spec
	if old != nil {
		c.immutable(s, &old.Spec)
	}
	checkCSIDriverName(c.At("attacher"), s.Attacher)
	c.At("nodeName").DNSSubdomain(s.NodeName)
	switch c, name, inline := c.At("source"), s.Source.PersistentVolumeName, s.Source.InlineVolumeSpec; {
	case name == nil && inline == nil:
		c.Required("must specify exactly one of inlineVolumeSpec and persistentVolumeName")
	case name != nil && inline != nil:
		c.Forbidden("must specify exactly one of inlineVolumeSpec and persistentVolumeName")
	case name != nil:
		c.At("persistentVolumeName").NotEmptyBecause(*name, "must specify non empty persistentVolumeName")
		c.At("persistentVolumeName").DNSSubdomain(*name)
	default:
		checkPersistentVolumeSpec(c.At("inlineVolumeSpec"), inline, "", true)
	}
}

func checkAttachmentStatus(c Check, a, _ *volumeAttachment) {
	const most = 256 << 10
	c, s := c.At("status"), &a.Status
	size := 0
	for key, value := range s.AttachmentMetadata {
		size += len(key) + len(value)
	}
	if size > most {
		c.At("attachmentMetadata").TooLong(most)
	}
	checkError := func(c Check, e *storagev1.VolumeError) {
		if e == nil {
			return
		}
		c.At("message").MaxBytes(e.Message, 1024)
		if e.ErrorCode != nil {
			inRange(c.At("errorCode"), *e.ErrorCode, 0, math.MaxInt32)
		}
	}
	checkError(c.At("attachError"), s.AttachError)
	checkError(c.At("detachError"), s.DetachError)
}
