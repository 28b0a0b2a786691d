package volume

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/volumes"
	"github.com/proa-project/proa/internal/volumes/flex"
)

// VerifyEvery is how often a FlexVolume driver is asked whether a volume is still attached.
// Nothing else could tell.
const VerifyEvery = time.Minute

// attacher carries out the attachments of FlexVolume, iSCSI and Fibre Channel volumes, as a CSI
// driver's sidecar does for its own.
type attacher struct {
	controller.Env
	drivers *flex.Drivers
}

func (t *attacher) run(ctx context.Context) error {
	loop := controller.NewLoop("attacher", t.Log, t.sync)
	ours := where(func(a *attachment) bool {
		return a.Spec.Attacher == volumes.FlexAttacher || a.Spec.Attacher == volumes.SCSIAttacher
	})
	objects := client.VolumeAttachments(t.Client)
	return loop.Run(ctx,
		controller.OnQuery(objects, ours, func(before, after *attachment) {
			if after != nil && (before == nil || before.DeletionTimestamp == nil && after.DeletionTimestamp != nil) {
				loop.Wake(object.KeyOf(after))
			}
		}),
		controller.On(client.Nodes(t.Client), func(before, after *corev1.Node) {
			if before != nil && becameReady(before, after) {
				wakeWhere(ctx, loop, objects, func(a *attachment) bool { return a.Spec.NodeName == after.Name && ours.Matches(a) })
			}
		}))
}

func (t *attacher) sync(ctx context.Context, key object.Key) (next controller.Next, err error) {
	objects := client.VolumeAttachments(t.Client)
	a, err := objects.Find(ctx, key)
	if a == nil {
		return next, err
	}
	status, failure := storagev1.VolumeAttachmentStatus{Attached: true}, error(nil)
	if a.Spec.Attacher == volumes.FlexAttacher {
		if status, failure = t.callDriver(ctx, a); failure == nil && a.DeletionTimestamp != nil {
			return next, controller.SetFinalizer(ctx, objects, a, attacherFinalizer, false)
		}
		next.At = time.Now().Add(VerifyEvery)
	}
	if failure != nil {
		report := &storagev1.VolumeError{Time: metav1.Now(), Message: fmt.Sprintf("%.250s", failure)} // of at most 1024 bytes
		if a.DeletionTimestamp == nil {
			status.AttachError = report
		} else {
			status.DetachError = report
		}
	}
	_, err = objects.ModifyStatus(ctx, key, func(latest *attachment) bool {
		latest.Status = *status.DeepCopy()
		return latest.UID == a.UID && ctx.Err() == nil
	})
	return next, errors.Join(failure, client.IgnoreNotFound(err))
}

// callDriver returns the attachment's status after the calls that it is due.
func (t *attacher) callDriver(ctx context.Context, a *attachment) (storagev1.VolumeAttachmentStatus, error) {
	status := storagev1.VolumeAttachmentStatus{Attached: a.Status.Attached, AttachmentMetadata: a.Status.AttachmentMetadata}
	var source volumes.Source
	if err := json.Unmarshal([]byte(a.Annotations[sourceAnnotation]), &source); err != nil || source.Spec.FlexVolume == nil {
		return status, fmt.Errorf("the annotation %s does not describe a FlexVolume", sourceAnnotation)
	}
	driver, err := t.drivers.Find(ctx, source.Spec.FlexVolume.Driver)
	if err != nil {
		return status, err
	}
	options, node := flex.Options(&source, nil), a.Spec.NodeName
	if a.DeletionTimestamp != nil {
		return status, flex.Optional(driver.Call(ctx, "detach", source.Name, node))
	}
	if status.Attached {
		if answer, err := driver.Call(ctx, "isattached", options, node); err != nil || answer.Attached {
			return status, flex.Optional(answer, err)
		}
	}
	_, _ = driver.Call(ctx, "getvolumename", options) // drivers expect it, but the volume's own name is the one used
	answer, err := driver.Call(ctx, "attach", options, node)
	if err = flex.Optional(answer, err); err != nil {
		return storagev1.VolumeAttachmentStatus{}, err
	}
	return storagev1.VolumeAttachmentStatus{Attached: true, AttachmentMetadata: map[string]string{flex.DeviceKey: answer.Device}}, nil
}
