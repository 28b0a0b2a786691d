// Package pebble keeps a store's objects on one machine's disk.
//
// Existing data is read and checked without being changed, and is opened for writing only by the
// first write. A disk that fails or fills up refuses writes, and is tried again by later ones.
//
// The format's version is the name of the database's folder, so that data of another version is
// recognised without being opened. In version 1:
//
//	"ceiling"                                  the revision ceiling, 8 bytes big-endian
//	"o" group 0 resource 0 namespace 0 name    the object's revision likewise, then its encoding
//
// Beside that folder, the name of an empty file "reached.N" is a ceiling that the database has held.
// Pebble takes damage at the end of its log or manifest for a crash, and this shows the loss.
package pebble

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

const (
	version       = "v1"
	ceilingKey    = "ceiling"
	objectPrefix  = "o"
	witnessPrefix = "reached."
	// format is the first of Pebble's that can tell a damaged log from an unfinished one.
	format = pebble.FormatWALSyncChunks

	// RetryEvery is how often a disk that has failed is tried again.
	RetryEvery = time.Second
	// leastRoom is the free space below which that is not worth doing.
	leastRoom = 1 << 20
)

// Disk implements [store.Disk].
type Disk struct {
	files vfs.FS
	dir   string
	log   *slog.Logger

	mu      sync.Mutex
	db      *pebble.DB // nil unless it is open for writing
	fuse    *fuse
	ceiling int64
	witness int64
	failure error
	retryAt time.Time
}

// Open finds the database under dir, or makes one.
func Open(dir string, log *slog.Logger) (*Disk, error) { return OpenOn(vfs.Default, dir, log) }

// OpenOn is Open on any file system, such as one that can crash.
func OpenOn(files vfs.FS, dir string, log *slog.Logger) (*Disk, error) {
	names, err := files.List(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	d := &Disk{files: files, dir: dir, log: log}
	for _, name := range names {
		if strings.HasPrefix(name, "v") && name != version {
			return nil, fmt.Errorf("%s holds data of format %s, and this program reads format %s; run the release that wrote it, or a later one",
				dir, name, version)
		}
		if ceiling, err := strconv.ParseInt(strings.TrimPrefix(name, witnessPrefix), 10, 64); err == nil {
			d.witness = max(d.witness, ceiling)
		}
	}
	if len(names) == 0 {
		if err := d.create(); err != nil {
			return nil, fmt.Errorf("make the database in %s: %w", dir, err)
		}
	}
	return d, nil
}

func (d *Disk) create() error {
	path := d.files.PathJoin(d.dir, version)
	if err := d.files.MkdirAll(path, 0o700); err != nil {
		return err
	}
	// Left to itself, Pebble starts in its oldest format and syncs its way through each later one.
	if err := d.touch(d.files.PathJoin(path, "marker.format-version.000001."+format.String())); err != nil {
		return err
	}
	synced := make(chan error)
	go func() {
		parent := d.files.PathDir(d.dir)
		_ = d.syncDir(d.files.PathDir(parent)) // the data directory may be new too, in a folder that we cannot read
		synced <- d.syncDir(parent)
	}()
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := errors.Join(d.openForWriting(), <-synced); err != nil {
		d.shut(nil)
		return err
	}
	return nil
}

func (d *Disk) syncDir(path string) error {
	dir, err := d.files.OpenDir(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func (d *Disk) touch(path string) error {
	file, err := d.files.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	return file.Close()
}

func (d *Disk) open(files vfs.FS, readOnly bool, damaged func(error)) (*pebble.DB, error) {
	options := &pebble.Options{
		FS:                 files,
		ReadOnly:           readOnly,
		Logger:             logger{d.log},
		EventListener:      &pebble.EventListener{DataCorruption: func(info pebble.DataCorruptionInfo) { damaged(info.Details) }},
		FormatMajorVersion: format,
		CacheSize:          1 << 20, // the database is read once, at start
		MemTableSize:       8 << 20,
		DisableTableStats:  true,
		// Compacting is for the sake of reads, so it is put off, and writes do not wait for it.
		L0CompactionThreshold: 16,
		L0StopWritesThreshold: 1000,
	}
	// The default is the same scheduler with a ticker of 100 ms, which would be most of an idle cluster's work. It
	// only looks for a raised limit on compactions, and ours stays at one: the end of each starts the next.
	options.Experimental.CompactionScheduler = pebble.NewConcurrencyLimitSchedulerWithNoPeriodicGrantingForTest()
	return pebble.Open(files.PathJoin(d.dir, version), options)
}

// Load implements [store.Disk].
func (d *Disk) Load() ([]*store.Write, int64, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.db != nil && d.ceiling == 0 { // it has just been made
		return nil, 0, nil
	}
	objects, err := d.read()
	if err == nil && d.ceiling < d.witness {
		err = errors.New("its latest writes are missing")
	}
	if err != nil && !errors.Is(err, fs.ErrPermission) {
		err = fmt.Errorf("the database in %s is damaged, and has been left as it is: %w; `proa restore` brings back a backup", d.dir, err)
	}
	return objects, d.ceiling, err
}

func (d *Disk) read() (objects []*store.Write, err error) {
	db, err := d.open(d.files, true, func(error) {}) // the read returns it too
	if errors.Is(err, pebble.ErrDBDoesNotExist) {
		return nil, nil // a crash came before it was made
	}
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	entries, err := db.NewIter(nil)
	if err != nil {
		return nil, err
	}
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
			return nil, errors.Join(fmt.Errorf("the key %q makes no sense", key), entries.Close())
		}
	}
	return objects, entries.Close()
}

// openForWriting needs d.mu.
func (d *Disk) openForWriting() (err error) {
	if d.failure != nil {
		if time.Now().Before(d.retryAt) {
			return d.failure
		}
		if usage, err := d.files.GetDiskUsage(d.dir); err == nil && usage.TotalBytes-usage.UsedBytes < leastRoom {
			return d.failure
		}
	}
	f := &fuse{FS: d.files}
	f.blown = func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.fuse == f && d.db != nil {
			d.shut(f.err())
		}
	}
	d.fuse = f
	d.db, err = d.open(f, false, f.blow)
	return d.check(err)
}

// check shuts the database if anything has failed. It needs d.mu.
func (d *Disk) check(err error) error {
	if blown := d.fuse.err(); blown != nil {
		err = blown
	}
	if err == nil {
		return nil
	}
	d.shut(err)
	return d.failure
}

func (d *Disk) shut(failure error) {
	if d.db != nil {
		_ = d.db.Close() // the fuse hides what could matter
		d.db = nil
	}
	if failure == nil {
		return
	}
	if d.failure == nil {
		d.log.Error("cannot write to the disk; refusing writes until that is mended, while reads and pods go on", "error", failure)
	}
	d.failure, d.retryAt = failure, time.Now().Add(RetryEvery)
}

// Save implements [store.Disk].
func (d *Disk) Save(writes []*store.Write, ceiling int64) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.db == nil {
		if err := d.openForWriting(); err != nil {
			return err
		}
	}
	if err := d.check(d.commit(writes, ceiling)); err != nil {
		return err
	}
	if d.failure != nil {
		d.failure = nil
		d.log.Info("the disk takes writes again")
	}
	if d.ceiling = ceiling; ceiling > d.witness {
		name := func(ceiling int64) string { return d.files.PathJoin(d.dir, fmt.Sprint(witnessPrefix, ceiling)) }
		if d.files.Rename(name(d.witness), name(ceiling)) != nil {
			_ = d.touch(name(ceiling)) // without it, only a check is lost
		}
		d.witness = ceiling
	}
	return nil
}

func (d *Disk) commit(writes []*store.Write, ceiling int64) error {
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
	if ceiling > d.ceiling {
		err = errors.Join(err, batch.Set([]byte(ceilingKey), binary.BigEndian.AppendUint64(nil, uint64(ceiling)), nil))
	}
	if err != nil {
		return err
	}
	return batch.Commit(pebble.Sync)
}

// Close implements [store.Disk].
func (d *Disk) Close() error {
	d.mu.Lock()
	written, ceiling := d.db != nil && d.ceiling > 0, d.ceiling
	d.mu.Unlock()
	if written {
		_ = d.Save(nil, ceiling+1) // a last write, for the witness; a failure is logged and loses nothing
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if written && d.db != nil {
		_ = d.db.Flush() // which only saves the next start from replaying the log
	}
	d.shut(nil)
	return nil
}

type logger struct{ *slog.Logger }

func (l logger) Infof(format string, args ...any)  { l.Debug(fmt.Sprintf(format, args...)) }
func (l logger) Errorf(format string, args ...any) { l.Error(fmt.Sprintf(format, args...)) }

// Fatalf is for Pebble's own bugs, as the fuse hides the disk's failures. It must not return.
func (l logger) Fatalf(format string, args ...any) { pebble.DefaultLogger.Fatalf(format, args...) }
