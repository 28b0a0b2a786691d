package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/proa-project/proa/internal/cluster/config"
)

func imageCommand() *cobra.Command {
	load := &cobra.Command{
		Use:   "import ARCHIVE...",
		Short: "Add images to this node from archives",
		Long: `Adds the images of "docker save" or OCI archives to this node, whether or not it is running, and
prints their names. An archive may be compressed with gzip or zstd. "-" is standard input.
Inside a sandbox, it adds them to all of its nodes.`,
		Example: `  docker save app:1.0 | sudo proa image import -`,
		Args:    cobra.MinimumNArgs(1),
	}
	dataDir := load.Flags().String("data-dir", config.DefaultDataDir(), "the node's data `folder`")
	load.RunE = func(command *cobra.Command, archives []string) error {
		return importToNode(command, *dataDir, archives)
	}
	command := &cobra.Command{Use: "image", Short: "Manage this node's images"}
	command.AddCommand(load)
	return command
}

// importEach hands each archive to add, with progress on a terminal, and prints the names that it returns.
func importEach(command *cobra.Command, archives []string, add func(context.Context, io.Reader) ([]string, error)) (err error) {
	for _, archive := range archives {
		file := os.Stdin
		if archive != "-" {
			if file, err = os.Open(archive); err != nil {
				return err
			}
		}
		meter := startProgress(command.ErrOrStderr(), "importing "+archive)
		names, err := add(command.Context(), io.TeeReader(file, meter))
		meter.end()
		for _, name := range names {
			_, _ = fmt.Fprintln(command.OutOrStdout(), "imported", name)
		}
		if err := errors.Join(err, file.Close()); err != nil {
			return fmt.Errorf("import %s: %w", archive, err)
		}
	}
	return nil
}
