package volume

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

type hostPaths struct{}

func (hostPaths) Name() string { return "kubernetes.io~host-path" }

func (hostPaths) Open(spec Spec) Volume {
	if spec.HostPath == nil {
		return nil
	}
	return HostPath(spec.HostPath)
}

// HostPath returns the volume that is a path on the machine.
func HostPath(source *corev1.HostPathVolumeSource) Volume {
	return &hostPath{path: source.Path, kind: ptr.Deref(source.Type, corev1.HostPathUnset)}
}

type hostPath struct {
	path    string
	kind    corev1.HostPathType
	checked bool
}

func (v *hostPath) SetUp(context.Context, *corev1.Pod) (Mounted, error) {
	if !v.checked {
		if err := v.check(); err != nil {
			return Mounted{}, err
		}
		v.checked = true
	}
	return Mounted{Path: v.path}, nil
}

func (v *hostPath) check() error {
	if _, err := os.Stat(v.path); errors.Is(err, fs.ErrNotExist) {
		switch v.kind {
		case corev1.HostPathDirectoryOrCreate:
			return os.MkdirAll(v.path, 0o755)
		case corev1.HostPathFileOrCreate:
			return touch(v.path)
		}
	}
	var want fs.FileMode
	var noun string
	switch v.kind {
	case corev1.HostPathDirectory, corev1.HostPathDirectoryOrCreate:
		want, noun = fs.ModeDir, "directory"
	case corev1.HostPathFile, corev1.HostPathFileOrCreate:
		want, noun = 0, "file"
	case corev1.HostPathSocket:
		want, noun = fs.ModeSocket, "socket file"
	case corev1.HostPathCharDev:
		want, noun = fs.ModeDevice|fs.ModeCharDevice, "character device"
	case corev1.HostPathBlockDev:
		want, noun = fs.ModeDevice, "block device"
	default:
		return nil
	}
	if info, err := os.Stat(v.path); err != nil || info.Mode().Type() != want {
		return fmt.Errorf("hostPath type check failed: %s is not a %s", v.path, noun)
	}
	return nil
}

func touch(path string) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDONLY, 0o644)
	if err != nil {
		return err
	}
	return file.Close()
}
