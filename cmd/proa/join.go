package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/proa-project/proa/internal/cluster"
	"github.com/proa-project/proa/internal/cluster/agent"
	"github.com/proa-project/proa/internal/cluster/config"
	"github.com/proa-project/proa/internal/cluster/join"
	"github.com/proa-project/proa/internal/cluster/state"
	"github.com/proa-project/proa/internal/machine/service"
)

const tokenVariable = "PROA_TOKEN"

func joinCommand() (*cobra.Command, settings) {
	command := &cobra.Command{
		Use:   "join URL",
		Short: "Make this machine a node of a cluster",
		Long: `Runs a node of the cluster whose API is at URL, in the foreground, and prints a line that starts with
"ready" once it works. The first time needs a token, from "proa token" on the server. Stopping it
leaves the containers running, and starting it again takes them back.`,
		Example: "  sudo proa join https://192.0.2.1:6443 --token proa1.…",
		Args:    cobra.ExactArgs(1),
	}
	flags := config.JoinFlags(command.Flags())
	asServer := command.Flags().Bool("server", false, "be a further server too, with a token from \"proa token --server\"")
	token := command.Flags().String("token", "", "the `token` to join with; PROA_TOKEN gives it without showing it to other users")
	command.RunE = func(command *cobra.Command, args []string) error {
		c, err := flags.Config()
		run := runNode
		if *asServer {
			run = runServer
		}
		for _, name := range []string{"listen", "kubeconfig", "no-node"} {
			if !*asServer && command.Flags().Changed(name) {
				err = fmt.Errorf("--%s is for a server, and needs --server", name)
			}
		}
		if err == nil {
			err = run(command.Context(), c, args[0], cmp.Or(*token, os.Getenv(tokenVariable)), command.OutOrStdout())
		}
		if command.Context().Err() != nil {
			return nil
		}
		return err
	}
	return command, flags.Config
}

func runNode(ctx context.Context, c *config.Config, server, token string, out io.Writer) error {
	log, announce := newLogger(c.Verbose), service.Announcer()
	// A machine that cannot be a node must not take a name.
	if err := agent.Check(c); err != nil {
		return err
	}
	unlock, err := cluster.LockDataDir(c.DataDir)
	if err != nil {
		return err
	}
	defer unlock()
	if err := state.CheckMayJoin(c.DataDir); err != nil {
		return err
	}
	member, err := join.Join(ctx, join.Config{Server: server, Token: token, Node: c.Node.Name, DataDir: c.DataDir, Log: log})
	if err != nil {
		return err
	}
	parts, ctx := errgroup.WithContext(ctx)
	parts.Go(func() error {
		err := agent.RunAs(ctx, member, c, log, func(run func(context.Context) error) { parts.Go(func() error { return run(ctx) }) })
		if err == nil {
			_, err = fmt.Fprintf(out, "ready: node %s\n", c.Node.Name)
			announce()
		}
		return err
	})
	return parts.Wait()
}
