package manifest_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/cluster"
	"github.com/proa-project/proa/internal/clustertest"
	"github.com/proa-project/proa/internal/manifest"
	"github.com/proa-project/proa/internal/object"
)

const app = `---
# nothing but a comment
---
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: ConfigMap, metadata: {name: first, namespace: app}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: second, namespace: app}
data:
  text: |
    héllo
    there
---
{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "app"}}
`

func load(t *testing.T, c *clustertest.Cluster, text string) error {
	t.Helper()
	dir := t.TempDir()
	for name, content := range map[string]string{"app.yaml": text, "README.md": "not a manifest"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	manifests, err := manifest.Read(dir)
	if err != nil {
		return err
	}
	return cluster.Apply(t.Context(), c.API, manifests)
}

func TestFilesAreReadAsPeopleSaveThem(t *testing.T) {
	windows := strings.ReplaceAll(app, "\n", "\r\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	for name, text := range map[string]string{"plain": app, "CRLF": windows, "byte-order mark": "\ufeff" + app, "UTF-16": utf16} {
		t.Run(name, func(t *testing.T) {
			c := clustertest.InMemory(t)
			for range 2 { // a restart applies them again
				if err := load(t, c, text); err != nil {
					t.Fatal(err)
				}
			}
			found, err := client.ConfigMaps(c.Client).List(t.Context(), object.Query{Namespace: "app"})
			if err != nil || len(found) != 2 || found[1].Data["text"] != "héllo\nthere\n" {
				t.Errorf("got %v, %v", found, err)
			}
		})
	}
}

func TestABadManifestIsRefusedByItsCause(t *testing.T) {
	c := clustertest.InMemory(t)
	for text, want := range map[string]string{
		"---\n{}\n---\nkind: ConfigMap": "an object needs apiVersion, kind and metadata.name",
		"a: 1\na: 2":                    `key "a" already set`,
		"{apiVersion: v1, kind: ConfigMapp, metadata: {name: a}}":           "no kind ConfigMapp is served at v1",
		"{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, date: {}}":  ".date: field not declared",
		"{apiVersion: v1, kind: ConfigMap, metadata: {name: 'Not a name'}}": "metadata.name: Invalid value",
	} {
		if err := load(t, c, text); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "app.yaml") {
			t.Errorf("%s: got %v, want the file's name and %q", text, err, want)
		}
	}
}
