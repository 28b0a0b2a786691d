package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/proa-project/proa/internal/cluster"
	"github.com/proa-project/proa/internal/cluster/agent"
	"github.com/proa-project/proa/internal/cluster/config"
	"github.com/proa-project/proa/internal/cluster/state"
	"github.com/proa-project/proa/internal/machine/service"
	"github.com/proa-project/proa/internal/manifest"
)

// settings returns those of a command whose flags have been parsed.
type settings func() (*config.Config, error)

func upCommand() (*cobra.Command, settings) {
	command := &cobra.Command{
		Use:   "up",
		Short: "Run a cluster on this machine",
		Long: `Runs a cluster on this machine, in the foreground, and prints a line that starts with "ready" once
all of it works. Stopping it leaves the containers running, and starting it again takes them back.`,
		Example: `  sudo proa up -f app/
  proa up --no-node --kubeconfig test.conf`,
		Args: cobra.NoArgs,
	}
	flags := config.ServerFlags(command.Flags())
	command.RunE = func(command *cobra.Command, _ []string) error {
		c, err := flags.Config()
		if err != nil {
			return err
		}
		return up(command.Context(), c, command.OutOrStdout())
	}
	return command, flags.Config
}

func up(ctx context.Context, c *config.Config, out io.Writer) error {
	log, announce := newLogger(c.Verbose), service.Announcer()
	manifests, err := manifest.Read(c.Manifests...)
	if err != nil {
		return err
	}
	common, err := state.Inherited(c.DataDir)
	if err != nil {
		return err
	}
	if common != nil {
		c.Inherit(*common)
	}
	machine, err := agent.Inspect(c)
	if err != nil {
		return err
	}
	unlock, err := cluster.LockDataDir(c.DataDir)
	if err != nil {
		return err
	}
	defer unlock()

	server, err := cluster.Start(ctx, cluster.Options{
		DataDir:          c.DataDir,
		Name:             c.Node.Name,
		Etcd:             c.Etcd,
		StartMember:      startMember,
		Backup:           c.Backup,
		Listen:           c.Listen,
		Advertise:        machine.Address(),
		CertificateNames: c.CertificateNames,
		Authentication:   c.Authentication,
		TokenIssuer:      c.TokenIssuer,
		Audit:            c.Audit,
		Network:          c.Network,
		Workloads:        true,
		Pack:             c.PackNodes,
		DefaultStorage:   !c.NoDefaultStorage,
		FlexVolumeDir:    c.Node.FlexVolumeDir,
		Log:              log,
	})
	if errors.Is(err, context.Canceled) && ctx.Err() != nil {
		return nil // it was interrupted, as while it waits for other servers
	}
	if err != nil {
		return err
	}
	ctx = server.Within(ctx)
	err = server.KeepKubeconfig(c.Kubeconfig)
	if err == nil && !c.NoNode {
		err = machine.RunIn(ctx, server, log)
	}
	if err == nil {
		err = cluster.Apply(ctx, server.API, manifests)
	}
	if err == nil {
		_, err = fmt.Fprintf(out, "ready: export KUBECONFIG=%s\n", c.Kubeconfig)
		announce()
		<-ctx.Done()
	}
	if ctx.Err() != nil {
		err = nil // it was interrupted, or a part failed and Close says why
	}
	return errors.Join(err, server.Close())
}
