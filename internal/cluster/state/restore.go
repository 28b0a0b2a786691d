package state

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/proa-project/proa/internal/cluster/backup"
	"github.com/proa-project/proa/internal/cluster/pki"
	"github.com/proa-project/proa/internal/store/pebble"
)

// revisionJump is the least that a restore adds to the revision.
const revisionJump = 1 << 30

// BackupStopped writes a backup of a server that is not running.
func BackupStopped(ctx context.Context, c Config, w io.Writer) error {
	if c.has(membershipFile) {
		return errors.New("a server on etcd must be running to be backed up")
	}
	if !c.has(storeDir) {
		return fmt.Errorf("%s holds no cluster", c.DataDir)
	}
	s, err := Open(ctx, c)
	if err != nil {
		return err
	}
	return errors.Join(s.Backup(ctx, w), s.Close())
}

// HoldsCluster reports whether a restore into a data directory would replace one.
func HoldsCluster(dataDir string) bool {
	c := Config{DataDir: dataDir}
	return !c.has(restoringDir) && slices.ContainsFunc([]string{pki.KeysFile, storeDir, membershipFile}, c.has)
}

// Restore makes a stopped server's data directory hold a backup, as a cluster of one server. It
// returns where the earlier data has been set aside, if there was any.
func Restore(c Config, b *backup.Backup) (aside string, err error) {
	staged := c.path(restoringDir + ".new")
	defer func() { _ = os.RemoveAll(staged) }()
	if err := errors.Join(os.RemoveAll(staged), os.Mkdir(staged, 0o700)); err != nil {
		return "", err
	}
	if err := stage(Config{DataDir: staged, Log: c.Log}, b); err != nil {
		return "", fmt.Errorf("nothing was replaced: %w", err)
	}
	// While this folder exists the server does not start, so a crash cannot leave half of each cluster.
	if err := errors.Join(os.MkdirAll(c.path(restoringDir), 0o700), pki.SyncDir(c.DataDir)); err != nil {
		return "", err
	}
	if aside, err = c.setAside(pki.KeysFile, storeDir, membershipFile, memberDir); err != nil {
		return "", err
	}
	for _, name := range []string{pki.KeysFile, storeDir} {
		if err := os.Rename(filepath.Join(staged, name), c.path(name)); err != nil {
			return aside, err
		}
	}
	if err := pki.SyncDir(c.DataDir); err != nil {
		return aside, err
	}
	return aside, errors.Join(os.Remove(c.path(restoringDir)), pki.SyncDir(c.DataDir))
}

func stage(c Config, b *backup.Backup) error {
	disk, err := pebble.Open(c.path(storeDir), c.Log)
	if err != nil {
		return err
	}
	// Clients have seen later revisions, perhaps from an earlier restore. The clock is ahead of them all.
	ceiling := max(b.Revision+revisionJump, time.Now().UnixMicro())
	err = disk.Save(nil, ceiling)
	for batch := range slices.Chunk(b.Objects, 256) {
		if err == nil {
			err = disk.Save(batch, ceiling)
		}
	}
	return errors.Join(err, disk.Close(), b.Keys.Save(c.DataDir))
}
