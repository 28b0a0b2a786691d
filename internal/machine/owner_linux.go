package machine

import (
	"fmt"
	"os"
	"path/filepath"
)

const (
	kubeletDir = "/var/lib/kubelet"
	ownerFile  = "proa-data-dir" // in kubeletDir: the data folder of the node that uses it
)

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func owner(kubeletDir string) string {
	dataDir, _ := os.ReadFile(filepath.Join(kubeletDir, ownerFile))
	return string(dataDir)
}

func sameDir(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return a == b || errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// foreignSign returns something in kubeletDir that only another kubelet can have made.
func foreignSign(kubeletDir string) string {
	for _, name := range []string{"cpu_manager_state", "memory_manager_state", "kubeadm-flags.env"} {
		if exists(filepath.Join(kubeletDir, name)) {
			return name
		}
	}
	if owner(kubeletDir) == "" && hasPods(kubeletDir) {
		return "pods"
	}
	return ""
}

func hasPods(kubeletDir string) bool {
	pods, _ := os.ReadDir(filepath.Join(kubeletDir, "pods"))
	return len(pods) > 0
}

// checkOwner protects another node's pods, whose volumes ours would remove as strays.
func checkOwner(kubeletDir, dataDir string) error {
	if sign := foreignSign(kubeletDir); sign != "" {
		return fmt.Errorf("%s belongs to another kubelet (it holds %s); remove that one, with kubeadm reset or k3s-uninstall.sh, or use proa sandbox", kubeletDir, sign)
	}
	other := owner(kubeletDir)
	if other == "" || sameDir(other, dataDir) {
		return nil
	}
	if hasPods(kubeletDir) {
		return fmt.Errorf("%s holds the pods of the cluster in %s; pass that as --data-dir, or remove it with: proa reset --data-dir %[2]s", kubeletDir, other)
	}
	lock := lockOf(other)
	defer func() { _ = lock.Close() }()
	if free, err := lock.TryRLock(); err == nil && !free { // its pods may come at any time
		return fmt.Errorf("proa is running on %s, whose node this machine is; stop it first, or use proa sandbox", other)
	}
	return nil
}

func markOwner(kubeletDir, dataDir string) error {
	if owner(kubeletDir) == dataDir {
		return nil
	}
	if err := os.MkdirAll(kubeletDir, 0o755); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(kubeletDir, ownerFile), []byte(dataDir), 0o644)
}
