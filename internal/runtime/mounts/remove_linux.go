// Package mounts removes folders that may have something mounted inside.
//
// It never deletes through a mount or a symbolic link: a mount is detached, and what it showed
// stays as it was.
package mounts

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// RemoveAll unmounts and removes path and everything beneath it. A missing path is no error.
func RemoveAll(path string) error {
	parent, err := os.Open(filepath.Dir(path))
	if err != nil {
		return ignoreMissing(err)
	}
	defer func() { _ = parent.Close() }()
	return remove(parent, filepath.Base(path))
}

// Detach unmounts what is mounted at path, with all beneath it.
func Detach(path string) error {
	// Otherwise detaching a recursive bind would unmount the originals of its submounts.
	_ = unix.Mount("", path, "", unix.MS_SLAVE|unix.MS_REC, "")
	return unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
}

// RemoveIfEmpty removes dir, unless it is missing, holds something or is a mount point.
func RemoveIfEmpty(dir string) error {
	switch err := unix.Rmdir(dir); err {
	case nil, unix.ENOENT, unix.ENOTEMPTY, unix.EEXIST, unix.EBUSY, unix.ENOTDIR:
		return nil
	default:
		return &fs.PathError{Op: "remove", Path: dir, Err: err}
	}
}

// Empty is RemoveAll for what dir holds. It leaves dir itself, which may be a mount point.
func Empty(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return ignoreMissing(err)
	}
	defer func() { _ = f.Close() }()
	return empty(f)
}

func empty(dir *os.File) error {
	names, err := dir.Readdirnames(-1)
	errs := []error{ignoreMissing(err)}
	for _, name := range names {
		errs = append(errs, remove(dir, name))
	}
	return errors.Join(errs...)
}

// remove enters a folder only once rmdir has called it not empty: for a mount point it says busy.
func remove(parent *os.File, name string) error {
	at, path := int(parent.Fd()), filepath.Join(parent.Name(), name)
	for emptied := false; ; {
		err := unix.Unlinkat(at, name, 0)
		if err == unix.EISDIR {
			err = unix.Unlinkat(at, name, unix.AT_REMOVEDIR)
		}
		switch {
		case err == nil || err == unix.ENOENT:
			return nil
		case err == unix.EBUSY:
			if err := Detach("/proc/self/fd/" + strconv.Itoa(at) + "/" + name); err != nil {
				return &fs.PathError{Op: "unmount", Path: path, Err: err}
			}
		case (err == unix.ENOTEMPTY || err == unix.EEXIST) && !emptied:
			fd, err := unix.Openat(at, name, unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
			if err != nil {
				return ignoreMissing(&fs.PathError{Op: "open", Path: path, Err: err})
			}
			dir := os.NewFile(uintptr(fd), path)
			if err := errors.Join(empty(dir), dir.Close()); err != nil {
				return err
			}
			emptied = true
		default:
			return &fs.PathError{Op: "remove", Path: path, Err: err}
		}
	}
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
