package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/proa-project/proa/internal/machine"
)

func hostname(number int) string { return fmt.Sprint("node", number) }

// scratchDir is TMPDIR, unless that is covered.
func scratchDir() string {
	dir, err := filepath.Abs(cmp.Or(os.Getenv("TMPDIR"), "/var/tmp"))
	if err != nil || covered(dir) {
		return "/var/tmp"
	}
	return dir
}

// covered reports whether a node's own folders would hide an absolute path.
func covered(dir string) bool {
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		dir = resolved
	}
	return slices.ContainsFunc(append(privateDirs(), "/run"), func(own string) bool { return strings.HasPrefix(dir+"/", own+"/") })
}

func privateDirs() []string { return []string{dataDir, "/var/lib/kubelet", "/var/lib/cni", "/var/log"} }

func (p plan) stateDir() string { return filepath.Join(p.Dir, "state") }

// private returns where a node's own version of path lies.
func (p plan) private(number int, path string) string {
	return filepath.Join(p.stateDir(), hostname(number), path)
}

func mount(source, target, kind string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return &fs.PathError{Op: "mount", Path: target, Err: err}
	}
	return nil
}

// isolateFiles gives the node its own version of every folder that a node writes to.
func (p plan) isolateFiles() error {
	const inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	workingDir, _ := os.Getwd()
	var propagation uintptr = unix.MS_SLAVE
	if p.Number > 1 {
		propagation = unix.MS_PRIVATE // or it would get a copy of every mount of node 1's pods
	}
	// Nothing may be mounted before this has succeeded: it would show on the machine.
	if err := mount("", "/", "", unix.MS_REC|propagation, ""); err != nil {
		return err
	}
	if p.Number == 1 {
		if err := os.Mkdir(p.stateDir(), 0o700); err != nil {
			return err
		}
		if p.InMemory || machine.UnfitForContainers(p.Dir) != "" {
			if err := mount("sandbox", p.stateDir(), "tmpfs", 0, "mode=700"); err != nil {
				return err
			}
		}
	}
	hosts, _ := os.ReadFile("/etc/hosts")
	err := errors.Join(unix.Unmount("/sys", unix.MNT_DETACH), mount("sysfs", "/sys", "sysfs", inert, ""), p.Nest.Mount(),
		mount("proc", "/proc", "proc", inert, ""), unix.Sethostname([]byte(hostname(p.Number))))
	for _, dir := range privateDirs() {
		err = errors.Join(err, p.makePrivate(dir))
	}
	err = errors.Join(err, p.shadow("/etc/hosts", fmt.Sprintf("%s\n%s %s\n", hosts, address(p.Number), hostname(p.Number))),
		mount("run", "/run", "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=755"),
		p.shadow("/etc/resolv.conf", "nameserver 127.0.0.1\n"), // refuses at once
		mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""))
	_ = os.Chdir(workingDir) // it may lie beneath a new mount
	return err
}

func (p plan) makePrivate(dir string) error {
	own := p.private(p.Number, dir)
	if err := os.MkdirAll(own, 0o755); err != nil {
		return err
	}
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		if err := p.mirror(filepath.Dir(dir)); err != nil {
			return err
		}
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
	}
	return mount(own, dir, "", unix.MS_BIND, "")
}

// mirror replaces dir, once, with a folder that shows all its entries, so that adding one to it
// leaves no trace on the machine.
func (p plan) mirror(dir string) error {
	copied := p.private(p.Number, "mirror"+strings.ReplaceAll(dir, "/", "-"))
	if err := os.Mkdir(copied, 0o755); errors.Is(err, fs.ErrExist) {
		return nil
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		from, to := filepath.Join(dir, entry.Name()), filepath.Join(copied, entry.Name())
		switch target, notLink := os.Readlink(from); {
		case notLink == nil:
			err = errors.Join(err, os.Symlink(target, to))
		case entry.IsDir():
			err = errors.Join(err, os.Mkdir(to, 0o755), mount(from, to, "", unix.MS_BIND|unix.MS_REC, ""))
		default:
			err = errors.Join(err, os.WriteFile(to, nil, 0o600), mount(from, to, "", unix.MS_BIND, ""))
		}
	}
	// Moving them, and not binding them again, halves the mounts that each container's start copies.
	tree, openErr := unix.OpenTree(unix.AT_FDCWD, copied, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err := errors.Join(err, openErr); err != nil {
		return err
	}
	for _, entry := range entries {
		_ = unix.Unmount(filepath.Join(copied, entry.Name()), unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	}
	return errors.Join(unix.MoveMount(tree, "", unix.AT_FDCWD, dir, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS), unix.Close(tree))
}

// shadow puts text over a file, which may be missing, or a link into the emptied /run.
func (p plan) shadow(path, text string) error {
	if _, err := os.Stat(path); err != nil {
		target, _ := os.Readlink(path)
		if !filepath.IsAbs(target) {
			target = filepath.Join(filepath.Dir(path), target)
		}
		if !strings.HasPrefix(target, "/run/") {
			return nil
		}
		return errors.Join(os.MkdirAll(filepath.Dir(target), 0o755), os.WriteFile(target, []byte(text), 0o644))
	}
	own := p.private(p.Number, filepath.Base(path))
	return errors.Join(os.WriteFile(own, []byte(text), 0o644), mount(own, path, "", unix.MS_BIND, ""))
}
