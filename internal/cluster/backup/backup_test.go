package backup

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func FuzzRead(f *testing.F) {
	kept, err := os.Open("../../../e2e/servers/testdata/format-1.backup")
	if err != nil {
		f.Fatal(err)
	}
	defer func() { _ = kept.Close() }()
	unpacked, err := gzip.NewReader(kept)
	if err != nil {
		f.Fatal(err)
	}
	text, _ := io.ReadAll(unpacked)
	lines := slices.Collect(bytes.Lines(text))
	f.Add(slices.Concat(lines[0], lines[1], lines[len(lines)-1]))
	f.Fuzz(func(t *testing.T, text []byte) {
		var file bytes.Buffer
		packed, _ := gzip.NewWriterLevel(&file, gzip.NoCompression)
		_, _ = packed.Write(text)
		_ = packed.Close()
		if _, err := Read(bytes.NewReader(file.Bytes()[:file.Len()-1])); err == nil {
			t.Error("a file that is cut short was accepted")
		}
		if b, err := Read(&file); err == nil && b.Keys.CA == nil {
			t.Error("a backup with no authority was accepted")
		}
	})
}

func TestScheduledBackupsKeepTheNewestAndAFailureDeletesNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, full := Schedule{When: "@every 1h", Keep: 2, Dir: t.TempDir()}, time.Now().Add(270*time.Minute)
		other := filepath.Join(s.Dir, "mine.backup")
		if err := os.WriteFile(other, nil, 0o600); err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 390*time.Minute)
		defer cancel()
		failures := 0
		err := s.Run(ctx, func(io.Writer) error {
			if time.Now().After(full) {
				return errors.New("the disk is full")
			}
			return nil
		}, func(_ context.Context, _ string, err error) {
			if err != nil {
				failures++
			}
		})
		files, _ := os.ReadDir(s.Dir)
		if taken := s.taken(); err != nil || failures != 2 || len(files) != 3 || len(taken) != 2 || !taken[1].Equal(full.Add(-30*time.Minute)) {
			t.Errorf("%v; %d failures; left %v", err, failures, files)
		}
	})
}

func TestWhatAKilledBackupLeftIsRemoved(t *testing.T) {
	s, now := Schedule{Dir: t.TempDir()}, time.Now()
	ages := map[string]time.Duration{unfinishedPrefix + "killed": 2 * abandonedAfter, unfinishedPrefix + "running": 0, "mine.backup": 2 * abandonedAfter}
	for name, age := range ages {
		path := filepath.Join(s.Dir, name)
		if err := errors.Join(os.WriteFile(path, nil, 0o600), os.Chtimes(path, now, now.Add(-age))); err != nil {
			t.Fatal(err)
		}
	}
	if err := s.take(now, func(io.Writer) error { return nil }); err != nil {
		t.Fatal(err)
	}
	for name := range ages {
		if _, err := os.Stat(filepath.Join(s.Dir, name)); (err != nil) != (name == unfinishedPrefix+"killed") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAScheduleNeedsMoreThanATimeZone(t *testing.T) {
	for when, good := range map[string]bool{"TZ=UTC": false, "CRON_TZ=UTC": false, "CRON_TZ=UTC ": false, "CRON_TZ=UTC 0 3 * * *": true} {
		if err := (Schedule{When: when}).Check(); (err == nil) != good {
			t.Errorf("%q: %v", when, err)
		}
	}
}
