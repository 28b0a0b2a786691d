package main

import (
	"errors"
	"os"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/proa-project/proa/internal/sandbox"
)

func sandboxCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "sandbox [flags] [-- COMMAND [ARGUMENT...]]",
		Short: "Run a command beside a throwaway cluster",
		Long: `Starts a cluster in namespaces of its own, applies manifests and waits for them, runs a command (or your
shell) there with KUBECONFIG set, removes everything, and exits with the command's code. If that
fails, it says what is wrong in the cluster. Under sudo, the command runs as you.

Nothing inside has a route out. Images are pulled through your network, unless PROA_OFFLINE=1, and
their layers are kept for later runs.`,
		Example: `  sudo proa sandbox -f app/ -- go test ./...
  docker save app:dev | sudo proa sandbox --nodes 3 --image - -f app/ -- ./smoke-test.sh
  sudo proa sandbox create dev`,
		Args: cobra.ArbitraryArgs,
	}
	flags := command.Flags()
	flags.SetInterspersed(false)
	parsed := sandboxFlags(flags)
	verbose := flags.BoolP("verbose", "v", false, "show the nodes' logs, which otherwise go to /var/log/proa.log inside")
	asRoot := flags.Bool("root", false, "run the command as root, even under sudo")
	command.RunE = func(_ *cobra.Command, args []string) error {
		options, err := parsed()
		if err != nil {
			return err
		}
		options.Command, options.Verbose, options.AsCaller = args, *verbose, !*asRoot
		code, err := sandbox.Run(options)
		if err == nil && code != 0 {
			return exitCode(code)
		}
		return err
	}
	command.AddCommand(namedSandboxCommands()...)
	return command
}

// sandboxFlags adds those that describe a sandbox's cluster, and returns the means to read them.
func sandboxFlags(flags *pflag.FlagSet) func() (sandbox.Options, error) {
	var options sandbox.Options
	flags.IntVar(&options.Nodes, "nodes", 1, "how many nodes to start; with 0, the command gets an empty machine and no cluster")
	flags.StringArrayVar(&options.Images, "image", nil, "import this `archive` on every node; - is standard input (repeatable)")
	flags.BoolVar(&options.InMemory, "in-memory", false, "keep the cluster's data and images in memory")
	flags.FuncP("publish", "p", "lead this TCP `port` of 127.0.0.1 to the first node's; 8080:80 names both (repeatable)", func(text string) error {
		port, err := sandbox.ParsePort(text)
		options.Publish = append(options.Publish, port)
		return err
	})
	manifests := flags.StringArrayP("filename", "f", nil, "apply the manifests at this `path` first (repeatable)")
	wait := flags.Duration("wait", 5*time.Minute, "how `long` the workloads of -f may take to be ready; 0 does not wait")
	configFile := flags.String("config", "", "every node's settings `file`, as for proa up")
	mirror := flags.String("registry-mirror", "", "pull every image through the mirror at this `URL`")
	return func() (sandbox.Options, error) {
		for _, path := range *manifests {
			options.UpFlags, options.Wait = append(options.UpFlags, "-f", path), *wait
		}
		if *configFile != "" {
			options.NodeFlags = append(options.NodeFlags, "--config", *configFile)
		}
		if *mirror != "" {
			options.NodeFlags = append(options.NodeFlags, "--registry-mirror", *mirror)
		}
		if options.Nodes == 0 && len(options.UpFlags)+len(options.NodeFlags) > 0 {
			return options, errors.New("with --nodes 0 there is no cluster for -f, --config or --registry-mirror")
		}
		offline := os.Getenv("PROA_OFFLINE")
		options.Offline = offline != "" && offline != "0"
		return options, nil
	}
}
