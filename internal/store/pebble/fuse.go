package pebble

import (
	"os"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// fuse is a file system that hides failures from Pebble, which would end the program for them. The
// first failure blows it, and from then on it drops every change and reports success. To the disk
// that is a crash, which Pebble recovers from when it is opened again.
type fuse struct {
	vfs.FS
	failure atomic.Pointer[error]
	blown   func() // called once, in a goroutine of its own
}

func (f *fuse) err() error {
	if failure := f.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

func (f *fuse) blow(err error) {
	if f.failure.CompareAndSwap(nil, &err) {
		go f.blown()
	}
}

// try makes a change unless the fuse has blown. Its result is what Pebble is told.
func (f *fuse) try(change func() error) error {
	if f.err() == nil {
		if err := change(); err != nil {
			f.blow(err)
		}
	}
	return nil
}

func (f *fuse) open(open func() (vfs.File, error)) (vfs.File, error) {
	var file vfs.File
	_ = f.try(func() (err error) {
		file, err = open()
		return err
	})
	if f.err() != nil {
		if file != nil {
			_ = file.Close()
		}
		file, _ = vfs.NewMem().Create("dropped", vfs.WriteCategoryUnspecified) // memory cannot fail
	}
	return fusedFile{file, f}, nil
}

func (f *fuse) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return f.open(func() (vfs.File, error) { return f.FS.Create(name, category) })
}

func (f *fuse) OpenDir(name string) (vfs.File, error) {
	return f.open(func() (vfs.File, error) { return f.FS.OpenDir(name) })
}

func (f *fuse) ReuseForWrite(from, to string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return f.open(func() (vfs.File, error) { return f.FS.ReuseForWrite(from, to, category) })
}

func (f *fuse) Rename(from, to string) error {
	return f.try(func() error { return f.FS.Rename(from, to) })
}

func (f *fuse) MkdirAll(dir string, mode os.FileMode) error {
	return f.try(func() error { return f.FS.MkdirAll(dir, mode) })
}

// Remove may fail without harm.
func (f *fuse) Remove(name string) error {
	if f.err() != nil {
		return nil
	}
	return f.FS.Remove(name)
}

type fusedFile struct {
	vfs.File
	fuse *fuse
}

func (f fusedFile) Write(p []byte) (int, error) {
	return len(p), f.fuse.try(func() error {
		_, err := f.File.Write(p)
		return err
	})
}

func (f fusedFile) Sync() error     { return f.fuse.try(f.File.Sync) }
func (f fusedFile) SyncData() error { return f.fuse.try(f.File.SyncData) }

func (f fusedFile) SyncTo(length int64) (full bool, _ error) {
	err := f.fuse.try(func() (err error) {
		full, err = f.File.SyncTo(length)
		return err
	})
	return full, err
}

func (f fusedFile) Close() error {
	if err := f.File.Close(); err != nil {
		f.fuse.blow(err)
	}
	return nil
}
