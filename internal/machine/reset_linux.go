package machine

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/proa-project/proa/internal/network"
	"github.com/proa-project/proa/internal/runtime"
	"github.com/proa-project/proa/internal/runtime/mounts"
)

func removeAll(path string) error { return mounts.RemoveAll(path) }

func resetNode(ctx context.Context, dataDir string) error {
	other := owner(kubeletDir)
	if other == "" || !sameDir(other, dataDir) {
		if _, err := os.Stat(dataDir); err != nil && other != "" {
			return fmt.Errorf("%w; this machine's node is removed with: proa reset --data-dir %s", err, other)
		}
		return runtime.RemoveData(dataDir) // images can be imported before a node has ever run
	}
	if os.Geteuid() != 0 {
		return errors.New("removing a node needs root; run this with sudo")
	}
	if err := runtime.Reset(ctx, runtime.DefaultRunDir); err != nil {
		return err
	}
	errs := []error{network.Reset(), mounts.RemoveAll(runtime.DefaultRunDir), runtime.RemoveData(dataDir)}
	if foreignSign(kubeletDir) == "" { // or else another kubelet has moved in since
		for _, name := range []string{"pods", "projections", "image-access", "plugins", "plugins_registry", "device-plugins", "pod-resources"} {
			errs = append(errs, mounts.RemoveAll(filepath.Join(kubeletDir, name)))
		}
		errs = append(errs, mounts.RemoveAll("/var/log/pods"), mounts.RemoveAll("/var/log/containers"))
	}
	if err := errors.Join(errs...); err != nil {
		return err // the mark stays, so that this can be tried again
	}
	return errors.Join(unshareMounts(kubeletDir), os.Remove(filepath.Join(kubeletDir, ownerFile)), mounts.RemoveIfEmpty(kubeletDir))
}
