package volume

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

const subPathsDir = "volume-subpaths"

// CheckSubPath refuses a path that is absolute or climbs.
func CheckSubPath(subPath string) error {
	if filepath.IsAbs(subPath) {
		return fmt.Errorf("error SubPath `%s` must not be an absolute path", subPath)
	}
	if slices.Contains(strings.Split(filepath.ToSlash(subPath), "/"), "..") {
		return fmt.Errorf("unable to provision SubPath `%s`: must not contain '..'", subPath)
	}
	return nil
}

// BindSubPath returns a path that shows one file or folder of a volume, and that no container can
// redirect. A missing subPath is made as a folder. index tells a container's mounts apart.
func (m *Manager) BindSubPath(uid types.UID, container string, index int, volume, subPath string) (string, error) {
	source, err := openSubPath(volume, subPath)
	if err != nil {
		return "", err
	}
	defer func() { _ = source.Close() }()
	info, err := source.Stat()
	if err != nil {
		return "", err
	}
	if info.Mode().Type() == fs.ModeSymlink {
		return "", fmt.Errorf("subpath %q became a link while it was being opened", subPath)
	}
	target := filepath.Join(m.PodDir(uid), subPathsDir, container, strconv.Itoa(index))
	if err := errors.Join(RemoveTree(target), os.MkdirAll(filepath.Dir(target), 0o750)); err != nil {
		return "", err
	}
	if info.IsDir() {
		err = os.Mkdir(target, 0o750)
	} else {
		err = touch(target)
	}
	if err != nil {
		return "", err
	}
	return target, bind(source, target)
}

// openSubPath follows links to see where subPath leads, and then opens that through an [os.Root],
// which stays inside the volume even if the links have changed since.
func openSubPath(volume, subPath string) (*os.File, error) {
	volume, err := filepath.EvalSymlinks(volume)
	if err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(volume)
	if err != nil {
		return nil, err
	}
	defer func() { _ = root.Close() }()
	resolved, err := filepath.EvalSymlinks(filepath.Join(volume, subPath))
	if errors.Is(err, fs.ErrNotExist) {
		if err = makeSubPath(root, filepath.Clean(subPath)); err == nil {
			resolved, err = filepath.EvalSymlinks(filepath.Join(volume, subPath))
		}
	}
	if err != nil {
		return nil, err
	}
	inside, err := filepath.Rel(volume, resolved)
	if err != nil || !filepath.IsLocal(inside) {
		return nil, fmt.Errorf("subpath %q leads outside its volume", subPath)
	}
	return root.OpenFile(inside, pathOnly, 0)
}

// makeSubPath makes the missing folders, with the mode of the volume itself.
func makeSubPath(root *os.Root, dir string) error {
	if _, err := root.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeSubPath(root, filepath.Dir(dir)); err != nil {
		return err
	}
	top, err := root.Stat(".")
	if err != nil {
		return err
	}
	if err := root.Mkdir(dir, top.Mode().Perm()); err != nil {
		return err
	}
	made, err := root.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer func() { _ = made.Close() }()
	return made.Chmod(".", top.Mode())
}

// MakeMountPoint makes a place at path inside a read-only volume, where the runtime could not, to
// mount source on.
func MakeMountPoint(volume, path, source string) error {
	root, err := os.OpenRoot(volume)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	if _, err := root.Stat(path); err == nil {
		return nil
	}
	if info, err := os.Stat(source); err != nil || info.IsDir() {
		return root.MkdirAll(path, 0o755)
	}
	if err := root.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return root.WriteFile(path, nil, 0o644)
}

// ReadFile reads an ordinary file of at most limit bytes that a container may have made in a volume.
func ReadFile(volume, path string, limit int64) ([]byte, error) {
	root, err := os.OpenRoot(volume)
	if err != nil {
		return nil, err
	}
	defer func() { _ = root.Close() }()
	if info, err := root.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, errors.New("it is not an ordinary file")
	}
	file, err := root.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	_ = file.SetReadDeadline(time.Now()) // holds only for a FIFO that has since taken its place
	data, err := io.ReadAll(io.LimitReader(file, limit+1))
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("it is larger than %d bytes", limit)
	}
	return data, err
}
