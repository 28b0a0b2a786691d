// Package stats measures a node and its pods, when asked and only then, and reports under the
// kubelet's names.
package stats

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cri "k8s.io/cri-api/pkg/apis"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"github.com/proa-project/proa/internal/node/host"
	"github.com/proa-project/proa/internal/node/lifecycle"
	"github.com/proa-project/proa/internal/pods"
)

// Collector measures one node.
type Collector struct {
	NodeName, RootDir string
	Runtime           cri.RuntimeService
	Images            cri.ImageManagerService
	Pods              func() []*lifecycle.View

	mu     sync.Mutex
	lastAt time.Time
	last   time.Duration
	rate   uint64
}

// Summary measures everything. If brief, it leaves out disks, which are slow to measure, and networks.
func (c *Collector) Summary(ctx context.Context, brief bool) (*statsapi.Summary, error) {
	node, err := c.node(ctx, brief)
	if err != nil {
		return nil, err
	}
	summary := &statsapi.Summary{Node: node, Pods: []statsapi.PodStats{}}
	for _, view := range c.Pods() {
		if pod := c.Pod(ctx, view, brief); pod != nil {
			summary.Pods = append(summary.Pods, *pod)
		}
	}
	return summary, ctx.Err()
}

func (c *Collector) node(ctx context.Context, brief bool) (statsapi.NodeStats, error) {
	boot, cpu, cpuErr := c.cpu()
	memory, err := host.ReadMemory()
	now := metav1.Now()
	node := statsapi.NodeStats{
		NodeName: c.NodeName, StartTime: metav1.NewTime(boot), CPU: cpu,
		Memory: &statsapi.MemoryStats{
			Time: now, AvailableBytes: &memory.Available, RSSBytes: &memory.Anonymous,
			UsageBytes: new(memory.Total - memory.Free), WorkingSetBytes: new(memory.Total - memory.Available),
		},
		Swap: &statsapi.SwapStats{Time: now, SwapAvailableBytes: &memory.SwapFree, SwapUsageBytes: new(memory.SwapTotal - memory.SwapFree)},
	}
	if err := errors.Join(cpuErr, err); err != nil || brief {
		return node, err
	}
	// Whatever else cannot be read is left out.
	node.Fs = filesystem(c.RootDir, nil)
	if count, limit, err := host.ReadProcesses(); err == nil {
		node.Rlimit = &statsapi.RlimitStats{Time: now, MaxPID: &limit, NumOfRunningProcesses: &count}
	}
	if interfaces, err := host.ReadInterfaces(); err == nil {
		node.Network = &statsapi.NetworkStats{Time: now}
		for _, i := range interfaces {
			one := statsapi.InterfaceStats{Name: i.Name, RxBytes: &i.RxBytes, RxErrors: &i.RxErrors, TxBytes: &i.TxBytes, TxErrors: &i.TxErrors}
			if node.Network.Interfaces = append(node.Network.Interfaces, one); i.Name == "eth0" {
				node.Network.InterfaceStats = one
			}
		}
	}
	if images, err := c.Images.ImageFsInfo(ctx); err == nil && len(images.ImageFilesystems) > 0 {
		fs := images.ImageFilesystems[0]
		used := filesystem(fs.GetFsId().GetMountpoint(), &host.Usage{Bytes: fs.GetUsedBytes().GetValue(), Inodes: fs.GetInodesUsed().GetValue()})
		node.Runtime = &statsapi.RuntimeStats{ImageFs: used, ContainerFs: used}
	}
	return node, nil
}

// cpu takes the rate since it was last asked. If that was long ago, it measures for a moment.
func (c *Collector) cpu() (boot time.Time, _ *statsapi.CPUStats, err error) {
	const moment, longAgo = 200 * time.Millisecond, 2 * time.Minute
	c.mu.Lock()
	defer c.mu.Unlock()
	fresh := time.Since(c.lastAt) > longAgo
	if fresh {
		c.lastAt = time.Now()
		if _, c.last, err = host.ReadCPU(); err != nil {
			return boot, nil, err
		}
		time.Sleep(moment) // a rate takes two readings
	}
	boot, busy, err := host.ReadCPU()
	if elapsed := time.Since(c.lastAt); fresh || elapsed >= time.Second {
		c.rate, c.last, c.lastAt = uint64(float64(max(busy-c.last, 0))/elapsed.Seconds()), busy, time.Now()
	}
	return boot, &statsapi.CPUStats{Time: metav1.Now(), UsageNanoCores: new(c.rate), UsageCoreNanoSeconds: new(uint64(busy))}, err
}

// filesystem describes the file system at path, with what one thing uses of it if that is given.
func filesystem(path string, used *host.Usage) *statsapi.FsStats {
	fs, _ := host.ReadFilesystem(path) // it may have gone with its pod
	if used == nil {
		used = &host.Usage{Bytes: fs.UsedBytes, Inodes: fs.Inodes - fs.FreeInodes}
	}
	return &statsapi.FsStats{
		Time: metav1.Now(), CapacityBytes: &fs.Bytes, AvailableBytes: &fs.AvailableBytes, Inodes: &fs.Inodes, InodesFree: &fs.FreeInodes,
		UsedBytes: new(used.Bytes), InodesUsed: new(used.Inodes),
	}
}

// Pod measures one pod, or returns nil if it does not run.
func (c *Collector) Pod(ctx context.Context, view *lifecycle.View, brief bool) *statsapi.PodStats {
	if view.SandboxID == "" || view.Pod.Status.StartTime == nil || pods.Terminal(view.Pod) {
		return nil
	}
	answer, err := c.Runtime.PodSandboxStats(ctx, view.SandboxID)
	if err != nil {
		return nil
	}
	linux := answer.GetLinux()
	pod := &statsapi.PodStats{
		PodRef:    statsapi.PodReference{Name: view.Pod.Name, Namespace: view.Pod.Namespace, UID: string(view.Pod.UID)},
		StartTime: *view.Pod.Status.StartTime, CPU: cpu(linux.GetCpu()), Memory: memory(linux.GetMemory()),
	}
	var ephemeral host.Usage
	for _, s := range linux.GetContainers() {
		name := s.GetAttributes().GetMetadata().GetName()
		status := view.Status(name)
		if status == nil || status.State.Running == nil || lifecycle.RuntimeID(status.ContainerID) != s.GetAttributes().GetId() {
			continue
		}
		container := statsapi.ContainerStats{Name: name, StartTime: status.State.Running.StartedAt, CPU: cpu(s.Cpu), Memory: memory(s.Memory)}
		if s.Swap != nil {
			container.Swap = &statsapi.SwapStats{Time: at(s.Swap.Timestamp), SwapAvailableBytes: value(s.Swap.SwapAvailableBytes), SwapUsageBytes: value(s.Swap.SwapUsageBytes)}
		}
		if !brief {
			written := host.Usage{Bytes: s.GetWritableLayer().GetUsedBytes().GetValue(), Inodes: s.GetWritableLayer().GetInodesUsed().GetValue()}
			logged := host.Measure(filepath.Join(view.LogDir, name))
			container.Rootfs, container.Logs = filesystem(s.GetWritableLayer().GetFsId().GetMountpoint(), &written), filesystem(view.LogDir, &logged)
			ephemeral = ephemeral.Plus(written).Plus(logged)
		}
		pod.Containers = append(pod.Containers, container)
	}
	if brief {
		return pod
	}
	for _, name := range slices.Sorted(maps.Keys(view.Volumes)) {
		if mounted := view.Volumes[name]; mounted.Managed {
			used := host.Measure(mounted.Path)
			if pod.VolumeStats = append(pod.VolumeStats, statsapi.VolumeStats{Name: name, FsStats: *filesystem(mounted.Path, &used)}); mounted.Local {
				ephemeral = ephemeral.Plus(used)
			}
		} else if mounted.Driven != nil {
			if measured := mounted.Driven.Measure(); measured != nil {
				pod.VolumeStats = append(pod.VolumeStats, *measured)
			}
		}
	}
	pod.EphemeralStorage, pod.Network = filesystem(c.RootDir, &ephemeral), network(linux.GetNetwork())
	pod.ProcessStats = &statsapi.ProcessStats{ProcessCount: value(linux.GetProcess().GetProcessCount())}
	return pod
}

func at(nanoseconds int64) metav1.Time { return metav1.NewTime(time.Unix(0, nanoseconds)) }

func value(v *runtimeapi.UInt64Value) *uint64 {
	if v == nil {
		return nil
	}
	return new(v.Value)
}

func cpu(u *runtimeapi.CpuUsage) *statsapi.CPUStats {
	if u == nil {
		return nil
	}
	return &statsapi.CPUStats{Time: at(u.Timestamp), UsageNanoCores: value(u.UsageNanoCores), UsageCoreNanoSeconds: value(u.UsageCoreNanoSeconds), PSI: pressure(u.Psi)}
}

func memory(u *runtimeapi.MemoryUsage) *statsapi.MemoryStats {
	if u == nil {
		return nil
	}
	return &statsapi.MemoryStats{
		Time: at(u.Timestamp), AvailableBytes: value(u.AvailableBytes), UsageBytes: value(u.UsageBytes), WorkingSetBytes: value(u.WorkingSetBytes),
		RSSBytes: value(u.RssBytes), PageFaults: value(u.PageFaults), MajorPageFaults: value(u.MajorPageFaults), PSI: pressure(u.Psi),
	}
}

func pressure(p *runtimeapi.PsiStats) *statsapi.PSIStats {
	if p == nil {
		return nil
	}
	convert := func(d *runtimeapi.PsiData) statsapi.PSIData {
		return statsapi.PSIData{Total: d.GetTotal(), Avg10: d.GetAvg10(), Avg60: d.GetAvg60(), Avg300: d.GetAvg300()}
	}
	return &statsapi.PSIStats{Full: convert(p.Full), Some: convert(p.Some)}
}

func network(u *runtimeapi.NetworkUsage) *statsapi.NetworkStats {
	if u == nil {
		return nil
	}
	stats := &statsapi.NetworkStats{Time: at(u.Timestamp)}
	for i, link := range append([]*runtimeapi.NetworkInterfaceUsage{u.DefaultInterface}, u.Interfaces...) {
		if link == nil {
			continue
		}
		one := statsapi.InterfaceStats{Name: link.Name, RxBytes: value(link.RxBytes), RxErrors: value(link.RxErrors), TxBytes: value(link.TxBytes), TxErrors: value(link.TxErrors)}
		if stats.Interfaces = append(stats.Interfaces, one); i == 0 {
			stats.InterfaceStats = one
		}
	}
	return stats
}
