package machine

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/proa-project/proa/internal/runtime"
	"github.com/proa-project/proa/internal/runtime/cgroup"
)

// Config says where a node keeps its things.
type Config struct {
	DataDir, RunDir string
	// ExternalRuntime says that another program runs the containers.
	ExternalRuntime bool
}

// Check reports everything that keeps this machine from being a node. If nothing does, it marks
// the kubelet's folder as belonging to the data folder, and makes it a shared mount.
func Check(c Config) error {
	if os.Geteuid() != 0 {
		return errors.New("a node needs root; run this with sudo, or run the control plane alone with --no-node")
	}
	dataDir, err := filepath.Abs(c.DataDir)
	if err != nil {
		return err
	}
	faults := []error{checkKernel(), checkPrivileges(), checkOwner(kubeletDir, dataDir)}
	cgroups, err := cgroup.Detect()
	if err != nil {
		faults = append(faults, fmt.Errorf("cgroups: %w", err))
	} else if !c.ExternalRuntime {
		_, err := runtime.DefaultProgram(cgroups)
		faults = append(faults, err, checkOverlay(), checkDataDir(dataDir))
	}
	if err := errors.Join(faults...); err != nil {
		return fmt.Errorf("this machine cannot be a node:\n%w", err)
	}
	return errors.Join(markOwner(kubeletDir, dataDir), shareMounts(kubeletDir))
}

func checkKernel() error {
	if !runtime.KernelAtLeast(5, 13) {
		return errors.New("the kernel is too old; install Linux 5.13 or later")
	}
	return nil
}

func checkPrivileges() error {
	var sets [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]); err != nil {
		return err
	}
	const needed = 1<<unix.CAP_SYS_ADMIN | 1<<unix.CAP_NET_ADMIN
	if sets[0].Effective&needed != needed {
		return errors.New("proa lacks CAP_SYS_ADMIN or CAP_NET_ADMIN; if it is in a container, start that with --privileged")
	}
	return nil
}

// checkOverlay also has the kernel load the module.
func checkOverlay() error {
	fd, err := unix.Fsopen("overlay", unix.FSOPEN_CLOEXEC)
	if errors.Is(err, unix.ENODEV) {
		return errors.New("the kernel has no overlay file system; run: modprobe overlay")
	}
	if err == nil {
		_ = unix.Close(fd)
	}
	return nil
}

func checkDataDir(dir string) error {
	if kind := UnfitForContainers(dir); kind != "" {
		return fmt.Errorf("%s is on %s, which cannot hold containers' files; choose a folder on ext4, XFS, Btrfs or tmpfs with --data-dir", dir, kind)
	}
	return nil
}

// UnfitForContainers names the file system of dir, which need not exist yet, if an overlay cannot
// write to that.
func UnfitForContainers(dir string) string {
	var stat unix.Statfs_t
	for unix.Statfs(dir, &stat) != nil && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
	}
	return map[uint32]string{
		unix.OVERLAYFS_SUPER_MAGIC: "an overlay", unix.NFS_SUPER_MAGIC: "NFS", unix.V9FS_MAGIC: "9P",
		unix.MSDOS_SUPER_MAGIC: "FAT", unix.SMB2_SUPER_MAGIC: "SMB", unix.ECRYPTFS_SUPER_MAGIC: "eCryptfs",
	}[uint32(stat.Type)]
}
