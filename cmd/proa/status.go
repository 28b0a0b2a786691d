package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/proa-project/proa/internal/why"
)

func statusCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "status",
		Short: "Show the cluster at a glance",
		Long: `Shows the nodes, the workloads, what is wrong, when certificates expire and the last backup.
It exits with 0 if nothing is wrong, and with 3 if something is, or is still under way.`,
		Example: `  sudo proa status
  kubectl apply -f app/ && proa status --wait 2m`,
		Args: cobra.NoArgs,
	}
	flags := newAskFlags(command)
	wait := command.Flags().Duration("wait", 0, "first wait up to this `long` for every rollout to be complete")
	quiet := command.Flags().BoolP("quiet", "q", false, "only wait: print nothing but progress, and exit with 3 if the time runs out")
	command.RunE = func(command *cobra.Command, _ []string) error {
		cluster, _, err := flags.open()
		if err != nil {
			return err
		}
		if *wait > 0 {
			if err = await(command.Context(), cluster, flags.namespace, *wait, command.ErrOrStderr()); *quiet || err != nil && !errors.Is(err, unhealthy) {
				return err
			}
		} else if *quiet {
			return errors.New("--quiet needs --wait")
		}
		status, err := cluster.Status(command.Context(), flags.namespace)
		if err != nil {
			return err
		}
		return flags.answer(command.OutOrStdout(), status, status.Healthy)
	}
	return command
}

// await says once of each thing that holds it up.
func await(ctx context.Context, cluster *why.Cluster, namespace string, patience time.Duration, progress io.Writer) error {
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	said := map[string]bool{}
	err := cluster.Await(waiting, namespace, func() {
		report, err := cluster.Survey(waiting, namespace)
		if err != nil {
			return
		}
		for _, finding := range report.Findings {
			if line := finding.Line(styleFor(progress)); !said[line] {
				said[line] = true
				_, _ = fmt.Fprintln(progress, "waiting for", line)
			}
		}
	})
	if err != nil && errors.Is(waiting.Err(), context.DeadlineExceeded) {
		return unhealthy
	}
	return err
}
