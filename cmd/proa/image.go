package main

import (
	"github.com/spf13/cobra"

	"github.com/proa-project/proa/internal/cluster/config"
)

func imageCommand() *cobra.Command {
	load := &cobra.Command{
		Use:   "import ARCHIVE...",
		Short: "Add images to this node from archives",
		Long: `Adds the images of "docker save" or OCI archives to this node, whether or not it is running, and
prints their names. An archive may be compressed with gzip or zstd. "-" is standard input.`,
		Example: `  docker save app:1.0 | sudo proa image import -`,
		Args:    cobra.MinimumNArgs(1),
	}
	dataDir := load.Flags().String("data-dir", config.DefaultDataDir(), "the node's data `folder`")
	load.RunE = func(command *cobra.Command, archives []string) error {
		return importImages(command.Context(), *dataDir, archives, command.OutOrStdout())
	}
	command := &cobra.Command{Use: "image", Short: "Manage this node's images"}
	command.AddCommand(load)
	return command
}
