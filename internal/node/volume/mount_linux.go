package volume

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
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
func RemoveTree(path string) error {
	if err := removeAt(unix.AT_FDCWD, []string{path}); err != nil {
		return &fs.PathError{Op: "remove", Path: path, Err: err}
	}
	return nil
}

// removeAt removes the last element of path from the folder parent. The kernel answers EBUSY for a
// mount point before it looks inside, so a folder is entered only once it is known not to be one.
func removeAt(parent int, path []string) error {
	name := path[len(path)-1]
	for emptied := false; ; {
		err := unix.Unlinkat(parent, name, 0)
		if errors.Is(err, unix.EISDIR) {
			err = unix.Unlinkat(parent, name, unix.AT_REMOVEDIR)
		}
		switch {
		case errors.Is(err, unix.ENOENT):
			return nil
		case errors.Is(err, unix.EBUSY):
			err = detach(filepath.Join(path...))
		case errors.Is(err, unix.ENOTEMPTY) && !emptied:
			err, emptied = emptyAt(parent, path), true
		default:
			return err
		}
		if err != nil {
			return err
		}
	}
}

func emptyAt(parent int, path []string) error {
	name := path[len(path)-1]
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	dir := os.NewFile(uintptr(fd), name)
	defer func() { _ = dir.Close() }()
	names, err := dir.Readdirnames(-1)
	path = slices.Grow(path, 1)
	for _, child := range names {
		if childErr := removeAt(fd, append(path, child)); err == nil {
			err = childErr
		}
	}
	return err
}

func detach(path string) error {
	// Were the mount still a peer of its source, detaching it would unmount what lies beneath the source too.
	if err := unix.Mount("", path, "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("unmount %s: %w", path, err)
	}
	if err := unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); err != nil {
		return fmt.Errorf("unmount %s: %w", path, err)
	}
	return nil
}
