package runtime

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/opencontainers/selinux/go-selinux/label"
	"golang.org/x/sys/unix"

	"github.com/proa-project/proa/internal/runtime/osthread"
)

// In a container's data folder.
const (
	upperName   = "upper"
	workName    = "work"
	volumesName = "volumes"
)

func escapeOption(path string) string {
	return strings.NewReplacer(`\`, `\\`, `,`, `\,`, `:`, `\:`).Replace(path)
}

// mountRoot mounts the layers, the highest first, beneath a writable one.
func (r *Runtime) mountRoot(c *container, target string, layers []string, mountLabel string) error {
	uid, gid := c.sandbox.root()
	upper, work := filepath.Join(r.containerDir(c.id), upperName), filepath.Join(r.containerDir(c.id), workName)
	if err := errors.Join(makeDir(upper, 0o755, uid, gid), os.Mkdir(work, 0o700)); err != nil {
		return err
	}
	// No container is started twice, so nothing is lost by "volatile". Without it, unmounting would
	// sync the whole disk. An index would forbid sharing layers between mounts.
	options := fmt.Sprintf("upperdir=%s,workdir=%s,volatile,index=off", escapeOption(upper), escapeOption(work))
	return r.mountLayers(c, target, layers, 1, label.FormatMountLabel(options, mountLabel))
}

// mountImage mounts the layers read-only.
func (r *Runtime) mountImage(c *container, target string, layers []string, mountLabel string) error {
	return r.mountLayers(c, target, layers, 2, label.FormatMountLabel("index=off", mountLabel))
}

// mountLayers pads the layers with empty ones to the least number that overlayfs takes.
func (r *Runtime) mountLayers(c *container, target string, layers []string, least int, options string) error {
	if err := os.Mkdir(target, 0o755); err != nil {
		return err
	}
	for len(layers) < least {
		empty := fmt.Sprint(target, "-empty", len(layers))
		if err := makeDir(empty, 0o755, 0, 0); err != nil {
			return err
		}
		layers = append(layers, escapeOption(empty))
	}
	base := r.images.LayersDir()
	if c.sandbox.users() != nil {
		mapped := target + "-layers"
		if err := (staging{userNamespace: c.sandbox.pinned("user")}).mount(base, mapped); err != nil {
			return err
		}
		defer func() { _ = unix.Unmount(mapped, unix.MNT_DETACH) }() // the overlay keeps its own
		base = mapped
	}
	// Relative names let many layers fit in the options.
	return osthread.Do(func() error {
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			return err
		}
		if err := unix.Chdir(base); err != nil {
			return err
		}
		if err := unix.Mount("overlay", target, "overlay", 0, "lowerdir="+strings.Join(layers, ":")+","+options); err != nil {
			return fmt.Errorf("mount the image as an overlay, with its data in %s: %w", r.data, err)
		}
		return nil
	})
}
