package cgroup

import (
	"fmt"
	"time"

	"github.com/opencontainers/cgroups"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Usage is what a cgroup uses at one moment. Memory and Swap are nil without the memory controller.
type Usage struct {
	CPU       *runtimeapi.CpuUsage // without UsageNanoCores, which takes two readings
	Memory    *runtimeapi.MemoryUsage
	Swap      *runtimeapi.SwapUsage
	IO        *runtimeapi.IoUsage
	Processes *runtimeapi.ProcessUsage
}

// unlimited is less than what either version shows for "no limit", and more than any real one.
const unlimited = 1 << 62

// Usage reads the cgroup's counters.
func (g Group) Usage() (*Usage, error) {
	wanted := cgroups.CPU | cgroups.Pids
	if g.Has("memory") {
		wanted |= cgroups.Memory
	}
	if g.unified {
		wanted |= cgroups.IO
	}
	stats, err := g.manager().Stats(&cgroups.StatsOptions{Controllers: wanted})
	if err != nil {
		return nil, fmt.Errorf("read cgroup usage: %w", err)
	}
	now := time.Now().UnixNano()
	u := &Usage{
		CPU:       &runtimeapi.CpuUsage{Timestamp: now, UsageCoreNanoSeconds: value(stats.CpuStats.CpuUsage.TotalUsage), Psi: pressure(stats.CpuStats.PSI)},
		IO:        &runtimeapi.IoUsage{Timestamp: now, Psi: pressure(stats.BlkioStats.PSI)},
		Processes: &runtimeapi.ProcessUsage{Timestamp: now, ProcessCount: value(stats.PidsStats.Current)},
	}
	if !g.Has("memory") {
		return u, nil
	}
	m, prefix, anonymous := stats.MemoryStats, "total_", "total_rss"
	if g.unified {
		prefix, anonymous = "", "anon"
	}
	workingSet := minus(m.Usage.Usage, m.Stats[prefix+"inactive_file"])
	u.Memory = &runtimeapi.MemoryUsage{
		Timestamp: now, UsageBytes: value(m.Usage.Usage), WorkingSetBytes: value(workingSet), RssBytes: value(m.Stats[anonymous]),
		PageFaults: value(m.Stats[prefix+"pgfault"]), MajorPageFaults: value(m.Stats[prefix+"pgmajfault"]), Psi: pressure(m.PSI),
	}
	if m.Usage.Limit < unlimited {
		u.Memory.AvailableBytes = value(minus(m.Usage.Limit, workingSet))
	}
	u.Swap = &runtimeapi.SwapUsage{Timestamp: now, SwapUsageBytes: value(m.Stats["total_swap"])}
	if g.unified {
		u.Swap.SwapUsageBytes = value(m.SwapOnlyUsage.Usage)
		if m.SwapOnlyUsage.Limit < unlimited {
			u.Swap.SwapAvailableBytes = value(minus(m.SwapOnlyUsage.Limit, m.SwapOnlyUsage.Usage))
		}
	}
	return u, nil
}

func value(n uint64) *runtimeapi.UInt64Value { return &runtimeapi.UInt64Value{Value: n} }

func minus(a, b uint64) uint64 { return a - min(a, b) }

func pressure(p *cgroups.PSIStats) *runtimeapi.PsiStats {
	if p == nil {
		return nil
	}
	convert := func(d cgroups.PSIData) *runtimeapi.PsiData {
		return &runtimeapi.PsiData{Total: d.Total * 1000, Avg10: d.Avg10, Avg60: d.Avg60, Avg300: d.Avg300}
	}
	return &runtimeapi.PsiStats{Full: convert(p.Full), Some: convert(p.Some)}
}
