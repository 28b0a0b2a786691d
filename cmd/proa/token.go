package main

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/spf13/cobra"

	"github.com/proa-project/proa/internal/cluster/join"
	"github.com/proa-project/proa/internal/cluster/pki"
)

func tokenCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "token",
		Short: "Print a token with which machines can join this cluster",
		Long: `Prints a token for "proa join". Run it on the server. The token identifies the cluster to the new
machine, and lets any number of machines join until it expires.`,
		Example: "  sudo proa token --ttl 10m",
		Args:    cobra.NoArgs,
	}
	dataDir := serverDataDir(command)
	ttl := command.Flags().Duration("ttl", time.Hour, "how long the token is good for")
	forServer := command.Flags().Bool("server", false, "let machines join as servers, which are given all of the cluster's keys")
	command.RunE = func(command *cobra.Command, _ []string) error {
		if *ttl <= 0 {
			return errors.New("--ttl must be more than zero")
		}
		keys, err := pki.Load(*dataDir)
		if errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s holds no cluster; run this where `proa up` runs, as the same user and with the same --data-dir", *dataDir)
		}
		if err != nil {
			return err
		}
		newToken := join.NewToken
		if *forServer {
			newToken = join.NewServerToken
		}
		_, err = fmt.Fprintln(command.OutOrStdout(), newToken(keys, time.Now().Add(*ttl)))
		return err
	}
	return command
}
