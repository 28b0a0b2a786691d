package persistent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/node/host"
	"github.com/proa-project/proa/internal/node/volume"
	"github.com/proa-project/proa/internal/volumes"
)

// local is a folder or a device of this machine.
type local struct{ filesystem }

func (local) places(u *use) (staging, target string) {
	return u.pluginPath("local-volume", "mounts", u.source.Name), u.podPath("kubernetes.io~local-volume")
}

func (local) prepare(_ context.Context, u *use) (traits, error) {
	path := u.source.Spec.Local.Path
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = fmt.Errorf("path %q does not exist", path)
	case err == nil && !isDevice(path) && (!info.IsDir() || volumes.Block(u.source.Spec.VolumeMode)):
		err = fmt.Errorf("path %q is not a block device, nor a directory for volumeMode Filesystem", path)
	}
	return traits{ownable: true, relabel: true}, err
}

// staged reports whether the volume is a device whose file system the node mounts.
func (local) staged(u *use) bool {
	return isDevice(u.source.Spec.Local.Path) && !volumes.Block(u.source.Spec.VolumeMode)
}

func (l local) stage(_ context.Context, u *use) error {
	if v := u.source.Spec.Local; l.staged(u) {
		return mountDevice(u, v.Path, ptr.Deref(v.FSType, ""), false)
	}
	return nil
}

func (l local) publish(_ context.Context, u *use) (string, error) {
	switch v := &u.source.Spec; {
	case volumes.Block(v.VolumeMode):
		return v.Local.Path, nil
	case l.staged(u):
		return bindStaged(u)
	default:
		return u.target, bindFolder(v.Local.Path, u.target, v.MountOptions)
	}
}

func (local) unpublish(_ context.Context, u *use) error { return removeMount(u.target) }
func (local) unstage(_ context.Context, u *use) error   { return removeMount(u.staging) }

func (l local) expand(_ context.Context, u *use, _, _ *resource.Quantity) error {
	if l.staged(u) {
		return growFilesystem(u.source.Spec.Local.Path, u.staging)
	}
	return nil
}

// ServeFolder makes the folder of a volume of the built-in class for PUT, and answers with its
// path. For DELETE it removes it, unless a pod still has it.
func (m *Manager) ServeFolder(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("name")
	path := filepath.Join(m.FolderDir, name)
	m.mu.Lock()
	inUse := m.devices[(&volumes.Source{Name: name}).ID()] != nil
	m.mu.Unlock()
	var err error
	switch {
	case m.FolderDir == "" || len(validation.IsDNS1123Subdomain(name)) > 0:
		http.Error(w, fmt.Sprintf("this node has no place for a volume called %q", name), http.StatusBadRequest)
		return
	case r.Method == http.MethodPut:
		err = makeFolder(path)
	case inUse:
		http.Error(w, "a pod still has the volume mounted", http.StatusConflict)
		return
	default:
		err = volume.RemoveTree(path)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	_, _ = io.WriteString(w, path)
}

// makeFolder lets any user of a pod write to the folder, and no user of the machine reach it. It is
// on disk before its volume exists.
func makeFolder(path string) error {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	err := os.Chmod(path, 0o777)
	if host.Windows { // which cannot sync a folder
		return err
	}
	for _, name := range []string{path, filepath.Dir(path), filepath.Dir(filepath.Dir(path))} {
		dir, failure := os.Open(name)
		if err = errors.Join(err, failure); failure == nil {
			err = errors.Join(err, dir.Sync(), dir.Close())
		}
	}
	return err
}
