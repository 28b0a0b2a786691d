package runtime

import (
	"context"
	"net"
	"path/filepath"
	"time"

	"github.com/containerd/continuity/fs"
	"github.com/vishvananda/netlink"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func counter(n uint64) *runtimeapi.UInt64Value { return &runtimeapi.UInt64Value{Value: n} }

// ContainerStats implements cri.RuntimeService.
func (r *Runtime) ContainerStats(ctx context.Context, id string) (*runtimeapi.ContainerStats, error) {
	c, err := r.container(id)
	if err != nil {
		return nil, err
	}
	return r.containerStats(ctx, c), nil
}

// containerStats leaves out what cannot be read, as the container may end at any moment.
func (r *Runtime) containerStats(ctx context.Context, c *container) *runtimeapi.ContainerStats {
	st, _ := r.status(c)
	stats := &runtimeapi.ContainerStats{Attributes: &runtimeapi.ContainerAttributes{Id: c.id, Metadata: st.Metadata, Labels: st.Labels, Annotations: st.Annotations}}
	written := []string{filepath.Join(r.containerDir(c.id), upperName)}
	if volumes := filepath.Join(r.containerDir(c.id), volumesName); exists(volumes) {
		written = append(written, volumes)
	}
	if disk, err := fs.DiskUsage(ctx, written...); err == nil {
		stats.WritableLayer = r.filesystemUsage(uint64(disk.Size), uint64(disk.Inodes))
	}
	if st.State != runtimeapi.ContainerState_CONTAINER_RUNNING {
		return stats
	}
	usage, err := r.cgroup(c.sandbox.CgroupParent, c.id).Usage()
	if err != nil {
		return stats
	}
	stats.Cpu, stats.Memory, stats.Swap, stats.Io = usage.CPU, usage.Memory, usage.Swap, usage.IO
	r.mu.Lock()
	defer r.mu.Unlock()
	last := c.lastCPU
	if last == nil {
		last = &runtimeapi.CpuUsage{Timestamp: st.StartedAt}
	}
	// Over less than a second the rate would be noise.
	if elapsed := time.Duration(usage.CPU.Timestamp - last.Timestamp); elapsed < time.Second && c.lastCPU != nil {
		usage.CPU.UsageNanoCores = last.UsageNanoCores
	} else {
		used := float64(usage.CPU.UsageCoreNanoSeconds.Value) - float64(last.UsageCoreNanoSeconds.GetValue())
		usage.CPU.UsageNanoCores, c.lastCPU = counter(uint64(max(used, 0)/max(elapsed, time.Second).Seconds())), usage.CPU
	}
	return stats
}

// ListContainerStats implements cri.RuntimeService, for the containers that run.
func (r *Runtime) ListContainerStats(ctx context.Context, filter *runtimeapi.ContainerStatsFilter) ([]*runtimeapi.ContainerStats, error) {
	var list []*runtimeapi.ContainerStats
	for _, c := range r.matching(filter.GetId(), filter.GetPodSandboxId(), filter.GetLabelSelector()) {
		if r.state(c) == runtimeapi.ContainerState_CONTAINER_RUNNING {
			list = append(list, r.containerStats(ctx, c))
		}
	}
	return list, ctx.Err()
}

// PodSandboxStats implements cri.RuntimeService.
func (r *Runtime) PodSandboxStats(ctx context.Context, id string) (*runtimeapi.PodSandboxStats, error) {
	s, err := r.sandbox(id)
	if err != nil {
		return nil, err
	}
	containers, err := r.ListContainerStats(ctx, &runtimeapi.ContainerStatsFilter{PodSandboxId: s.id})
	linux := &runtimeapi.LinuxPodSandboxStats{Containers: containers, Network: s.networkUsage()}
	if usage, err := r.cgroups.Group(s.CgroupParent).Usage(); err == nil {
		linux.Cpu, linux.Memory, linux.Process, linux.Io = usage.CPU, usage.Memory, usage.Processes, usage.IO
		linux.Cpu.UsageNanoCores = counter(0)
		for _, c := range containers {
			linux.Cpu.UsageNanoCores.Value += c.GetCpu().GetUsageNanoCores().GetValue()
		}
	}
	st := r.sandboxStatus(s)
	return &runtimeapi.PodSandboxStats{
		Attributes: &runtimeapi.PodSandboxAttributes{Id: s.id, Metadata: st.Metadata, Labels: st.Labels, Annotations: st.Annotations}, Linux: linux,
	}, err
}

func (s *sandbox) networkUsage() *runtimeapi.NetworkUsage {
	var links []netlink.Link
	if s.hostNetwork() || s.inside(func() (err error) { links, err = netlink.LinkList(); return err }) != nil {
		return nil
	}
	usage := &runtimeapi.NetworkUsage{Timestamp: time.Now().UnixNano()}
	for _, link := range links {
		about := link.Attrs()
		if about.Flags&net.FlagLoopback != 0 || about.Flags&net.FlagUp == 0 || about.Statistics == nil {
			continue
		}
		n := about.Statistics
		one := &runtimeapi.NetworkInterfaceUsage{
			Name: about.Name, RxBytes: counter(n.RxBytes), RxErrors: counter(n.RxErrors), TxBytes: counter(n.TxBytes), TxErrors: counter(n.TxErrors),
		}
		if about.Name == "eth0" {
			usage.DefaultInterface = one
		} else {
			usage.Interfaces = append(usage.Interfaces, one)
		}
	}
	return usage
}

// ListPodSandboxStats implements cri.RuntimeService, for the sandboxes that are ready.
func (r *Runtime) ListPodSandboxStats(ctx context.Context, filter *runtimeapi.PodSandboxStatsFilter) ([]*runtimeapi.PodSandboxStats, error) {
	ready, err := r.ListPodSandbox(ctx, &runtimeapi.PodSandboxFilter{
		Id: filter.GetId(), LabelSelector: filter.GetLabelSelector(), State: &runtimeapi.PodSandboxStateValue{State: runtimeapi.PodSandboxState_SANDBOX_READY},
	})
	if err != nil {
		return nil, err
	}
	var list []*runtimeapi.PodSandboxStats
	for _, s := range ready {
		if stats, err := r.PodSandboxStats(ctx, s.Id); err == nil {
			list = append(list, stats)
		}
	}
	return list, ctx.Err()
}

func errNoMetrics() error {
	return status.Error(codes.Unimplemented, "the node derives its metrics from the stats calls")
}

// ListMetricDescriptors is not supported.
func (r *Runtime) ListMetricDescriptors(context.Context) ([]*runtimeapi.MetricDescriptor, error) {
	return nil, errNoMetrics()
}

// ListPodSandboxMetrics is not supported.
func (r *Runtime) ListPodSandboxMetrics(context.Context) ([]*runtimeapi.PodSandboxMetrics, error) {
	return nil, errNoMetrics()
}
