package image

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/containerd/containerd/v2/pkg/archive"
	"github.com/distribution/reference"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/opencontainers/go-digest"
)

// maxDocument bounds a manifest or configuration, which is read into memory.
const maxDocument = 16 << 20

// Import adds the images of a "docker save" or OCI archive, which may be compressed, and returns
// their names, or the IDs of those that have none.
func (s *Store) Import(ctx context.Context, r io.Reader) ([]string, error) {
	// An archive lists its images last, so it is laid out on disk first.
	spool, err := s.newScratch()
	if err != nil {
		return nil, err
	}
	defer spool.discard()
	plain, w := io.Pipe()
	defer func() { _ = plain.Close() }()
	go func() { _ = w.CloseWithError(inflate(w, r)) }()
	_, err = archive.Apply(ctx, spool.path(), plain, archive.WithNoSameOwner(), archive.WithFilter(func(h *tar.Header) (bool, error) {
		return h.Typeflag == tar.TypeReg || h.Typeflag == tar.TypeSymlink || h.Typeflag == tar.TypeLink, nil
	}))
	if err != nil {
		return nil, fmt.Errorf("read the archive: %w", err)
	}
	root, err := os.OpenRoot(spool.path())
	if err != nil {
		return nil, err
	}
	defer func() { _ = root.Close() }()

	sources, err := layout{root}.images()
	if err != nil {
		return nil, err
	}
	var imported []string
	for _, src := range sources {
		id, err := s.add(ctx, src)
		if err != nil {
			return imported, err
		}
		if len(src.names) == 0 {
			imported = append(imported, id)
		} else {
			imported = append(imported, src.names[0])
		}
	}
	return imported, nil
}

// layout is an extracted archive.
type layout struct{ *os.Root }

func (l layout) images() (sources []source, err error) {
	if _, missing := l.Stat("index.json"); missing == nil {
		sources, err = l.ociImages()
	} else if _, missing := l.Stat("manifest.json"); missing == nil {
		sources, err = l.dockerImages()
	} else {
		return nil, errors.New(`the archive has neither manifest.json nor index.json; make one with "docker save" or as an OCI archive`)
	}
	if err == nil && len(sources) == 0 {
		return nil, fmt.Errorf("the archive has no image for %s", platform())
	}
	return sources, err
}

func (l layout) read(file string, want *v1.Hash) ([]byte, error) {
	if info, err := l.Stat(file); err == nil && info.Size() > maxDocument {
		return nil, fmt.Errorf("%s is larger than %d bytes", file, maxDocument)
	}
	data, err := l.ReadFile(file)
	if err == nil && want != nil && digest.FromBytes(data).String() != want.String() {
		return nil, fmt.Errorf("%s does not match its digest", file)
	}
	return data, err
}

func decode[T any](l layout, file string, want *v1.Hash) (document T, err error) {
	data, err := l.read(file, want)
	if err != nil {
		return document, err
	}
	if err := json.Unmarshal(data, &document); err != nil {
		return document, fmt.Errorf("%s: %w", file, err)
	}
	return document, nil
}

func (l layout) source(config string, want *v1.Hash, layers, names []string) (src source, err error) {
	src = source{imported: true, layers: len(layers), open: func(i int) (io.ReadCloser, error) { return l.Open(layers[i]) }}
	for _, name := range names {
		named, err := reference.ParseDockerRef(name)
		if err != nil {
			return src, fmt.Errorf("image %q: %w", name, err)
		}
		src.names = append(src.names, named.String())
	}
	src.config, err = l.read(config, want)
	return src, err
}

func (l layout) dockerImages() ([]source, error) {
	entries, err := decode[[]struct {
		Config           string
		RepoTags, Layers []string
	}](l, "manifest.json", nil)
	if err != nil {
		return nil, err
	}
	sources := make([]source, len(entries))
	for i, e := range entries {
		if sources[i], err = l.source(e.Config, nil, e.Layers, e.RepoTags); err != nil {
			return nil, err
		}
	}
	return sources, nil
}

func blobPath(h v1.Hash) string { return path.Join("blobs", h.Algorithm, h.Hex) }

func (l layout) ociImages() ([]source, error) {
	top, err := decode[v1.IndexManifest](l, "index.json", nil)
	if err != nil {
		return nil, err
	}
	var sources []source
	for _, entry := range top.Manifests {
		manifest, err := l.forPlatform(entry)
		if err != nil {
			return nil, err
		}
		if manifest == nil {
			continue
		}
		var layers []string
		for _, layer := range manifest.Layers {
			layers = append(layers, blobPath(layer.Digest))
		}
		src, err := l.source(blobPath(manifest.Config.Digest), &manifest.Config.Digest, layers, ociNames(entry))
		if err != nil {
			return nil, err
		}
		sources = append(sources, src)
	}
	return sources, nil
}

func ociNames(entry v1.Descriptor) []string {
	name := entry.Annotations["io.containerd.image.name"]
	// The standard annotation may be a bare tag, which names nothing.
	if standard := entry.Annotations["org.opencontainers.image.ref.name"]; name == "" && strings.ContainsAny(standard, ":/") {
		name = standard
	}
	if name == "" {
		return nil
	}
	if named, err := reference.ParseNormalizedNamed(name); err == nil {
		return []string{name, named.Name() + "@" + entry.Digest.String()}
	}
	return []string{name}
}

// forPlatform returns the manifest at or beneath entry that this machine can run, if there is one.
func (l layout) forPlatform(entry v1.Descriptor) (*v1.Manifest, error) {
	if entry.Platform != nil && !entry.Platform.Satisfies(platform()) {
		return nil, nil
	}
	if !entry.MediaType.IsIndex() {
		manifest, err := decode[*v1.Manifest](l, blobPath(entry.Digest), &entry.Digest)
		if manifest == nil || !manifest.Config.MediaType.IsConfig() {
			return nil, err
		}
		return manifest, err
	}
	children, err := decode[v1.IndexManifest](l, blobPath(entry.Digest), &entry.Digest)
	for _, child := range children.Manifests {
		// An archive often holds only some of the images that its index lists.
		if manifest, err := l.forPlatform(child); manifest != nil || err != nil && !errors.Is(err, fs.ErrNotExist) {
			return manifest, err
		}
	}
	return nil, err
}
