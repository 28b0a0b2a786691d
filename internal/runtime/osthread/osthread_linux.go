// Package osthread runs code that changes its thread for good: its namespaces, cgroups or working
// directory. No other goroutine ever runs on such a thread, and it is never the main one, which
// stands for the whole process in /proc/self.
package osthread

import (
	"os"
	"runtime"
	"syscall"
)

// Do runs f on a thread of its own, which ends with it.
func Do(f func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if syscall.Gettid() != syscall.Getpid() {
			done <- f()
			return
		}
		defer runtime.UnlockOSThread()
		done <- Do(f) // holding the main thread keeps the next goroutine off it
	}()
	return <-done
}

// Enter moves the calling thread, inside Do, into cgroups through their "tasks" files.
func Enter(entrances []string) error {
	for _, file := range entrances {
		if err := os.WriteFile(file, []byte("0"), 0); err != nil {
			return err
		}
	}
	return nil
}
