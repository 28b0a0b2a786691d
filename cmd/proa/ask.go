package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/proa-project/proa/internal/cluster/config"
	"github.com/proa-project/proa/internal/why"
)

// unhealthy is the exit code of a question whose answer is that something is amiss, as with systemctl status.
const unhealthy exitCode = 3

// askFlags are those of the commands that ask a cluster questions.
type askFlags struct {
	kubeconfig, context, namespace string
	json                           bool
}

func newAskFlags(command *cobra.Command) *askFlags {
	f, set := &askFlags{}, command.Flags()
	set.StringVar(&f.kubeconfig, "kubeconfig", "", "the kubeconfig `file` (default: kubectl's, or else that of this machine's cluster)")
	set.StringVar(&f.context, "context", "", "the `name` of a context in the kubeconfig")
	set.StringVarP(&f.namespace, "namespace", "n", "", "the `namespace` to look in")
	set.FuncP("output", "o", "the `format`: text or json", func(format string) error {
		if f.json = format == "json"; !f.json && format != "text" {
			return errors.New("the formats are text and json")
		}
		return nil
	})
	_ = command.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp))
	_ = command.RegisterFlagCompletionFunc("namespace", func(command *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
		return f.names(command, "namespaces"), cobra.ShellCompDirectiveNoFileComp
	})
	return f
}

// open returns the cluster, and the namespace that kubectl would use.
func (f *askFlags) open() (*why.Cluster, string, error) {
	klog.SetLogger(klog.Logger{}) // the libraries log errors that they also return
	own := filepath.Join(config.DefaultDataDir(), "admin.conf")
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = f.kubeconfig, nil
	if _, err := os.Stat(clientcmd.RecommendedHomeFile); err != nil && os.Getenv(clientcmd.RecommendedConfigPathEnvVar) == "" {
		rules.Precedence = []string{own}
	}
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: f.context})
	access, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, "", errors.New("found no kubeconfig; set KUBECONFIG, or use sudo on a machine that runs proa up")
	}
	if err != nil {
		return nil, "", err
	}
	namespace, _, err := loader.Namespace()
	if err != nil {
		return nil, "", err
	}
	cluster, err := why.Open(access)
	return cluster, cmp.Or(f.namespace, namespace), err
}

// names completes the objects of a kind.
func (f *askFlags) names(command *cobra.Command, kind string) (names []string) {
	if cluster, namespace, err := f.open(); err == nil {
		names, _ = cluster.Names(command.Context(), kind, namespace)
	}
	return names
}

// answer prints one, and returns the exit code that goes with it.
func (f *askFlags) answer(out io.Writer, answer interface{ Text(why.Style) string }, healthy bool) (err error) {
	if f.json {
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(answer)
	} else {
		_, err = fmt.Fprint(out, answer.Text(styleFor(out)))
	}
	if err == nil && !healthy {
		return unhealthy
	}
	return err
}

func isTerminal(out io.Writer) bool {
	file, ok := out.(*os.File)
	return ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}

func styleFor(out io.Writer) why.Style {
	return why.Style{Colour: isTerminal(out) && os.Getenv("NO_COLOR") == ""}
}
