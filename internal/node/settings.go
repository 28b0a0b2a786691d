package node

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/node/util/sysctl"

	"github.com/proa-project/proa/internal/node/evict"
	"github.com/proa-project/proa/internal/node/port"
	"github.com/proa-project/proa/internal/node/pull"
	"github.com/proa-project/proa/internal/node/translate"
)

// Settings is what an administrator may choose. The zero value is the defaults. docs/node.md
// explains each.
type Settings struct {
	StaticPods           string              `json:"staticPods,omitempty"`
	ResolvConf           string              `json:"resolvConf,omitempty"`
	AllowedUnsafeSysctls []string            `json:"allowedUnsafeSysctls,omitempty"`
	Reserved             corev1.ResourceList `json:"reserved,omitempty"`
	EvictBelow           evict.Thresholds    `json:"evictBelow"`
	PodPidsLimit         int64               `json:"podPidsLimit,omitempty"`
	CredentialProviders  []pull.Provider     `json:"credentialProviders,omitempty"`
	ShutdownGrace        metav1.Duration     `json:"shutdownGrace,omitzero"`
	API                  port.Settings       `json:"api,omitzero"`
	FlexVolumeDir        string              `json:"flexVolumeDir,omitempty"`
	ExternalCloud        bool                `json:"externalCloud,omitempty"`
}

// Check reports each setting that is wrong, by name.
func (s *Settings) Check() error {
	var errs []error
	refuse := func(setting, format string, args ...any) {
		errs = append(errs, fmt.Errorf("setting node.%s: %s", setting, fmt.Sprintf(format, args...)))
	}
	for _, pattern := range s.AllowedUnsafeSysctls {
		if namespace, _, _ := sysctl.GetNamespace(pattern); namespace == sysctl.UnknownNamespace {
			refuse("allowedUnsafeSysctls", "%q belongs to no namespace, so a pod would change it for the whole machine", pattern)
		}
	}
	for name, amount := range s.Reserved {
		if name != corev1.ResourceCPU && name != corev1.ResourceMemory && name != corev1.ResourceEphemeralStorage {
			refuse("reserved", "%q is not cpu, memory or ephemeral-storage", name)
		} else if amount.Sign() < 0 {
			refuse("reserved."+string(name), "must not be negative")
		}
	}
	if err := s.EvictBelow.Check(); err != nil {
		refuse("evictBelow", "%v", err)
	}
	for i, provider := range s.CredentialProviders {
		if len(provider.Command) == 0 || !filepath.IsAbs(provider.Command[0]) || len(provider.MatchImages) == 0 {
			refuse(fmt.Sprintf("credentialProviders[%d]", i), "needs matchImages, and a command that starts with an absolute path")
		}
	}
	if s.PodPidsLimit < -1 {
		refuse("podPidsLimit", "must be a number of processes, or -1 for no limit")
	}
	if s.ShutdownGrace.Duration < 0 {
		refuse("shutdownGrace", "must not be negative")
	}
	if err := s.API.Check(); err != nil {
		refuse("api.certificate", "%v", err)
	}
	if s.ResolvConf != "" {
		if _, err := os.ReadFile(s.ResolvConf); err != nil {
			refuse("resolvConf", "%v", err)
		}
	}
	return errors.Join(errs...)
}

// machineResolvConf looks past systemd-resolved's stub, whose loopback address no pod can reach.
func machineResolvConf() string {
	const usual, behindStub = "/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"
	text, _ := os.ReadFile(usual) // without one, there is no stub either
	stub := slices.ContainsFunc(translate.ParseResolvConf(string(text)).Servers, func(server string) bool {
		address, err := netip.ParseAddr(server)
		return err == nil && address.IsLoopback()
	})
	if _, err := os.Stat(behindStub); stub && err == nil {
		return behindStub
	}
	return usual
}
