// Package e2e tests the programs as users run them. Each script in testdata gets an empty, offline
// machine from "proa sandbox", and images that are built here. It needs root.
package e2e

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/proa-project/proa/internal/runtime/imagetest"
)

const (
	scriptVariable = "PROA_E2E_SCRIPT"
	imagesVariable = "IMAGES" // the folder of tool1.tar and tool2.tar, which hold tool:1 and tool:2
	// clusterVariable names the kubeconfig of a cluster with one node that pulls tool:1 from a registry.
	// Set it to run TestWhy and TestRoutes on another Kubernetes.
	clusterVariable = "PROA_E2E_CLUSTER"
)

func TestScripts(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("these tests need root")
	}
	if script := os.Getenv(scriptVariable); script != "" {
		source, _ := filepath.Abs("..")
		testscript.Run(t, testscript.Params{Files: []string{script}, RequireExplicitExec: true, Cmds: commands(), Condition: condition, Setup: func(env *testscript.Env) error {
			env.Setenv("KUBECONFIG", os.Getenv("KUBECONFIG"))
			env.Setenv(imagesVariable, os.Getenv(imagesVariable))
			env.Setenv("HOME", env.WorkDir)
			env.Setenv("SOURCE", source)
			env.Setenv("PROA_OFFLINE", "1")
			// A folder that is this machine's alone, and that a sandbox within it can see.
			env.Setenv("PROA_SANDBOX_HOME", "/mnt/sandboxes")
			return syscall.Mount("own", "/mnt", "tmpfs", 0, "mode=755")
		}})
		return
	}
	bin, images := programs(t), buildImages(t)
	buildDriver(t, images)
	scripts, _ := filepath.Glob("testdata/*.txtar")
	for _, script := range scripts {
		t.Run(strings.TrimSuffix(filepath.Base(script), ".txtar"), func(t *testing.T) {
			t.Parallel()
			cmd := exec.CommandContext(t.Context(), filepath.Join(bin, "proa"), "sandbox", "--root", "--nodes=0", "--in-memory", "--", os.Args[0], "-test.timeout=5m")
			cmd.Env = append(os.Environ(), "PROA_OFFLINE=1", "PATH="+bin+":"+os.Getenv("PATH"), scriptVariable+"="+script, imagesVariable+"="+images)
			if output, err := cmd.CombinedOutput(); err != nil {
				t.Errorf("%v\n%s", err, output)
			}
		})
	}
}

// ownCluster returns the kubeconfig in clusterVariable. If there is none, it has run the test again
// beside a new cluster.
func ownCluster(t *testing.T) string {
	if kubeconfig := os.Getenv(clusterVariable); kubeconfig != "" {
		return kubeconfig
	}
	if os.Geteuid() != 0 || os.Getenv(scriptVariable) != "" {
		t.Skip("this test needs root, and a sandbox of its own")
	}
	t.Parallel()
	bin := programs(t)
	cmd := exec.CommandContext(t.Context(), filepath.Join(bin, "proa"), "sandbox", "--root", "--in-memory", "--registry-mirror=http://127.0.0.1:5000", "--",
		os.Args[0], "-test.run="+t.Name(), "-test.parallel=8", "-test.timeout=10m")
	cmd.Env = append(os.Environ(), "PROA_OFFLINE=1", "PATH="+bin+":"+os.Getenv("PATH"), clusterVariable+"=/var/lib/proa/admin.conf", imagesVariable+"="+buildImages(t))
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
	return ""
}

// condition answers [exists:PATH].
func condition(text string) (bool, error) {
	path, known := strings.CutPrefix(text, "exists:")
	if !known {
		return false, errors.New("unknown condition")
	}
	_, err := os.Stat(path)
	return err == nil, nil
}

// programs returns the folder of proa and kubectl: PROA_BIN, or else a fresh build.
func programs(t *testing.T) string {
	// Looking at the sources is what makes "go test" forget its last result when they change.
	for _, sources := range []string{"../cmd", "../internal", "testdata"} {
		_ = filepath.WalkDir(sources, func(string, fs.DirEntry, error) error { return nil })
	}
	if bin := os.Getenv("PROA_BIN"); bin != "" {
		return bin
	}
	bin := t.TempDir()
	build := exec.CommandContext(t.Context(), "go", "build", "-ldflags=-s -w", "-o", bin, "../cmd/proa", "../cmd/kubectl")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return bin
}

func buildImages(t *testing.T) string {
	dir := t.TempDir()
	toolbox, err := imagetest.Toolbox()
	if err != nil {
		t.Fatal(err)
	}
	for _, version := range []string{"1", "2"} {
		img := imagetest.Image(v1.Config{Entrypoint: []string{"/bin/tool"}}, toolbox, imagetest.Layer(imagetest.File("version", "version "+version+"\n")))
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, "tool"+version+".tar"), imagetest.Save("tool:"+version, img), 0o600))
	}
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

// buildDriver adds csidriver.tar to the images.
func buildDriver(t *testing.T, images string) {
	layer, err := imagetest.Program("github.com/proa-project/proa/e2e/csidriver", "csidriver")
	if err == nil {
		img := imagetest.Image(v1.Config{Entrypoint: []string{"/csidriver"}}, imagetest.Layer(layer))
		err = os.WriteFile(filepath.Join(images, "csidriver.tar"), imagetest.Save("csidriver:1", img), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
}
