package persistent

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2/maybe"
	"k8s.io/apimachinery/pkg/types"

	"github.com/proa-project/proa/internal/runtime/jsonfile"
	"github.com/proa-project/proa/internal/volumes"
)

const (
	recordsDir      = "persistent"
	recordSuffix    = ".json"
	publishedSuffix = ".published"
)

// record is all that it takes to release a volume. It holds no secret.
type record struct {
	Source   *volumes.Source `json:"source"`
	Attached bool            `json:"attached,omitempty"`
}

// published says that a volume was ready for its pod, in one boot of the machine.
type published struct {
	Boot string `json:"boot"`
	Path string `json:"path"`
	// Mount says that the path was a mount point.
	Mount bool `json:"mount,omitempty"`
	// Unchecked says that the path is the machine's own, and need not exist.
	Unchecked bool   `json:"-"`
	Relabel   bool   `json:"relabel,omitempty"`
	Group     *int64 `json:"group,omitempty"`
}

// holds reports whether the volume is still there. One that does not answer is.
func (p *published) holds() bool {
	if p.Mount {
		return isMounted(p.Path)
	}
	_, err := os.Lstat(p.Path)
	return p.Unchecked || !errors.Is(err, fs.ErrNotExist)
}

func (u *use) recordPath(suffix string) string {
	return filepath.Join(u.RootDir, "pods", string(u.uid), recordsDir, u.name+suffix)
}

func (u *use) writeRecord() error {
	text, err := json.Marshal(record{u.source, u.needsAttachment})
	if err == nil {
		err = os.MkdirAll(filepath.Dir(u.recordPath(recordSuffix)), 0o750)
	}
	if err == nil {
		err = maybe.WriteFile(u.recordPath(recordSuffix), text, 0o600)
	}
	if err != nil {
		return fmt.Errorf("record the volume: %w", err)
	}
	u.recorded.Store(true)
	return nil
}

// writePublished does not sync: the note is void after a reboot anyway. Without it, the steps are repeated.
func (u *use) writePublished(p *published) {
	text, _ := json.Marshal(p)
	_ = os.WriteFile(u.recordPath(publishedSuffix), text, 0o600)
}

func (u *use) removeRecord(suffix string) error {
	return ignoreMissing(os.Remove(u.recordPath(suffix)))
}

func (m *Manager) readRecords() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	pods, err := os.ReadDir(filepath.Join(m.RootDir, "pods"))
	for _, pod := range pods {
		dir := filepath.Join(m.RootDir, "pods", pod.Name(), recordsDir)
		files, _ := os.ReadDir(dir) // most pods have none
		for _, file := range files {
			name, isRecord := strings.CutSuffix(file.Name(), recordSuffix)
			if !isRecord {
				continue
			}
			var r record
			if err := jsonfile.Load(filepath.Join(dir, file.Name()), &r); err != nil || r.Source == nil || m.driverOf(r.Source) == nil {
				m.Log.Warn("cannot read a volume's record, so its mount will be detached without its driver", "file", filepath.Join(dir, file.Name()), "error", err)
				continue
			}
			u := m.useOf(types.UID(pod.Name()), name)
			m.join(u, r.Source)
			u.needsAttachment = r.Attached
			u.recorded.Store(true)
			var p published
			if jsonfile.Load(u.recordPath(publishedSuffix), &p) == nil && p.Boot == m.BootID {
				u.inherited = &p
			}
		}
	}
	return ignoreMissing(err)
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
