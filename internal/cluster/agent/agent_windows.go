package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/cluster/config"
	"github.com/proa-project/proa/internal/node"
)

// Check reports why this machine cannot join as a node.
func Check(c *config.Config) error {
	switch {
	case c.Node.RuntimeEndpoint == "":
		return errors.New("a Windows node needs containerd; add --container-runtime-endpoint npipe:////./pipe/containerd-containerd")
	case len(c.Node.IPs) == 0 && c.Node.Interface == "":
		return errors.New("a Windows node needs its address; add --node-ip or --interface")
	}
	return nil
}

func nodeAddresses(c *config.Config) (addresses []netip.Addr, err error) {
	for _, pods := range c.Network.Ranges.Pods {
		sameFamily := func(a netip.Addr) bool { return a.Is4() == pods.Addr().Is4() }
		candidates := c.Node.IPs
		if !slices.ContainsFunc(candidates, sameFamily) && c.Node.Interface != "" {
			if candidates, err = addressesOf(c.Node.Interface); err != nil {
				return nil, fmt.Errorf("--interface %s: %w", c.Node.Interface, err)
			}
		}
		i := slices.IndexFunc(candidates, sameFamily)
		if i < 0 {
			return nil, fmt.Errorf("the node has no address of the family of the pod range %s; add one to --node-ip", pods)
		}
		addresses = append(addresses, candidates[i])
	}
	return addresses, nil
}

func addressesOf(name string) (addresses []netip.Addr, err error) {
	link, err := net.InterfaceByName(name)
	if err != nil {
		return nil, err
	}
	all, err := link.Addrs()
	for _, a := range all {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
			addresses = append(addresses, prefix.Addr())
		}
	}
	return addresses, err
}

// equip gives a node its runtime. Its network is the work of that runtime's CNI plugins, and of a service proxy.
func (m *Machine) equip(ctx context.Context, parts *node.Config, _ client.Client, _ func(func(context.Context) error)) (err error) {
	parts.RootDir, parts.LogDir, parts.Cgroups = `c:\var\lib\kubelet`, `c:\var\log`, noCgroups{}
	parts.Runtime, parts.Images, err = node.Remote(ctx, m.config.Node.RuntimeEndpoint)
	return err
}

// noCgroups stands where Windows has no limits for a pod as a whole.
type noCgroups struct{}

func (noCgroups) Parent(string) string                                           { return "" }
func (noCgroups) Apply(string, *runtimeapi.LinuxContainerResources, int64) error { return nil }
func (noCgroups) Remove(string) error                                            { return nil }
func (noCgroups) List() ([]string, error)                                        { return nil, nil }
