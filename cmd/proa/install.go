package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/proa-project/proa/internal/machine/service"
)

func installCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "install [up | join URL] [flags]",
		Short: "Run Proa as a service of systemd",
		Long: `Has systemd run "proa up" or "proa join" with these flags, now and at every boot, and returns once it is
ready. Run it again with other arguments to replace them, or with none from a newer program to upgrade.
No container restarts.`,
		Example: `  sudo proa install
  sudo proa install up --config /etc/proa/config.yaml
  sudo proa install join https://192.0.2.1:6443 --token proa1.…`,
		DisableFlagParsing: true,
		RunE: func(command *cobra.Command, args []string) error {
			if slices.Contains(args, "--help") || slices.Contains(args, "-h") {
				return command.Help()
			}
			err := install(command.Context(), args)
			if err == nil {
				_, err = fmt.Fprintln(command.OutOrStdout(), "ready: proa.service runs; journalctl -u proa shows its log")
			}
			return err
		},
	}
}

func install(ctx context.Context, args []string) error {
	if len(args) == 0 && service.Installed() {
		return service.Upgrade(ctx)
	}
	s, err := serviceFor(args)
	if err != nil {
		return err
	}
	return s.Install(ctx)
}

// serviceFor refuses what the service itself would, and moves the token out of sight.
func serviceFor(args []string) (s service.Service, err error) {
	if len(args) == 0 || strings.HasPrefix(args[0], "-") {
		args = append([]string{"up"}, args...)
	}
	build, known := map[string]func() (*cobra.Command, settings){"up": upCommand, "join": joinCommand}[args[0]]
	if !known {
		return s, errors.New("a service runs either up or join")
	}
	command, read := build()
	if err := command.ParseFlags(args[1:]); err != nil {
		return s, err
	}
	c, err := read()
	if err := errors.Join(err, command.ValidateArgs(command.Flags().Args())); err != nil {
		return s, err
	}
	if slices.Contains(c.Manifests, "-") {
		return s, errors.New("a service has no standard input; give -f a file")
	}
	for _, name := range []string{"HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY", "https_proxy", "http_proxy", "no_proxy", tokenVariable} {
		if value := os.Getenv(name); value != "" {
			s.Environment = append(s.Environment, name+"="+value)
		}
	}
	if token, _ := command.Flags().GetString("token"); token != "" {
		s.Environment = append(s.Environment, tokenVariable+"="+token)
		args = slices.DeleteFunc(args, func(word string) bool { return word == "--token" || word == token || word == "--token="+token })
	}
	s.Args = args
	s.Dir, err = os.Getwd()
	return s, err
}

func uninstallCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "uninstall",
		Short: "Stop and remove the service of systemd",
		Long:  `Stops and removes the service. The cluster's data and containers stay until "proa reset".`,
		Args:  cobra.NoArgs,
		RunE:  func(command *cobra.Command, _ []string) error { return service.Uninstall(command.Context()) },
	}
}
