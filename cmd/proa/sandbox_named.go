package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/proa-project/proa/internal/sandbox"
)

func namedSandboxCommands() []*cobra.Command {
	return []*cobra.Command{createSandboxCommand(), {
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the named sandboxes",
		Args:    cobra.NoArgs,
		RunE:    func(command *cobra.Command, _ []string) error { return listSandboxes(command.OutOrStdout()) },
	}, {
		Use:               "load NAME ARCHIVE...",
		Short:             "Add images to every node of a named sandbox",
		Example:           "  docker save app:dev | sudo proa sandbox load dev -",
		Args:              cobra.MinimumNArgs(2),
		ValidArgsFunction: completeSandbox,
		RunE:              func(command *cobra.Command, args []string) error { return loadSandbox(command, args[0], args[1:]) },
	}, {
		Use:               "delete NAME...",
		Aliases:           []string{"rm"},
		Short:             "End named sandboxes, and remove all that they hold",
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: completeSandbox,
		RunE: func(command *cobra.Command, names []string) (err error) {
			for _, name := range names {
				err = errors.Join(err, sandbox.Delete(command.Context(), name))
			}
			return err
		},
	}, {
		Use:   "prune",
		Short: "Empty the sandboxes' cache of images",
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return sandbox.Prune() },
	}}
}

func createSandboxCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "create NAME",
		Short: "Start a sandbox, and leave it running",
		Long: `Starts a sandbox in the background, and prints the path of a kubeconfig that reaches it from this
machine, on loopback. Under sudo that file is yours. It runs until it is deleted, or the machine stops.`,
		Example: "  sudo proa sandbox create dev --nodes 2 --publish 8080:80",
		Args:    cobra.ExactArgs(1),
	}
	parsed := sandboxFlags(command.Flags())
	command.RunE = func(command *cobra.Command, args []string) error {
		options, err := parsed()
		if err != nil {
			return err
		}
		if options.Nodes == 0 {
			return errors.New("a named sandbox needs a node")
		}
		info, err := sandbox.Create(command.Context(), args[0], options)
		if err == nil {
			_, err = fmt.Fprintf(command.OutOrStdout(), "ready: export KUBECONFIG=%s\n", info.Kubeconfig)
		}
		return err
	}
	return command
}

func listSandboxes(out io.Writer) error {
	all, err := sandbox.List()
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	_, _ = fmt.Fprintln(table, "NAME\tSTATE\tNODES\tAGE\tAPI\tKUBECONFIG")
	for _, s := range all {
		if s.State == "running" {
			_, _ = fmt.Fprintf(table, "%s\t%s\t%d\t%s\t%s\t%s\n", s.Name, s.State, s.Nodes, duration.HumanDuration(time.Since(s.Created)), s.Server, s.Kubeconfig)
		} else {
			_, _ = fmt.Fprintf(table, "%s\t%s\t-\t-\t-\t-\n", s.Name, s.State)
		}
	}
	return table.Flush()
}

func loadSandbox(command *cobra.Command, name string, archives []string) error {
	return importEach(command, archives, func(ctx context.Context, archive io.Reader) ([]string, error) {
		return sandbox.Load(ctx, name, archive)
	})
}

func completeSandbox(_ *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	all, _ := sandbox.List()
	for _, s := range all {
		names = append(names, s.Name)
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
