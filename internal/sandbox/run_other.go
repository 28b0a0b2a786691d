//go:build !linux

package sandbox

import (
	"context"
	"errors"
	"io"
)

var errNotLinux = errors.New("a sandbox needs Linux; run the control plane alone with: proa up --no-node")

// Run always fails here.
func Run(Options) (int, error) { return 0, errNotLinux }

// Create always fails here.
func Create(context.Context, string, Options) (Info, error) { return Info{}, errNotLinux }

// List always fails here.
func List() ([]Info, error) { return nil, errNotLinux }

// Load always fails here.
func Load(context.Context, string, io.Reader) ([]string, error) { return nil, errNotLinux }

// Delete always fails here.
func Delete(context.Context, string) error { return errNotLinux }

// Prune always fails here.
func Prune() error { return errNotLinux }
