package lifecycle

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/proa-project/proa/internal/node/host"
	"github.com/proa-project/proa/internal/node/translate"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
)

// resizing is the state of a change to a pod's resources, which is first granted and then applied.
type resizing struct {
	step
	// pending is why what the pod wants has not been granted, and failure why that is not applied.
	pending *verdict
	failure error
	// applied has the limits of the pod's cgroup, and is nil unless they are yet to be changed.
	applied *runtimeapi.LinuxContainerResources
}

func sameList(a, b corev1.ResourceList) bool {
	return maps.EqualFunc(a, b, func(x, y resource.Quantity) bool { return x.Cmp(y) == 0 }) // x and y are copies
}

func sameResources(a, b *corev1.ResourceRequirements) bool {
	if a == nil || b == nil {
		return a == b
	}
	return sameList(a.Requests, b.Requests) && sameList(a.Limits, b.Limits)
}

// withResources returns pod with the resources of another version of it, and pod itself if they agree.
func withResources(pod, other *corev1.Pod) *corev1.Pod {
	same := func(a, b corev1.Container) bool { return sameResources(&a.Resources, &b.Resources) }
	if sameResources(pod.Spec.Resources, other.Spec.Resources) &&
		slices.EqualFunc(pod.Spec.Containers, other.Spec.Containers, same) && slices.EqualFunc(pod.Spec.InitContainers, other.Spec.InitContainers, same) {
		return pod
	}
	merged := editable(pod)
	merged.Spec.Resources = other.Spec.Resources
	theirs := slices.Collect(pods.Containers(other))
	for i, c := range slices.Collect(pods.Containers(merged)) {
		c.Resources = theirs[i].Resources
	}
	return merged
}

func editable(pod *corev1.Pod) *corev1.Pod {
	pod = object.Shallow(pod)
	pod.Spec.InitContainers, pod.Spec.Containers = slices.Clone(pod.Spec.InitContainers), slices.Clone(pod.Spec.Containers)
	return pod
}

// asGranted returns a pod with the resources that its status says it has.
func asGranted(pod *corev1.Pod) *corev1.Pod {
	if pod.Status.StartTime == nil {
		return pod
	}
	granted := editable(pod)
	if pod.Spec.Resources != nil && pods.Condition(&pod.Status, corev1.PodResizePending) != nil && pod.Status.Resources != nil {
		granted.Spec.Resources = pod.Status.Resources
	}
	for c := range pods.Containers(granted) {
		if s := statusOf(&pod.Status, c.Name); s != nil && s.Resources != nil && s.State.Running != nil {
			c.Resources.Requests, c.Resources.Limits = s.Resources.Requests, s.Resources.Limits
		}
	}
	return withResources(pod, granted)
}

// grant asks the node for the resources that the pod wants, if it has others.
func (w *worker) grant() {
	z, was := &w.resizing, w.resizing.pending
	if z.pending = nil; w.pod == w.wanted {
		return
	}
	if z.pending = w.ledger.resize(w, w.wanted, w.Node()); z.pending != nil {
		if was == nil || was.reason != z.pending.reason {
			w.event(w.pod, "", corev1.EventTypeWarning, "Resize"+z.pending.reason, "Pod resize %s: %s", z.pending.reason, z.pending.message)
		}
		return
	}
	if z.applied == nil {
		z.applied = translate.PodResources(w.pod, w.Node().Status.Capacity)
	}
	w.pod, z.step = w.wanted, step{}
	w.event(w.pod, "", corev1.EventTypeNormal, "ResizeStarted", "Pod resize started: generation %d", w.pod.Generation)
	w.inputsChanged()
}

// applyResources gives the cgroups the granted limits. The pod's are never below its containers'.
func (w *worker) applyResources() {
	z := &w.resizing
	if z.applied == nil || w.starting || !w.due(&z.step) {
		return
	}
	capacity := w.Node().Status.Capacity
	limits := translate.PodResources(w.pod, capacity)
	z.applied = widest(z.applied, limits)
	err := w.Cgroups.Apply(w.cgroup(), z.applied, w.PodPidsLimit)
	done := true
	for c := range w.all() {
		if err == nil && c.current.running() && c.role != ephemeral {
			err = w.resizeContainer(c, capacity)
			done = done && !c.current.again
		}
	}
	if err == nil && done {
		err = w.Cgroups.Apply(w.cgroup(), limits, w.PodPidsLimit)
	}
	z.failure = err
	if z.finish(err, time.Second, 30*time.Second); err != nil {
		w.reached(z.retryAt)
		w.event(w.pod, "", corev1.EventTypeWarning, "ResizeError", "Pod resize error: %s", message(err))
	} else if done {
		z.applied = nil
		w.event(w.pod, "", corev1.EventTypeNormal, "ResizeCompleted", "Pod resize completed: generation %d", w.pod.Generation)
	}
}

// widest returns limits under which both a and b fit. Zero is no limit.
func widest(a, b *runtimeapi.LinuxContainerResources) *runtimeapi.LinuxContainerResources {
	wider := func(x, y int64) int64 {
		if x == 0 || y == 0 {
			return 0
		}
		return max(x, y)
	}
	return &runtimeapi.LinuxContainerResources{
		CpuPeriod: b.CpuPeriod, CpuShares: b.CpuShares, CpuQuota: wider(a.CpuQuota, b.CpuQuota),
		MemoryLimitInBytes: wider(a.MemoryLimitInBytes, b.MemoryLimitInBytes),
	}
}

func (w *worker) resizeContainer(c *container, capacity corev1.ResourceList) error {
	r, wanted := c.current, &c.spec.Resources
	if r.again || sameResources(&r.resources, wanted) && w.pod.Spec.Resources == nil {
		return nil
	}
	oldLimits, newLimits := translate.Limits(r.podResources, r.resources.Limits), translate.Limits(w.pod.Spec.Resources, wanted.Limits)
	for _, policy := range c.spec.ResizePolicy {
		differs := func(a, b corev1.ResourceList) bool {
			x := a[policy.ResourceName]
			return x.Cmp(b[policy.ResourceName]) != 0
		}
		if policy.RestartPolicy == corev1.RestartContainer && (differs(r.resources.Requests, wanted.Requests) || differs(oldLimits, newLimits)) {
			r.again = true
			w.event(w.pod, c.fieldPath(), corev1.EventTypeNormal, "Killing", "Container %s resize requires restart", c.spec.Name)
			w.stop(c, time.Now().Add(w.grace()), true)
			return nil
		}
	}
	limits := translate.ContainerResources(w.pod, c.spec, capacity)
	if limit, old := limits.MemoryLimitInBytes, oldLimits.Memory().Value(); limit > 0 && (old == 0 || limit < old) {
		stats, err := w.Runtime.ContainerStats(w.ctx, r.id)
		if used := stats.GetMemory().GetWorkingSetBytes().GetValue(); err != nil || used >= uint64(limit) {
			return errors.Join(err, fmt.Errorf("cannot decrease memory limits: attempting to set container %q memory limit (%d) below current usage (%d)", c.spec.Name, limit, used))
		}
	}
	update := &runtimeapi.ContainerResources{Linux: limits}
	if host.Windows {
		update = &runtimeapi.ContainerResources{Windows: translate.WindowsResources(c.spec, capacity)}
	}
	if err := w.Runtime.UpdateContainerResources(w.ctx, r.id, update); err != nil {
		return err
	}
	r.resources, r.podResources = *wanted.DeepCopy(), w.pod.Spec.Resources
	return nil
}

func (w *worker) reportResize(s *corev1.PodStatus) {
	z := &w.resizing
	if z.pending != nil && w.ending == nil {
		setCondition(s, corev1.PodResizePending, *z.pending)
	} else {
		pods.RemoveCondition(s, corev1.PodResizePending)
	}
	unapplied := z.applied != nil
	for c := range w.all() {
		unapplied = unapplied || c.current != nil && c.current.again &&
			(!sameResources(&c.current.resources, &c.spec.Resources) || !sameResources(c.current.podResources, w.pod.Spec.Resources))
	}
	switch {
	case !unapplied || w.ending != nil:
		pods.RemoveCondition(s, corev1.PodResizeInProgress)
	case z.failure != nil:
		setCondition(s, corev1.PodResizeInProgress, verdict{true, corev1.PodReasonError, message(z.failure)})
	default:
		setCondition(s, corev1.PodResizeInProgress, verdict{holds: true})
	}
}
