package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/proa-project/proa/internal/machine"
	"github.com/proa-project/proa/internal/runtime"
	"github.com/proa-project/proa/internal/runtime/image"
	"github.com/proa-project/proa/internal/runtime/mounts"
)

// cacheLimit is the size past which the cache is emptied, once no sandbox uses it.
const cacheLimit = 10 << 30

func cacheDir() string { return filepath.Join(home(), "images") }

func cacheLock(dir string) *flock.Flock { return flock.New(dir + ".lock") }

// useCache keeps the cache from being emptied until release is called. dir is empty if there can be none.
func useCache() (dir string, release func()) {
	lock := cacheLock(cacheDir())
	if makeHome() != nil || machine.UnfitForContainers(home()) != "" || lock.RLock() != nil {
		return "", func() {}
	}
	return cacheDir(), func() { _ = lock.Close() }
}

var errCacheInUse = errors.New("a sandbox is using the cache of images; end or delete it first")

// trimCache empties the cache if it holds limit bytes or more.
func trimCache(dir string, limit uint64) error {
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	lock := cacheLock(dir)
	defer func() { _ = lock.Close() }()
	if free, err := lock.TryLock(); err != nil {
		return err
	} else if !free {
		return errCacheInUse
	}
	// The store stays open, as closing it would wait for the disk. One that is damaged goes.
	if store, err := image.Open(dir, image.Options{}); err == nil {
		if size, _, err := store.Usage(); err == nil && size < limit {
			return store.Collect() // what interrupted pulls have left
		}
	}
	// The index goes first, lest a later sandbox trust it with half its layers gone.
	indexes, _ := filepath.Glob(filepath.Join(dir, "index*"))
	for _, index := range indexes {
		if err := os.Remove(index); err != nil {
			return err
		}
	}
	return mounts.RemoveAll(dir)
}

// Prune empties the cache of images.
func Prune() error {
	if err := needRoot(); err != nil {
		return err
	}
	return trimCache(cacheDir(), 0)
}

func (n *node) importArchives() error {
	for _, archive := range n.Images {
		file := os.Stdin
		if archive != "-" {
			var err error
			if file, err = os.Open(archive); err != nil {
				return err
			}
			defer func() { _ = file.Close() }()
		}
		if _, err := n.importImages(file); err != nil {
			return fmt.Errorf("import %s: %w", archive, err)
		}
	}
	return nil
}

// importImages adds those of an archive to every node.
func (n *node) importImages(archive io.Reader) (names []string, err error) {
	again := func() io.Reader { return archive }
	if n.Nodes > 1 { // it may be a pipe
		spool, err := os.CreateTemp(n.stateDir(), "archive")
		if err != nil {
			return nil, err
		}
		defer func() { _ = spool.Close() }()
		size, err := io.Copy(spool, archive)
		if err := errors.Join(err, os.Remove(spool.Name())); err != nil {
			return nil, err
		}
		again = func() io.Reader { return io.NewSectionReader(spool, 0, size) }
	}
	for number := 1; number <= max(n.Nodes, 1) && err == nil; number++ {
		var store *image.Store // it stays open, as closing it would wait for the disk
		if store, err = runtime.OpenImages(n.private(number, dataDir), image.Options{Cache: n.Cache}); err == nil {
			names, err = store.Import(context.Background(), again())
		}
	}
	return names, err
}
