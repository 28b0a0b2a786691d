package main

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/proa-project/proa/internal/why"
)

func whyCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "why [KIND/NAME]",
		Short: "Say why an object is not ready, not placed or not gone",
		Long: `Follows owners, selectors and claims from an object to the root cause of its trouble, and prints the
cause, the evidence and a remedy. With no object, it does so for all that is in the namespace. It
only reads, with your rights, and works on any Kubernetes cluster.

It exits with 0 if nothing is wrong, and with 3 if something is, or is still under way.`,
		Example: `  proa why deployment/web
  proa why svc/db -n shop -o json
  proa why -A`,
		Args: cobra.MaximumNArgs(2),
	}
	flags := newAskFlags(command)
	everywhere := command.Flags().BoolP("all-namespaces", "A", false, "look at the whole cluster")
	command.ValidArgsFunction = func(command *cobra.Command, _ []string, typed string) (choices []string, _ cobra.ShellCompDirective) {
		kind, _, named := strings.Cut(typed, "/")
		if !named {
			return strings.Fields("pod/ deployment/ statefulset/ daemonset/ job/ cronjob/ service/ ingress/ pvc/ pdb/ hpa/ node/ namespace/"),
				cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
		}
		for _, name := range flags.names(command, kind) {
			choices = append(choices, kind+"/"+name)
		}
		return choices, cobra.ShellCompDirectiveNoFileComp
	}
	command.RunE = func(command *cobra.Command, args []string) error {
		kind, name, _ := strings.Cut(strings.Join(args, "/"), "/")
		if len(args) > 0 && (kind == "" || name == "" || *everywhere) {
			return errors.New("name one object as KIND/NAME, such as pod/web, or ask about all with -A")
		}
		cluster, namespace, err := flags.open()
		if err != nil {
			return err
		}
		var report *why.Report
		switch {
		case *everywhere:
			report, err = cluster.Survey(command.Context(), "")
		case kind == "":
			report, err = cluster.Survey(command.Context(), namespace)
		default:
			report, err = cluster.Explain(command.Context(), kind, namespace, name)
		}
		if err != nil {
			return err
		}
		return flags.answer(command.OutOrStdout(), report, report.Healthy)
	}
	return command
}
