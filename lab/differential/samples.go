package main

import (
	"embed"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/proa-project/proa/internal/manifest"
)

//go:embed *.yaml
var files embed.FS

// samples are what random objects are made from.
type samples struct {
	// Forms holds plausible values for each form of scalar, and Spoilers doubtful ones.
	Forms, Spoilers map[string][]any
	// Places come before Forms. The first that matches is used.
	Places []struct {
		Match        *regexp.Regexp
		Values, Keys []any
	}
	Fixtures, Seeds []*unstructured.Unstructured

	manifests []*unstructured.Unstructured
}

func loadSamples(folders []string) (*samples, error) {
	all := &samples{}
	names, err := fs.Glob(files, "*.yaml")
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		s := samples{Forms: all.Forms, Spoilers: all.Spoilers}
		text, err := files.ReadFile(name)
		if err == nil {
			err = yaml.UnmarshalStrict(text, &s)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		all.Forms, all.Spoilers, all.Places = s.Forms, s.Spoilers, append(all.Places, s.Places...)
		all.Fixtures, all.Seeds = append(all.Fixtures, s.Fixtures...), append(all.Seeds, s.Seeds...)
	}
	for _, folder := range folders {
		if err := filepath.WalkDir(folder, all.addManifests); err != nil {
			return nil, err
		}
	}
	return all, nil
}

func (s *samples) addManifests(path string, entry fs.DirEntry, err error) error {
	if err != nil || entry.IsDir() || !slices.Contains([]string{".json", ".yaml", ".yml"}, filepath.Ext(path)) {
		return err
	}
	read, err := manifest.Read(path)
	if err != nil {
		fmt.Fprintf(os.Stderr, "skipped: %.150s\n", strings.ReplaceAll(err.Error(), "\n", " "))
	}
	for _, m := range read {
		s.manifests = append(s.manifests, m.Unstructured)
	}
	return nil
}

// fixtures are the objects that admission looks at, and with custom the manifests' definitions.
func (s *samples) fixtures(custom bool) []*unstructured.Unstructured {
	all := slices.Clone(s.Fixtures)
	for _, o := range s.manifests {
		if custom && o.GetKind() == "CustomResourceDefinition" && o.GetAPIVersion() == "apiextensions.k8s.io/v1" {
			all = append(all, o)
		}
	}
	return all
}

// at returns the values and the map keys that are known to suit a place.
func (s *samples) at(p place) (values, keys []any) {
	for _, rule := range s.Places {
		if rule.Match.MatchString(p.id) {
			return rule.Values, rule.Keys
		}
	}
	return nil, nil
}
