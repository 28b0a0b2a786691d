package persistent

import (
	"io/fs"
	"syscall"

	"golang.org/x/sys/unix"
)

// isMounted does not ask the file system, which may hang. A mount whose server has died is one too.
func isMounted(path string) bool {
	var s unix.Statx_t
	switch err := unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW|unix.AT_STATX_DONT_SYNC|unix.AT_NO_AUTOMOUNT, 0, &s); err {
	case nil:
		return s.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
	case unix.ENOTCONN, unix.ESTALE, unix.EIO, unix.EACCES, unix.EHOSTDOWN:
		return true
	default:
		return false
	}
}

func isReadOnly(path string) bool { return unix.Access(path, unix.W_OK) == unix.EROFS }

func bind(from, target string) error {
	if err := unix.Mount(from, target, "", unix.MS_BIND, ""); err != nil {
		return &fs.PathError{Op: "bind", Path: from, Err: err}
	}
	return nil
}

func unmount(path string) error { return unix.Unmount(path, unix.UMOUNT_NOFOLLOW) }

func groupOf(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Gid) }
