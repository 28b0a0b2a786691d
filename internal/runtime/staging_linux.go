package runtime

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// staging says how to change a copy of a mount. OCI runtimes can do the same, but older ones
// ignore the request, and some builds of newer ones fail.
type staging struct {
	userNamespace string // maps the owners into the one pinned here
	readOnly      bool   // with all beneath it
	propagates    bool
}

// mount makes target, and shows source there.
func (s staging) mount(source, target string) error {
	tree, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return &os.PathError{Op: "copy the mount of", Path: source, Err: err}
	}
	defer func() { _ = unix.Close(tree) }()
	var all unix.MountAttr
	if s.readOnly {
		all.Attr_set = unix.MOUNT_ATTR_RDONLY
	}
	if !s.propagates {
		all.Propagation = unix.MS_PRIVATE
	}
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &all); err != nil {
		return fmt.Errorf("change the mounts of %s, which takes Linux 5.12: %w", source, err)
	}
	if s.userNamespace != "" {
		users, err := os.Open(s.userNamespace)
		if err != nil {
			return err
		}
		err = unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(users.Fd())})
		if err := errors.Join(err, users.Close()); err != nil {
			return fmt.Errorf("map the owners of %s into the pod's user namespace, which takes Linux 6.3 and a file system that supports it: %w", source, err)
		}
	}
	if info, statErr := os.Stat(source); statErr == nil && info.IsDir() {
		err = os.Mkdir(target, 0o700)
	} else {
		err = os.WriteFile(target, nil, 0o600)
	}
	if err != nil {
		return err
	}
	return os.NewSyscallError("move_mount", unix.MoveMount(tree, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH))
}
