// Package sandboxtest keeps tests that touch links, rules, mounts or cgroups off the machine.
package sandboxtest

import (
	"fmt"
	"os"
	"testing"

	"github.com/proa-project/proa/internal/sandbox"
)

const marker = "PROA_TEST_IN_SANDBOX"

// Main runs the tests again in an offline sandbox without a cluster, and exits. Call it from
// TestMain. Without root it runs none.
func Main(m *testing.M) {
	if os.Getenv(marker) == os.Args[0] {
		os.Exit(m.Run())
	}
	if os.Geteuid() != 0 {
		fmt.Println("skipped: these tests need root")
		os.Exit(0)
	}
	code, err := 0, os.Setenv(marker, os.Args[0])
	if err == nil {
		code, err = sandbox.Run(sandbox.Options{Command: os.Args, Offline: true, InMemory: true})
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}
