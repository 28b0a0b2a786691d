package machine

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// boundFile, in the kubelet's folder, says that proa has mounted the folder on itself.
const boundFile = "proa-shared-mount"

// shareMounts lets the mounts that a driver's container makes beneath dir be seen by pods. Under
// systemd that is already so.
func shareMounts(dir string) error {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return err
	}
	above, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		return m.Mountpoint != "/" && !strings.HasPrefix(dir+"/", m.Mountpoint+"/"), false
	})
	holder := &mountinfo.Info{}
	for _, m := range above {
		if len(m.Mountpoint) >= len(holder.Mountpoint) {
			holder = m
		}
	}
	if err != nil || strings.Contains(holder.Optional, "shared:") {
		return err
	}
	if holder.Mountpoint != dir {
		err = errors.Join(os.WriteFile(filepath.Join(dir, boundFile), nil, 0o644), unix.Mount(dir, dir, "", unix.MS_BIND|unix.MS_REC, ""))
	}
	if err := errors.Join(err, unix.Mount("", dir, "", unix.MS_SHARED|unix.MS_REC, "")); err != nil {
		return fmt.Errorf("make %s a shared mount: %w", dir, err)
	}
	return nil
}

func unshareMounts(dir string) error {
	if !exists(filepath.Join(dir, boundFile)) {
		return nil
	}
	_ = unix.Unmount(dir, unix.MNT_DETACH) // after a reboot it is no mount
	return os.Remove(filepath.Join(dir, boundFile))
}
