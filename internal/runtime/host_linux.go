package runtime

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/containerd/containerd/v2/pkg/cap"
	"github.com/moby/profiles/apparmor"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

const defaultAppArmorProfile = "proa-default"

// host is what this process can pass on to containers.
type host struct {
	capabilities   []string
	lowestOOMScore int
	openFiles      uint64
	appArmor       bool
	loadAppArmor   func() error
}

func inspectHost() (*host, error) {
	capabilities, err := cap.Current()
	if err != nil {
		return nil, err
	}
	h := &host{capabilities: capabilities, lowestOOMScore: -1000}
	if !slices.Contains(capabilities, "CAP_SYS_RESOURCE") {
		own, _ := os.ReadFile("/proc/self/oom_score_adj")
		h.lowestOOMScore, _ = strconv.Atoi(strings.TrimSpace(string(own)))
	}
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return nil, err
	}
	h.openFiles = min(limit.Max, 1<<20) // some programs close every possible descriptor
	if enabled, _ := os.ReadFile("/sys/module/apparmor/parameters/enabled"); strings.HasPrefix(string(enabled), "Y") {
		_, err := exec.LookPath("apparmor_parser")
		h.appArmor = err == nil && exists("/sys/kernel/security/apparmor")
	}
	h.loadAppArmor = sync.OnceValue(func() error {
		if loaded, err := apparmor.IsLoaded(defaultAppArmorProfile); loaded || err != nil {
			return err
		}
		return apparmor.InstallDefault(defaultAppArmorProfile)
	})
	return h, nil
}

// KernelAtLeast reports whether Linux has the given version or a later one.
func KernelAtLeast(major, minor int) bool {
	var name unix.Utsname
	var have [2]int
	_ = unix.Uname(&name)
	_, _ = fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &have[0], &have[1])
	return slices.Compare(have[:], []int{major, minor}) >= 0
}

// devicesAt returns the device at path, or those beneath it, as they would lie at target.
func devicesAt(path, target string) ([]specs.LinuxDevice, error) {
	root, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil, err
	}
	var devices []specs.LinuxDevice
	err = filepath.WalkDir(root, func(file string, entry fs.DirEntry, err error) error {
		var stat unix.Stat_t
		switch {
		case err != nil: // it has been unplugged
		case entry.IsDir() && slices.Contains([]string{"/dev/pts", "/dev/shm", "/dev/mqueue"}, file):
			return fs.SkipDir
		case entry.Type()&fs.ModeDevice != 0 && file != "/dev/console" && file != "/dev/ptmx" && unix.Lstat(file, &stat) == nil:
			kind := "b"
			if entry.Type()&fs.ModeCharDevice != 0 {
				kind = "c"
			}
			devices = append(devices, specs.LinuxDevice{
				Path: filepath.Join(target, strings.TrimPrefix(file, root)), Type: kind,
				Major: int64(unix.Major(stat.Rdev)), Minor: int64(unix.Minor(stat.Rdev)),
				FileMode: new(os.FileMode(stat.Mode).Perm()), UID: &stat.Uid, GID: &stat.Gid,
			})
		}
		return nil
	})
	if err == nil && len(devices) == 0 {
		err = fmt.Errorf("%s is not a device, and holds none", path)
	}
	return devices, err
}
