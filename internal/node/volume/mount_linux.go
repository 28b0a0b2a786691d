package volume

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/proa-project/proa/internal/runtime/mounts"
)

// pathOnly opens a file without reading it, so that a FIFO or a device does nothing.
const pathOnly = unix.O_PATH

func inMemory(path string) bool {
	var s unix.Statfs_t
	return unix.Statfs(path, &s) == nil && s.Type == unix.TMPFS_MAGIC
}

// isMountPoint sees a mount of another file system than the parent folder's, but not a bind mount.
func isMountPoint(dir string) bool {
	var own, parent unix.Stat_t
	return unix.Stat(dir, &own) == nil && unix.Stat(filepath.Dir(dir), &parent) == nil && own.Dev != parent.Dev
}

func mountMemory(dir, options string) error {
	err := unix.Mount("tmpfs", dir, "tmpfs", 0, options+",noswap")
	if err != nil { // older kernels, and user namespaces, refuse noswap
		err = unix.Mount("tmpfs", dir, "tmpfs", 0, options)
	}
	return mountError(dir, err)
}

func mountHugePages(dir, options string) error {
	return mountError(dir, unix.Mount("nodev", dir, "hugetlbfs", 0, options))
}

// bind mounts the very file that is open, whatever has become of its name.
func bind(source *os.File, target string) error {
	return mountError(target, unix.Mount(fmt.Sprintf("/proc/self/fd/%d", source.Fd()), target, "", unix.MS_BIND, ""))
}

func mountError(path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: "mount", Path: path, Err: err}
}

// RemoveTree deletes path and all beneath it. It detaches each mount that it meets and never enters one.
func RemoveTree(path string) error { return mounts.RemoveAll(path) }
