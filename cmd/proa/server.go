package main

import (
	"context"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/proa-project/proa/internal/cluster"
	"github.com/proa-project/proa/internal/cluster/agent"
	"github.com/proa-project/proa/internal/cluster/config"
	"github.com/proa-project/proa/internal/cluster/state"
	"github.com/proa-project/proa/internal/store/etcd"
	"github.com/proa-project/proa/internal/store/etcd/embedded"
)

var startMember etcd.StartMember = embedded.Start

// runServer joins a cluster as a further server, unless this machine already has, and runs it.
func runServer(ctx context.Context, c *config.Config, server, token string, out io.Writer) error {
	if !c.NoNode {
		if err := agent.Check(c); err != nil {
			return err
		}
	}
	addressed := *c
	addressed.NoNode = true // as the ranges are not known yet
	machine, err := agent.Inspect(&addressed)
	if err != nil {
		return err
	}
	err = whileStopped(c.DataDir, func(s state.Config) error {
		s.Name, s.Etcd, s.Address = c.Node.Name, c.Etcd, cluster.Advertised(c.Listen, machine.Address())
		return state.Join(ctx, s, server, token)
	})
	if err != nil {
		return err
	}
	return up(ctx, c, out)
}

// onServer makes a command that acts on a server's data folder.
func onServer(command *cobra.Command, run func(ctx context.Context, dataDir string, args []string, out io.Writer) error) *cobra.Command {
	dataDir := serverDataDir(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		return run(command.Context(), *dataDir, args, command.OutOrStdout())
	}
	return command
}

// throughServer makes a command that calls the server running on a data folder.
func throughServer(command *cobra.Command, run func(ctx context.Context, server *state.Client, args []string, out io.Writer) error) *cobra.Command {
	return onServer(command, func(ctx context.Context, dataDir string, args []string, out io.Writer) error {
		server, err := state.Local(dataDir)
		if err != nil {
			return err
		}
		return run(ctx, server, args, out)
	})
}

func serverCommand() *cobra.Command {
	command := &cobra.Command{Use: "server", Short: "List and remove the cluster's servers, and rotate their key for Secrets"}
	command.AddCommand(
		throughServer(&cobra.Command{Use: "list", Short: "List the servers", Args: cobra.NoArgs}, listServers),
		throughServer(&cobra.Command{
			Use: "remove NAME", Short: "Take a server out of the cluster", Args: cobra.ExactArgs(1),
			Long: "Takes another server out of the cluster, whether it is dead or running. Its Node stays until you delete it.",
		}, func(ctx context.Context, server *state.Client, args []string, out io.Writer) error {
			err := server.Remove(ctx, args[0])
			if err == nil {
				_, err = fmt.Fprintf(out, "removed the server %s; if it had a node, run `kubectl delete node %[1]s`\n", args[0])
			}
			return err
		}),
		throughServer(&cobra.Command{
			Use: "rotate-key", Short: "Encrypt all Secrets with a new key", Args: cobra.NoArgs,
			Long: "Gives every server a new key, and writes each Secret again with it. All servers must be running.",
		}, func(ctx context.Context, server *state.Client, _ []string, out io.Writer) error {
			secrets, err := server.RotateKey(ctx)
			if err == nil {
				_, err = fmt.Fprintf(out, "encrypted %d Secrets with a new key\n", secrets)
			}
			return err
		}),
		onServer(&cobra.Command{
			Use: "alone", Short: "Make this the only server, when most others are gone for good", Args: cobra.NoArgs,
			Long: `Drops every other server of an embedded etcd, without their agreement. Stop this server first, and make
sure that the others never run again. Writes that had not reached this server are lost.`,
		}, func(ctx context.Context, dataDir string, _ []string, out io.Writer) error {
			err := whileStopped(dataDir, func(c state.Config) error { return state.GoAlone(ctx, c) })
			if err == nil {
				_, err = fmt.Fprintln(out, "this is now the only server; start it with `proa up`")
			}
			return err
		}),
		onServer(&cobra.Command{
			Use: "leave", Short: "Set a removed server's data aside, so that it can join again", Args: cobra.NoArgs,
			Long: "Moves this stopped server's keys and etcd aside, and leaves its pods running. It does not tell the other servers.",
		}, func(_ context.Context, dataDir string, _ []string, out io.Writer) error {
			return whileStopped(dataDir, func(c state.Config) error {
				aside, err := state.Leave(c)
				if err == nil {
					_, err = fmt.Fprintf(out, "moved the server's data to %s; join again with `proa join --server`\n", aside)
				}
				return err
			})
		}),
	)
	return command
}

func listServers(ctx context.Context, server *state.Client, _ []string, out io.Writer) error {
	servers, err := server.Servers(ctx)
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	_, _ = fmt.Fprintln(table, "NAME\tSTATE\tADDRESS\tVERSION")
	for _, s := range servers {
		condition, address := "down", s.Address.String()
		switch {
		case s.Version == "":
			condition, address = "joining", ""
		case s.Leading:
			condition = "leading"
		case s.Present:
			condition = "running"
		}
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", s.Name, condition, address, s.Version)
	}
	return table.Flush()
}
