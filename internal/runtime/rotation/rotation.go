// Package rotation keeps a container's log within bounds.
package rotation

import (
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	// Size is that at which a log is set aside.
	Size = 10 << 20
	// kept is how many lie beside the current one.
	kept = 4
)

// SetAside renames a log, and removes the oldest of those renamed before. Its writer must then reopen it.
func SetAside(path string) {
	_ = os.Rename(path, path+time.Now().UTC().Format(".20060102-150405.000000")) // it may have been deleted
	dir, name := filepath.Split(path)
	entries, _ := os.ReadDir(dir)
	var rotated []string
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), name+".") {
			rotated = append(rotated, e.Name())
		}
	}
	for _, old := range rotated[:max(len(rotated)-kept, 0)] {
		_ = os.Remove(filepath.Join(dir, old))
	}
}
