package runtime

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/proa-project/proa/internal/runtime/supervisor"
)

const (
	ownName        = "runtime" // in the data folder and in the run folder
	imagesName     = "images"
	sandboxesName  = "sandboxes"
	containersName = "containers"

	recordFile = "record.json" // in a container's data folder: written once it is created
	exitFile   = "exit.json"   // beside it: its last status
	readyFile  = "ready.json"  // in a sandbox's run folder: written once it is set up
	specFile   = "config.json"

	recordFormat = 1
)

// layout says where things lie. Records are not synced: after a power cut they describe only what
// has ended, and a torn one is dropped.
type layout struct{ data, run string }

func newLayout(dataDir, runDir string) (layout, error) {
	data, dataErr := filepath.Abs(filepath.Join(dataDir, ownName))
	run, runErr := filepath.Abs(filepath.Join(runDir, ownName))
	return layout{data, run}, errors.Join(dataErr, runErr)
}

func (l layout) sandboxRecord(id string) string { return filepath.Join(l.data, sandboxesName, id) }
func (l layout) sandboxDir(id string) string    { return filepath.Join(l.run, sandboxesName, id) }
func (l layout) containerDir(id string) string  { return filepath.Join(l.data, containersName, id) }
func (l layout) bundle(id string) string        { return supervisor.Bundle(l.run, id) }

func (l layout) rootfs(id string) string { return filepath.Join(l.bundle(id), "rootfs") }

// ErrRunning is returned while another process is this machine's node.
var ErrRunning = errors.New("proa is already running a node on this machine")

// claim makes the folders, and locks them until the lock is closed.
func (l layout) claim() (*flock.Flock, error) {
	// The root of a pod's user namespace has to pass through these.
	for _, dir := range []string{filepath.Dir(l.run), l.run, l.sandboxDir(""), l.bundle("")} {
		if err := errors.Join(os.MkdirAll(dir, 0o711), os.Chmod(dir, 0o711)); err != nil {
			return nil, err
		}
	}
	lock, err := l.lock()
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.MkdirAll(l.sandboxRecord(""), 0o700), os.MkdirAll(l.containerDir(""), 0o700)); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lock, nil
}

func (l layout) lock() (*flock.Flock, error) {
	lock := flock.New(filepath.Join(l.run, "lock"))
	locked, err := lock.TryLock()
	if err == nil && !locked {
		err = fmt.Errorf("%w; stop it first", ErrRunning)
	}
	return lock, err
}

// writeReadable writes a file for any user in a container, whatever our umask is.
func writeReadable(path, text string) error {
	return errors.Join(os.WriteFile(path, []byte(text), 0o644), os.Chmod(path, 0o644))
}

func makeDir(path string, mode os.FileMode, uid, gid int) error {
	if err := os.Mkdir(path, mode); err != nil {
		return err
	}
	return errors.Join(os.Chown(path, uid, gid), os.Chmod(path, mode))
}
