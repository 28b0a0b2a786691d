//go:build !linux

package main

import (
	"context"
	"errors"
	"io"
)

func importImages(context.Context, string, []string, io.Writer) error {
	return errors.New("only a node holds images, and a node needs Linux")
}
