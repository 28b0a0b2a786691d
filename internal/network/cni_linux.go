package network

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	cni "github.com/containerd/go-cni"
)

// plugins runs CNI plugins in place of our own links.
type plugins struct {
	CNI
	// primary is an address of the family that comes first.
	primary netip.Addr
	// podCIDRs returns the node's ranges, for plugins that ask for them.
	podCIDRs func() []netip.Prefix
}

// load reads the configuration anew, as it is usually written by a pod, after the node has started.
func (p *plugins) load() (cni.CNI, error) {
	confDir, binDirs := cmp.Or(p.ConfDir, cni.DefaultNetDir), p.BinDirs
	if len(binDirs) == 0 {
		binDirs = []string{cni.DefaultCNIDir, "/usr/lib/cni"} // the second is Debian's
	}
	loaded, err := cni.New(cni.WithPluginConfDir(confDir), cni.WithPluginDir(binDirs), cni.WithInterfacePrefix("eth"))
	if err == nil {
		err = loaded.Load(cni.WithDefaultConf)
	}
	if err != nil {
		return nil, fmt.Errorf("load the CNI configuration in %s: %w", confDir, err)
	}
	return loaded, nil
}

func (p *plugins) arguments(a *attachment) []cni.NamespaceOpts {
	var ports []cni.PortMapping
	for _, port := range a.HostPorts {
		ports = append(ports, cni.PortMapping{HostIP: port.HostIP, HostPort: int32(port.Host), ContainerPort: int32(port.Pod), Protocol: strings.ToLower(string(port.Protocol))})
	}
	options := []cni.NamespaceOpts{cni.WithLabels(map[string]string{
		"IgnoreUnknown": "1", "K8S_POD_NAMESPACE": a.Pod.Namespace, "K8S_POD_NAME": a.Pod.Name,
		"K8S_POD_UID": string(a.UID), "K8S_POD_INFRA_CONTAINER_ID": a.SandboxID,
	})}
	if len(ports) > 0 {
		options = append(options, cni.WithCapabilityPortMap(ports))
	}
	var ranges [][]cni.IPRanges
	for _, cidr := range p.podCIDRs() {
		ranges = append(ranges, []cni.IPRanges{{Subnet: cidr.String()}})
	}
	if len(ranges) > 0 {
		options = append(options, cni.WithCapability("ipRanges", ranges))
	}
	return options
}

// add runs the plugins, and notes the addresses that they gave.
func (p *plugins) add(ctx context.Context, a *attachment, annotations map[string]string) error {
	loaded, err := p.load()
	if err != nil {
		return err
	}
	if err := raiseLoopback(a.Netns); err != nil {
		return err
	}
	result, err := loaded.SetupSerially(ctx, a.SandboxID, a.Netns, append(p.arguments(a), cni.WithCapability("io.kubernetes.cri.pod-annotations", annotations))...)
	if err != nil {
		return err
	}
	if link := result.Interfaces[podInterface]; link != nil {
		for _, config := range link.IPConfigs {
			a.Addrs = append(a.Addrs, addrOf(config.IP))
		}
	}
	if len(a.Addrs) == 0 {
		return fmt.Errorf("the CNI plugins gave %s no address", podInterface)
	}
	if i := slices.IndexFunc(a.Addrs, func(addr netip.Addr) bool { return addr.Is4() == p.primary.Is4() }); i > 0 {
		a.Addrs[0], a.Addrs[i] = a.Addrs[i], a.Addrs[0]
	}
	return nil
}

func (p *plugins) remove(ctx context.Context, a *attachment) error {
	if a.Netns == "" {
		return nil // its container runtime tells the plugins
	}
	loaded, err := p.load()
	if err != nil {
		return nil // with their configuration gone the plugins cannot be told, and the pod must still end
	}
	path := a.Netns
	if _, err := os.Stat(path); err != nil {
		path = ""
	}
	return loaded.Remove(ctx, a.SandboxID, path, p.arguments(a)...)
}
