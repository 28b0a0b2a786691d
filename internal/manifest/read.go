// Package manifest reads Kubernetes objects from files as people save them.
package manifest

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
)

var extensions = []string{".json", ".yaml", ".yml"}

// Manifest is one object, and where it was read.
type Manifest struct {
	*unstructured.Unstructured
	File string
}

// ReadText returns a file as UTF-8, which it must be unless a byte-order mark says otherwise.
// "-" is standard input.
func ReadText(path string) (data []byte, err error) {
	if path == "-" {
		data, err = io.ReadAll(os.Stdin)
	} else {
		data, err = os.ReadFile(path)
	}
	if err != nil {
		return nil, err
	}
	data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return data, err
}

// Read returns the objects in files, and in the manifests directly within folders, in order.
// Empty documents are passed over, and a List stands for its items.
func Read(paths ...string) ([]Manifest, error) { return ReadKinds(nil, paths...) }

// ReadKinds is [Read] for objects of some kinds. It passes over all else, such as a kustomization.
func ReadKinds(kinds []string, paths ...string) ([]Manifest, error) {
	var all []Manifest
	for _, path := range paths {
		files, err := filesAt(path)
		if err != nil {
			return nil, err
		}
		for _, file := range files {
			manifests, err := readFile(file, kinds)
			if err != nil {
				return nil, fmt.Errorf("read %s: %w", file, err)
			}
			all = append(all, manifests...)
		}
	}
	return all, nil
}

func filesAt(path string) ([]string, error) {
	if path == "-" {
		return []string{path}, nil
	}
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return []string{path}, err
	}
	entries, err := os.ReadDir(path)
	var files []string
	for _, entry := range entries {
		if !entry.IsDir() && slices.Contains(extensions, filepath.Ext(entry.Name())) {
			files = append(files, filepath.Join(path, entry.Name()))
		}
	}
	if err == nil && files == nil {
		err = fmt.Errorf("%s has no file that ends in %s", path, strings.Join(extensions, ", "))
	}
	return files, err
}

func readFile(file string, kinds []string) ([]Manifest, error) {
	text, err := ReadText(file)
	if err != nil {
		return nil, err
	}
	var manifests []Manifest
	add := func(o runtime.Object) error {
		m := Manifest{o.(*unstructured.Unstructured), file}
		if kinds != nil && !slices.Contains(kinds, m.GetKind()) {
			return nil
		}
		if m.GetAPIVersion() == "" || m.GetKind() == "" || m.GetName() == "" {
			return errors.New("an object needs apiVersion, kind and metadata.name")
		}
		manifests = append(manifests, m)
		return nil
	}
	documents := yaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))
	for n := 1; ; n++ {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return manifests, nil
		}
		o := &unstructured.Unstructured{}
		if err == nil {
			err = yaml.UnmarshalStrict(document, &o.Object)
		}
		switch {
		case err != nil || len(o.Object) == 0:
		case o.IsList():
			err = o.EachListItem(add)
		default:
			err = add(o)
		}
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", n, err)
		}
	}
}
