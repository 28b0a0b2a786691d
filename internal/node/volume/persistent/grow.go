package persistent

import (
	"context"
	"errors"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/volumes"
)

// grow does the node's part once a volume has become larger than its claim shows.
func (u *use) grow(ctx context.Context, r volumes.Resolved) error {
	u.device.steps.Lock()
	defer u.device.steps.Unlock()
	claims := client.PersistentVolumeClaims(u.Client)
	claim, err := claims.Get(ctx, object.KeyOf(r.Claim)) // another pod's turn may have done it
	if err != nil {
		return err
	}
	shown, size := volumes.Size(claim.Status.Capacity), volumes.Size(r.Spec.Capacity)
	if u.size == nil && claim.Status.Phase == corev1.ClaimBound {
		u.size = shown
	}
	step := claim.Status.AllocatedResourceStatuses[corev1.ResourceStorage]
	switch {
	case u.size == nil || size.Cmp(*u.size) <= 0 || u.source.ReadOnly():
		return nil
	case size.Cmp(*shown) <= 0:
		// Each node that shares a volume has its own part to do, though only one reports.
		if slices.Contains(r.Spec.AccessModes, corev1.ReadWriteMany) && claim.Annotations["volume.kubernetes.io/node-expansion-not-required"] == "" {
			err = u.driver.expand(u.ctx, u, u.size, size)
		}
		if err == nil {
			u.size = size
		}
		return err
	case step == corev1.PersistentVolumeClaimControllerResizeInProgress, step == corev1.PersistentVolumeClaimControllerResizeInfeasible:
		return nil
	case step == corev1.PersistentVolumeClaimNodeResizeInfeasible && u.infeasible == size.Value():
		return nil
	}
	report := func(edit func(*corev1.PersistentVolumeClaim)) error {
		_, err := claims.ModifyStatus(ctx, object.KeyOf(claim), func(latest *corev1.PersistentVolumeClaim) bool {
			edit(latest)
			return latest.UID == claim.UID
		})
		return err
	}
	if step == corev1.PersistentVolumeClaimNodeResizePending {
		err := report(func(c *corev1.PersistentVolumeClaim) {
			c.Status.AllocatedResourceStatuses = map[corev1.ResourceName]corev1.ClaimResourceStatus{corev1.ResourceStorage: corev1.PersistentVolumeClaimNodeResizeInProgress}
		})
		if err != nil {
			return err
		}
	}
	if failure := u.driver.expand(u.ctx, u, shown, size); failure != nil {
		u.event(corev1.EventTypeWarning, "VolumeResizeFailed", "MountVolume.NodeExpandVolume failed for volume %q : %v", r.Name, failure)
		if step = corev1.PersistentVolumeClaimNodeResizeInProgress; slices.Contains([]codes.Code{codes.InvalidArgument, codes.OutOfRange, codes.NotFound}, status.Code(failure)) {
			step, u.infeasible = corev1.PersistentVolumeClaimNodeResizeInfeasible, size.Value()
		}
		return errors.Join(failure, report(func(c *corev1.PersistentVolumeClaim) {
			volumes.SetResizing(c, step, corev1.PersistentVolumeClaimCondition{Type: corev1.PersistentVolumeClaimFileSystemResizePending},
				corev1.PersistentVolumeClaimCondition{Type: corev1.PersistentVolumeClaimNodeResizeError, Message: failure.Error()})
		}))
	}
	err = report(func(c *corev1.PersistentVolumeClaim) {
		c.Status.Capacity = volumes.Sized(size)
		volumes.SetResizing(c, "")
	})
	if err == nil {
		u.size = size
		const message = "MountVolume.NodeExpandVolume succeeded for volume %q %s"
		u.event(corev1.EventTypeNormal, "FileSystemResizeSuccessful", message, r.Name, u.NodeName)
		u.Events.Normal(claim, "FileSystemResizeSuccessful", message, r.Name, u.NodeName)
	}
	return err
}
