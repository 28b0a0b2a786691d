package image

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	format       = 1
	durableIndex = "index.json"
)

// index lists what the store holds. Once published it is never changed.
//
// Changes go, unsynced, to a file named after this boot, which takes precedence while the boot
// lasts. Sync makes the layers durable and only then renames that file to the durable one.
type index struct {
	Format int
	Images map[string]Image // by ID
	Layers map[string]layer // by chain ID
}

type layer struct {
	Dir          string // never used twice, so what a crash left is never mistaken for a layer
	Size, Inodes uint64
}

func (x *index) clone() *index { return &index{format, maps.Clone(x.Images), maps.Clone(x.Layers)} }

// name gives names to an image, and takes them from any other.
func (x *index) name(id string, names []string) {
	for _, name := range names {
		for _, img := range x.Images {
			if has := slices.Contains(img.Names, name); has && img.ID != id {
				img.Names = slices.DeleteFunc(slices.Clone(img.Names), func(n string) bool { return n == name })
			} else if !has && img.ID == id {
				img.Names = append(slices.Clone(img.Names), name)
			}
			x.Images[img.ID] = img
		}
	}
}

// current returns the index, reading it again if any process has changed it.
func (s *Store) current() (*index, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	file, err := os.Open(s.pendingIndex)
	if errors.Is(err, fs.ErrNotExist) {
		file, err = os.Open(filepath.Join(s.dir, durableIndex))
	}
	if errors.Is(err, fs.ErrNotExist) {
		return &index{format, map[string]Image{}, map[string]layer{}}, nil
	}
	if err != nil {
		return nil, err
	}
	if !sameFile(file, s.cachedFile) {
		x := new(index)
		if err := json.NewDecoder(file).Decode(x); err != nil || x.Format != format {
			_ = file.Close()
			return nil, errors.Join(fmt.Errorf("%s is damaged or from a later release of Proa", file.Name()), err)
		}
		// While the file is open its inode cannot go to a later index.
		s.cached, s.cachedFile, file = x, file, s.cachedFile
	}
	_ = file.Close()
	return s.cached, nil
}

func sameFile(a, b *os.File) bool {
	infoA, errA := a.Stat()
	infoB, errB := b.Stat()
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// lock opens a folder and locks it against other callers and processes, until it is closed.
func lock(dir string, how int) (*os.File, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(file.Fd()), how)
	}
	if err != nil {
		_ = file.Close()
		return nil, &fs.PathError{Op: "lock", Path: dir, Err: err}
	}
	return file, nil
}

// locked runs f while no other caller or process changes the store.
func (s *Store) locked(f func(*index) error) error {
	held, err := lock(s.dir, unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer func() { _ = held.Close() }()
	x, err := s.current()
	if err != nil {
		return err
	}
	return f(x)
}

// update publishes what change makes of a copy of the index, unless that is the same.
func (s *Store) update(change func(*index) error) error {
	return s.locked(func(old *index) error {
		x := old.clone()
		if err := change(x); err != nil {
			return err
		}
		before, _ := json.Marshal(old)
		after, err := json.Marshal(x)
		if err != nil || slices.Equal(before, after) {
			return err
		}
		if err := os.WriteFile(s.pendingIndex+".new", after, 0o600); err != nil {
			return err
		}
		defer s.syncSoon()
		return os.Rename(s.pendingIndex+".new", s.pendingIndex)
	})
}

// Sync makes every image that is in the store now survive a power cut.
func (s *Store) Sync() error {
	for {
		pending, err := os.Open(s.pendingIndex)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err != nil {
			return err
		}
		if err = unix.Syncfs(int(pending.Fd())); err == nil { // slow, so outside the lock
			err = s.locked(func(*index) error { return s.promote(pending) })
		}
		if err := errors.Join(err, pending.Close()); err != nil {
			return fmt.Errorf("sync images: %w", err)
		}
	}
}

// promote makes synced the durable index, unless a later one has replaced it.
func (s *Store) promote(synced *os.File) error {
	if !sameFile(synced, s.currentFile()) {
		return nil
	}
	if err := os.Rename(s.pendingIndex, filepath.Join(s.dir, durableIndex)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	dir, err := os.Open(s.dir)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func (s *Store) currentFile() *os.File {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cachedFile
}

func pendingName() (string, error) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return "index-" + strings.TrimSpace(string(boot)) + ".json", err
}
