package machine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

// dataEntries is what a server or a node keeps in its data folder, besides the runtime's part.
func dataEntries() []string {
	return []string{"store", "keys.json", "member.json", "volumes", "admin.conf", "etcd", "etcd.json", "servers.json", "address", "restoring", "restoring.new", "set-aside"}
}

// lockOf returns the lock that a running proa holds, and does not make its file.
func lockOf(dataDir string) *flock.Flock {
	return flock.New(filepath.Join(dataDir, "lock"), flock.SetFlag(os.O_RDONLY))
}

// Reset removes the cluster whose data lies in dataDir, and its node if that is this machine. It
// changes nothing while either runs.
func Reset(ctx context.Context, dataDir string) error {
	dataDir, err := filepath.Abs(dataDir)
	if err != nil {
		return err
	}
	// Proa's folders are known by this file. In any other, the same names are somebody else's.
	lock := lockOf(dataDir)
	ours, err := lock.TryLock()
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return fmt.Errorf("%w; run this with sudo", err)
	case !ours:
		return fmt.Errorf("proa is running on %s; stop it first", dataDir)
	}
	defer func() { _ = lock.Close() }()
	if err := resetNode(ctx, dataDir); err != nil || !ours {
		return err
	}
	for _, name := range dataEntries() {
		if err := removeAll(filepath.Join(dataDir, name)); err != nil {
			return err
		}
	}
	if err := errors.Join(lock.Close(), os.Remove(lock.Path())); err != nil {
		return err
	}
	if info, err := os.Lstat(dataDir); err == nil && info.IsDir() {
		_ = os.Remove(dataDir) // it stays if it is a mount point, or holds something else
	}
	return nil
}
