//go:build !linux

package persistent

import (
	"errors"
	"io/fs"
)

// Drivers on other systems publish by making links.
func isMounted(string) bool   { return false }
func isReadOnly(string) bool  { return false }
func bind(_, _ string) error  { return errors.ErrUnsupported }
func unmount(string) error    { return errors.ErrUnsupported }
func groupOf(fs.FileInfo) int { return -1 }
