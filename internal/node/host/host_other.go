//go:build !linux && !windows

package host

import (
	"errors"
	"fmt"
	"runtime"
	"time"
)

func unsupported() error {
	return fmt.Errorf("run a node on %s: %w", runtime.GOOS, errors.ErrUnsupported)
}

func ReadFacts() (Facts, error)                      { return Facts{}, unsupported() }
func ReadMemory() (Memory, error)                    { return Memory{}, unsupported() }
func ReadCPU() (time.Time, time.Duration, error)     { return time.Time{}, 0, unsupported() }
func ReadProcesses() (count, limit int64, err error) { return 0, 0, unsupported() }
func ReadInterfaces() ([]Interface, error)           { return nil, unsupported() }
func ReadFilesystem(string) (Filesystem, error)      { return Filesystem{}, unsupported() }
func Measure(string) Usage                           { return Usage{} }
