package image

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/containerd/containerd/v2/pkg/archive"
	"github.com/containerd/continuity/fs"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/identity"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/proa-project/proa/internal/runtime/mounts"
)

const (
	maxLayers      = 250 // their names must fit in the one page that mount takes
	parallelLayers = 4
)

// source is an image on its way into the store.
type source struct {
	config   []byte
	layers   int
	open     func(layer int) (io.ReadCloser, error)
	names    []string
	imported bool
}

// scratch is a new folder among the layers. It is locked, which keeps Collect away.
type scratch struct {
	layer
	lock     *os.File
	implicit []string // folders that the archive has something in, but no entry for
}

func (s *Store) newScratch() (*scratch, error) {
	sc := &scratch{Dir: strings.ToLower(rand.Text()[:12])}
	return sc, s.locked(func(*index) (err error) {
		dir := filepath.Join(s.LayersDir(), sc.Dir)
		if err := errors.Join(os.Mkdir(dir, 0o755), os.Chmod(dir, 0o755)); err != nil {
			return err
		}
		sc.lock, err = lock(dir, unix.LOCK_EX)
		return err
	})
}

func (sc *scratch) path() string { return sc.lock.Name() }

func (sc *scratch) discard() {
	_ = mounts.RemoveAll(sc.path()) // or else Collect will
	_ = sc.lock.Close()
}

var errLayerCollected = errors.New("a shared layer was removed meanwhile")

// addOwn unpacks the layers that the store lacks, and lists the image. It returns its ID.
func (s *Store) addOwn(ctx context.Context, src source) (string, error) {
	file, err := v1.ParseConfigFile(bytes.NewReader(src.config))
	if err != nil {
		return "", fmt.Errorf("read the image's configuration: %w", err)
	}
	var diffIDs []digest.Digest
	for _, id := range file.RootFS.DiffIDs {
		diffIDs = append(diffIDs, digest.Digest(id.String()))
	}
	switch {
	case len(diffIDs) != src.layers:
		return "", fmt.Errorf("the manifest has %d layers and the configuration %d: this is not a container image", src.layers, len(diffIDs))
	case src.layers > maxLayers:
		return "", fmt.Errorf("the image has %d layers, and at most %d can be mounted", src.layers, maxLayers)
	}
	c := file.Config
	img := Image{ID: digest.FromBytes(src.config).String(), Config: Config{
		User: c.User, WorkingDir: c.WorkingDir, StopSignal: c.StopSignal,
		Env: c.Env, Entrypoint: c.Entrypoint, Cmd: c.Cmd, Volumes: slices.Sorted(maps.Keys(c.Volumes)),
	}}
	for _, id := range identity.ChainIDs(slices.Clone(diffIDs)) {
		img.Chain = append(img.Chain, id.String())
	}
	for {
		if err := s.addOnce(ctx, src, img, diffIDs); !errors.Is(err, errLayerCollected) {
			return img.ID, err
		}
	}
}

func (s *Store) addOnce(ctx context.Context, src source, img Image, diffIDs []digest.Digest) (err error) {
	x, err := s.current()
	if err != nil {
		return err
	}
	fresh := make([]*scratch, len(img.Chain))
	kept := map[*scratch]bool{}
	defer func() {
		for _, sc := range fresh {
			if kept[sc] && err == nil {
				_ = sc.lock.Close()
			} else if sc != nil {
				sc.discard()
			}
		}
	}()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelLayers)
	for i, chainID := range img.Chain {
		if _, ok := x.Layers[chainID]; ok {
			continue
		}
		group.Go(func() error {
			sc, err := s.newScratch()
			if err != nil {
				return err
			}
			fresh[i] = sc
			blob, err := src.open(i)
			if err == nil {
				defer func() { _ = blob.Close() }()
				err = sc.unpack(ctx, blob, diffIDs[i])
			}
			if err != nil {
				return fmt.Errorf("layer %d of %d: %w", i+1, len(fresh), err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return s.update(func(x *index) error {
		var below []string
		for i, chainID := range img.Chain {
			if _, ok := x.Layers[chainID]; !ok {
				if fresh[i] == nil {
					return errLayerCollected
				}
				if err := fresh[i].inherit(below); err != nil {
					return err
				}
				x.Layers[chainID], kept[fresh[i]] = fresh[i].layer, true
			}
			img.Size += x.Layers[chainID].Size
			below = append(below, filepath.Join(s.LayersDir(), x.Layers[chainID].Dir))
		}
		img.Size = max(img.Size, 1) // CRI clients take a size of 0 for a fault
		img.Names, img.Imported = x.Images[img.ID].Names, src.imported || x.Images[img.ID].Imported
		x.Images[img.ID] = img
		x.name(img.ID, src.names)
		return nil
	})
}

// unpack extracts a layer while another goroutine downloads and inflates it.
func (sc *scratch) unpack(ctx context.Context, blob io.Reader, diffID digest.Digest) error {
	if err := diffID.Validate(); err != nil {
		return err
	}
	// A kernel pipe has a buffer, which lets the two sides work at once.
	r, w, err := os.Pipe()
	if err != nil {
		return err
	}
	defer func() { _ = r.Close() }()
	if raw, err := w.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, 1<<20) })
	}
	inflated := make(chan error, 1)
	go func() {
		inflated <- inflate(w, blob)
		_ = w.Close()
	}()

	verifier := diffID.Verifier()
	stream := bufio.NewReaderSize(io.TeeReader(r, verifier), 64<<10)
	listed := map[string]bool{} // by folder: whether it has an entry of its own
	_, err = archive.Apply(ctx, sc.path(), stream, archive.WithConvertWhiteout(archive.OverlayConvertWhiteout),
		archive.WithFilter(func(h *tar.Header) (bool, error) {
			// These would steer overlayfs itself.
			maps.DeleteFunc(h.PAXRecords, func(key, _ string) bool { return strings.HasPrefix(key, "SCHILY.xattr.trusted.") })
			sc.Size, sc.Inodes = sc.Size+uint64(h.Size), sc.Inodes+1
			name := path.Join("/", h.Name)
			if h.Typeflag == tar.TypeDir {
				listed[name] = true
			}
			for dir := path.Dir(name); dir != "/"; dir = path.Dir(dir) {
				if _, seen := listed[dir]; seen {
					break
				}
				listed[dir] = false
			}
			return true, nil
		}))
	if err == nil {
		_, err = io.Copy(io.Discard, stream) // the digests cover the padding too
	}
	select {
	case failure := <-inflated: // the cause, if the archive ended early
		if failure != nil {
			return failure
		}
	default:
	}
	if err != nil {
		return err
	}
	if !verifier.Verified() {
		return fmt.Errorf("its content does not match its digest %s", diffID)
	}
	for dir, explicit := range listed {
		if !explicit {
			sc.implicit = append(sc.implicit, dir)
		}
	}
	return nil
}

// inflate copies r to w, undoing gzip or zstd. Media types are often wrong, so the content decides.
func inflate(w io.Writer, r io.Reader) error {
	in := bufio.NewReaderSize(r, 64<<10)
	magic, _ := in.Peek(4)
	var plain io.Reader = in
	switch {
	case bytes.HasPrefix(magic, []byte{0x1f, 0x8b}):
		z, err := gzip.NewReader(in)
		if err != nil {
			return err
		}
		plain = z
	case bytes.Equal(magic, []byte{0x28, 0xb5, 0x2f, 0xfd}):
		z, err := zstd.NewReader(in, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return err
		}
		defer z.Close()
		plain = z
	}
	_, err := io.Copy(w, plain)
	return err
}

// inherit gives each implicit folder the owner and mode that it has in the layers below, which it
// would otherwise hide. Doing so afterwards is what lets layers unpack in any order.
func (sc *scratch) inherit(below []string) error {
	for _, dir := range sc.implicit {
		own, err := fs.RootPath(sc.path(), dir)
		if err != nil {
			return err
		}
		if info, err := os.Lstat(own); err != nil || !info.IsDir() {
			continue
		}
		mode, uid, gid := os.FileMode(0o755), 0, 0
		for _, lower := range slices.Backward(below) {
			theirs, err := fs.RootPath(lower, dir)
			if err != nil {
				continue
			}
			if info, err := os.Lstat(theirs); err == nil {
				if stat := info.Sys().(*syscall.Stat_t); info.IsDir() {
					mode, uid, gid = info.Mode(), int(stat.Uid), int(stat.Gid)
				}
				break
			}
		}
		if err := errors.Join(os.Chown(own, uid, gid), os.Chmod(own, mode)); err != nil {
			return err
		}
	}
	return nil
}
