package image

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// CacheVariable names the folder for Options.Cache, for a node in a sandbox.
const CacheVariable = "PROA_IMAGE_CACHE"

// add lists an image, and returns its ID. With a cache, its layers are unpacked there and linked to.
func (s *Store) add(ctx context.Context, src source) (string, error) {
	if s.Cache != "" {
		if err := s.borrow(ctx, src); err != nil {
			return "", err
		}
	}
	return s.addOwn(ctx, src)
}

// borrow shares only layers, which are known by their digests. What a name stands for, and who may
// have it, is still asked of the registry.
func (s *Store) borrow(ctx context.Context, src source) error {
	cache, err := s.openCache()
	if err != nil {
		return err
	}
	src.names = nil
	id, err := cache.addOwn(ctx, src)
	if err != nil {
		return err
	}
	cached, err := cache.current()
	if err != nil {
		return err
	}
	return s.update(func(x *index) error {
		for _, chainID := range cached.Images[id].Chain {
			if _, own := x.Layers[chainID]; own {
				continue
			}
			l := cached.Layers[chainID]
			if err := os.Symlink(filepath.Join(cache.LayersDir(), l.Dir), filepath.Join(s.LayersDir(), l.Dir)); err != nil && !errors.Is(err, fs.ErrExist) {
				return err
			}
			x.Layers[chainID] = l
		}
		return nil
	})
}
