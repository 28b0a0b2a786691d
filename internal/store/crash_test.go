package store_test

import (
	"errors"
	"flag"
	"maps"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

var crashes = flag.Int("crashes", 40, "how many times TestAcknowledgedWritesSurviveACrash cuts the power")

func TestAcknowledgedWritesSurviveACrash(t *testing.T) {
	const writers = 4
	files, random := vfs.NewCrashableMem(), rand.New(rand.NewPCG(3, 4))
	var promised map[string]int64 // the last acknowledged revision of each object, when the power was cut
	var highest int64
	for range *crashes {
		s := openOn(t, pebbleOn(t, files))
		if s.Revision() <= highest {
			t.Fatalf("began at revision %d, and %d had been given out", s.Revision(), highest)
		}
		for name, revision := range promised {
			if r := s.Get(pods, keyOf(name)); r == nil || r.Revision < revision {
				t.Fatalf("%s was acknowledged at revision %d, and is now %+v", name, revision, r)
			}
		}

		var mu sync.Mutex
		var all sync.WaitGroup
		acknowledged, untilCrash, running := map[string]int64{}, 1+random.IntN(30), files
		maps.Copy(acknowledged, promised)
		for w := range writers {
			all.Go(func() {
				for crashed := false; !crashed; {
					record := put(t, s, pod(strconv.Itoa(w), strconv.FormatInt(s.Revision(), 10)))
					if err := s.Advance(t.Context()); err != nil { // a revision that the disk never sees
						t.Error(err)
					}
					mu.Lock()
					acknowledged[record.Key.Name] = record.Revision
					if untilCrash--; untilCrash == 0 {
						promised, highest = maps.Clone(acknowledged), s.Revision()
						files = running.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50 * random.IntN(3), RNG: random})
					}
					crashed = untilCrash <= 0
					mu.Unlock()
				}
			})
		}
		all.Wait()
		if err := s.Close(); err != nil {
			t.Fatal(err)
		}
	}
}

func TestARestartKeepsObjectsAndRefusesOlderWatches(t *testing.T) {
	files := vfs.NewMem()
	s := openOn(t, pebbleOn(t, files))
	kept := put(t, s, pod("kept", "durable"))
	_, errDelete := s.Delete(t.Context(), pods, put(t, s, pod("deleted", "1")))
	_, errVolatile := s.Put(t.Context(), pods, pod("kept", "volatile"), kept, store.PutOptions{Volatile: true})
	last := s.Revision()
	if err := errors.Join(errDelete, errVolatile, s.Close()); err != nil {
		t.Fatal(err)
	}

	s = closeAtEnd(t, openOn(t, pebbleOn(t, files)))
	wantEqual(t, contents(s.Snapshot(pods), object.Query{}), "kept=durable")
	wantEqual(t, []string{s.Get(pods, keyOf("kept")).Object.GetResourceVersion()}, kept.Object.GetResourceVersion())
	_, err := s.Watch(pods, object.Query{}, last)
	wantEqual(t, []error{err}, store.ErrCompacted)
}
