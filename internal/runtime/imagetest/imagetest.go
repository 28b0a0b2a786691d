// Package imagetest builds container images for tests, with no registry.
package imagetest

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// Entry is one of a layer's.
type Entry struct {
	tar.Header
	Body string
}

// File is a regular file that anyone can read and run.
func File(path, body string) Entry {
	return Entry{tar.Header{Name: path, Typeflag: tar.TypeReg, Mode: 0o755, Size: int64(len(body))}, body}
}

// Dir is a folder.
func Dir(path string, mode int64) Entry {
	return Entry{Name: path + "/", Typeflag: tar.TypeDir, Mode: mode}
}

// Symlink is a symbolic link.
func Symlink(path, target string) Entry {
	return Entry{Name: path, Typeflag: tar.TypeSymlink, Linkname: target}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Tar returns an archive of the entries.
func Tar(entries ...Entry) []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, e := range entries {
		must(0, w.WriteHeader(&e.Header))
		must(io.WriteString(w, e.Body))
	}
	must(0, w.Close())
	return archive.Bytes()
}

// Layer returns an uncompressed layer.
func Layer(entries ...Entry) v1.Layer {
	return static.NewLayer(Tar(entries...), types.OCIUncompressedLayer)
}

// Image returns an image for this machine.
func Image(config v1.Config, layers ...v1.Layer) v1.Image {
	base := must(mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: config, RootFS: v1.RootFS{Type: "layers"}}))
	return must(mutate.AppendLayers(base, layers...))
}

// Save returns an archive like that of "docker save".
func Save(tag string, img v1.Image) []byte {
	var archive bytes.Buffer
	must(0, tarball.Write(must(name.NewTag(tag)), img, &archive))
	return archive.Bytes()
}

// Program compiles a package, and returns it as a file at path.
func Program(pkg, path string) (Entry, error) {
	dir, err := os.MkdirTemp("", "program")
	if err != nil {
		return Entry{}, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", filepath.Join(dir, "program"), pkg)
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return Entry{}, fmt.Errorf("build %s: %w\n%s", pkg, err, output)
	}
	program, err := os.ReadFile(filepath.Join(dir, "program"))
	return File(path, string(program)), err
}

// Toolbox returns a layer that has the program in ./toolbox as /bin/tool, with the user app (1000, in
// the groups 2000 and 3000).
func Toolbox() (v1.Layer, error) {
	tool, err := Program("github.com/proa-project/proa/internal/runtime/imagetest/toolbox", "bin/tool")
	if err != nil {
		return nil, err
	}
	return Layer(tool, Dir("tmp", 0o1777),
		File("etc/passwd", "root:x:0:0::/root:\napp:x:1000:2000::/home/app:\n"), File("etc/group", "root:x:0:\napp:x:2000:\nextra:x:3000:app\n")), nil
}
