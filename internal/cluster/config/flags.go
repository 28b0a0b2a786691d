package config

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/spf13/pflag"
)

// Flags binds a command's flags to settings.
type Flags struct {
	set    *pflag.FlagSet
	file   string
	config *Config
	given  []func() // what the flags said, to be put over the file
}

// NodeFlags adds the flags that `up` and `join` share.
func NodeFlags(set *pflag.FlagSet) *Flags {
	f := &Flags{set: set, config: Default()}
	set.StringVar(&f.file, "config", "", "read settings from this YAML `file`; flags override it")
	bind(f, set.StringVarP, "data-dir", "", "keep the cluster's data in this `folder`", func(c *Config) *string { return &c.DataDir })
	bind(f, set.BoolVarP, "verbose", "v", "log in detail", func(c *Config) *bool { return &c.Verbose })
	bind(f, set.StringVarP, "node-name", "", "the node's `name`", func(c *Config) *string { return &c.Node.Name })
	bind(f, set.IntVarP, "max-pods", "", "the most pods that the node runs", func(c *Config) *int { return &c.Node.MaxPods })
	bind(f, set.StringVarP, "interface", "", "take the node's addresses from this `link`", func(c *Config) *string { return &c.Node.Interface })
	bind(f, list(set, netip.ParseAddr), "node-ip", "", "the node's `address`, or one of each family", func(c *Config) *[]netip.Addr { return &c.Node.IPs })
	bind(f, set.BoolVarP, "cni", "", "leave pod networking to the CNI plugins configured in /etc/cni/net.d", func(c *Config) *bool { return &c.Node.CNI.Enabled })
	bind(f, set.StringVarP, "container-runtime-endpoint", "", "leave containers to containerd or CRI-O at this `socket`; implies --cni",
		func(c *Config) *string { return &c.Node.RuntimeEndpoint })
	bind(f, set.StringVarP, "registry-mirror", "", "pull every image through this `URL`", func(c *Config) *string { return &c.Registries.Mirror })
	return f
}

// JoinFlags adds the flags of `join`, which with --server takes some of a server's.
func JoinFlags(set *pflag.FlagSet) *Flags {
	f := NodeFlags(set)
	bind(f, set.StringVarP, "listen", "", "serve the API at this `host:port`", func(c *Config) *string { return &c.Listen })
	bind(f, set.StringVarP, "kubeconfig", "", "write the administrator's credentials to this `file` (default: admin.conf in the data folder)",
		func(c *Config) *string { return &c.Kubeconfig })
	bind(f, set.BoolVarP, "no-node", "", "run the control plane alone, which needs no root", func(c *Config) *bool { return &c.NoNode })
	return f
}

// ServerFlags adds the flags of `up`.
func ServerFlags(set *pflag.FlagSet) *Flags {
	f := JoinFlags(set)
	bind(f, set.StringSliceVarP, "etcd", "", "keep the cluster in the etcd at these `URLs`, or in an \"embedded\" one, so that more servers can join",
		func(c *Config) *[]string { return &c.Etcd.Endpoints })
	bind(f, set.StringVarP, "etcd-ca", "", "trust the etcd that this CA `file` vouches for", func(c *Config) *string { return &c.Etcd.CAFile })
	bind(f, set.StringVarP, "etcd-cert", "", "show etcd the certificate in this `file`", func(c *Config) *string { return &c.Etcd.CertFile })
	bind(f, set.StringVarP, "etcd-key", "", "the `file` with that certificate's key", func(c *Config) *string { return &c.Etcd.KeyFile })
	bind(f, set.StringArrayVarP, "filename", "f", "apply the manifests in this file or folder (`path`); may be repeated",
		func(c *Config) *[]string { return &c.Manifests })
	bind(f, list(set, netip.ParsePrefix), "pod-range", "", "give pods addresses from this `CIDR`, or one of each family",
		func(c *Config) *[]netip.Prefix { return &c.Network.Ranges.Pods })
	bind(f, list(set, netip.ParsePrefix), "service-range", "", "give Services addresses from this `CIDR`, or one of each family",
		func(c *Config) *[]netip.Prefix { return &c.Network.Ranges.Services })
	return f
}

// declare is the shape of pflag's StringVarP and its siblings.
type declare[V any] func(value *V, name, shorthand string, initial V, usage string)

func bind[V any](f *Flags, declare declare[V], name, shorthand, usage string, setting func(*Config) *V) {
	value := new(V)
	declare(value, name, shorthand, *setting(f.config), usage)
	f.given = append(f.given, func() {
		if f.set.Changed(name) {
			*setting(f.config) = *value
		}
	})
}

// Config returns the settings, once the flags have been parsed.
func (f *Flags) Config() (*Config, error) {
	if f.file != "" {
		if err := f.config.Load(f.file); err != nil {
			return nil, err
		}
	}
	for _, apply := range f.given {
		apply()
	}
	return f.config, f.config.complete()
}

// list declares a flag whose value is a list with commas between.
func list[V fmt.Stringer](set *pflag.FlagSet, parse func(string) (V, error)) declare[[]V] {
	return func(values *[]V, name, shorthand string, initial []V, usage string) {
		set.FuncP(name, shorthand, usage, func(text string) error {
			for part := range strings.SplitSeq(text, ",") {
				value, err := parse(strings.TrimSpace(part))
				if err != nil {
					return err
				}
				*values = append(*values, value)
			}
			return nil
		})
		if len(initial) > 0 {
			set.Lookup(name).DefValue = initial[0].String()
		}
	}
}
