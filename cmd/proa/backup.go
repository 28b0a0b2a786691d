package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/proa-project/proa/internal/cluster"
	"github.com/proa-project/proa/internal/cluster/backup"
	"github.com/proa-project/proa/internal/cluster/config"
	"github.com/proa-project/proa/internal/cluster/state"
)

func serverDataDir(command *cobra.Command) *string {
	return command.Flags().String("data-dir", config.DefaultDataDir(), "the server's data `folder`")
}

// whileStopped runs a step on the data of a server that must not be running.
func whileStopped(dataDir string, step func(state.Config) error) error {
	unlock, err := cluster.LockDataDir(dataDir)
	if err != nil {
		return err
	}
	defer unlock()
	return step(state.Config{DataDir: dataDir, StartMember: startMember, Log: newLogger(false)})
}

func backupCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "backup FILE",
		Short: "Save the cluster's objects and keys to a file",
		Long: `Saves every object, as of one moment, with the cluster's keys. Run it on a server, which may be running.
Whoever can read the file controls the cluster. The contents of volumes are not in it.`,
		Example: "  sudo proa backup /mnt/safe/cluster.backup",
		Args:    cobra.ExactArgs(1),
	}
	dataDir := serverDataDir(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		ctx := command.Context()
		path, err := filepath.Abs(args[0])
		if err != nil {
			return err
		}
		server, err := state.Local(*dataDir)
		if err != nil {
			return err
		}
		var saved *backup.Backup
		err = backup.Save(path, func(file io.Writer) error {
			return takeBackup(ctx, server, *dataDir, func(r io.Reader) (err error) {
				saved, err = backup.Read(io.TeeReader(r, file))
				return err
			})
		})
		if err != nil {
			return fmt.Errorf("back up to %s: %w", args[0], err)
		}
		_ = server.BackedUp(ctx, path) // a stopped server cannot be told
		_, err = fmt.Fprintf(command.OutOrStdout(), "saved %d objects to %s\n", len(saved.Objects), args[0])
		return err
	}
	return command
}

func takeBackup(ctx context.Context, server *state.Client, dataDir string, read func(io.Reader) error) error {
	unlock, err := cluster.LockDataDir(dataDir)
	if err != nil {
		return server.Backup(ctx, read)
	}
	defer unlock()
	r, w := io.Pipe()
	written := make(chan error, 1)
	go func() {
		written <- state.BackupStopped(ctx, state.Config{DataDir: dataDir, Log: newLogger(false)}, w)
		_ = w.Close()
	}()
	err = read(r)
	_ = r.CloseWithError(err)
	if failure := <-written; failure != nil {
		return failure
	}
	return err
}

func restoreCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "restore FILE",
		Short: "Bring back a cluster from a backup",
		Long: `Checks a backup, and makes the data folder hold it, as a cluster of one server. Stop proa first, and
start it afterwards with "proa up". What the folder held is moved aside within it, not deleted.`,
		Example: "  sudo proa restore cluster.backup",
		Args:    cobra.ExactArgs(1),
	}
	dataDir := serverDataDir(command)
	replace := command.Flags().Bool("replace", false, "go ahead although the data folder holds a cluster")
	check := command.Flags().Bool("check", false, "only check the backup")
	command.RunE = func(command *cobra.Command, args []string) error {
		file, err := os.Open(args[0])
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		b, err := backup.Read(file)
		if err != nil {
			return fmt.Errorf("read %s: %w", args[0], err)
		}
		out, contents := command.OutOrStdout(), fmt.Sprintf("%d objects as of %s", len(b.Objects), b.Created.Format(time.RFC3339))
		if *check {
			_, err := fmt.Fprintf(out, "%s is sound, and holds %s\n", args[0], contents)
			return err
		}
		return whileStopped(*dataDir, func(c state.Config) error {
			if state.HoldsCluster(*dataDir) && !*replace {
				return fmt.Errorf("%s holds a cluster; add --replace to put the backup in its place", *dataDir)
			}
			aside, err := state.Restore(c, b)
			if aside != "" {
				_, _ = fmt.Fprintf(out, "moved the earlier data to %s\n", aside)
			}
			if err == nil {
				_, err = fmt.Fprintf(out, "restored %s; start the cluster with `proa up`\n", contents)
			}
			return err
		})
	}
	return command
}
