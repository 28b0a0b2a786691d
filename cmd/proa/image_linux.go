package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/proa-project/proa/internal/runtime"
	"github.com/proa-project/proa/internal/runtime/image"
)

func importImages(ctx context.Context, dataDir string, archives []string, out io.Writer) (err error) {
	if os.Geteuid() != 0 {
		return errors.New("importing images needs root; run this with sudo")
	}
	store, err := runtime.OpenImages(dataDir, image.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	for _, archive := range archives {
		file := os.Stdin
		if archive != "-" {
			if file, err = os.Open(archive); err != nil {
				return err
			}
		}
		names, err := store.Import(ctx, file)
		for _, name := range names {
			_, _ = fmt.Fprintln(out, "imported", name)
		}
		if err := errors.Join(err, file.Close()); err != nil {
			return fmt.Errorf("import %s: %w", archive, err)
		}
	}
	return nil
}
