package controller

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

const (
	// width is how many writes a sync has in flight: enough that thousands share a few disk syncs.
	width = 256
	// Syncs that run together divide that width, down to this, since more would only queue for a CPU.
	leastWidth = 4
)

// sharing counts the calls of inParallel that are wider than leastWidth, in the whole process.
var sharing atomic.Int32

// Each calls do for all items, many at once, and returns the first error when all have finished.
func Each[T any](items []T, do func(T) error) error {
	return inParallel(len(items), func(i int) error { return do(items[i]) })
}

// All runs independent steps at once, and returns the first error when all have finished.
func All(steps ...func() error) error {
	return Each(steps, func(step func() error) error { return step() })
}

// SlowStart calls do for 0 to n-1 in batches that grow, and stops after a batch with a failure, so
// that writes which would all be refused are not all tried.
func SlowStart(n int, do func(i int) error) error {
	for done, batch := 0, 4; done < n; done, batch = done+batch, min(batch*8, 4*width) {
		if err := inParallel(min(batch, n-done), func(i int) error { return do(done + i) }); err != nil {
			return err
		}
	}
	return nil
}

func inParallel(n int, do func(i int) error) error {
	var (
		next    atomic.Int64
		first   atomic.Pointer[error]
		running sync.WaitGroup
	)
	work := func() {
		for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
			if err := contained(do, i); err != nil {
				first.CompareAndSwap(nil, &err)
			}
		}
	}
	workers := n
	if n > leastWidth {
		workers = min(n, max(width/int(sharing.Add(1)), leastWidth))
		defer sharing.Add(-1)
	}
	for range workers - 1 {
		running.Go(work)
	}
	work()
	running.Wait()
	if err := first.Load(); err != nil {
		return *err
	}
	return nil
}

func contained(do func(int) error, i int) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("panic: %v\n%s", r, debug.Stack())
		}
	}()
	return do(i)
}

// Together runs the loops of one controller until ctx ends, or one of them cannot start.
func Together(ctx context.Context, loops ...func(context.Context) error) error {
	running, ctx := errgroup.WithContext(ctx)
	for _, run := range loops {
		running.Go(func() error { return run(ctx) })
	}
	return running.Wait()
}
