package persistent

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/node/source"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/volumes"
)

const (
	// CSITimeout is how long one call to a CSI driver may take.
	CSITimeout = 2 * time.Minute

	csiPrefix = "csi.storage.k8s.io/"
)

// uncertain reports whether a driver may still be carrying out a call that has failed.
func uncertain(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) ||
		slices.Contains([]codes.Code{codes.Canceled, codes.DeadlineExceeded, codes.Unavailable, codes.ResourceExhausted, codes.Aborted}, status.Code(err))
}

func (c *csiDrivers) places(u *use) (staging, target string) {
	v := u.source.Spec.CSI
	if volumes.Block(u.source.Spec.VolumeMode) {
		return c.pluginPath("csi", "volumeDevices", "staging", u.source.Name), c.pluginPath("csi", "volumeDevices", "publish", u.source.Name, string(u.uid))
	}
	return c.pluginPath("csi", v.Driver, fmt.Sprintf("%x", sha256.Sum256([]byte(v.VolumeHandle))), "globalmount"), filepath.Join(u.podPath("kubernetes.io~csi"), "mount")
}

// wishes returns a driver's CSIDriver, or nil if it has none.
func (c *csiDrivers) wishes(ctx context.Context, u *use) (*storagev1.CSIDriver, error) {
	driver, err := source.Get(ctx, u.follower, client.CSIDrivers, object.Key{Name: u.source.Spec.CSI.Driver})
	return driver, client.IgnoreNotFound(err)
}

func lifecycleOf(s *volumes.Source) storagev1.VolumeLifecycleMode {
	if s.Ephemeral {
		return storagev1.VolumeLifecycleEphemeral
	}
	return storagev1.VolumeLifecyclePersistent
}

func (c *csiDrivers) prepare(ctx context.Context, u *use) (traits, error) {
	s := u.source
	d, err := c.find(s.Spec.CSI.Driver)
	if err != nil {
		return traits{}, err
	}
	wishes, err := c.wishes(ctx, u)
	spec := ptr.Deref(wishes, storagev1.CSIDriver{}).Spec
	if err == nil && (wishes != nil || s.Ephemeral) && !slices.Contains(spec.VolumeLifecycleModes, lifecycleOf(s)) {
		err = fmt.Errorf("volume mode %q not supported by driver %s (only supports %q)", lifecycleOf(s), s.Spec.CSI.Driver, spec.VolumeLifecycleModes)
	}
	exclusive := s.Spec.CSI.FSType != "" && (s.Ephemeral || !s.Shareable())
	t := traits{attached: !s.Ephemeral && volumes.AttachRequired(wishes), relabel: exclusive, republish: ptr.Deref(spec.RequiresRepublish, false)}
	switch policy := ptr.Deref(spec.FSGroupPolicy, ""); {
	case d.can[csi.NodeServiceCapability_RPC_VOLUME_MOUNT_GROUP], policy == storagev1.NoneFSGroupPolicy:
	case policy == storagev1.FileFSGroupPolicy:
		t.ownable = true
	default:
		t.ownable = s.Spec.CSI.FSType != "" && (s.Ephemeral || slices.Contains(s.Spec.AccessModes, corev1.ReadWriteOnce) || slices.Contains(s.Spec.AccessModes, corev1.ReadWriteOncePod))
	}
	return t, err
}

// call finds the volume's driver, and bounds what is asked of it.
func (c *csiDrivers) call(ctx context.Context, u *use, ask func(context.Context, *csiDriver, *corev1.CSIPersistentVolumeSource) error) error {
	d, err := c.find(u.source.Spec.CSI.Driver)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, CSITimeout)
	defer cancel()
	return ask(ctx, d, u.source.Spec.CSI)
}

// stagingPath is empty for a volume that is not staged.
func (d *csiDriver) stagingPath(u *use) string {
	if u.source.Ephemeral || !d.can[csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME] {
		return ""
	}
	return u.staging
}

func (d *csiDriver) capability(u *use) *csi.VolumeCapability {
	spec, mode := &u.source.Spec, csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER
	switch first := cmp.Or(append(slices.Clone(spec.AccessModes), corev1.ReadWriteOnce)...); {
	case first == corev1.ReadOnlyMany:
		mode = csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
	case first == corev1.ReadWriteMany:
		mode = csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
	case !d.can[csi.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER]:
	case first == corev1.ReadWriteOncePod:
		mode = csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER
	default:
		mode = csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER
	}
	capability := &csi.VolumeCapability{AccessMode: &csi.VolumeCapability_AccessMode{Mode: mode}}
	if volumes.Block(spec.VolumeMode) {
		capability.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
		return capability
	}
	mount := &csi.VolumeCapability_MountVolume{FsType: spec.CSI.FSType, MountFlags: spec.MountOptions}
	if group := u.fsGroup(); group != nil && d.can[csi.NodeServiceCapability_RPC_VOLUME_MOUNT_GROUP] {
		mount.VolumeMountGroup = fmt.Sprint(*group)
	}
	capability.AccessType = &csi.VolumeCapability_Mount{Mount: mount}
	return capability
}

// inputs reads what the attacher has said of the volume, and a Secret.
func (c *csiDrivers) inputs(ctx context.Context, u *use, ref *corev1.SecretReference) (publishContext, secrets map[string]string, err error) {
	if u.traits.attached {
		a, err := client.VolumeAttachments(c.Client).Get(ctx, object.Key{Name: u.source.AttachmentName(c.NodeName)})
		if err != nil {
			return nil, nil, fmt.Errorf("read the volume's attachment: %w", err)
		}
		publishContext = a.Status.AttachmentMetadata
	}
	secret, err := u.secret(ctx, ref)
	return publishContext, values(secret), err
}

func (c *csiDrivers) stage(ctx context.Context, u *use) error {
	return c.call(ctx, u, func(ctx context.Context, d *csiDriver, v *corev1.CSIPersistentVolumeSource) error {
		if d.stagingPath(u) == "" {
			return nil
		}
		publishContext, secrets, err := c.inputs(ctx, u, v.NodeStageSecretRef)
		if err == nil && !isMounted(u.staging) {
			err = os.MkdirAll(u.staging, 0o750)
		}
		if err == nil {
			_, err = d.NodeStageVolume(ctx, &csi.NodeStageVolumeRequest{
				VolumeId: v.VolumeHandle, StagingTargetPath: u.staging, VolumeCapability: d.capability(u),
				PublishContext: publishContext, Secrets: secrets, VolumeContext: v.VolumeAttributes,
			})
			u.device.held = u.device.held || err == nil
		}
		return err
	})
}

func (c *csiDrivers) publish(ctx context.Context, u *use) (string, error) {
	return u.target, c.call(ctx, u, func(ctx context.Context, d *csiDriver, v *corev1.CSIPersistentVolumeSource) (err error) {
		request := &csi.NodePublishVolumeRequest{
			VolumeId: v.VolumeHandle, StagingTargetPath: d.stagingPath(u), TargetPath: u.target, VolumeCapability: d.capability(u),
			Readonly: u.source.ReadOnly(), VolumeContext: maps.Clone(v.VolumeAttributes),
		}
		if request.PublishContext, request.Secrets, err = c.inputs(ctx, u, v.NodePublishSecretRef); err != nil {
			return err
		}
		if err := errors.Join(c.describePod(ctx, u, request), c.leaveNote(u)); err != nil {
			return err
		}
		_, err = d.NodePublishVolume(ctx, request)
		return err
	})
}

// leaveNote makes the folder that the driver publishes in, with the file by which drivers and backup tools know the volume.
func (c *csiDrivers) leaveNote(u *use) error {
	s, dir := u.source, filepath.Dir(u.target)
	if err := os.MkdirAll(dir, 0o750); err != nil || volumes.Block(s.Spec.VolumeMode) {
		return err
	}
	text, _ := json.Marshal(map[string]string{
		"specVolID": s.Name, "driverName": s.Spec.CSI.Driver, "volumeHandle": s.Spec.CSI.VolumeHandle, "nodeName": c.NodeName,
		"attachmentID": s.AttachmentName(c.NodeName), "volumeLifecycleMode": string(lifecycleOf(s)),
	})
	return os.WriteFile(filepath.Join(dir, "vol_data.json"), text, 0o644)
}

// describePod adds what the driver has asked to know of the pod.
func (c *csiDrivers) describePod(ctx context.Context, u *use, request *csi.NodePublishVolumeRequest) error {
	wishes, err := c.wishes(ctx, u)
	if wishes == nil {
		return err
	}
	put := func(into *map[string]string, key, value string) {
		if *into == nil {
			*into = map[string]string{}
		}
		(*into)[csiPrefix+key] = value
	}
	if pod := u.pod; ptr.Deref(wishes.Spec.PodInfoOnMount, false) {
		for key, value := range map[string]string{
			"pod.name": pod.Name, "pod.namespace": pod.Namespace, "pod.uid": string(pod.UID),
			"serviceAccount.name": pod.Spec.ServiceAccountName, "ephemeral": fmt.Sprint(u.source.Ephemeral),
		} {
			put(&request.VolumeContext, key, value)
		}
	}
	if len(wishes.Spec.TokenRequests) == 0 {
		return nil
	}
	into := &request.VolumeContext
	if ptr.Deref(wishes.Spec.ServiceAccountTokenInSecrets, false) {
		into = &request.Secrets
	}
	text, err := u.freshTokens(ctx, wishes.Spec.TokenRequests)
	put(into, "serviceAccount.tokens", text)
	return err
}

// tokens are a pod's, by audience.
type tokens map[string]token

type token struct {
	authenticationv1.TokenRequestStatus
	renewAt time.Time
}

func (u *use) freshTokens(ctx context.Context, requests []storagev1.TokenRequest) (string, error) {
	fresh := tokens{}
	for _, r := range requests {
		t := u.tokens[r.Audience]
		if !time.Now().Before(t.renewAt) {
			answer, err := source.Token(ctx, u.Client, u.pod, r.Audience, r.ExpirationSeconds)
			if err != nil {
				return "", fmt.Errorf("get a token for audience %q: %w", r.Audience, err)
			}
			t = token{answer.Status, time.Now().Add(time.Until(answer.Status.ExpirationTimestamp.Time) / 5 * 4)}
		}
		fresh[r.Audience] = t
	}
	u.tokens = fresh
	text, err := json.Marshal(fresh)
	return string(text), err
}

func (c *csiDrivers) unpublish(ctx context.Context, u *use) error {
	return c.call(ctx, u, func(ctx context.Context, d *csiDriver, v *corev1.CSIPersistentVolumeSource) error {
		_, err := d.NodeUnpublishVolume(ctx, &csi.NodeUnpublishVolumeRequest{VolumeId: v.VolumeHandle, TargetPath: u.target})
		return undone(err, u.refused, u.target)
	})
}

func (c *csiDrivers) unstage(ctx context.Context, u *use) error {
	return c.call(ctx, u, func(ctx context.Context, d *csiDriver, v *corev1.CSIPersistentVolumeSource) error {
		if d.stagingPath(u) == "" {
			return nil
		}
		_, err := d.NodeUnstageVolume(ctx, &csi.NodeUnstageVolumeRequest{VolumeId: v.VolumeHandle, StagingTargetPath: u.staging})
		err = undone(err, u.refused && !u.device.held, u.staging)
		u.device.held = u.device.held && err != nil
		return err
	})
}

// undone finishes a call that takes a mount away. A driver that never made it may not know the volume.
func undone(err error, neverMade bool, path string) error {
	if err != nil && (isMounted(path) || uncertain(err) || !neverMade && status.Code(err) != codes.NotFound) {
		return err
	}
	if err := removeUnmounted(path); err != nil {
		return err
	}
	_ = os.Remove(filepath.Dir(path)) // unless it holds something more
	return nil
}

func (c *csiDrivers) expand(ctx context.Context, u *use, _, to *resource.Quantity) error {
	return c.call(ctx, u, func(ctx context.Context, d *csiDriver, v *corev1.CSIPersistentVolumeSource) error {
		if !d.can[csi.NodeServiceCapability_RPC_EXPAND_VOLUME] {
			return nil
		}
		secret, err := u.secret(ctx, v.NodeExpandSecretRef)
		if err == nil {
			_, err = d.NodeExpandVolume(ctx, &csi.NodeExpandVolumeRequest{
				VolumeId: v.VolumeHandle, VolumePath: u.target, StagingTargetPath: d.stagingPath(u), VolumeCapability: d.capability(u),
				CapacityRange: &csi.CapacityRange{RequiredBytes: to.Value()}, Secrets: values(secret),
			})
		}
		return err
	})
}

func (c *csiDrivers) measure(ctx context.Context, u *use) (stats *statsapi.FsStats) {
	_ = c.call(ctx, u, func(ctx context.Context, d *csiDriver, v *corev1.CSIPersistentVolumeSource) error {
		if !d.can[csi.NodeServiceCapability_RPC_GET_VOLUME_STATS] {
			return nil
		}
		answer, err := d.NodeGetVolumeStats(ctx, &csi.NodeGetVolumeStatsRequest{VolumeId: v.VolumeHandle, VolumePath: u.target, StagingTargetPath: d.stagingPath(u)})
		if err != nil {
			return err // it has no figures this time
		}
		stats = &statsapi.FsStats{Time: metav1.Now()}
		for _, usage := range answer.Usage {
			total, left, used := new(uint64(max(usage.Total, 0))), new(uint64(max(usage.Available, 0))), new(uint64(max(usage.Used, 0)))
			if usage.Unit == csi.VolumeUsage_INODES {
				stats.Inodes, stats.InodesFree, stats.InodesUsed = total, left, used
			} else {
				stats.CapacityBytes, stats.AvailableBytes, stats.UsedBytes = total, left, used
			}
		}
		return nil
	})
	return stats
}
