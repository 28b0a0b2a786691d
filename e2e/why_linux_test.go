package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"k8s.io/client-go/tools/clientcmd"
)

// Each script breaks an application, in a namespace of its own. Those in "last" disturb the node.
func TestWhy(t *testing.T) {
	kubeconfig := ownCluster(t)
	if kubeconfig == "" {
		return
	}
	if images := os.Getenv(imagesVariable); images != "" {
		stop, err := startRegistry(images)
		if err != nil {
			t.Fatal(err)
		}
		defer stop()
	}
	t.Setenv("KUBECONFIG", "") // each script has its own, in its HOME
	for _, dir := range []string{"testdata/why", "testdata/why/last"} {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			testscript.Run(t, testscript.Params{Dir: dir, RequireExplicitExec: true, Cmds: commands(), Setup: func(env *testscript.Env) error {
				return enterNamespace(env, kubeconfig)
			}})
		})
	}
}

func enterNamespace(env *testscript.Env, kubeconfig string) error {
	namespace := strings.TrimPrefix(filepath.Base(env.WorkDir), "script-")
	env.Setenv("HOME", env.WorkDir)
	env.Setenv("NAMESPACE", namespace)
	config, err := clientcmd.LoadFromFile(kubeconfig)
	if err != nil {
		return err
	}
	config.Contexts[config.CurrentContext].Namespace = namespace
	if err := clientcmd.WriteToFile(*config, filepath.Join(env.WorkDir, ".kube", "config")); err != nil {
		return err
	}
	// A pod is refused until its account exists, which the cluster may be slow to make.
	create := exec.Command("kubectl", "--kubeconfig", kubeconfig, "apply", "--server-side", "--validate=false", "-f", "-")
	create.Stdin, create.Stderr = strings.NewReader(strings.ReplaceAll(`
apiVersion: v1
kind: Namespace
metadata: {name: NAME}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: default, namespace: NAME}`, "NAME", namespace)), os.Stderr
	return create.Run()
}
