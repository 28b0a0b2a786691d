package main

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/proa-project/proa/internal/runtime"
	"github.com/proa-project/proa/internal/runtime/image"
	"github.com/proa-project/proa/internal/sandbox"
)

func importToNode(command *cobra.Command, dataDir string, archives []string) error {
	if sandbox.Inside() && !command.Flags().Changed("data-dir") {
		return loadSandbox(command, "", archives)
	}
	if os.Geteuid() != 0 {
		return errors.New("importing images needs root; run this with sudo")
	}
	store, err := runtime.OpenImages(dataDir, image.Options{})
	if err != nil {
		return err
	}
	return errors.Join(importEach(command, archives, store.Import), store.Close())
}
