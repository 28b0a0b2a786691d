package lifecycle

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/node/translate"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
)

// publish writes the pod's status, if it differs from what the API has.
func (w *worker) publish() {
	if w.gone {
		w.view.Store(nil)
		return
	}
	base := w.object
	if base == nil {
		base = w.wanted
	}
	shown := object.Shallow(w.wanted)
	if shown.Status = base.Status; w.static || !settled(base) {
		shown.Status = w.status(&base.Status)
	}
	w.view.Store(&View{
		Pod: shown, SandboxID: w.sandbox.id, Cgroup: w.Cgroups.Parent(w.cgroup()), LogDir: w.logDir,
		Volumes: w.volumes.Mounted, Static: w.static, Ending: w.ending != nil,
	})

	if w.ending == nil && (w.starting || w.sandbox.busy || w.volumes.busy && !w.volumes.Complete) {
		if !w.reached(w.heldSince.Add(w.heldFor)) {
			return
		}
	} else {
		w.heldSince = time.Time{}
	}
	if w.object == nil {
		w.createMirror()
		return
	}
	if !w.due(&w.writing) || sameStatus(&shown.Status, &base.Status) {
		return
	}
	w.writing.busy = true
	next := object.Shallow(base)
	next.Status = shown.Status
	w.task(func() func() {
		written, err := client.Pods(w.Client).UpdateStatus(w.ctx, next.DeepCopy())
		return func() {
			// After a conflict, the version that caused it ends the wait.
			switch w.writing.finish(err, time.Second, 30*time.Second); {
			case w.object == nil || w.object.UID != base.UID:
				w.writing = step{}
			case err == nil && written.ResourceVersion == base.ResourceVersion:
				w.writing.retryAt = time.Now().Add(30 * time.Second) // the server dropped the change, and would again
			case err == nil:
				w.see(written)
			case w.object != base:
				w.writing.retryAt = time.Time{}
			case !apierrors.IsConflict(err) && !apierrors.IsNotFound(err):
				w.Log.Warn("cannot write a pod's status", "pod", object.KeyOf(base), "error", err)
			}
		}
	})
}

// sameStatus compares copies, because comparing quantities writes to them.
func sameStatus(a, b *corev1.PodStatus) bool {
	return a.Phase == b.Phase && equality.Semantic.DeepEqual(a.DeepCopy(), b.DeepCopy())
}

// status returns old with all that the node reports brought up to date. It may share parts of the spec.
func (w *worker) status(old *corev1.PodStatus) corev1.PodStatus {
	s := *old
	s.Conditions = slices.Clone(old.Conditions)
	s.NominatedNodeName = ""
	if !w.static {
		s.ObservedGeneration = w.wanted.Generation
	}
	if s.StartTime == nil {
		s.StartTime = new(seconds(w.startTime))
	}
	if e := w.ending; e != nil && e.reason != "" {
		if s.Reason, s.Message = e.reason, e.message; e.rejected {
			s.Phase = e.phase
			return s
		}
	}
	s.Phase = w.phase(old.Phase)
	w.reportAddresses(&s)
	s.InitContainerStatuses, s.ContainerStatuses, s.EphemeralContainerStatuses = nil, nil, nil
	for c := range w.all() {
		list := &s.InitContainerStatuses
		switch c.role {
		case ordinary:
			list = &s.ContainerStatuses
		case ephemeral:
			list = &s.EphemeralContainerStatuses
		}
		*list = append(*list, w.containerStatus(c))
	}
	for _, list := range [...][]corev1.ContainerStatus{s.ContainerStatuses, s.EphemeralContainerStatuses} {
		slices.SortFunc(list, func(a, b corev1.ContainerStatus) int { return strings.Compare(a.Name, b.Name) })
	}
	s.AllocatedResources = resourcehelper.PodRequests(w.pod, resourcehelper.PodResourcesOptions{})
	if s.Resources == nil || w.resizing.applied == nil {
		s.Resources = &corev1.ResourceRequirements{Requests: s.AllocatedResources, Limits: translate.PodLimits(w.pod)}
	}
	w.reportConditions(&s)
	return s
}

func (w *worker) reportAddresses(s *corev1.PodStatus) {
	s.HostIPs = nil
	for _, ip := range w.HostIPs {
		s.HostIP, s.HostIPs = w.HostIPs[0], append(s.HostIPs, corev1.HostIP{IP: ip})
	}
	ips := w.sandbox.ips
	if w.pod.Spec.HostNetwork {
		ips = w.HostIPs
	}
	if len(ips) > 0 || !w.sandbox.ready && w.ending == nil { // a pod that has ended keeps showing the ones it had
		s.PodIP, s.PodIPs = "", nil
	}
	for _, ip := range ips {
		s.PodIP, s.PodIPs = ips[0], append(s.PodIPs, corev1.PodIP{IP: ip})
	}
}

func (w *worker) phase(old corev1.PodPhase) corev1.PodPhase {
	ran, succeeded := true, true
	for c := range w.all() {
		if c.role == ordinary {
			ran, succeeded = ran && c.current != nil, succeeded && c.succeeded()
		}
	}
	switch over := w.over(); {
	case !w.static && (old == corev1.PodSucceeded || old == corev1.PodFailed):
		return old
	case over && w.ending.phase != "":
		return w.ending.phase
	case over && succeeded:
		return corev1.PodSucceeded
	case over:
		return corev1.PodFailed
	case ran:
		return corev1.PodRunning
	}
	return corev1.PodPending
}

func (w *worker) containerStatus(c *container) corev1.ContainerStatus {
	r := c.current
	s := corev1.ContainerStatus{Name: c.spec.Name, Image: c.spec.Image, Started: new(r != nil && r.started)}
	if c.role != ephemeral {
		s.AllocatedResources = c.spec.Resources.Requests
	}
	for i := range c.spec.VolumeMounts {
		s.VolumeMounts = append(s.VolumeMounts, w.mountStatus(&c.spec.VolumeMounts[i]))
	}
	waiting := c.waiting
	if waiting == nil && (len(w.pod.Spec.InitContainers) > 0 && c.role != ephemeral) {
		waiting = &corev1.ContainerStateWaiting{Reason: "PodInitializing"}
	} else if waiting == nil {
		waiting = &corev1.ContainerStateWaiting{Reason: "ContainerCreating"}
	}
	if r == nil {
		if w.over() && w.hasTurn(c) {
			s.State.Terminated = &corev1.ContainerStateTerminated{
				ExitCode: unknownExitCode, Reason: reasonUnknown, Message: "The container could not be located when the pod was terminated",
			}
		} else {
			s.State.Waiting = waiting
		}
		return s
	}
	s.ContainerID, s.ImageID, s.RestartCount, s.User = w.containerID(r), r.imageID, int32(r.attempt), r.user
	if named, err := reference.ParseDockerRef(r.image); err == nil {
		s.Image = named.String()
	}
	if c.role != ephemeral {
		s.Resources = new(r.resources)
	}
	if c.previous != nil {
		s.LastTerminationState.Terminated = c.previous.exit
	}
	switch {
	case r.running():
		s.State.Running = &corev1.ContainerStateRunning{StartedAt: seconds(r.startedAt)}
		s.Ready = r.ready && (c.role == ordinary || c.role == sidecar)
	case w.ending == nil && c.due(w.pod) && (r.again || c.waiting != nil):
		s.State.Waiting, s.LastTerminationState.Terminated = waiting, r.exit
	default:
		s.State.Terminated, s.Ready = r.exit, c.role == initial && c.succeeded()
	}
	return s
}

func (w *worker) mountStatus(spec *corev1.VolumeMount) corev1.VolumeMountStatus {
	s := corev1.VolumeMountStatus{Name: spec.Name, MountPath: spec.MountPath, ReadOnly: spec.ReadOnly}
	if spec.ReadOnly && w.recursivelyReadOnly(spec) {
		s.RecursiveReadOnly = new(corev1.RecursiveReadOnlyEnabled)
	} else if spec.ReadOnly {
		s.RecursiveReadOnly = new(corev1.RecursiveReadOnlyDisabled)
	}
	return s
}

// verdict is a condition's status with its explanation.
type verdict struct {
	holds           bool
	reason, message string
}

func setCondition(s *corev1.PodStatus, kind corev1.PodConditionType, v verdict) {
	c := corev1.PodCondition{Type: kind, Status: corev1.ConditionFalse, Reason: v.reason, Message: v.message, ObservedGeneration: s.ObservedGeneration}
	if v.holds {
		c.Status = corev1.ConditionTrue
	}
	pods.SetCondition(s, c)
}

func (w *worker) reportConditions(s *corev1.PodStatus) {
	var incomplete, unready []string
	ran := false
	for c := range w.all() {
		if c.isInit() && c.index >= w.initDone {
			incomplete = append(incomplete, c.spec.Name)
		}
		if (c.role == ordinary || c.role == sidecar) && (c.current == nil || !c.current.ready) {
			unready = append(unready, c.spec.Name)
		}
		ran = ran || c.role == ordinary && c.current != nil
	}
	initialized, containers := verdict{holds: true}, verdict{holds: true}
	if incomplete != nil && !ran {
		initialized = verdict{false, "ContainersNotInitialized", fmt.Sprintf("containers with incomplete status: %s", incomplete)}
	}
	switch {
	case s.Phase == corev1.PodSucceeded:
		initialized.reason, containers = "PodCompleted", verdict{reason: "PodCompleted"}
	case s.Phase == corev1.PodFailed:
		containers = verdict{reason: "PodFailed"}
	case unready != nil:
		containers = verdict{false, "ContainersNotReady", fmt.Sprintf("containers with unready status: %s", unready)}
	}
	ready := containers
	if closed := w.closedGates(s); ready.holds && closed != nil {
		ready = verdict{false, "ReadinessGatesNotReady", strings.Join(closed, ", ")}
	}
	if e := w.ending; e != nil && e.disruption {
		setCondition(s, corev1.DisruptionTarget, verdict{true, corev1.PodReasonTerminationByKubelet, e.message})
	}
	w.reportResize(s)
	if w.restartingAll {
		setCondition(s, corev1.AllContainersRestarting, verdict{true, "RestartAllContainersStarted", "container exited with a code that restarts all containers"})
	} else if pods.Condition(s, corev1.AllContainersRestarting) != nil {
		setCondition(s, corev1.AllContainersRestarting, verdict{})
	}
	setCondition(s, corev1.PodReadyToStartContainers, verdict{holds: w.sandbox.ready})
	setCondition(s, corev1.PodInitialized, initialized)
	setCondition(s, corev1.PodReady, ready)
	setCondition(s, corev1.ContainersReady, containers)
	setCondition(s, corev1.PodScheduled, verdict{holds: true})
	// Scripts index into the list, so PodScheduled goes last, where upstream has it.
	slices.SortStableFunc(s.Conditions, func(a, b corev1.PodCondition) int { return conditionRank(a.Type) - conditionRank(b.Type) })
}

func conditionRank(kind corev1.PodConditionType) int {
	return slices.Index([]corev1.PodConditionType{
		corev1.PodReadyToStartContainers, corev1.PodInitialized, corev1.PodReady, corev1.ContainersReady, corev1.PodScheduled,
	}, kind)
}

func (w *worker) closedGates(s *corev1.PodStatus) []string {
	var closed []string
	for _, gate := range w.pod.Spec.ReadinessGates {
		if c := pods.Condition(s, gate.ConditionType); c == nil {
			closed = append(closed, fmt.Sprintf("corresponding condition of pod readiness gate %q does not exist.", gate.ConditionType))
		} else if c.Status != corev1.ConditionTrue {
			closed = append(closed, fmt.Sprintf("the status of pod readiness gate %q is not \"True\", but %v", gate.ConditionType, c.Status))
		}
	}
	return closed
}
