package footprint

import (
	"runtime/debug"
	"testing"
	"time"
)

var garbage []byte

func TestRoomFollowsWork(t *testing.T) {
	t.Setenv("GOGC", "")
	defer debug.SetGCPercent(debug.SetGCPercent(100))
	go Keep(t.Context())
	await := func(what string, step func(), met func(room uint64) bool) {
		t.Helper()
		for deadline := time.Now().Add(time.Minute); !met(read("/gc/heap/goal:bytes") - read("/gc/heap/live:bytes")); step() {
			if time.Now().After(deadline) {
				t.Fatalf("the process never came to %s", what)
			}
			time.Sleep(time.Millisecond)
		}
	}
	for range 2 {
		await("have room to work", func() { garbage = make([]byte, 64<<10) }, func(room uint64) bool { return room > busyRoom/2 })
		await("rest", func() {}, func(room uint64) bool { return room < 2*restingRoom })
	}
}
