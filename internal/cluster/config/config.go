// Package config is the settings of `proa up` and `proa join`, from flags and from one YAML file.
// A flag overrides the file. A setting that is unknown or wrong is refused by name.
package config

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/proa-project/proa/internal/api/admission"
	"github.com/proa-project/proa/internal/apiserver/auditlog"
	"github.com/proa-project/proa/internal/cluster/backup"
	"github.com/proa-project/proa/internal/cluster/state"
	"github.com/proa-project/proa/internal/manifest"
	"github.com/proa-project/proa/internal/network"
	"github.com/proa-project/proa/internal/node"
	"github.com/proa-project/proa/internal/node/host"
	"github.com/proa-project/proa/internal/runtime/image"
)

// Config is the file's format. docs/configuration.md explains each setting.
type Config struct {
	DataDir string `json:"dataDir"`
	Verbose bool   `json:"verbose"`

	// These are for a server.
	Listen           string            `json:"listen"`
	Kubeconfig       string            `json:"kubeconfig"`
	CertificateNames []string          `json:"certificateNames"`
	Manifests        []string          `json:"manifests"`
	NoNode           bool              `json:"noNode"`
	NoDefaultStorage bool              `json:"noDefaultStorage"`
	PackNodes        bool              `json:"packNodes"`
	Authentication   string            `json:"authentication"`
	TokenIssuer      string            `json:"tokenIssuer"`
	Audit            auditlog.Settings `json:"audit"`
	Network          network.Settings  `json:"network"`
	Etcd             state.Etcd        `json:"etcd"`
	Backup           backup.Schedule   `json:"backup"`

	// These are for a node.
	Node       Node             `json:"node"`
	Registries image.Registries `json:"registries"`
}

// Node describes this machine to the cluster.
type Node struct {
	Name      string            `json:"name"`
	Labels    map[string]string `json:"labels"`
	Taints    []corev1.Taint    `json:"taints"`
	MaxPods   int               `json:"maxPods"`
	IPs       []netip.Addr      `json:"ips"`
	Interface string            `json:"interface"`
	CNI       network.CNI       `json:"cni"`
	// RuntimeEndpoint is the socket of another container runtime than the built-in one.
	RuntimeEndpoint string `json:"containerRuntimeEndpoint"`
	// RuntimeHandlers names the OCI runtime for each RuntimeClass handler.
	RuntimeHandlers map[string]string `json:"runtimeHandlers"`
	node.Settings
}

// Default returns the settings that hold unless something says otherwise.
func Default() *Config {
	hostname, _ := os.Hostname() // without one, Check asks for a name
	return &Config{
		DataDir: DefaultDataDir(),
		Listen:  ":6443",
		Network: network.Settings{Ranges: network.DefaultRanges()},
		Node:    Node{Name: strings.ToLower(hostname), MaxPods: 110},
	}
}

// DefaultDataDir is under /var/lib for root, and among a user's own files for anybody else.
func DefaultDataDir() string {
	if dir, err := os.UserConfigDir(); err == nil && os.Geteuid() != 0 {
		return filepath.Join(dir, "proa")
	}
	return "/var/lib/proa"
}

// Load puts the settings of a file over those in c. Relative paths in it start from the file.
func (c *Config) Load(path string) error {
	text, err := manifest.ReadText(path)
	if err != nil {
		return err
	}
	if err := yaml.UnmarshalStrict(text, c); err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	c.resolvePaths(dir)
	return err
}

// resolvePaths makes every setting that names a file or folder absolute.
func (c *Config) resolvePaths(dir string) {
	resolve := func(paths ...*string) {
		for _, p := range paths {
			if *p != "" && !filepath.IsAbs(*p) {
				*p = filepath.Join(dir, *p)
			}
		}
	}
	resolve(&c.DataDir, &c.Kubeconfig, &c.Node.CNI.ConfDir, &c.Authentication, &c.Audit.Policy, &c.Audit.Log, &c.Node.StaticPods, &c.Node.ResolvConf, &c.Node.FlexVolumeDir)
	resolve(&c.Node.API.Certificate, &c.Node.API.Key)
	resolve(&c.Etcd.CAFile, &c.Etcd.CertFile, &c.Etcd.KeyFile, &c.Backup.Dir)
	for i := range c.Node.CNI.BinDirs {
		resolve(&c.Node.CNI.BinDirs[i])
	}
	for i := range c.Manifests {
		if c.Manifests[i] != "-" {
			resolve(&c.Manifests[i])
		}
	}
	for name, program := range c.Node.RuntimeHandlers {
		if filepath.Base(program) != program { // a bare name is looked up on the PATH
			resolve(&program)
			c.Node.RuntimeHandlers[name] = program
		}
	}
	for name, registry := range c.Registries.Hosts {
		resolve(&registry.CAFile)
		c.Registries.Hosts[name] = registry
	}
}

// complete fills in what follows from other settings, and reports all that is wrong.
func (c *Config) complete() error {
	var errs []error
	refuse := func(setting string, why ...string) {
		if len(why) > 0 {
			errs = append(errs, fmt.Errorf("setting %s: %s", setting, strings.Join(why, "; ")))
		}
	}
	if c.DataDir == "" {
		refuse("dataDir", "must not be empty")
	}
	if c.Kubeconfig == "" {
		c.Kubeconfig = filepath.Join(c.DataDir, "admin.conf")
	}
	if c.Audit.Policy == "" && c.Audit != (auditlog.Settings{}) {
		refuse("audit.policy", "must name a file, or nothing is audited")
	} else if c.Audit.Policy != "" && c.Audit.Log == "" {
		c.Audit.Log = filepath.Join(c.DataDir, "audit.log")
	}
	if issuer, err := url.Parse(c.TokenIssuer); c.TokenIssuer != "" && (err != nil || issuer.Scheme != "https" || issuer.Host == "" || issuer.RawQuery+issuer.Fragment != "") {
		refuse("tokenIssuer", "must be an https URL, with no query or fragment")
	}
	errs = append(errs, c.Etcd.Check(), c.Backup.Check())
	if c.Node.ExternalCloud { // or the two would take turns at each Service's status
		c.Network.NoLoadBalancer = true
	}
	if c.Backup.Dir == "" {
		c.Backup.Dir = filepath.Join(c.DataDir, "backups")
	}
	dir, err := os.Getwd()
	c.resolvePaths(dir)
	errs = append(errs, err, c.Network.Check())
	if c.NoNode {
		return errors.Join(errs...)
	}
	errs = append(errs, c.Node.Check(), c.Registries.Validate())
	refuse("node.name", validation.IsDNS1123Subdomain(c.Node.Name)...)
	if endpoint := c.Node.RuntimeEndpoint; endpoint != "" {
		if socket := strings.TrimPrefix(endpoint, "unix://"); !host.Windows { // where the client says which kinds it knows
			if endpoint = "unix://" + socket; !filepath.IsAbs(socket) {
				refuse("node.containerRuntimeEndpoint", "must be a socket, as in unix:///run/containerd/containerd.sock")
			}
		}
		if len(c.Node.RuntimeHandlers)+len(c.Registries.Hosts) > 0 {
			refuse("node.containerRuntimeEndpoint", "that runtime has its own settings for registries and runtimeHandlers; move them there")
		}
		c.Node.RuntimeEndpoint, c.Node.CNI.Enabled = endpoint, true // such a runtime runs the plugins itself
	}
	if c.Node.MaxPods < 1 {
		refuse("node.maxPods", "must be at least 1")
	}
	for i, taint := range c.Node.Taints {
		setting := fmt.Sprintf("node.taints[%d]", i)
		refuse(setting, append(validation.IsQualifiedName(taint.Key), validation.IsValidLabelValue(taint.Value)...)...)
		if !slices.Contains([]corev1.TaintEffect{corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute}, taint.Effect) {
			refuse(setting, "its effect must be NoSchedule, PreferNoSchedule or NoExecute")
		}
	}
	for key, value := range c.Node.Labels {
		refuse("node.labels."+key, append(validation.IsQualifiedName(key), validation.IsValidLabelValue(value)...)...)
		if admission.ReservedLabel(key) {
			refuse("node.labels."+key, "a node may not give itself this label; set it with kubectl label")
		}
	}
	return errors.Join(errs...)
}
