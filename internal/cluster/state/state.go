// Package state is what a server keeps, its keys and its store, and how it shares them with other
// servers: the move to etcd, joining and removal, rotation of keys, backups and restoring.
//
// The data directory alone says where the objects are, so no lost flag can start a stale or empty
// cluster. Data is never deleted: what is replaced moves to the folder "set-aside".
package state

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/proa-project/proa/internal/api"
	"github.com/proa-project/proa/internal/cluster/join"
	"github.com/proa-project/proa/internal/cluster/pki"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
	"github.com/proa-project/proa/internal/store/etcd"
	"github.com/proa-project/proa/internal/store/pebble"
)

// What a data directory holds, besides [pki.KeysFile].
const (
	storeDir       = "store"
	memberDir      = "etcd"
	membershipFile = "etcd.json"
	addressFile    = "address"
	restoringDir   = "restoring"
	asideDir       = "set-aside"
)

// Config describes a server.
type Config struct {
	// DataDir must be locked. With none, the state lives in memory.
	DataDir string
	Etcd    Etcd
	// StartMember is needed only for an embedded etcd.
	StartMember etcd.StartMember
	// Name, Address and Version are what other servers know this one by.
	Name, Version string
	Address       netip.AddrPort
	// Mutated is [store.Config.Mutated].
	Mutated func(store.Resource, object.Key)
	Log     *slog.Logger
}

// State is open for as long as its server runs.
type State struct {
	Keys  *pki.Keys
	Store *store.Store

	config Config
	// These are nil unless the store is on etcd.
	etcd       *etcd.Log
	membership *membership
	disconnect func()

	savingKeys sync.Mutex
}

// Open makes a cluster if there is none, and moves one to etcd if the settings newly ask for that.
func Open(ctx context.Context, config Config) (*State, error) {
	s := &State{config: config}
	log, err := s.openLog(ctx)
	if err == nil {
		c := store.Config{Log: log, Codec: api.Codec{}, Shared: s.etcd != nil, Mutated: config.Mutated, Panics: config.Log}
		if config.DataDir != "" {
			c.Sealer = s.Keys.Secrets
		}
		s.Store, err = store.Open(ctx, c)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Close waits for writes in flight.
func (s *State) Close() (err error) {
	if s.Store != nil {
		err = s.Store.Close()
	}
	if s.disconnect != nil {
		s.disconnect()
	}
	return err
}

func (c *Config) path(name string) string { return filepath.Join(c.DataDir, name) }

func (c *Config) has(name string) bool {
	_, err := os.Lstat(c.path(name))
	return !errors.Is(err, fs.ErrNotExist)
}

func (s *State) openLog(ctx context.Context) (_ store.Log, err error) {
	c := &s.config
	switch {
	case c.DataDir == "":
		s.Keys, err = pki.NewKeys()
		return store.NewMemoryLog(), err
	case c.has(restoringDir):
		return nil, fmt.Errorf("a restore into %s was cut short; run `proa restore` again", c.DataDir)
	case c.has(membershipFile) || len(c.Etcd.Endpoints) > 0:
		err := s.openEtcd(ctx)
		return s.etcd, err
	case c.has(join.IdentityFile) && !c.has(storeDir): // a new cluster would end the node's pods
		return nil, fmt.Errorf("%s belongs to a node that has joined a cluster; start it with `proa join`, or run `proa reset` first", c.DataDir)
	case c.has(memberDir + "/member"):
		return nil, fmt.Errorf("%s holds an etcd, and no %s; start with --etcd %s, or `proa restore` a backup", c.DataDir, membershipFile, Embedded)
	}
	var disk *pebble.Disk
	var both errgroup.Group // side by side, since at the first start each waits for the disk
	if c.has(storeDir) {
		err = s.loadKeys()
	} else {
		both.Go(func() (err error) {
			s.Keys, err = pki.LoadOrCreate(c.DataDir)
			return err
		})
	}
	if err == nil {
		disk, err = pebble.Open(c.path(storeDir), c.Log)
	}
	if err = errors.Join(err, both.Wait()); err != nil && disk != nil {
		err = errors.Join(err, disk.Close())
	}
	return store.NewLog(disk), err
}

// loadKeys makes new ones only for a cluster that has no objects.
func (s *State) loadKeys() (err error) {
	c := &s.config
	if !c.has(pki.KeysFile) {
		objects, _, err := c.readDisk()
		if err != nil {
			return err
		}
		if len(objects) > 0 || c.has(membershipFile) {
			return fmt.Errorf("%s is missing, and the cluster cannot run without it; put it back, or `proa restore` a backup", c.path(pki.KeysFile))
		}
	}
	s.Keys, err = pki.LoadOrCreate(c.DataDir)
	return err
}

// readDisk returns what Pebble holds, if anything, and a revision above any that it has given out.
func (c *Config) readDisk() ([]*store.Write, int64, error) {
	if !c.has(storeDir) {
		return nil, 0, nil
	}
	disk, err := pebble.Open(c.path(storeDir), c.Log)
	if err != nil {
		return nil, 0, err
	}
	objects, ceiling, err := disk.Load()
	return objects, ceiling + 1, errors.Join(err, disk.Close())
}

// setAside moves those of the entries that exist to a new folder, and returns it, or "" if none does.
func (c *Config) setAside(names ...string) (aside string, err error) {
	for _, name := range names {
		if !c.has(name) {
			continue
		}
		if aside == "" {
			if err = os.MkdirAll(c.path(asideDir), 0o700); err == nil {
				aside, err = os.MkdirTemp(c.path(asideDir), time.Now().UTC().Format("20060102T150405Z-"))
			}
		}
		if err == nil {
			err = os.Rename(c.path(name), filepath.Join(aside, name))
		}
		if err != nil {
			return "", err
		}
	}
	return aside, pki.SyncDir(c.DataDir)
}

// CheckMayJoin refuses to make a node's folder of a server's, as joining would end its cluster's pods.
func CheckMayJoin(dataDir string) error {
	if c := (Config{DataDir: dataDir}); !c.has(join.IdentityFile) && (c.has(storeDir) || c.has(membershipFile)) {
		return fmt.Errorf("%s belongs to a server; start it with `proa up`, or run `proa reset` first", dataDir)
	}
	return nil
}
