//go:build !linux

package machine

import (
	"context"
	"os"
)

func removeAll(path string) error { return os.RemoveAll(path) }

func resetNode(context.Context, string) error { return nil }
