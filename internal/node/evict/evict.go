// Package evict keeps a node from running out of memory, disk and processes, and pods within their
// limits of ephemeral storage. It removes unused images before it ends any pod for disk.
//
// The kernel announces none of these shortages, so they are read each [Period]. While there is none,
// that is a few system calls, and only pods that have a storage limit are measured.
package evict

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/node/host"
	"github.com/proa-project/proa/internal/node/lifecycle"
	"github.com/proa-project/proa/internal/node/pull"
	"github.com/proa-project/proa/internal/node/stats"
	"github.com/proa-project/proa/internal/pods"
)

const (
	// Period is the time between two readings.
	Period = 10 * time.Second
	// calm is how long a pressure condition outlasts its cause, so that it does not flap.
	calm = 5 * time.Minute
	// Images are collected when their disk has less than collectBelow percent free, up to collectUntil.
	collectBelow, collectUntil = 15, 20

	reason = "Evicted"
)

// Evictor looks after one node.
type Evictor struct {
	Thresholds Thresholds
	RootDir    string
	Pods       *lifecycle.Manager
	Stats      *stats.Collector
	Puller     *pull.Puller
	// Pressure hears of each change to the set of conditions that hold.
	Pressure func(map[corev1.NodeConditionType]bool)
	Log      *slog.Logger

	imageDir  string
	lastShort map[corev1.NodeConditionType]time.Time
	reported  map[corev1.NodeConditionType]bool
}

// shortage is a resource of which less is left than its threshold.
type shortage struct {
	resource        corev1.ResourceName
	condition       corev1.NodeConditionType
	left, threshold int64
	used            func(*statsapi.PodStats) *uint64
}

// Run returns nil when ctx ends.
func (e *Evictor) Run(ctx context.Context) error {
	e.lastShort = map[corev1.NodeConditionType]time.Time{}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(Period):
		}
		e.collectImages(ctx, false)
		e.enforceLimits(ctx)
		for e.relieve(ctx) {
		}
	}
}

func (e *Evictor) collectImages(ctx context.Context, urgent bool) {
	if e.imageDir == "" {
		info, err := e.Puller.Images.ImageFsInfo(ctx)
		if err != nil || len(info.ImageFilesystems) == 0 {
			return
		}
		e.imageDir = info.ImageFilesystems[0].GetFsId().GetMountpoint()
	}
	free := func(percent uint64) bool {
		fs, err := host.ReadFilesystem(e.imageDir)
		return err != nil || fs.AvailableBytes >= fs.Bytes/100*percent
	}
	enough := func() bool { return free(collectUntil) }
	if urgent {
		enough = func() bool {
			return !slices.ContainsFunc(e.shortages(), func(s shortage) bool { return s.condition == corev1.NodeDiskPressure })
		}
	} else if free(collectBelow) {
		return
	}
	if err := e.Puller.Collect(ctx, e.Stats.Runtime, enough); err != nil {
		e.Log.Warn("cannot remove unused images", "error", err)
	}
}

// shortages leaves out what cannot be read.
func (e *Evictor) shortages() []shortage {
	var found []shortage
	check := func(name corev1.ResourceName, condition corev1.NodeConditionType, t Threshold, left, total uint64, used func(*statsapi.PodStats) *uint64) {
		if threshold := t.Of(int64(total)); total > 0 && int64(left) < threshold {
			found = append(found, shortage{name, condition, int64(left), threshold, used})
		}
	}
	if memory, err := host.ReadMemory(); err == nil {
		check(corev1.ResourceMemory, corev1.NodeMemoryPressure, e.Thresholds.Memory, memory.Available, memory.Total,
			func(p *statsapi.PodStats) *uint64 { return cmp.Or(p.Memory, &statsapi.MemoryStats{}).WorkingSetBytes })
	}
	for _, dir := range []string{e.RootDir, e.imageDir} {
		if fs, err := host.ReadFilesystem(dir); err == nil {
			check(corev1.ResourceEphemeralStorage, corev1.NodeDiskPressure, e.Thresholds.Disk, fs.AvailableBytes, fs.Bytes,
				func(p *statsapi.PodStats) *uint64 { return p.EphemeralStorage.UsedBytes })
			check("inodes", corev1.NodeDiskPressure, e.Thresholds.Inodes, fs.FreeInodes, fs.Inodes,
				func(p *statsapi.PodStats) *uint64 { return p.EphemeralStorage.InodesUsed })
		}
	}
	if count, limit, err := host.ReadProcesses(); err == nil {
		check("pids", corev1.NodePIDPressure, e.Thresholds.PIDs, uint64(max(limit-count, 0)), uint64(limit),
			func(p *statsapi.PodStats) *uint64 { return p.ProcessStats.ProcessCount })
	}
	return found
}

// relieve ends one pod if anything is short, and reports whether that has freed what it could.
func (e *Evictor) relieve(ctx context.Context) bool {
	found := e.shortages()
	for _, s := range found {
		e.lastShort[s.condition] = time.Now()
	}
	holding := map[corev1.NodeConditionType]bool{}
	for condition, at := range e.lastShort {
		if time.Since(at) < calm {
			holding[condition] = true
		}
	}
	if !maps.Equal(holding, e.reported) {
		e.reported = holding
		e.Pressure(holding)
	}
	if len(found) > 0 && found[0].condition == corev1.NodeDiskPressure {
		e.collectImages(ctx, true)
		found = e.shortages()
	}
	if len(found) == 0 {
		return false
	}
	s := found[0]
	victim := e.choose(ctx, s)
	if victim == nil {
		return false
	}
	message := fmt.Sprintf("The node was low on resource: %s. Threshold quantity: %s, available: %s. ",
		s.resource, resource.NewQuantity(s.threshold, resource.BinarySI), resource.NewQuantity(s.left, resource.BinarySI))
	select {
	case <-e.Pods.Evict(victim, lifecycle.Eviction{Reason: reason, Message: message, Disruption: true}):
		return true
	case <-time.After(3 * Period):
	case <-ctx.Done():
	}
	return false
}

type candidate struct {
	*lifecycle.View
	// excess is what it uses beyond its request.
	excess int64
}

func (e *Evictor) choose(ctx context.Context, s shortage) *lifecycle.View {
	var candidates []candidate
	for _, view := range e.Pods.Pods() {
		if view.Ending || view.Critical() {
			continue
		}
		if measured := e.Stats.Pod(ctx, view, s.resource == corev1.ResourceMemory); measured != nil {
			request := resourcehelper.PodRequests(view.Pod, resourcehelper.PodResourcesOptions{})[s.resource]
			candidates = append(candidates, candidate{view, int64(ptr.Deref(s.used(measured), 0)) - request.Value()})
		}
	}
	if len(candidates) == 0 {
		return nil
	}
	return slices.MinFunc(candidates, firstToGo).View
}

// firstToGo puts pods that exceed their requests first, then the least important, then the greediest.
func firstToGo(a, b candidate) int {
	within := func(c candidate) int { return int(min(max(1-c.excess, 0), 1)) }
	return cmp.Or(cmp.Compare(within(a), within(b)),
		cmp.Compare(schedulinghelper.PodPriority(a.Pod), schedulinghelper.PodPriority(b.Pod)), cmp.Compare(b.excess, a.excess))
}

func (e *Evictor) enforceLimits(ctx context.Context) {
	for _, view := range e.Pods.Pods() {
		if view.Ending || view.Critical() || !limited(view.Pod) {
			continue
		}
		if measured := e.Stats.Pod(ctx, view, false); measured != nil {
			if message := overLimit(view.Pod.DeepCopy(), measured); message != "" {
				e.Pods.Evict(view, lifecycle.Eviction{Reason: reason, Message: message})
			}
		}
	}
}

func limited(pod *corev1.Pod) bool {
	for c := range pods.Containers(pod) {
		if _, set := c.Resources.Limits[corev1.ResourceEphemeralStorage]; set {
			return true
		}
	}
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.EmptyDir != nil && v.EmptyDir.SizeLimit != nil && v.EmptyDir.Medium == corev1.StorageMediumDefault
	})
}

// overLimit says which limit on its storage a pod has passed, if any.
func overLimit(pod *corev1.Pod, measured *statsapi.PodStats) string {
	over := func(limit *resource.Quantity, used uint64) bool {
		return limit != nil && limit.Sign() > 0 && int64(used) > limit.Value()
	}
	for _, v := range pod.Spec.Volumes {
		for _, used := range measured.VolumeStats {
			if used.Name == v.Name && v.EmptyDir != nil && over(v.EmptyDir.SizeLimit, *used.UsedBytes) {
				return fmt.Sprintf("Usage of EmptyDir volume %q exceeds the limit %q. ", v.Name, v.EmptyDir.SizeLimit)
			}
		}
	}
	limits := resourcehelper.PodLimits(pod, resourcehelper.PodResourcesOptions{})
	if limit := limits.StorageEphemeral(); over(limit, *measured.EphemeralStorage.UsedBytes) {
		return fmt.Sprintf("Pod ephemeral local storage usage exceeds the total limit of containers %s. ", limit)
	}
	for c := range pods.Containers(pod) {
		for _, used := range measured.Containers {
			if limit := c.Resources.Limits.StorageEphemeral(); used.Name == c.Name && over(limit, *used.Rootfs.UsedBytes+*used.Logs.UsedBytes) {
				return fmt.Sprintf("Container %s exceeded its local ephemeral storage limit %q. ", c.Name, limit)
			}
		}
	}
	return ""
}
