// Package internal_test holds the rules about the tree as a whole.
package internal_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const internal = "github.com/proa-project/proa/internal/"

// When this test objects, move the code, or change the rule and its reason in the same commit.
func TestImportDirection(t *testing.T) {
	listing, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./...", "../cmd/...", "../proatest").Output()
	if err != nil {
		t.Fatal(err)
	}
	needs := map[string][]string{}
	for line := range strings.Lines(string(listing)) {
		packages := slices.DeleteFunc(strings.Fields(line), func(p string) bool { return !strings.Contains(p, ".") }) // Go has a "runtime" too
		for i := range packages {
			packages[i] = strings.TrimPrefix(packages[i], internal)
		}
		needs[packages[0]] = packages[1:]
	}
	within := func(tree string) func(string) bool {
		return func(p string) bool { return p == tree || strings.HasPrefix(p, tree+"/") }
	}
	const serverSide = "store kinds api apiserver auth cluster"
	for _, rule := range []struct{ from, to, why string }{
		{"store", "kinds api client", "storage treats all kinds alike"},
		{"kinds", "api apiserver auth client", "a kind's rules depend on nothing but its objects"},
		{"api", "apiserver cluster scheduler node network runtime", "the write path knows neither HTTP nor those who call it"},
		{"apiserver", "cluster scheduler node network runtime", "the server only speaks HTTP"},
		{"controller scheduler", serverSide + " node runtime", "they see the cluster through a client, as any controller does"},
		{"node network", serverSide + " scheduler", "a node may be remote, so it only speaks the API"},
		{"runtime", serverSide + " client node network", "containers must be testable without a cluster"},
		{"github.com/proa-project/proa/proatest", "runtime machine sandbox", "it needs no root, and builds on every system"},
		{"github.com/proa-project/proa/cmd/proa", "k8s.io/kubectl/pkg/cmd", "linking kubectl would double the time to start"},
		{"github.com/proa-project/proa/cmd", "k8s.io/kubernetes", "Proa is written anew"},
	} {
		for from := range strings.FieldsSeq(rule.from) {
			matched := false
			for name, imported := range needs {
				if !within(from)(name) {
					continue
				}
				matched = true
				for to := range strings.FieldsSeq(rule.to) {
					if i := slices.IndexFunc(imported, within(to)); i >= 0 {
						t.Errorf("%s depends on %s, but %s", name, imported[i], rule.why)
					}
				}
			}
			if !matched {
				t.Errorf("a rule names %s, which does not exist", from)
			}
		}
	}
}
