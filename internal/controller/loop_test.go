package controller

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// timesOf runs a loop for an hour after drive, and returns when its syncs began.
func timesOf(t *testing.T, do func(call int) (Next, error), drive func(*Loop[string])) (times []time.Duration) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		loop := NewLoop("test", slog.New(slog.DiscardHandler), func(context.Context, string) (Next, error) {
			times = append(times, time.Since(start))
			return do(len(times))
		})
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		running.Go(func() { _ = loop.Run(ctx) })
		drive(loop)
		time.Sleep(time.Hour)
		loop.mu.Lock()
		defer loop.mu.Unlock()
		if loop.workers > 0 || loop.keys != nil {
			t.Errorf("an idle loop holds %d workers and %d keys", loop.workers, len(loop.keys))
		}
	})
	return times
}

func wantTimes(t *testing.T, got []time.Duration, want ...time.Duration) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("synced at %v, want %v", got, want)
	}
}

func TestWakesDuringASyncCauseOneMore(t *testing.T) {
	slow := func(int) (Next, error) {
		time.Sleep(time.Second)
		return Next{}, nil
	}
	wantTimes(t, timesOf(t, slow, func(l *Loop[string]) {
		for range 5 {
			l.Wake("key")
			time.Sleep(time.Millisecond)
		}
	}), 0, time.Second)
}

func TestSyncRunsAtTheTimeThatItAskedFor(t *testing.T) {
	again := func(call int) (Next, error) {
		if call == 1 {
			return Next{At: time.Now().Add(time.Minute)}, nil
		}
		return Next{}, nil
	}
	wantTimes(t, timesOf(t, again, func(l *Loop[string]) { l.Wake("key") }), 0, time.Minute)
}

func TestLargeKeysRestOneAfterAnother(t *testing.T) {
	const examined = 1000
	large := func(int) (Next, error) { return Next{Examined: examined}, nil }
	wantTimes(t, timesOf(t, large, func(l *Loop[string]) {
		for _, key := range []string{"a", "b", "a", "b"} {
			l.Wake(key)
			synctest.Wait()
		}
	}), 0, 0, examined*restPerObject, 2*examined*restPerObject)
}

func TestFailuresAndPanicsBackOffDespiteWakes(t *testing.T) {
	flaky := func(call int) (Next, error) {
		if call == 2 {
			panic("a bug")
		}
		if call < 4 {
			return Next{}, errors.New("refused")
		}
		return Next{}, nil
	}
	wantTimes(t, timesOf(t, flaky, func(l *Loop[string]) {
		for range 50 {
			l.Wake("key")
			time.Sleep(time.Millisecond)
		}
	}), 0, FirstRetry, 3*FirstRetry, 7*FirstRetry)
}
