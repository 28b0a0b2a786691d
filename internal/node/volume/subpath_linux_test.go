package volume

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestASubPathCannotLeadOutOfItsVolume(t *testing.T) {
	volume, outside := t.TempDir(), t.TempDir()
	link := func(name, target string) error { return os.Symlink(target, filepath.Join(volume, name)) }
	err := errors.Join(os.Mkdir(filepath.Join(volume, "real"), 0o755), link("near", "real"), link("far", outside), link("up", ".."), link("dangling", outside+"/new"))
	if err != nil {
		t.Fatal(err)
	}
	for subPath, inside := range map[string]bool{"real": true, "near": true, "near/new/deep": true, "far": false, "far/new": false, "up": false, "dangling": false} {
		file, err := openSubPath(volume, subPath)
		if _ = file.Close(); (err == nil) != inside {
			t.Errorf("%s: got %v", subPath, err)
		}
	}
	if made, _ := os.ReadDir(outside); len(made) > 0 {
		t.Errorf("%v was made outside the volume", made)
	}
}
