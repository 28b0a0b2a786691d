package volume

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/proa-project/proa/internal/node/host"
)

// memory is the one tmpfs that holds every pod's Secrets and tokens, mounted while any pod has some.
// Containers only read there, so they cannot fill it; and a mount for each volume would slow the start
// of every container, whose runtime copies the machine's whole table of mounts.
type memory struct {
	dir string
	mu  sync.Mutex
}

// podDir returns a pod's folder, which exists.
func (m *memory) podDir(uid types.UID) (string, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !host.Windows && !inMemory(m.dir) { // Windows has no such file system
		if err := os.MkdirAll(m.dir, 0o750); err != nil {
			return "", err
		}
		if !inMemory(m.dir) {
			if err := mountMemory(m.dir, "mode=750"); err != nil {
				return "", err
			}
		}
	}
	dir := filepath.Join(m.dir, string(uid))
	return dir, os.MkdirAll(dir, 0o750)
}

func (m *memory) release(uid types.UID) error {
	if err := RemoveTree(filepath.Join(m.dir, string(uid))); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	dir, err := os.Open(m.dir)
	if err != nil {
		return nil // never made
	}
	_, err = dir.Readdirnames(1)
	_ = dir.Close()
	if errors.Is(err, io.EOF) {
		return RemoveTree(m.dir)
	}
	return err
}
