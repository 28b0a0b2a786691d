// Package footprint makes the process quick while it works and small while it rests.
//
// A cluster's live heap is often a few megabytes, so Go's default of collecting whenever it has doubled
// would spend a third of a burst in the collector, and then keep the burst's garbage for minutes. Here
// a busy process gets room to work in, and gives it back once it has been quiet for a moment.
//
// These settings belong to the whole process, so only a program's main may use the package.
package footprint

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// A busy process may make this much garbage between collections, or else as much as its live heap.
	busyRoom = 64 << 20
	// A resting one collects after this much, which is how it notices that work has begun.
	restingRoom = 4 << 20
	// It is at rest once it has allocated less than quietBytes in a quietPeriod.
	quietBytes, quietPeriod = 512 << 10, 2 * time.Second
)

// Keep paces the collector until ctx ends. It leaves that to GOGC, if that is set.
func Keep(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	for work(ctx) {
		allowRoom(restingRoom, 25)
		debug.FreeOSMemory()
		releaseProgram()
		if !rest(ctx) {
			return
		}
	}
}

// work returns true once the process has become quiet.
func work(ctx context.Context) bool {
	ticks := time.NewTicker(quietPeriod)
	defer ticks.Stop()
	collected := nextCollection()
	for before := allocated(); ; {
		allowRoom(busyRoom, 100)
		select {
		case <-ctx.Done():
			return false
		case <-collected:
			collected = nextCollection()
		case <-ticks.C:
			now := allocated()
			if now-before < quietBytes {
				return true
			}
			before = now
		}
	}
}

// rest returns true once there has been work. The collection that Go forces every two minutes is none.
func rest(ctx context.Context) bool {
	for before := allocated(); allocated()-before < restingRoom/2; {
		select {
		case <-ctx.Done():
			return false
		case <-nextCollection():
		}
	}
	return true
}

// allowRoom lets the heap grow by some bytes before the next collection, or by a share of itself if that is more.
func allowRoom(bytes, leastPercent uint64) {
	const smallestHeap = 4 << 20 // the runtime counts a smaller one as this
	live := max(read("/gc/heap/live:bytes"), smallestHeap)
	debug.SetGCPercent(int(max(100*bytes/live, leastPercent)))
}

func nextCollection() <-chan struct{} {
	collected := make(chan struct{})
	runtime.AddCleanup(new(*byte), func(c chan struct{}) { close(c) }, collected)
	return collected
}

func allocated() uint64 { return read("/gc/heap/allocs:bytes") }

func read(metric string) uint64 {
	sample := []metrics.Sample{{Name: metric}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
