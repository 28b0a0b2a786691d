package persistent

import (
	"errors"
	"io/fs"
	"os"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

func (u *use) fsGroup() *int64 {
	return ptr.Deref(u.pod.Spec.SecurityContext, corev1.PodSecurityContext{}).FSGroup
}

// applyGroup lets the pod's fsGroup read and write everything in the volume.
func (u *use) applyGroup(path string) error {
	if u.fsGroup() == nil || !u.traits.ownable || u.source.ReadOnly() {
		return nil
	}
	group := int(*u.fsGroup())
	top, err := os.Stat(path)
	if err != nil {
		return err
	}
	// A local volume stays with the group of the pod that has it already.
	if u.source.Spec.Local != nil && len(u.others(func(other *use) bool { return other.uid != u.uid && other.ready.Load() != nil })) > 0 {
		if groupOf(top) != group {
			u.event(corev1.EventTypeWarning, "AlreadyMountedVolume",
				"The requested fsGroup is %d, but the volume %s has GID %d. The volume may not be shareable.", group, u.source.Name, groupOf(top))
		}
		return nil
	}
	if ptr.Deref(u.pod.Spec.SecurityContext.FSGroupChangePolicy, "") == corev1.FSGroupChangeOnRootMismatch && groupOf(top) == group && top.Mode() == sharedMode(top) {
		return nil
	}
	root, err := os.OpenRoot(path)
	if err != nil {
		return err
	}
	return u.shareTree(root, group)
}

func sharedMode(info fs.FileInfo) fs.FileMode {
	if info.IsDir() {
		return info.Mode() | fs.ModeSetgid | 0o770
	}
	return info.Mode() | 0o660
}

// shareTree closes dir. No link leads it out of the volume, and a folder comes after its contents,
// so that one whose group is right has been finished.
func (u *use) shareTree(dir *os.Root, group int) error {
	defer func() { _ = dir.Close() }()
	entries, err := fs.ReadDir(dir.FS(), ".")
	for _, entry := range entries {
		if err = errors.Join(err, u.ctx.Err()); err != nil {
			return err
		}
		if !entry.IsDir() {
			err = ignoreUnshareable(share(dir, entry.Name(), group))
		} else if inner, failure := dir.OpenRoot(entry.Name()); failure != nil {
			err = ignoreMissing(failure)
		} else {
			err = ignoreMissing(u.shareTree(inner, group))
		}
	}
	if err != nil {
		return err
	}
	return ignoreUnshareable(share(dir, ".", group))
}

// ignoreUnshareable lets a pod start on an export that squashes root, or that has read-only parts.
func ignoreUnshareable(err error) error {
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return ignoreMissing(err)
}

func share(dir *os.Root, name string, group int) error {
	info, err := dir.Lstat(name)
	if err != nil {
		return err
	}
	regrouped := groupOf(info) != group
	if regrouped {
		err = dir.Lchown(name, -1, group)
	}
	if err != nil || info.Mode().Type() == fs.ModeSymlink || !regrouped && info.Mode() == sharedMode(info) {
		return err
	}
	return dir.Chmod(name, sharedMode(info))
}
