package machine

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/gofrs/flock"
)

func TestARunningNodeKeepsTheMachineThoughItHasNoPods(t *testing.T) {
	kubelet, first, second := t.TempDir(), t.TempDir(), t.TempDir()
	running := flock.New(filepath.Join(first, "lock"))
	if err := running.Lock(); err != nil {
		t.Fatal(err)
	}
	if err := markOwner(kubelet, first); err != nil {
		t.Fatal(err)
	}
	if err := checkOwner(kubelet, second); err == nil || !strings.Contains(err.Error(), "proa is running on "+first) {
		t.Errorf("while it runs: %v", err)
	}
	if err := running.Close(); err != nil {
		t.Fatal(err)
	}
	if err := checkOwner(kubelet, second); err != nil {
		t.Errorf("once it has stopped: %v", err)
	}
}
