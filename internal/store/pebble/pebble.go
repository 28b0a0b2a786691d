// Package pebble keeps a store's objects on one machine's disk.
//
// The format's version is the name of the database's folder, so that data of another version is
// recognised without being opened. In version 1:
//
//	"ceiling"                                  the revision ceiling, 8 bytes big-endian
//	"o" group 0 resource 0 namespace 0 name    the object's revision likewise, then its encoding
package pebble

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

const (
	version      = "v1"
	ceilingKey   = "ceiling"
	objectPrefix = "o"
)

// Disk implements [store.Disk].
type Disk struct {
	db      *pebble.DB
	ceiling int64
}

// Open opens the database under dir, or makes one.
func Open(dir string, log *slog.Logger) (*Disk, error) { return OpenOn(vfs.Default, dir, log) }

// OpenOn is Open on any file system, such as one that can crash.
func OpenOn(files vfs.FS, dir string, log *slog.Logger) (*Disk, error) {
	names, err := files.List(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, name := range names {
		if strings.HasPrefix(name, "v") && name != version {
			return nil, fmt.Errorf("%s holds data of format %s, and this program reads format %s; run the release that wrote it, or a later one",
				dir, name, version)
		}
	}
	db, err := pebble.Open(files.PathJoin(dir, version), &pebble.Options{
		FS:                 files,
		Logger:             logger{log},
		FormatMajorVersion: pebble.FormatMinSupported, // each later one costs syncs at first start
		CacheSize:          1 << 20,                   // the database is read once, at start
		MemTableSize:       8 << 20,
		DisableTableStats:  true,
	})
	if err != nil {
		return nil, fmt.Errorf("open the database in %s: %w", dir, err)
	}
	return &Disk{db: db}, nil
}

// Load implements [store.Disk].
func (d *Disk) Load() ([]*store.Write, int64, error) {
	entries, err := d.db.NewIter(nil)
	if err != nil {
		return nil, 0, err
	}
	var objects []*store.Write
	for entries.First(); entries.Valid(); entries.Next() {
		key, value := string(entries.Key()), entries.Value()
		parts := strings.SplitN(strings.TrimPrefix(key, objectPrefix), "\x00", 4)
		switch {
		case key == ceilingKey && len(value) == 8:
			d.ceiling = int64(binary.BigEndian.Uint64(value))
		case strings.HasPrefix(key, objectPrefix) && len(parts) == 4 && len(value) > 8:
			objects = append(objects, &store.Write{
				Resource: store.Resource{Group: parts[0], Resource: parts[1]},
				Key:      object.Key{Namespace: parts[2], Name: parts[3]},
				Revision: int64(binary.BigEndian.Uint64(value)),
				Data:     bytes.Clone(value[8:]),
			})
		default:
			return nil, 0, errors.Join(fmt.Errorf("the database is damaged at key %q", key), entries.Close())
		}
	}
	return objects, d.ceiling, entries.Close()
}

// Save implements [store.Disk].
func (d *Disk) Save(writes []*store.Write, ceiling int64) error {
	batch := d.db.NewBatch()
	defer func() { _ = batch.Close() }()
	var key, value []byte
	var err error
	for _, w := range writes {
		key = append(key[:0], objectPrefix...)
		for _, part := range [...]string{w.Resource.Group, w.Resource.Resource, w.Key.Namespace} {
			key = append(append(key, part...), 0)
		}
		key = append(key, w.Key.Name...)
		if w.Data == nil {
			err = errors.Join(err, batch.Delete(key, nil))
			continue
		}
		value = append(binary.BigEndian.AppendUint64(value[:0], uint64(w.Revision)), w.Data...)
		err = errors.Join(err, batch.Set(key, value, nil))
	}
	if ceiling != d.ceiling {
		err = errors.Join(err, batch.Set([]byte(ceilingKey), binary.BigEndian.AppendUint64(nil, uint64(ceiling)), nil))
		d.ceiling = ceiling
	}
	if err != nil {
		return err
	}
	return batch.Commit(pebble.Sync)
}

// Close implements [store.Disk].
func (d *Disk) Close() error { return d.db.Close() }

type logger struct{ *slog.Logger }

func (l logger) Infof(format string, args ...any)  { l.Debug(fmt.Sprintf(format, args...)) }
func (l logger) Errorf(format string, args ...any) { l.Error(fmt.Sprintf(format, args...)) }

// Fatalf is called when a write to the log fails. Pebble cannot go on, and must not be returned to.
func (l logger) Fatalf(format string, args ...any) { pebble.DefaultLogger.Fatalf(format, args...) }
