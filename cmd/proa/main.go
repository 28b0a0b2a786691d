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
		Use:           "proa",
		Short:         "Proa is Kubernetes in one small program",
		Version:       cluster.Version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.AddCommand(
		upCommand(),
		sandboxCommand(),
		statusCommand(),
		whyCommand(),
		imageCommand(),
		resetCommand(),
		tokenCommand(),
		joinCommand(),
		serverCommand(),
		backupCommand(),
		restoreCommand(),
	)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // so that a second signal ends the program at once
	go footprint.Keep(ctx)
	if err := root.ExecuteContext(ctx); err != nil {
		if code, ok := errors.AsType[exitCode](err); ok {
			os.Exit(int(code))
		}
		fmt.Fprintln(os.Stderr, "proa:", err)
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
