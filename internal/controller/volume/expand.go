package volume

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	helpers "k8s.io/component-helpers/storage/volume"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/volumes"
	"github.com/proa-project/proa/internal/volumes/flex"
)

// expander grows the volumes of the built-in class and of FlexVolume drivers, and leaves a CSI
// driver's to its resizer. The node grows file systems.
type expander struct {
	controller.Env
	drivers *flex.Drivers
}

type condition = corev1.PersistentVolumeClaimCondition

const resizerAnnotation = "volume.kubernetes.io/storage-resizer"

func (e expander) run(ctx context.Context) error {
	loop := controller.NewLoop("volume expansion", e.Log, plain(e.sync))
	return loop.Run(ctx, controller.OnQuery(client.PersistentVolumeClaims(e.Client), where(growing), func(before, after *claim) {
		if after != nil && (before == nil || !volumes.Size(before.Spec.Resources.Requests).Equal(*volumes.Size(after.Spec.Resources.Requests)) ||
			!volumes.Size(before.Status.Capacity).Equal(*volumes.Size(after.Status.Capacity))) {
			loop.Wake(object.KeyOf(after))
		}
	}))
}

func growing(c *claim) bool {
	return c.Status.Phase == corev1.ClaimBound && volumes.Size(c.Spec.Resources.Requests).Cmp(*volumes.Size(c.Status.Capacity)) > 0
}

func (e expander) sync(ctx context.Context, key object.Key) error {
	claims := client.PersistentVolumeClaims(e.Client)
	c, err := claims.Find(ctx, key)
	if c == nil || !growing(c) {
		return err
	}
	pv, err := client.PersistentVolumes(e.Client).Get(ctx, object.Key{Name: c.Spec.VolumeName})
	if err != nil || pv.Spec.ClaimRef == nil || pv.Spec.ClaimRef.UID != c.UID {
		return err
	}
	source, err := volumes.FromVolume(pv)
	size := volumes.Size(c.Spec.Resources.Requests)
	switch step := c.Status.AllocatedResourceStatuses[corev1.ResourceStorage]; {
	case err != nil:
		return err
	case step == corev1.PersistentVolumeClaimNodeResizePending && volumes.Size(pv.Spec.Capacity).Cmp(*size) >= 0,
		step == corev1.PersistentVolumeClaimNodeResizeInProgress:
		return nil
	case pv.Annotations[helpers.AnnDynamicallyProvisioned] == volumes.BuiltInProvisioner:
		return e.grow(ctx, c, pv, size, func() (bool, error) { return false, nil }) // a folder's size is only a figure
	case pv.Spec.FlexVolume != nil:
		return e.grow(ctx, c, pv, size, func() (bool, error) { return e.growFlex(ctx, source, size) })
	case pv.Spec.CSI == nil && source.Spec.CSI != nil:
		e.Events.Normal(c, "ExternalExpanding", "CSI migration enabled; waiting for external resizer to expand the pvc")
		return controller.Update(ctx, claims, c, func(c *claim) { metav1.SetMetaDataAnnotation(&c.ObjectMeta, resizerAnnotation, source.Spec.CSI.Driver) })
	}
	e.Events.Normal(c, "ExternalExpanding", "waiting for an external controller to expand this PVC")
	return nil
}

func (e expander) growFlex(ctx context.Context, source *volumes.Source, size *resource.Quantity) (onNodeToo bool, err error) {
	driver, err := e.drivers.Find(ctx, source.Spec.FlexVolume.Driver)
	if err != nil {
		return false, err
	}
	if old := volumes.Size(source.Spec.Capacity); old.Cmp(*size) < 0 {
		err = flex.Optional(driver.Call(ctx, "expandvolume", flex.Options(source, nil), flex.MountsDir(flex.KubeletDir, source), fmt.Sprint(size.Value()), fmt.Sprint(old.Value())))
	}
	return driver.RequiresFSResize, err
}

// grow shows each step in the claim's status.
func (e expander) grow(ctx context.Context, c *claim, pv *persistentVolume, size *resource.Quantity, resize func() (onNodeToo bool, err error)) error {
	report := func(edit func(*claim)) error {
		_, err := client.PersistentVolumeClaims(e.Client).ModifyStatus(ctx, object.KeyOf(c), func(latest *claim) bool {
			edit(latest)
			return latest.UID == c.UID
		})
		return err
	}
	const inProgress = corev1.PersistentVolumeClaimControllerResizeInProgress
	resizing := condition{Type: corev1.PersistentVolumeClaimResizing}
	err := report(func(c *claim) {
		if c.Status.AllocatedResources = volumes.Sized(size); c.Status.AllocatedResourceStatuses[corev1.ResourceStorage] != inProgress {
			volumes.SetResizing(c, inProgress, resizing)
		}
	})
	if err != nil {
		return err
	}
	onNodeToo, err := resize()
	if err != nil {
		e.Events.Warning(c, "VolumeResizeFailed", "error expanding volume %q: %v", pv.Name, err)
		_ = report(func(c *claim) { // the retry reports again
			volumes.SetResizing(c, inProgress, resizing, condition{Type: corev1.PersistentVolumeClaimControllerResizeError, Message: err.Error()})
		})
		return err
	}
	err = controller.Modify(ctx, client.PersistentVolumes(e.Client), pv, func(pv *persistentVolume) bool {
		smaller := volumes.Size(pv.Spec.Capacity).Cmp(*size) < 0
		pv.Spec.Capacity = volumes.Sized(size)
		return smaller
	})
	if err != nil {
		return err
	}
	if onNodeToo {
		e.Events.Normal(c, "FileSystemResizeRequired", "Require file system resize of volume on node")
		return report(func(c *claim) {
			volumes.SetResizing(c, corev1.PersistentVolumeClaimNodeResizePending, condition{
				Type: corev1.PersistentVolumeClaimFileSystemResizePending, Message: "Waiting for user to (re-)start a pod to finish file system resize of volume on node.",
			})
		})
	}
	e.Events.Normal(c, "VolumeResizeSuccessful", "ExpandVolume succeeded for volume %s", object.KeyOf(c))
	return report(func(c *claim) {
		c.Status.Capacity = volumes.Sized(size)
		volumes.SetResizing(c, "")
	})
}
