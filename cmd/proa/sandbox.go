package main

import (
	"cmp"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/proa-project/proa/internal/sandbox"
)

func sandboxCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "sandbox [flags] [-- COMMAND [ARGUMENT...]]",
		Short: "Run a command beside a throwaway cluster",
		Long: `Starts a cluster in namespaces of its own, runs a command (or your shell) there with KUBECONFIG set,
removes everything, and exits with the command's code. Nothing inside has a route out. Images are
pulled through your network, unless PROA_OFFLINE=1.`,
		Example: `  sudo proa sandbox -f app/ -- ./smoke-test.sh
  sudo proa sandbox --nodes 3 --image app.tar`,
	}
	var options sandbox.Options
	flags := command.Flags()
	flags.SetInterspersed(false)
	flags.IntVar(&options.Nodes, "nodes", 1, "how many nodes to start; with 0, the command gets an empty machine and no cluster")
	flags.StringArrayVar(&options.Images, "image", nil, "import this `archive` on every node (repeatable)")
	flags.BoolVar(&options.InMemory, "in-memory", false, "keep the cluster's data and images in memory, not under TMPDIR or /var/tmp")
	flags.BoolVarP(&options.Verbose, "verbose", "v", false, "show the nodes' logs, which otherwise go to /var/log/proa.log inside")
	flags.FuncP("publish", "p", "lead this TCP `port` of 127.0.0.1 to the first node's; 8080:80 names both (repeatable)", func(text string) error {
		port, err := sandbox.ParsePort(text)
		options.Publish = append(options.Publish, port)
		return err
	})
	manifests := flags.StringArrayP("filename", "f", nil, "apply the manifests at this `path` first (repeatable)")
	configFile := flags.String("config", "", "the first node's settings `file`, as for proa up")
	mirror := flags.String("registry-mirror", "", "pull every image through the mirror at this `URL`")
	command.RunE = func(_ *cobra.Command, args []string) error {
		if options.Command = args; len(args) == 0 {
			options.Command = []string{cmp.Or(os.Getenv("SHELL"), "/bin/sh")}
		}
		for _, path := range *manifests {
			options.UpFlags = append(options.UpFlags, "-f", path)
		}
		if *configFile != "" {
			options.UpFlags = append(options.UpFlags, "--config", *configFile)
		}
		if *mirror != "" {
			options.NodeFlags = []string{"--registry-mirror", *mirror}
		}
		if options.Nodes == 0 && len(options.UpFlags)+len(options.NodeFlags) > 0 {
			return errors.New("with --nodes 0 there is no cluster for -f, --config or --registry-mirror")
		}
		offline := os.Getenv("PROA_OFFLINE")
		options.Offline = offline != "" && offline != "0"
		code, err := sandbox.Run(options)
		if err == nil && code != 0 {
			return exitCode(code)
		}
		return err
	}
	return command
}
