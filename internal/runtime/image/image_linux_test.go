package image_test

import (
	"archive/tar"
	"bytes"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/compression"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/proa-project/proa/internal/runtime/image"
	"github.com/proa-project/proa/internal/runtime/imagetest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open(t *testing.T, registries image.Registries) *image.Store {
	if os.Geteuid() != 0 {
		t.Skip("unpacking needs root")
	}
	s := must(image.Open(t.TempDir(), image.Options{Registries: registries, Log: slog.New(slog.NewTextHandler(t.Output(), nil))}))
	t.Cleanup(func() { must(0, s.Close()) })
	return s
}

// serve starts a registry behind before, which may answer in its place, and returns its host.
func serve(t *testing.T, before func(http.ResponseWriter, *http.Request) (answered bool)) string {
	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if before == nil || !strings.Contains(r.UserAgent(), "proa ") || !before(w, r) {
			images.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return strings.TrimPrefix(server.URL, "http://")
}

func push(ref string, layers ...v1.Layer) {
	must(0, remote.Write(must(name.ParseReference(ref)), imagetest.Image(v1.Config{}, layers...)))
}

func plain(host string) image.Registries {
	return image.Registries{Hosts: map[string]image.Registry{host: {PlainHTTP: true}}}
}

// files returns the content of each file of that name in the store's layers.
func files(s *image.Store, name string) (contents []string) {
	for _, path := range must(filepath.Glob(filepath.Join(s.LayersDir(), "*", name))) {
		contents = append(contents, string(must(os.ReadFile(path))))
	}
	return contents
}

func TestAnIndexGivesThisPlatformsImageInAnyCompressionAndLayersAreShared(t *testing.T) {
	host := serve(t, nil)
	compressed := func(how compression.Compression, file string) v1.Layer {
		return must(tarball.LayerFromOpener(func() (io.ReadCloser, error) {
			return io.NopCloser(bytes.NewReader(imagetest.Tar(imagetest.File(file, string(how))))), nil
		}, tarball.WithCompression(how)))
	}
	base := compressed(compression.GZip, "base")
	on := func(architecture string, top v1.Layer) mutate.IndexAddendum {
		return mutate.IndexAddendum{Add: imagetest.Image(v1.Config{}, base, top), Platform: &v1.Platform{OS: "linux", Architecture: architecture}}
	}
	index := mutate.AppendManifests(empty.Index, on("mips", compressed(compression.GZip, "top")), on(runtime.GOARCH, compressed(compression.ZStd, "top")))
	must(0, remote.WriteIndex(must(name.ParseReference(host+"/many:1")), index))
	push(host+"/base:1", base)
	s := open(t, plain(host))
	must(s.Pull(t.Context(), host+"/many:1", image.Credentials{}))
	must(s.Pull(t.Context(), host+"/base:1", image.Credentials{}))
	if got := strings.Join(append(files(s, "base"), files(s, "top")...), " "); got != "gzip zstd" {
		t.Errorf("the layers hold %q", got)
	}
}

func TestALayerThatIsNotWhatItsDigestSaysIsRefused(t *testing.T) {
	layer := imagetest.Layer(imagetest.File("file", "right"))
	host := serve(t, func(w http.ResponseWriter, r *http.Request) bool {
		swapped := strings.HasSuffix(r.URL.Path, must(layer.Digest()).String())
		if swapped {
			_, _ = w.Write(imagetest.Tar(imagetest.File("file", "wrong")))
		}
		return swapped
	})
	push(host+"/app:1", layer)
	s := open(t, plain(host))
	if _, err := s.Pull(t.Context(), host+"/app:1", image.Credentials{}); err == nil || len(files(s, "file"))+len(must(s.List())) > 0 {
		t.Errorf("got %v, and kept %q", err, files(s, "file"))
	}
}

func TestALayerCannotWriteOutsideItsRoot(t *testing.T) {
	outside := t.TempDir()
	precious := filepath.Join(outside, "precious")
	must(0, os.WriteFile(precious, []byte("intact"), 0o600))
	climb := strings.Repeat("../", 12)
	for what, entries := range map[string][]imagetest.Entry{
		"dots":      {imagetest.File(climb+precious, "spoilt")},
		"link":      {imagetest.Symlink("door", outside), imagetest.File("door/precious", "spoilt")},
		"hard link": {{Name: "twin", Typeflag: tar.TypeLink, Linkname: climb + precious, Mode: 0o777}},
		"whiteout":  {imagetest.Symlink("door", climb+outside), imagetest.File("door/.wh.precious", "")},
	} {
		archive := imagetest.Save("odd:1", imagetest.Image(v1.Config{}, imagetest.Layer(entries...)))
		_, _ = open(t, image.Registries{}).Import(t.Context(), bytes.NewReader(archive)) // refusing it is as good as confining it
		if text, _ := os.ReadFile(precious); string(text) != "intact" || must(os.Stat(precious)).Mode() != 0o600 || len(must(os.ReadDir(outside))) != 1 {
			t.Fatalf("%s: the layer reached outside", what)
		}
	}
}

func TestPlainHTTPIsUsedOnlyWhereAskedFor(t *testing.T) {
	host := serve(t, func(http.ResponseWriter, *http.Request) bool {
		t.Error("the registry was asked in the clear")
		return false
	})
	push(host+"/app:1", imagetest.Layer(imagetest.File("file", "text")))
	if _, err := open(t, image.Registries{}).Pull(t.Context(), host+"/app:1", image.Credentials{}); err == nil || !strings.Contains(err.Error(), "plainHTTP") {
		t.Errorf("got %v", err)
	}
}

func TestCredentialsGoToTheirRegistryAndNotToItsMirror(t *testing.T) {
	var mirrorAsked atomic.Bool
	demand := func(w http.ResponseWriter, r *http.Request) bool {
		if _, password, _ := r.BasicAuth(); password == "sesame" {
			return false
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		w.WriteHeader(http.StatusUnauthorized)
		return true
	}
	origin, mirror := serve(t, demand), serve(t, func(w http.ResponseWriter, r *http.Request) bool {
		if mirrorAsked.Store(true); r.Header.Get("Authorization") != "" {
			t.Error("the mirror was given credentials")
		}
		return demand(w, r)
	})
	push(origin+"/app:1", imagetest.Layer(imagetest.File("file", "text")))
	registries := plain(origin)
	registries.Mirror = "http://" + mirror
	s := open(t, registries)
	if _, err := s.Pull(t.Context(), origin+"/app:1", image.Credentials{}); err == nil {
		t.Error("it was pulled without credentials")
	}
	if _, err := s.Pull(t.Context(), origin+"/app:1", image.Credentials{Username: "me", Password: "sesame"}); err != nil || !mirrorAsked.Load() {
		t.Errorf("got %v; the mirror was asked: %v", err, mirrorAsked.Load())
	}
}

func TestImportedImagesAreMarked(t *testing.T) {
	host := serve(t, nil)
	push(host+"/pulled:1", imagetest.Layer(imagetest.File("pulled", "")))
	s := open(t, plain(host))
	must(s.Pull(t.Context(), host+"/pulled:1", image.Credentials{}))
	must(s.Import(t.Context(), bytes.NewReader(imagetest.Save("imported:1", imagetest.Image(v1.Config{}, imagetest.Layer(imagetest.File("imported", "")))))))
	if must(s.Find(host+"/pulled:1")).Imported || !must(s.Find("imported:1")).Imported {
		t.Errorf("got %+v", must(s.List()))
	}
}
