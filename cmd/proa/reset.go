package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/proa-project/proa/internal/cluster/config"
	"github.com/proa-project/proa/internal/machine"
)

func resetCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "reset",
		Short: "Remove the cluster from this machine",
		Long: `Kills every container, and removes the cluster's data, images, volumes, logs, mounts, links, rules and
cgroups from this machine. It removes only what Proa made, and never deletes through a mount.
Stop proa first. On a terminal it asks before it acts.`,
		Args: cobra.NoArgs,
	}
	dataDir := command.Flags().String("data-dir", config.DefaultDataDir(), "the cluster's data `folder`")
	yes := command.Flags().BoolP("yes", "y", false, "do not ask")
	command.RunE = func(command *cobra.Command, _ []string) error {
		if !*yes && term.IsTerminal(int(os.Stdin.Fd())) {
			command.PrintErrf("Delete the cluster in %s, with all its pods and local volumes? [y/N] ", *dataDir)
			var answer string
			if _, _ = fmt.Scanln(&answer); !strings.EqualFold(answer, "y") && !strings.EqualFold(answer, "yes") {
				return errors.New("nothing was removed")
			}
		}
		return machine.Reset(command.Context(), *dataDir)
	}
	return command
}
