package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/distribution/reference"
	"golang.org/x/sys/unix"

	"github.com/proa-project/proa/internal/runtime/mounts"
)

// Image is an image in the store.
type Image struct {
	ID      string   // the digest of its configuration
	Names   []string // in full, each with a tag or a digest
	Size    uint64   // unpacked
	Chain   []string // its layers' chain IDs, the lowest first
	Config  Config
	Removed bool `json:",omitempty"` // it stays only until its last container is gone
	// Imported says that it came from an archive, and so may be in no registry.
	Imported bool `json:",omitempty"`
}

// Config is what an image says about running it.
type Config struct {
	User, WorkingDir, StopSignal string   `json:",omitempty"`
	Env, Entrypoint, Cmd         []string `json:",omitempty"`
	Volumes                      []string `json:",omitempty"`
}

// ErrNotFound is returned for an image that is not in the store.
var ErrNotFound = errors.New("no such image")

// Options are a store's settings, of which importing needs none.
type Options struct {
	Registries Registries
	// Dial reaches registries and proxies. The default is this process's own network.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// Cache is the folder of a store whose layers several nodes share. It must outlive this one.
	Cache string
	Log   *slog.Logger
}

// Store is a folder of images.
type Store struct {
	Options
	dir, pendingIndex string
	syncTimer         *time.Timer
	openCache         func() (*Store, error)

	mu         sync.Mutex
	cached     *index
	cachedFile *os.File
	pulls      map[pullKey]*pull

	holding sync.Mutex
	holds   map[string]int
}

// Open opens the store in dir, making it if need be.
func Open(dir string, options Options) (*Store, error) {
	if err := options.Registries.Validate(); err != nil {
		return nil, err
	}
	pending, err := pendingName()
	if err != nil {
		return nil, err
	}
	s := &Store{Options: options, dir: dir, pendingIndex: filepath.Join(dir, pending), pulls: map[pullKey]*pull{}, holds: map[string]int{}}
	s.openCache = sync.OnceValues(func() (*Store, error) { return Open(s.Cache, Options{Log: s.Log}) })
	s.Log = cmp.Or(s.Log, slog.New(slog.DiscardHandler))
	if err := os.MkdirAll(s.LayersDir(), 0o700); err != nil {
		return nil, err
	}
	if _, err := s.current(); err != nil {
		return nil, err
	}
	s.syncTimer = time.AfterFunc(syncDelay, func() {
		if err := s.Sync(); err != nil {
			s.Log.Warn("new images may be pulled again after a reboot", "error", err)
		}
	})
	return s, nil
}

// syncDelay lets the pods that waited for an image start before the disk gets busy.
const syncDelay = time.Second

func (s *Store) syncSoon() { s.syncTimer.Reset(syncDelay) }

// Close makes the store durable and releases it.
func (s *Store) Close() error {
	s.syncTimer.Stop()
	err := s.Sync()
	_ = s.currentFile().Close()
	return err
}

// LayersDir is the folder in which the names that Hold returns lie.
func (s *Store) LayersDir() string { return filepath.Join(s.dir, "layers") }

// List returns every image, ordered by ID.
func (s *Store) List() ([]Image, error) {
	x, err := s.current()
	if err != nil {
		return nil, err
	}
	images := slices.SortedFunc(maps.Values(x.Images), func(a, b Image) int { return strings.Compare(a.ID, b.ID) })
	return slices.DeleteFunc(images, func(img Image) bool { return img.Removed }), nil
}

// Find returns an image by name, by ID, or by the start of an ID.
func (s *Store) Find(ref string) (Image, error) {
	x, err := s.current()
	if err != nil {
		return Image{}, err
	}
	return x.find(ref)
}

func (x *index) find(ref string) (Image, error) {
	if img, ok := x.Images[ref]; ok && !img.Removed {
		return img, nil
	}
	const shortID = 12
	name, digits := "", strings.TrimPrefix(ref, "sha256:")
	if named, err := reference.ParseDockerRef(ref); err == nil {
		name = named.String()
	}
	var byID []Image
	for _, img := range x.Images {
		if slices.Contains(img.Names, name) {
			return img, nil
		}
		if !img.Removed && len(digits) >= shortID && strings.HasPrefix(img.ID, "sha256:"+digits) {
			byID = append(byID, img)
		}
	}
	if len(byID) != 1 {
		return Image{}, fmt.Errorf("%w: %q", ErrNotFound, ref)
	}
	return byID[0], nil
}

// Hold finds an image and keeps its layers on disk until Release. It returns their folders, the
// highest first, as overlayfs takes them.
func (s *Store) Hold(ref string) (Image, []string, error) {
	s.holding.Lock()
	defer s.holding.Unlock()
	x, err := s.current()
	if err != nil {
		return Image{}, nil, err
	}
	img, err := x.find(ref)
	if err != nil {
		return img, nil, err
	}
	s.holds[img.ID]++
	var dirs []string
	for _, chainID := range slices.Backward(img.Chain) {
		dirs = append(dirs, x.Layers[chainID].Dir)
	}
	return img, dirs, nil
}

// Resume takes up a hold of an earlier process, on an image that may have been removed since.
func (s *Store) Resume(id string) {
	s.holding.Lock()
	defer s.holding.Unlock()
	s.holds[id]++
}

// Release ends a hold.
func (s *Store) Release(id string) error {
	s.holding.Lock()
	s.holds[id]--
	last := s.holds[id] <= 0
	if last {
		delete(s.holds, id)
	}
	s.holding.Unlock()
	x, err := s.current()
	if err != nil || !last || !x.Images[id].Removed {
		return err
	}
	return s.Collect()
}

// Remove removes an image under all its names. A missing image is no error.
func (s *Store) Remove(ref string) error {
	err := s.update(func(x *index) error {
		if img, err := x.find(ref); err == nil {
			img.Removed, img.Names = true, nil
			x.Images[img.ID] = img
		}
		return nil
	})
	if err != nil {
		return err
	}
	return s.Collect()
}

// Usage returns the bytes and inodes that the layers take.
func (s *Store) Usage() (size, inodes uint64, err error) {
	x, err := s.current()
	if err != nil {
		return 0, 0, err
	}
	for _, l := range x.Layers {
		size, inodes = size+l.Size, inodes+l.Inodes
	}
	return size, inodes, nil
}

// Collect deletes what no image or container needs, and what a crash left. Only the process that
// holds images may call it.
func (s *Store) Collect() error {
	var garbage []*os.File
	defer func() {
		for _, dir := range garbage {
			_ = dir.Close()
		}
	}()
	err := s.update(func(x *index) error {
		s.holding.Lock()
		maps.DeleteFunc(x.Images, func(id string, img Image) bool { return img.Removed && s.holds[id] == 0 })
		s.holding.Unlock()
		needed, keep := map[string]layer{}, map[string]bool{}
		for _, img := range x.Images {
			for _, chainID := range img.Chain {
				needed[chainID], keep[x.Layers[chainID].Dir] = x.Layers[chainID], true
			}
		}
		x.Layers = needed
		entries, err := os.ReadDir(s.LayersDir())
		for _, e := range entries {
			if keep[e.Name()] {
				continue
			}
			// A folder that is being filled is locked.
			if dir, err := lock(filepath.Join(s.LayersDir(), e.Name()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
				garbage = append(garbage, dir)
			}
		}
		entries, _ = os.ReadDir(s.dir)
		for _, e := range entries {
			if path := filepath.Join(s.dir, e.Name()); strings.HasPrefix(e.Name(), "index-") && path != s.pendingIndex {
				_ = os.Remove(path)
			}
		}
		return err
	})
	if err != nil || len(garbage) == 0 {
		return err
	}
	// The durable index must stop naming a layer before that goes.
	if err := s.Sync(); err != nil {
		return err
	}
	for _, dir := range garbage {
		err = errors.Join(err, mounts.RemoveAll(dir.Name()))
	}
	return err
}
