package persistent

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"k8s.io/apimachinery/pkg/api/resource"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/volumes"
	"github.com/proa-project/proa/internal/volumes/flex"
)

// flexDrivers makes the node's calls of the FlexVolume protocol, and stands in for those that a driver does not support.
type flexDrivers struct {
	filesystem
	drivers *flex.Drivers
}

func (f flexDrivers) find(ctx context.Context, u *use) (*flex.Driver, error) {
	return f.drivers.Find(ctx, u.source.Spec.FlexVolume.Driver)
}

func (flexDrivers) places(u *use) (staging, target string) {
	return filepath.Join(flex.MountsDir(u.RootDir, u.source), u.source.Name), u.podPath(flex.Folder(u.source.Spec.FlexVolume.Driver))
}

func (f flexDrivers) prepare(ctx context.Context, u *use) (traits, error) {
	d, err := f.find(ctx, u)
	if err != nil {
		return traits{}, err
	}
	if d.Attach && !u.needsAttachment {
		_, _ = d.Call(u.ctx, "getvolumename", flex.Options(u.source, nil)) // drivers expect it, but the volume's own name is the one used
	}
	return traits{attached: d.Attach, ownable: d.FSGroup, relabel: d.SELinuxRelabel}, nil
}

func (f flexDrivers) stage(ctx context.Context, u *use) error {
	d, err := f.find(ctx, u)
	if err != nil || !d.Attach || isMounted(u.staging) {
		return err
	}
	if answer, err := d.Call(ctx, "waitforattach", u.devicePath, flex.Options(u.source, nil)); err == nil {
		u.devicePath = answer.Device
	} else if !errors.Is(err, flex.ErrNotSupported) {
		return err
	}
	if err := os.MkdirAll(u.staging, 0o750); err != nil {
		return err
	}
	_, err = d.Call(ctx, "mountdevice", u.staging, u.devicePath, flex.Options(u.source, nil))
	switch {
	case !errors.Is(err, flex.ErrNotSupported):
		return err
	case u.devicePath == "": // its mount call does it all
		return nil
	}
	return mountDevice(u, u.devicePath, u.source.Spec.FlexVolume.FSType, u.source.ReadOnly())
}

func (f flexDrivers) publish(ctx context.Context, u *use) (string, error) {
	d, err := f.find(ctx, u)
	if err != nil || isMounted(u.target) {
		return u.target, err
	}
	pod := u.pod
	extra := map[string]string{
		"kubernetes.io/pod.name": pod.Name, "kubernetes.io/pod.namespace": pod.Namespace, "kubernetes.io/pod.uid": string(pod.UID),
		"kubernetes.io/serviceAccount.name": pod.Spec.ServiceAccountName,
	}
	if group := u.fsGroup(); group != nil {
		extra["kubernetes.io/mounterArgs.FsGroup"] = fmt.Sprint(*group)
	}
	v := u.source.Spec.FlexVolume
	secret, err := u.secret(ctx, v.SecretRef)
	if err != nil {
		return "", err
	}
	if secret != nil && string(secret.Type) != v.Driver { // so that a pod cannot hand a driver any Secret
		return "", fmt.Errorf("cannot get secret of type %s: secret %s has type %s", v.Driver, object.KeyOf(secret), secret.Type)
	}
	for key, value := range values(secret) {
		extra["kubernetes.io/secret/"+key] = base64.StdEncoding.EncodeToString([]byte(value))
	}
	if err := os.MkdirAll(u.target, 0o750); err != nil {
		return "", err
	}
	if _, err = d.Call(ctx, "mount", u.target, flex.Options(u.source, extra)); errors.Is(err, flex.ErrNotSupported) {
		_, err = bindStaged(u)
	}
	if err != nil && !uncertain(err) {
		_ = os.Remove(u.target) // then there is nothing to unmount, unless it is mounted after all
	}
	return u.target, err
}

func (f flexDrivers) unpublish(ctx context.Context, u *use) error {
	if _, err := os.Lstat(u.target); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return f.undo(ctx, u, "unmount", u.target)
}

func (f flexDrivers) unstage(ctx context.Context, u *use) error {
	if !isMounted(u.staging) {
		return removeUnmounted(u.staging)
	}
	return f.undo(ctx, u, "unmountdevice", u.staging)
}

func (f flexDrivers) undo(ctx context.Context, u *use, call, path string) error {
	d, err := f.find(ctx, u)
	if err == nil {
		err = flex.Optional(d.Call(ctx, call, path))
	}
	// A driver may refuse to unmount what it never mounted, or had unmounted just before a crash.
	if err != nil && (isMounted(path) || !isBare(path) || uncertain(err)) {
		return err
	}
	return removeMount(path)
}

func (f flexDrivers) expand(ctx context.Context, u *use, from, to *resource.Quantity) error {
	d, err := f.find(ctx, u)
	if err != nil || !d.RequiresFSResize {
		return err
	}
	device, dir := u.devicePath, u.target
	if entry := volumes.Attached(u.Node(), u.source.ID()); device == "" && entry != nil {
		device = entry.DevicePath
	}
	_, err = d.Call(ctx, "expandfs", flex.Options(u.source, nil), device, dir, fmt.Sprint(to.Value()), fmt.Sprint(from.Value()))
	switch {
	case !errors.Is(err, flex.ErrNotSupported):
		return err
	case isDevice(device):
		return growFilesystem(device, u.staging)
	}
	return nil
}

func (f flexDrivers) measure(ctx context.Context, u *use) *statsapi.FsStats {
	if d, err := f.find(ctx, u); err != nil || !d.Metrics {
		return nil
	}
	return f.filesystem.measure(ctx, u)
}
