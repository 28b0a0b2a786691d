package volume

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/proa-project/proa/internal/node/host"
)

// dataLink points at the folder with a volume's current files. Programs watch this name for updates.
const dataLink = "..data"

// file is one projected file. An owner of -1 leaves it to the node's user.
type file struct {
	data  []byte
	mode  fs.FileMode
	owner int
}

// payload is the files of a volume, by clean relative path.
type payload map[string]file

// writeAtomically makes dir show exactly these files. Each name at the top is a link through
// dataLink, and so one rename replaces them all. group is -1 or the group that may read them.
func writeAtomically(dir string, files payload, group int) error {
	current, _ := os.Readlink(filepath.Join(dir, dataLink))
	if current == "" || !holds(filepath.Join(dir, current), files) {
		next, err := os.MkdirTemp(dir, time.Now().UTC().Format("..2006_01_02_15_04_05."))
		if err != nil {
			return err
		}
		if err := errors.Join(shareDir(next, 0o755, group), writeFiles(next, files, group)); err != nil {
			return errors.Join(err, os.RemoveAll(next))
		}
		current = filepath.Base(next)
		pending := filepath.Join(dir, dataLink+"_tmp")
		_ = os.Remove(pending) // left by a crash
		if err := os.Symlink(current, pending); err != nil {
			return err
		}
		if host.Windows { // which renames nothing over a link to a folder
			_ = os.Remove(filepath.Join(dir, dataLink))
		}
		if err := os.Rename(pending, filepath.Join(dir, dataLink)); err != nil {
			return err
		}
	}
	return linkNames(dir, current, files)
}

// holds reports whether dir has these files and no others. Modes and owners never change.
func holds(dir string, files payload) bool {
	found := 0
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		want, wanted := files[path[len(dir)+1:]]
		data, err := os.ReadFile(path)
		if err != nil || !wanted || !bytes.Equal(data, want.data) {
			return fs.ErrInvalid
		}
		found++
		return nil
	})
	return err == nil && found == len(files)
}

func writeFiles(dir string, files payload, group int) error {
	for name, f := range files {
		if !filepath.IsLocal(name) || strings.HasPrefix(name, "..") {
			return &fs.PathError{Op: "project", Path: name, Err: fs.ErrInvalid}
		}
		path := filepath.Join(dir, name)
		if err := makeParents(dir, filepath.Dir(path), group); err != nil {
			return err
		}
		if err := os.WriteFile(path, f.data, 0o600); err != nil {
			return err
		}
		if group >= 0 {
			f.mode |= 0o440
		}
		if (f.owner >= 0 || group >= 0) && !host.Windows {
			if err := os.Lchown(path, f.owner, group); err != nil {
				return err
			}
		}
		if err := os.Chmod(path, f.mode); err != nil {
			return err
		}
	}
	return nil
}

func makeParents(top, dir string, group int) error {
	if dir == top {
		return nil
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for ; dir != top; dir = filepath.Dir(dir) {
		if err := shareDir(dir, 0o755, group); err != nil {
			return err
		}
	}
	return nil
}

// linkNames adds and removes the links at the top of dir, and removes every version but the current
// one. It leaves other entries, which are the mount points of other volumes.
func linkNames(dir, current string, files payload) error {
	missing := map[string]bool{}
	for name := range files {
		top, _, _ := strings.Cut(name, string(filepath.Separator))
		missing[top] = true
	}
	entries, err := os.ReadDir(dir)
	errs := []error{err}
	for _, entry := range entries {
		switch name := entry.Name(); {
		case missing[name]:
			delete(missing, name)
		case name == dataLink || name == current:
		case entry.Type() == fs.ModeSymlink || strings.HasPrefix(name, ".."):
			errs = append(errs, os.RemoveAll(filepath.Join(dir, name)))
		}
	}
	for name := range missing {
		errs = append(errs, os.Symlink(filepath.Join(dataLink, name), filepath.Join(dir, name)))
	}
	return errors.Join(errs...)
}
