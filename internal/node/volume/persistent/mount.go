package persistent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	mountutils "k8s.io/mount-utils"
	utilexec "k8s.io/utils/exec"

	"github.com/proa-project/proa/internal/node/volume"
)

// mounter runs mount(8), which knows every file system's helper and options.
func mounter() *mountutils.SafeFormatAndMount {
	return mountutils.NewSafeFormatAndMount(mountutils.New(""), utilexec.New())
}

// mountDevice makes a file system only on a device that holds nothing at all, and checks one that is there.
func mountDevice(u *use, device, fsType string, readOnly bool) error {
	if isMounted(u.staging) {
		return nil
	}
	if err := os.MkdirAll(u.staging, 0o750); err != nil {
		return err
	}
	options := slices.Clone(u.source.Spec.MountOptions)
	if readOnly {
		options = append(options, "ro")
	}
	return mounter().FormatAndMount(device, u.staging, cmp.Or(fsType, "ext4"), options)
}

// bindStaged shows the pod what has been staged, and never the folder beneath that.
func bindStaged(u *use) (string, error) {
	if !isMounted(u.staging) {
		return "", fmt.Errorf("nothing is mounted at %s", u.staging)
	}
	if !u.source.ReadOnly() && isReadOnly(u.staging) {
		return "", errors.New("the volume is mounted read-only on this node, for another pod or after an error")
	}
	return u.target, bindFolder(u.staging, u.target, nil)
}

func bindFolder(from, target string, options []string) error {
	if isMounted(target) {
		return nil
	}
	if err := os.MkdirAll(target, 0o750); err != nil {
		return err
	}
	if len(options) == 0 {
		return bind(from, target)
	}
	// Its two steps must not be left half done.
	if err := mounter().Mount(from, target, "", append([]string{"bind"}, options...)); err != nil {
		return errors.Join(err, removeMount(target))
	}
	return nil
}

// removeMount unmounts a path for real, never lazily, so that its data is written out. Then it removes it.
func removeMount(path string) error {
	for isMounted(path) {
		if err := unmount(path); err != nil {
			return &fs.PathError{Op: "unmount", Path: path, Err: err}
		}
	}
	return removeUnmounted(path)
}

// removeUnmounted removes a path that a driver has said it has unmounted.
func removeUnmounted(path string) error {
	if isMounted(path) {
		return fmt.Errorf("the driver has answered, but %s is still mounted", path)
	}
	return volume.RemoveTree(path)
}

// isBare reports whether path is missing or an empty folder.
func isBare(path string) bool {
	if info, err := os.Lstat(path); err != nil || !info.IsDir() {
		return err != nil
	}
	dir, err := os.Open(path)
	if err != nil {
		return true
	}
	defer func() { _ = dir.Close() }()
	_, err = dir.Readdirnames(1)
	return errors.Is(err, io.EOF)
}

func isDevice(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().Type() == fs.ModeDevice
}

// growFilesystem fills the device that is mounted at dir.
func growFilesystem(device, dir string) error {
	_, err := mountutils.NewResizeFs(utilexec.New()).Resize(device, dir)
	return err
}

// command runs one of the machine's programs. Its error leaves out the arguments, which may be secret.
func command(ctx context.Context, program string, args ...string) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.WaitDelay = time.Second
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", program, err, strings.TrimSpace(string(output)))
	}
	return nil
}
