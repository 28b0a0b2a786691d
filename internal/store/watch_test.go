package store_test

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/store"
)

func TestAWatchDeliversEveryChangeOnceInOrder(t *testing.T) {
	const writers, each = 6, 100
	onEachLog(t, func(t *testing.T, s *store.Store) {
		start := s.Revision()
		var all sync.WaitGroup
		defer all.Wait()
		for w := range writers {
			all.Go(func() {
				for i := range each {
					put(t, s, pod(strconv.Itoa(w), strconv.Itoa(i)))
				}
			})
		}
		// It starts again after each read, so changes come from history and from the queue alike.
		for seen := start; seen < start+writers*each; {
			w, err := s.Watch(pods, object.Query{}, seen)
			if err != nil {
				t.Fatal(err)
			}
			changes, err := w.Next(t.Context())
			w.Stop()
			if err != nil {
				t.Fatal(err)
			}
			for _, c := range changes {
				if seen++; c.Revision != seen {
					t.Fatalf("got revision %d, want %d", c.Revision, seen)
				}
			}
		}
	})
}

func TestFollowSeesObjectsEnterAndLeaveAQuery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := inMemory(t)
		put(t, s, pod("old", "in"))
		var heard []string
		s.Follow(t.Context(), pods, object.Query{Labels: labels.SelectorFromSet(labels.Set{"v": "in"})}, func(before, after object.Object) {
			if after != nil {
				heard = append(heard, fmt.Sprint("+", after.GetName(), " ", before != nil))
			} else {
				heard = append(heard, "-"+before.GetName())
			}
		})
		put(t, s, pod("a", "out"))
		put(t, s, pod("a", "in"))
		changed := pod("a", "in")
		changed.Spec.Hostname = "h"
		put(t, s, changed)
		put(t, s, pod("a", "out"))
		if _, err := s.Delete(t.Context(), pods, s.Get(pods, keyOf("old"))); err != nil {
			t.Fatal(err)
		}
		synctest.Wait()
		wantEqual(t, heard, "+old false", "+a false", "+a true", "-a", "-old")
	})
}

func TestAWatchFromForgottenHistoryIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := inMemory(t)
		start := s.Revision()
		put(t, s, pod("a", "1"))
		watch := func() error {
			put(t, s, pod("b", time.Now().String())) // history is trimmed by writes
			w, err := s.Watch(pods, object.Query{}, start)
			if err == nil {
				w.Stop()
			}
			return err
		}
		time.Sleep(store.HistoryAge)
		within := watch()
		time.Sleep(time.Second)
		wantEqual(t, []error{within, watch()}, nil, store.ErrCompacted)
	})
}

func TestAWatcherThatStopsReadingIsEnded(t *testing.T) {
	s := inMemory(t)
	_, w := s.WatchFromNow(pods, object.Query{})
	defer w.Stop()
	large := strings.Repeat("x", 1<<20)
	for i := range 40 {
		put(t, s, pod("a", large+strconv.Itoa(i)))
	}
	if changes, err := w.Next(t.Context()); !errors.Is(err, store.ErrTooSlow) || len(changes) > 0 {
		t.Errorf("got %d changes and %v", len(changes), err)
	}
}
