package lifecycle

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/cri-client/pkg/logs"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
)

const (
	longestMessage     = 4 << 10
	longestPodMessages = 12 << 10
	longestLogMessage  = 2 << 10
	mostLogLines       = 80
)

func missing(err error) bool { return grpcstatus.Code(err) == codes.NotFound }

// observe learns from the runtime what has stopped.
func (w *worker) observe() error {
	if !w.adopted {
		if err := w.adopt(); err != nil {
			return err
		}
	}
	if w.sandbox.ready {
		answer, err := w.Runtime.PodSandboxStatus(w.ctx, w.sandbox.id, false)
		if err != nil && !missing(err) {
			return err
		}
		w.sandbox.ready = err == nil && answer.GetStatus().GetState() == runtimeapi.PodSandboxState_SANDBOX_READY
	}
	for c := range w.all() {
		if !c.current.running() {
			continue
		}
		answer, err := w.Runtime.ContainerStatus(w.ctx, c.current.id, false)
		if err != nil && !missing(err) {
			return err
		}
		if status := answer.GetStatus(); status.GetState() != runtimeapi.ContainerState_CONTAINER_RUNNING {
			w.recordExit(c, c.current, status)
			w.exited(c)
		}
	}
	return nil
}

// newRun returns a run that is taken to be running until its exit is recorded.
func (w *worker) newRun(s *runtimeapi.ContainerStatus, sandboxID string, resources corev1.ResourceRequirements) *run {
	r := &run{
		id: s.Id, sandboxID: sandboxID, attempt: s.GetMetadata().GetAttempt(), resources: *resources.DeepCopy(), podResources: w.pod.Spec.Resources,
		image: s.Annotations[imageAnnotation], imageID: s.ImageRef, startedAt: time.Unix(0, cmp.Or(s.StartedAt, s.CreatedAt)),
	}
	if user := s.GetUser().GetLinux(); user != nil {
		r.user = &corev1.ContainerUser{Linux: &corev1.LinuxContainerUser{UID: user.Uid, GID: user.Gid, SupplementalGroups: user.SupplementalGroups}}
	}
	r.alive, r.endAlive = context.WithCancel(w.ctx)
	r.healthy, r.endProbe = context.WithCancel(r.alive)
	return r
}

func seconds(t time.Time) metav1.Time { return metav1.NewTime(t).Rfc3339Copy() }

// recordExit ends a run. Its status is nil if the runtime has lost it.
func (w *worker) recordExit(c *container, r *run, s *runtimeapi.ContainerStatus) {
	r.endAlive()
	r.started, r.ready, r.finishedAt = false, false, time.Now()
	r.exit = &corev1.ContainerStateTerminated{
		ExitCode: unknownExitCode, Reason: reasonUnknown, ContainerID: w.containerID(r), StartedAt: seconds(r.startedAt),
		Message: "The container could not be located when the pod was deleted.  The container used to be Running",
	}
	if s.GetState() == runtimeapi.ContainerState_CONTAINER_EXITED {
		if s.FinishedAt > 0 {
			r.finishedAt = time.Unix(0, s.FinishedAt)
		}
		r.exit.ExitCode, r.exit.Reason, r.exit.Message = s.ExitCode, s.Reason, s.Message
		if own := w.terminationMessage(c, r); own != "" && s.Message != "" {
			r.exit.Message += ": " + own
		} else if own != "" {
			r.exit.Message = own
		}
		share := longestPodMessages / (len(w.pod.Spec.Containers) + len(w.pod.Spec.InitContainers))
		r.exit.Message = strings.ToValidUTF8(r.exit.Message[:min(len(r.exit.Message), share)], "\ufffd")
	}
	r.exit.FinishedAt = seconds(r.finishedAt)
}

// terminationMessage returns a container's last words: the end of its file, or else of its log.
func (w *worker) terminationMessage(c *container, r *run) string {
	var text []byte
	if file, err := os.Open(w.messagePath(c.spec.Name, r.attempt)); err == nil {
		_, _ = file.Seek(-longestMessage, io.SeekEnd) // fails for a shorter file, which is read whole
		text, _ = io.ReadAll(io.LimitReader(file, longestMessage))
		_ = file.Close()
	}
	if len(text) > 0 || r.exit.ExitCode == 0 || c.spec.TerminationMessagePolicy != corev1.TerminationMessageFallbackToLogsOnError {
		return string(text)
	}
	var tail bytes.Buffer
	options := &logs.LogOptions{TailLines: ptr.To[int64](mostLogLines)}
	_ = logs.ReadLogs(w.ctx, LogPath(w.logDir, c.spec.Name, r.attempt), "", options, w.Runtime, &tail, &tail) // there may be no log
	return string(tail.Bytes()[max(tail.Len()-longestLogMessage, 0):])
}

// adopt takes over what an earlier process left of the pod in the runtime, and fills in from the
// pod's status what the runtime has lost, as it does in a reboot.
func (w *worker) adopt() error {
	if err := w.adoptSandbox(); err != nil {
		return err
	}
	found, err := w.Runtime.ListContainers(w.ctx, &runtimeapi.ContainerFilter{LabelSelector: map[string]string{podUIDLabel: string(w.uid)}})
	if err != nil {
		return err
	}
	slices.SortFunc(found, func(a, b *runtimeapi.Container) int {
		return cmp.Compare(a.GetMetadata().GetAttempt(), b.GetMetadata().GetAttempt())
	})
	if len(w.pod.Spec.Containers) == 0 { // an orphan, known only by what it left
		w.pod = object.Shallow(w.pod)
		for _, c := range found {
			w.pod.Spec.Containers = append(w.pod.Spec.Containers, corev1.Container{Name: c.GetMetadata().GetName()})
		}
	}
	clear(w.containers)
	for c := range w.all() {
		if err := w.adoptContainer(c, found); err != nil {
			return err
		}
	}
	for c := range w.all() {
		if r := c.current; r != nil && r.sandboxID == w.sandbox.id && c.isInit() {
			w.initDone = c.index
		} else if r != nil && r.sandboxID == w.sandbox.id && c.role == ordinary {
			w.initDone = len(w.pod.Spec.InitContainers)
		}
	}
	for c := range w.all() {
		switch r := c.current; {
		case r.running():
			w.probe(c)
		case r != nil && c.isInit() && c.index >= w.initDone && r.sandboxID != w.sandbox.id && c.succeeded():
			r.again = true
		case r != nil:
			w.exited(c)
		}
	}
	w.adopted = true
	return nil
}

func (w *worker) adoptContainer(c *container, found []*runtimeapi.Container) error {
	c.current, c.previous = nil, nil
	for _, f := range found {
		if f.GetMetadata().GetName() != c.spec.Name {
			continue
		}
		if f.State == runtimeapi.ContainerState_CONTAINER_CREATED { // it never ran
			if err := w.Runtime.RemoveContainer(w.ctx, f.Id); err != nil {
				return err
			}
			continue
		}
		answer, err := w.Runtime.ContainerStatus(w.ctx, f.Id, false)
		if err != nil {
			return err
		}
		c.previous, c.current = c.current, w.newRun(answer.Status, f.PodSandboxId, c.spec.Resources)
		if answer.Status.State != runtimeapi.ContainerState_CONTAINER_RUNNING {
			w.recordExit(c, c.current, answer.Status)
		}
	}
	reported := statusOf(&w.wanted.Status, c.spec.Name)
	if reported == nil {
		return nil
	}
	attempt, last := uint32(reported.RestartCount), reported.LastTerminationState
	state := reported.State
	if state.Waiting != nil {
		state, last = last, corev1.ContainerState{}
	}
	if r := c.current; r == nil || r.attempt < attempt {
		c.previous, c.current = r, w.rememberedRun(c, reported, state, attempt)
	} else if r.running() && w.containerID(r) == reported.ContainerID {
		r.started, r.ready = ptr.Deref(reported.Started, false), reported.Ready
		if reported.Resources != nil {
			r.resources = *reported.Resources.DeepCopy()
		}
	}
	if c.previous == nil && attempt > 0 {
		c.previous = w.rememberedRun(c, reported, last, attempt-1)
	}
	return nil
}

// rememberedRun returns the run that a status tells of, which is over, or nil.
func (w *worker) rememberedRun(c *container, reported *corev1.ContainerStatus, state corev1.ContainerState, attempt uint32) *run {
	if state.Terminated == nil && state.Running == nil {
		return nil
	}
	id := reported.ContainerID
	if state.Terminated != nil {
		id = state.Terminated.ContainerID
	}
	r := w.newRun(&runtimeapi.ContainerStatus{Id: RuntimeID(id), ImageRef: reported.ImageID}, "lost", c.spec.Resources)
	r.attempt, r.image, r.user = attempt, c.spec.Image, reported.User
	if state.Running != nil {
		r.startedAt = state.Running.StartedAt.Time
	}
	if w.recordExit(c, r, nil); state.Terminated != nil {
		r.exit, r.startedAt, r.finishedAt = state.Terminated, state.Terminated.StartedAt.Time, state.Terminated.FinishedAt.Time
	}
	return r
}

// RuntimeID returns the runtime's part of a container's ID in a status.
func RuntimeID(containerID string) string {
	_, id, _ := strings.Cut(containerID, "://")
	return id
}

func (w *worker) containerID(r *run) string { return w.RuntimeName + "://" + r.id }

// Status returns the status of the pod's container of that name, or nil.
func (v *View) Status(container string) *corev1.ContainerStatus {
	return statusOf(&v.Pod.Status, container)
}

func statusOf(status *corev1.PodStatus, name string) *corev1.ContainerStatus {
	for _, list := range [...][]corev1.ContainerStatus{status.ContainerStatuses, status.InitContainerStatuses, status.EphemeralContainerStatuses} {
		for i := range list {
			if list[i].Name == name {
				return &list[i]
			}
		}
	}
	return nil
}

// settled reports whether a pod has ended with no container shown as running.
func settled(pod *corev1.Pod) bool {
	return pods.Terminal(pod) && !slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.State.Running != nil })
}
