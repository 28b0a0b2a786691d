package store_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	corev1 "k8s.io/api/core/v1"

	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
	"github.com/proa-project/proa/internal/store/pebble"
)

func bulky(name string, size int) *corev1.Pod {
	p := pod(name, "1")
	p.Annotations = map[string]string{"bulk": strings.Repeat("x", size)}
	return p
}

// The failure begins at each of the first changes to the disk in turn, which span a flush.
func TestAFailedWriteOrSyncIsNeverAcknowledgedAndTheStoreRecovers(t *testing.T) {
	var all sync.WaitGroup
	for start := range int64(40) {
		all.Go(func() { t.Run(fmt.Sprint(start), func(t *testing.T) { failFrom(t, start) }) })
	}
	all.Wait()
}

func failFrom(t *testing.T, start int64) {
	files := vfs.NewCrashableMem()
	var broken atomic.Bool
	var changes atomic.Int64
	s := closeAtEnd(t, openOn(t, pebbleOn(t, errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind.ReadOrWrite() == errorfs.OpIsWrite && broken.Load() && changes.Add(1) > start {
			return syscall.EIO
		}
		return nil
	})))))
	heartbeat := put(t, s, pod("lease", "1"))
	broken.Store(true)
	for i := 0; ; i++ {
		name := strconv.Itoa(i)
		if _, err := s.Put(t.Context(), pods, bulky(name, 60<<10), nil, store.PutOptions{}); err != nil {
			if !errors.Is(err, store.ErrUnavailable) || !errors.Is(err, syscall.EIO) || s.Get(pods, keyOf(name)) != nil {
				t.Fatalf("the write failed with %v, and shows as %v", err, s.Get(pods, keyOf(name)))
			}
			break
		}
	}
	if _, err := s.Put(t.Context(), pods, pod("lease", "2"), heartbeat, store.PutOptions{Volatile: true}); err != nil {
		t.Errorf("a heartbeat failed: %v", err)
	}

	broken.Store(false)
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(pebble.RetryEvery / 4) {
		_, err := s.Put(t.Context(), pods, pod("lease", "3"), s.Get(pods, keyOf("lease")), store.PutOptions{})
		if err == nil {
			break
		} else if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
	after := closeAtEnd(t, openOn(t, pebbleOn(t, files.CrashClone(vfs.CrashCloneCfg{}))))
	wantEqual(t, contents(after.Snapshot(pods), object.Query{}), contents(s.Snapshot(pods), object.Query{})...)
}

func filesIn(t *testing.T, dir string) map[string][]byte {
	files := map[string][]byte{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && entry.Name() != "LOCK" {
			files[path], err = os.ReadFile(filepath.Join(dir, path))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func openDir(dir string) (*store.Store, error) {
	disk, err := pebble.Open(dir, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	return store.Open(context.Background(), store.Config{Log: store.NewLog(disk), Codec: podCodec{}})
}

func TestDamagedDataIsRefusedAndLeftAlone(t *testing.T) {
	dir := t.TempDir()
	s, err := openDir(dir)
	if err != nil {
		t.Fatal(err)
	}
	for i := range 100 {
		put(t, s, bulky(strconv.Itoa(i), 1500))
	}
	want, crashed := contents(s.Snapshot(pods), object.Query{}), filesIn(t, dir)
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}
	flip := func(percent int) func([]byte) []byte {
		return func(data []byte) []byte {
			data = bytes.Clone(data)
			if len(data) > 0 {
				data[(len(data)-1)*percent/100] ^= 0x55
			}
			return data
		}
	}
	early := map[string]func([]byte) []byte{"removed": func([]byte) []byte { return nil }, "emptied": func([]byte) []byte { return []byte{} }, "start": flip(1), "middle": flip(50)}
	anywhere := map[string]func([]byte) []byte{"end": flip(100), "cut": func(data []byte) []byte { return data[:len(data)/2] }}
	maps.Copy(anywhere, early)
	// After a crash, the end of the log cannot be told from a write that was under way.
	for _, c := range []struct {
		sound   map[string][]byte
		damages map[string]func([]byte) []byte
	}{{crashed, early}, {filesIn(t, dir), anywhere}} {
		for name := range c.sound {
			for how, damage := range c.damages {
				files := maps.Clone(c.sound)
				if files[name] = damage(files[name]); files[name] == nil {
					delete(files, name)
				}
				if err := loadsOrRefuses(t, files, want); err != nil {
					t.Errorf("%s, %s: %v", name, how, err)
				}
			}
		}
	}
}

func loadsOrRefuses(t *testing.T, files map[string][]byte, want []string) error {
	dir := t.TempDir()
	for name, data := range files {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, data, 0o600)); err != nil {
			return err
		}
	}
	s, err := openDir(dir)
	switch {
	case err == nil:
		if got := contents(closeAtEnd(t, s).Snapshot(pods), object.Query{}); len(got) != len(want) {
			return fmt.Errorf("it opened with %d of %d objects", len(got), len(want))
		}
	case !strings.Contains(err.Error(), dir+" is damaged"):
		return err
	case !maps.EqualFunc(filesIn(t, dir), files, bytes.Equal):
		return errors.New("the files were changed")
	}
	return nil
}

func TestDataOfAnotherFormatIsRefusedAndLeftAlone(t *testing.T) {
	files := vfs.NewMem()
	if err := files.MkdirAll("store/v2", 0o700); err != nil {
		t.Fatal(err)
	}
	if _, err := pebble.OpenOn(files, "store", slog.New(slog.DiscardHandler)); err == nil || !strings.Contains(err.Error(), "format v2") {
		t.Errorf("got %v", err)
	}
	names, _ := files.List("store")
	wantEqual(t, names, "v2")
}

func TestAPanicInAHandlerCostsOnlyThatChange(t *testing.T) {
	var logged strings.Builder
	s, err := store.Open(t.Context(), store.Config{Log: store.NewMemoryLog(), Codec: podCodec{}, Panics: slog.New(slog.NewTextHandler(&logged, nil))})
	if err != nil {
		t.Fatal(err)
	}
	handled := make(chan string)
	closeAtEnd(t, s).Follow(t.Context(), pods, object.Query{}, func(_, after object.Object) {
		if after.GetName() == "bad" {
			panic("cannot cope")
		}
		handled <- after.GetName()
	})
	put(t, s, pod("bad", "1"))
	put(t, s, pod("good", "1"))
	if name := <-handled; name != "good" || !strings.Contains(logged.String(), "cannot cope") {
		t.Errorf("handled %s, and logged %q", name, logged.String())
	}
}
