// Command proa is Kubernetes in one program. This package is only flags and wiring.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/proa-project/proa/internal/cluster"
	"github.com/proa-project/proa/internal/footprint"
)

func main() {
	root := &cobra.Command{
		Use:   "proa",
		Short: "Proa is Kubernetes in one small program",
		Long:  `Proa is Kubernetes 1.37 in one small program. kubectl, charts and operators work with it unchanged.`,
		Example: `  sudo proa up                                  run a cluster on this machine
  sudo proa sandbox -f app/ -- go test ./...    test against a throwaway one
  proa why deployment/web                       find out what is wrong`,
		Version:       cluster.Version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	up, _ := upCommand()
	join, _ := joinCommand()
	root.AddCommand(
		up,
		join,
		installCommand(),
		uninstallCommand(),
		sandboxCommand(),
		statusCommand(),
		whyCommand(),
		imageCommand(),
		resetCommand(),
		tokenCommand(),
		serverCommand(),
		backupCommand(),
		restoreCommand(),
	)
	root.AddCommand(&cobra.Command{Use: "version", Short: "Print the version", Args: cobra.NoArgs, Run: func(command *cobra.Command, _ []string) {
		_, _ = fmt.Fprintln(command.OutOrStdout(), "proa version", cluster.Version)
	}})
	misuse := true // until a command's flags and arguments have been accepted
	root.PersistentPreRun = func(*cobra.Command, []string) { misuse = false }
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // so that a second signal ends the program at once
	go footprint.Keep(ctx)
	if command, err := root.ExecuteContextC(ctx); err != nil {
		if code, ok := errors.AsType[exitCode](err); ok {
			os.Exit(int(code))
		}
		fmt.Fprintln(os.Stderr, "proa:", err)
		if misuse {
			fmt.Fprintf(os.Stderr, "Usage: %s\nSee \"%s --help\".\n", command.UseLine(), command.CommandPath())
		}
		os.Exit(1)
	}
}

// exitCode is the error of a command that has said all there is to say.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit status %d", int(c)) }

// newLogger also takes over the libraries' logging, whose routine messages count as detail.
func newLogger(verbose bool) *slog.Logger {
	own, libraries := slog.LevelInfo, slog.LevelWarn
	if verbose {
		own, libraries = slog.LevelDebug, slog.LevelInfo
	}
	at := func(level slog.Level) *slog.Logger {
		return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
	}
	klog.SetSlogLogger(at(libraries))
	return at(own)
}
