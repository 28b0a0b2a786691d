package agent

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	cri "k8s.io/cri-api/pkg/apis"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/proa-project/proa/internal/network"
	"github.com/proa-project/proa/internal/node"
	"github.com/proa-project/proa/internal/runtime"
	"github.com/proa-project/proa/internal/runtime/cgroup"
)

// useExternal has a node's containers run by another program, such as containerd.
func useExternal(ctx context.Context, c *node.Config, endpoint string, links *network.Network) error {
	cgroups, err := cgroup.Claim(runtime.DefaultRunDir)
	if err != nil {
		return err
	}
	containers, images, err := node.Remote(ctx, endpoint)
	if err != nil {
		return err
	}
	// A runtime too old to answer is taken at its default.
	if answer, err := containers.RuntimeConfig(ctx); err == nil && answer.Linux != nil && answer.Linux.CgroupDriver == runtimeapi.CgroupDriver_SYSTEMD {
		return errors.Join(fmt.Errorf("the container runtime at %s leaves cgroups to systemd, and proa manages its pods' own; "+
			`set SystemdCgroup = false for containerd, or cgroup_manager = "cgroupfs" for CRI-O`, endpoint), containers.Close(ctx), images.Close(ctx))
	}
	c.Runtime, c.Images, c.Cgroups = policed{containers, links}, images, cgroups
	return nil
}

// policed is a runtime that connects its pods by itself, and whose pods NetworkPolicies must still hold for.
type policed struct {
	cri.RuntimeService
	links *network.Network
}

func (p policed) RunPodSandbox(ctx context.Context, config *runtimeapi.PodSandboxConfig, handler string) (string, error) {
	id, err := p.RuntimeService.RunPodSandbox(ctx, config, handler)
	if err != nil || config.GetLinux().GetSecurityContext().GetNamespaceOptions().GetNetwork() == runtimeapi.NamespaceMode_NODE {
		return id, err
	}
	answer, err := p.PodSandboxStatus(ctx, id, false)
	if err != nil {
		return id, err
	}
	var addresses []netip.Addr
	given := answer.GetStatus().GetNetwork()
	for _, ip := range append([]*runtimeapi.PodIP{{Ip: given.GetIp()}}, given.GetAdditionalIps()...) {
		if address, err := netip.ParseAddr(ip.Ip); err == nil {
			addresses = append(addresses, address)
		}
	}
	return id, p.links.Police(ctx, id, config, addresses)
}

func (p policed) StopPodSandbox(ctx context.Context, id string) error {
	if err := p.RuntimeService.StopPodSandbox(ctx, id); err != nil {
		return err
	}
	return p.links.Detach(ctx, id)
}
