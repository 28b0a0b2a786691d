package volume

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
	"github.com/proa-project/proa/internal/volumes"
	"github.com/proa-project/proa/internal/volumes/flex"
)

const (
	// ForceDetachAfter is how long a node that is not Ready keeps a volume that its pods no longer need.
	ForceDetachAfter = 6 * time.Minute
	// missingDriverPause is how often the server looks for a FlexVolume driver that a pod waits for.
	missingDriverPause = 5 * time.Second

	// idAnnotation marks the attachments that the controller has made, with their volume's ID.
	idAnnotation = "proa.io/volume-id"
	// sourceAnnotation holds a FlexVolume's source, as the volume may be gone before it is detached.
	sourceAnnotation  = "proa.io/volume-source"
	attacherFinalizer = "proa.io/attacher"
	managedAnnotation = "volumes.kubernetes.io/controller-managed-attach-detach"
)

type (
	attachment = storagev1.VolumeAttachment
	volumeID   = corev1.UniqueVolumeName
)

// attachKeeper gives each volume a VolumeAttachment for each node that needs it.
//
// A node lists a volume in volumesInUse, and mounts it only if it then finds it in volumesAttached.
// The keeper takes it out of volumesAttached only if it is not in volumesInUse, and only then
// detaches it. Both are writes to the Node, so one side always sees the other's.
type attachKeeper struct {
	controller.Env
	drivers *flex.Drivers
	loop    *controller.Loop[volumeID]
	// unneeded is since when a node has held on to a volume that it has no pod for.
	unneeded controller.Memo[placement, time.Time]
	// told is the last thing that a volume's pods on a node have heard.
	told controller.Memo[placement, string]

	// leads has for each volume at least the nodes that need it or have it, each with the name of its attachment if that is known.
	mu    sync.Mutex
	leads map[volumeID]map[string]string
}

type placement struct {
	volume volumeID
	node   string
}

// stake is what one node has to do with a volume.
type stake struct {
	placement
	object     *corev1.Node // nil if it is gone
	attachment *attachment
	// users are the pods that need the volume attached, and source what they ask for.
	users  []*corev1.Pod
	source *volumes.Source
}

func (k *attachKeeper) note(p placement, attachment string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.leads[p.volume] == nil {
		k.leads[p.volume] = map[string]string{}
	}
	if attachment != "" || k.leads[p.volume][p.node] == "" {
		k.leads[p.volume][p.node] = attachment
	}
}

func (k *attachKeeper) wake(p placement, attachment string) {
	k.note(p, attachment)
	k.loop.Wake(p.volume)
}

func (k *attachKeeper) run(ctx context.Context) error {
	k.leads, k.loop = map[volumeID]map[string]string{}, controller.NewLoop("attach and detach", k.Log, k.sync)
	wakePod := func(pod *corev1.Pod) {
		for source := range k.attachable(ctx, pod) {
			k.wake(placement{source.ID(), pod.Spec.NodeName}, source.AttachmentName(pod.Spec.NodeName))
		}
	}
	wakePods := func(q object.Query) {
		found, _ := client.Pods(k.Client).List(ctx, q) // reads are from memory
		for _, pod := range found {
			wakePod(pod)
		}
	}
	return k.loop.Run(ctx,
		onPods(k.Client, func(pod *corev1.Pod) {
			if wakePod(pod); pods.Terminal(pod) || pod.DeletionTimestamp != nil {
				k.wakeNode(pod.Spec.NodeName) // its claims may be gone already
			}
		}),
		controller.On(client.PersistentVolumeClaims(k.Client), func(before, after *claim) {
			if after != nil && before != nil && !volumes.Bound(before) && volumes.Bound(after) {
				users, _ := usersOf(ctx, k.Client, object.KeyOf(after))
				for _, pod := range users {
					wakePod(pod)
				}
			}
		}),
		controller.On(client.CSIDrivers(k.Client), func(_, _ *storagev1.CSIDriver) { wakePods(object.Query{Filter: volumes.HasPersistent}) }),
		controller.On(client.VolumeAttachments(k.Client), func(before, after *attachment) {
			if a := controller.Latest(before, after); a.Annotations[idAnnotation] != "" {
				k.wake(placement{volumeID(a.Annotations[idAnnotation]), a.Spec.NodeName}, a.Name)
			}
		}),
		controller.On(client.Nodes(k.Client), func(before, after *corev1.Node) {
			node := controller.Latest(before, after)
			if before != nil && after != nil && ready(before) == ready(after) && outOfService(before) == outOfService(after) &&
				slices.Equal(before.Status.VolumesInUse, after.Status.VolumesInUse) && slices.Equal(before.Status.VolumesAttached, after.Status.VolumesAttached) {
				return
			}
			for _, v := range node.Status.VolumesAttached {
				k.note(placement{v.Name, node.Name}, "")
			}
			if k.wakeNode(node.Name); before == nil || after != nil && len(after.Status.VolumesInUse) > len(after.Status.VolumesAttached) {
				wakePods(object.Query{Node: node.Name, Filter: volumes.HasPersistent})
			}
		}))
}

// wakeNode wakes the volumes that a node needs or has.
func (k *attachKeeper) wakeNode(node string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for id, nodes := range k.leads {
		if _, concerned := nodes[node]; concerned {
			k.loop.Wake(id)
		}
	}
}

// attachable yields those of a placed pod's volumes that some drivers attach.
func (k *attachKeeper) attachable(ctx context.Context, pod *corev1.Pod) func(func(*volumes.Source) bool) {
	return func(yield func(*volumes.Source) bool) {
		for i := range pod.Spec.Volumes {
			if v := &pod.Spec.Volumes[i]; pod.Spec.NodeName != "" && volumes.Persistent(v) {
				// The node tells the pod of a volume that cannot be resolved.
				if r, err := volumes.Resolve(ctx, k.Client, pod, v); err == nil && r.Attacher() != "" && !yield(r.Source) {
					return
				}
			}
		}
	}
}

func outOfService(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService })
}

func (k *attachKeeper) sync(ctx context.Context, id volumeID) (next controller.Next, err error) {
	stakes, err := k.survey(ctx, id)
	if err != nil {
		return next, err
	}
	next.Examined = len(stakes)
	for _, s := range stakes {
		var at time.Time
		var failure error
		if len(s.users) > 0 {
			at, failure = k.attach(ctx, s, stakes)
		} else {
			at, failure = k.detach(ctx, s)
		}
		next.At, err = controller.Earliest(next.At, at), errors.Join(err, failure)
	}
	return next, err
}

// survey reads how things stand on each node that a volume has a lead to, and drops the leads that go nowhere.
func (k *attachKeeper) survey(ctx context.Context, id volumeID) (stakes []*stake, err error) {
	k.mu.Lock()
	leads := k.leads[id]
	k.leads[id] = maps.Clone(leads)
	k.mu.Unlock()
	for _, node := range slices.Sorted(maps.Keys(leads)) {
		s, err := k.stakeOf(ctx, placement{id, node}, leads[node])
		if err == nil && s.idle() {
			// A lead that came meanwhile is lost with it, so look once more.
			k.drop(s.placement)
			if s, err = k.stakeOf(ctx, s.placement, leads[node]); err != nil || !s.idle() {
				k.note(s.placement, leads[node])
			}
		}
		if err != nil {
			return nil, err
		}
		if !s.idle() {
			stakes = append(stakes, s)
		}
	}
	if len(leads) == 0 {
		k.drop(placement{volume: id})
	}
	return stakes, nil
}

func (k *attachKeeper) drop(p placement) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if delete(k.leads[p.volume], p.node); len(k.leads[p.volume]) == 0 {
		delete(k.leads, p.volume)
	}
	k.unneeded.Forget(p)
	k.told.Forget(p)
}

func (s *stake) listed() bool { return s.object != nil && volumes.Attached(s.object, s.volume) != nil }
func (s *stake) idle() bool   { return len(s.users) == 0 && s.attachment == nil && !s.listed() }

func (s *stake) inUse() bool {
	return s.object != nil && slices.Contains(s.object.Status.VolumesInUse, s.volume)
}

func (k *attachKeeper) stakeOf(ctx context.Context, p placement, attachmentName string) (s *stake, err error) {
	s = &stake{placement: p}
	if s.object, err = client.Nodes(k.Client).Find(ctx, object.Key{Name: p.node}); err != nil {
		return s, err
	}
	if s.object != nil && !metav1.HasAnnotation(s.object.ObjectMeta, managedAnnotation) {
		s.object = nil // its status is its own affair
	}
	placed, err := client.Pods(k.Client).List(ctx, object.Query{Node: p.node, Filter: volumes.HasPersistent})
	for _, pod := range placed {
		for source := range k.attachable(ctx, pod) {
			if s.object != nil && !pods.Terminal(pod) && source.ID() == p.volume {
				s.users, s.source, attachmentName = append(s.users, pod), source, source.AttachmentName(p.node)
			}
		}
	}
	if err == nil && s.source != nil && s.source.Spec.CSI != nil {
		var driver *storagev1.CSIDriver
		if driver, err = client.CSIDrivers(k.Client).Find(ctx, object.Key{Name: s.source.Spec.CSI.Driver}); !volumes.AttachRequired(driver) {
			s.users = nil
		}
	}
	if err == nil && attachmentName != "" {
		s.attachment, err = client.VolumeAttachments(k.Client).Find(ctx, object.Key{Name: attachmentName})
	}
	return s, err
}

func (k *attachKeeper) attach(ctx context.Context, s *stake, all []*stake) (again time.Time, err error) {
	k.unneeded.Forget(s.placement)
	a := s.attachment
	switch {
	case a == nil:
		return k.request(ctx, s, all)
	case a.Annotations[idAnnotation] == "": // it came from a backup, or another cluster
		return again, controller.Update(ctx, client.VolumeAttachments(k.Client), a, func(a *attachment) {
			metav1.SetMetaDataAnnotation(&a.ObjectMeta, idAnnotation, string(s.volume))
		})
	case a.DeletionTimestamp != nil || !a.Status.Attached:
		if failure := a.Status.AttachError; failure != nil {
			k.warn(s, "AttachVolume.Attach failed for volume %q : %s", s.source.Name, failure.Message)
		}
		return again, k.unlist(ctx, s)
	}
	entry := corev1.AttachedVolume{Name: s.volume}
	if a.Spec.Attacher == volumes.FlexAttacher {
		entry.DevicePath = a.Status.AttachmentMetadata[flex.DeviceKey]
	}
	if have := volumes.Attached(s.object, s.volume); have != nil && *have == entry {
		return again, nil
	}
	_, err = client.Nodes(k.Client).ModifyStatus(ctx, object.Key{Name: s.node}, func(node *corev1.Node) bool {
		node.Status.VolumesAttached = append(without(node.Status.VolumesAttached, s.volume), entry)
		return true
	})
	if k.told.Forget(s.placement); err == nil {
		for _, pod := range s.users {
			k.Events.Normal(pod, "SuccessfulAttachVolume", "AttachVolume.Attach succeeded for volume %q ", s.source.Name)
		}
	}
	return again, client.IgnoreNotFound(err)
}

// warn tells a volume's pods on a node why they wait, unless they have just been told that.
func (k *attachKeeper) warn(s *stake, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	if heard := fmt.Sprint(message, s.users[len(s.users)-1].UID); k.told.Get(s.placement) != heard {
		k.told.Set(s.placement, heard)
		for _, pod := range s.users {
			k.Events.Warning(pod, "FailedAttachVolume", "%s", message)
		}
	}
}

// request makes the attachment, if the driver wants one and no other node stands in the way.
func (k *attachKeeper) request(ctx context.Context, s *stake, all []*stake) (again time.Time, err error) {
	if err := k.unlist(ctx, s); err != nil {
		return again, err
	}
	a := &attachment{
		Name: s.source.AttachmentName(s.node), Annotations: map[string]string{idAnnotation: string(s.volume)},
		Spec: storagev1.VolumeAttachmentSpec{Attacher: s.source.Attacher(), NodeName: s.node},
	}
	if s.source.Inline && s.source.Spec.CSI != nil {
		a.Spec.Source.InlineVolumeSpec = s.source.Spec.DeepCopy()
	} else {
		a.Spec.Source.PersistentVolumeName = new(s.source.Name)
	}
	if v := s.source.Spec.FlexVolume; v != nil {
		// A driver that attaches nothing need not be on the server. A node asks if it does.
		driver, err := k.drivers.Find(ctx, v.Driver)
		if err != nil && s.inUse() {
			k.warn(s, "AttachVolume.Attach failed for volume %q : on the server: %v", s.source.Name, err)
			return time.Now().Add(missingDriverPause), nil
		}
		if err != nil || !driver.Attach {
			return again, nil
		}
		text, err := json.Marshal(&volumes.Source{
			Name: s.source.Name, ReadOnlyClaim: s.source.ReadOnlyClaim, Spec: corev1.PersistentVolumeSpec{PersistentVolumeSource: corev1.PersistentVolumeSource{FlexVolume: v}},
		})
		if err != nil {
			return again, err
		}
		a.Annotations[sourceAnnotation], a.Finalizers = string(text), []string{attacherFinalizer}
	}
	if i := slices.IndexFunc(all, func(other *stake) bool { return other.attachment != nil }); i >= 0 && !s.source.Shareable() {
		k.warn(s, "Multi-Attach error for volume %q %s", s.source.Name, heldBy(all[i].users, s.users[0].Namespace))
		return again, nil
	}
	if s.attachment, err = client.VolumeAttachments(k.Client).Create(ctx, a); err != nil {
		s.attachment = a // it may exist all the same
		k.warn(s, "AttachVolume.Attach failed for volume %q : %v", s.source.Name, err)
	}
	return again, err
}

// heldBy names no pod of another namespace.
func heldBy(users []*corev1.Pod, namespace string) string {
	var names []string
	for _, pod := range users {
		if pod.Namespace == namespace {
			names = append(names, pod.Name)
		}
	}
	if len(names) == 0 {
		return "Volume is already exclusively attached to one node and can't be attached to another"
	}
	return "Volume is already used by pod(s) " + strings.Join(names, ", ")
}

func (k *attachKeeper) detach(ctx context.Context, s *stake) (again time.Time, err error) {
	if s.inUse() && !outOfService(s.object) {
		since := k.unneeded.Get(s.placement)
		if since.IsZero() {
			since = time.Now()
			k.unneeded.Set(s.placement, since)
		}
		if ready(s.object) {
			return again, nil
		}
		if deadline := since.Add(ForceDetachAfter); time.Now().Before(deadline) {
			return deadline, nil
		}
		k.Log.Warn("detaching a volume from a node that has stopped answering", "volume", s.volume, "node", s.node)
	}
	if err := k.unlist(ctx, s); err != nil || s.attachment == nil || s.attachment.DeletionTimestamp != nil {
		return again, err
	}
	return again, client.VolumeAttachments(k.Client).Delete(ctx, s.attachment, metav1.DeleteOptions{})
}

// unlist withdraws a node's leave to mount the volume. It fails with a conflict if the node has
// changed since it was read, as it may have taken the volume into use.
func (k *attachKeeper) unlist(ctx context.Context, s *stake) error {
	if !s.listed() {
		return nil
	}
	return controller.UpdateStatus(ctx, client.Nodes(k.Client), s.object, func(node *corev1.Node) {
		node.Status.VolumesAttached = without(node.Status.VolumesAttached, s.volume)
	})
}

func without(list []corev1.AttachedVolume, id volumeID) []corev1.AttachedVolume {
	return slices.DeleteFunc(list, func(v corev1.AttachedVolume) bool { return v.Name == id })
}
