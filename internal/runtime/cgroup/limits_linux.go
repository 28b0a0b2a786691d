package cgroup

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"sync"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// resources translates limits for this machine, and refuses those that it cannot enforce.
func (r *Machine) resources(in *runtimeapi.LinuxContainerResources, pidsLimit int64, swapAccounted bool) (*cgroups.Resources, error) {
	out := &cgroups.Resources{
		SkipDevices: true,
		CpuQuota:    in.GetCpuQuota(),
		CpusetCpus:  in.GetCpusetCpus(),
		CpusetMems:  in.GetCpusetMems(),
		Memory:      in.GetMemoryLimitInBytes(),
	}
	if r.Has("cpu") {
		out.CpuShares = uint64(in.GetCpuShares())
		out.CpuWeight = cgroups.ConvertCPUSharesToCgroupV2Value(out.CpuShares)
	}
	if out.CpuQuota != 0 {
		out.CpuPeriod = uint64(in.GetCpuPeriod())
	}
	if out.Memory > 0 && swapAccounted {
		out.MemorySwap = max(out.Memory, in.GetMemorySwapLimitInBytes()) // the sum of both
	}
	if pidsLimit > 0 {
		out.PidsLimit = &pidsLimit
	}
	for _, h := range in.GetHugepageLimits() {
		if h.Limit > 0 || r.Has("hugetlb") {
			out.HugetlbLimit = append(out.HugetlbLimit, &cgroups.HugepageLimit{Pagesize: h.PageSize, Limit: h.Limit})
		}
	}
	if len(in.GetUnified()) > 0 {
		if !r.unified {
			return nil, errors.New("settings for cgroup v2 cannot be enforced: this machine has cgroup v1")
		}
		out.Unified = maps.Clone(in.GetUnified())
	}
	for controller, needed := range map[string]bool{
		"memory": out.Memory > 0, "cpu": out.CpuQuota > 0, "pids": pidsLimit > 0,
		"cpuset": out.CpusetCpus+out.CpusetMems != "", "hugetlb": len(out.HugetlbLimit) > 0,
	} {
		if needed && !r.Has(controller) {
			return nil, fmt.Errorf("a %[1]s limit cannot be enforced: the %[1]s cgroup controller is off; "+
				"add cgroup_enable=%[1]s to the kernel's command line, or remove the limit", controller)
		}
	}
	return out, nil
}

func (g Group) swapAccounted() bool {
	file := "memory.memsw.limit_in_bytes"
	if g.unified {
		file = "memory.swap.max"
	}
	return g.Has("memory") && cgroups.PathExists(path.Join(g.dir("memory"), file))
}

// settingV1 guards the file names that the library detects for cgroup v1, and keeps for the whole process with no lock.
var settingV1 sync.Mutex

// Set changes the cgroup's limits. A zero value leaves its limit as it is.
func (g Group) Set(limits *runtimeapi.LinuxContainerResources, pidsLimit int64) error {
	resources, err := g.resources(limits, pidsLimit, limits.GetMemoryLimitInBytes() > 0 && g.swapAccounted())
	if err != nil {
		return err
	}
	if !g.unified {
		settingV1.Lock()
		defer settingV1.Unlock()
	}
	if err := g.manager().Set(resources); err != nil {
		return fmt.Errorf("set cgroup limits: %w", err)
	}
	return nil
}

// ForContainer translates a container's limits for an OCI runtime. As on upstream's nodes, a
// container does not swap unless told to, and on v2 runs out of memory as a whole.
func (r *Root) ForContainer(limits *runtimeapi.LinuxContainerResources) (*specs.LinuxResources, error) {
	swapAccounted := r.Group(r.path).swapAccounted()
	in, err := r.resources(limits, 0, swapAccounted)
	if err != nil {
		return nil, err
	}
	out := &specs.LinuxResources{Unified: map[string]string{}}
	if r.Has("cpu") {
		out.CPU = &specs.LinuxCPU{
			Shares: unlessZero(in.CpuShares), Quota: unlessZero(in.CpuQuota), Period: unlessZero(in.CpuPeriod),
			Cpus: in.CpusetCpus, Mems: in.CpusetMems,
		}
	}
	if in.Memory > 0 {
		out.Memory = &specs.LinuxMemory{Limit: &in.Memory, Swap: unlessZero(in.MemorySwap)}
	}
	for _, h := range in.HugetlbLimit {
		out.HugepageLimits = append(out.HugepageLimits, specs.LinuxHugepageLimit{Pagesize: h.Pagesize, Limit: h.Limit})
	}
	if r.unified && r.Has("memory") {
		out.Unified["memory.oom.group"] = "1"
		if swapAccounted && in.Memory <= 0 {
			out.Unified["memory.swap.max"] = "0"
		}
	}
	maps.Copy(out.Unified, in.Unified)
	return out, nil
}

func unlessZero[T int64 | uint64](n T) *T {
	if n == 0 {
		return nil
	}
	return &n
}
