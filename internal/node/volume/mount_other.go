//go:build !linux

package volume

import (
	"errors"
	"os"
)

const pathOnly = os.O_RDONLY

func inMemory(string) bool             { return false }
func isMountPoint(string) bool         { return false }
func mountMemory(_, _ string) error    { return errors.ErrUnsupported }
func mountHugePages(_, _ string) error { return errors.ErrUnsupported }
func bind(*os.File, string) error      { return errors.ErrUnsupported }

// RemoveTree deletes path and all beneath it. Nothing is mounted there on this system.
func RemoveTree(path string) error { return os.RemoveAll(path) }
