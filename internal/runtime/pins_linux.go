package runtime

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/proa-project/proa/internal/runtime/mounts"
	"github.com/proa-project/proa/internal/runtime/osthread"
)

// pins keeps pods' namespaces alive, by bind mounts on files in their sandboxes' folders.
//
// An OCI runtime copies, reads and unmounts the machine's whole table of mounts for each container.
// So these mounts lie in the attic, a mount namespace that shows only the sandboxes' folders, and are
// reached through a link to our descriptor of its root. Removing a file unmounts it there too.
type pins struct {
	sandboxes, link string
	// attic and root are nil if the kernel has refused an attic, and the mounts are then the machine's.
	attic, root *os.File
}

func openPins(l layout) (*pins, error) {
	p := &pins{sandboxes: l.sandboxDir(""), link: filepath.Join(l.run, "pins")}
	holder := filepath.Join(l.run, "attic")
	file, target := filepath.Join(holder, "namespace"), p.sandboxes
	if others, _ := os.ReadDir(p.sandboxes); len(others) == 0 && !isNamespace(file) {
		_ = p.makeAttic(holder, file) // pods only start slower without one
	}
	if isNamespace(file) {
		self, err := os.Readlink("/proc/self")
		if err == nil {
			p.attic, err = os.Open(file)
		}
		if err == nil {
			err = osthread.Do(func() (err error) {
				if err = p.enter(); err == nil {
					p.root, err = os.Open("/")
				}
				return err
			})
		}
		if err != nil {
			p.close()
			return nil, fmt.Errorf("open the pods' namespaces: %w", err)
		}
		target = fmt.Sprintf("/proc/%s/fd/%d", self, p.root.Fd())
	}
	_ = os.Remove(p.link)
	return p, os.Symlink(target, p.link)
}

func (p *pins) close() { _, _ = p.attic.Close(), p.root.Close() }

func isNamespace(path string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(path, &stat) == nil && stat.Type == unix.NSFS_MAGIC
}

// makeAttic pins a new one at file, in holder.
func (p *pins) makeAttic(holder, file string) error {
	var attic *os.File
	defer func() { _ = attic.Close() }()
	err := osthread.Do(func() (err error) {
		for _, step := range []func() error{
			func() error { return unix.Unshare(unix.CLONE_NEWNS) },
			func() error { attic, err = os.Open("/proc/thread-self/ns/mnt"); return err },
			func() error { return unix.Mount("", "/", "", unix.MS_PRIVATE|unix.MS_REC, "") },
			func() error { return unix.Mount(p.sandboxes, p.sandboxes, "", unix.MS_BIND, "") },
			func() error { return unix.Chdir(p.sandboxes) },
			func() error { return unix.PivotRoot(".", ".") },
			func() error { return unix.Unmount(".", unix.MNT_DETACH) },
		} {
			if err := step(); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	// A mount namespace can be pinned only on a mount that does not propagate.
	err = errors.Join(mounts.RemoveAll(holder), os.Mkdir(holder, 0o700), os.WriteFile(file, nil, 0o400),
		unix.Mount(holder, holder, "", unix.MS_BIND, ""), unix.Mount("", holder, "", unix.MS_PRIVATE, ""))
	if err != nil {
		return err
	}
	return unix.Mount(fmt.Sprint("/proc/self/fd/", attic.Fd()), file, "", unix.MS_BIND, "")
}

// enter moves the calling thread, inside osthread.Do, to where the sandboxes' folders are the root.
func (p *pins) enter() error {
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	if p.attic == nil {
		return unix.Chroot(p.sandboxes)
	}
	return unix.Setns(int(p.attic.Fd()), unix.CLONE_NEWNS)
}

// path is where any process of the machine's root can open a pin, while this one runs.
func (p *pins) path(sandboxID, name string) string { return filepath.Join(p.link, sandboxID, name) }

// add pins namespaces of the process at /proc/PID, each under its name and suffix. It must be the
// last thing that its thread does, inside osthread.Do.
func (p *pins) add(process, sandboxID, suffix string, names ...string) error {
	namespaces, err := os.Open(filepath.Join(process, "ns"))
	if err != nil {
		return err
	}
	defer func() { _ = namespaces.Close() }()
	if err := p.enter(); err != nil {
		return err
	}
	if err := namespaces.Chdir(); err != nil {
		return err
	}
	for _, name := range names {
		target := filepath.Join("/", sandboxID, name+suffix)
		if err := errors.Join(unix.Mknod(target, unix.S_IFREG|0o400, 0), unix.Mount(name, target, "", unix.MS_BIND, "")); err != nil {
			return fmt.Errorf("pin the pod's %s namespace: %w", name, err)
		}
	}
	return nil
}
