package lifecycle

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	grpcstatus "google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	kubelettypes "k8s.io/kubelet/pkg/types"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/node/downward"
	"github.com/proa-project/proa/internal/node/host"
	"github.com/proa-project/proa/internal/node/probe"
	"github.com/proa-project/proa/internal/node/pull"
	"github.com/proa-project/proa/internal/node/source"
	"github.com/proa-project/proa/internal/node/translate"
	"github.com/proa-project/proa/internal/node/volume"
	"github.com/proa-project/proa/internal/object"
)

const longestFileName = 255

// launch is one try to start a container. It is a task, so of its worker it uses only what never changes.
type launch struct {
	w         *worker
	pod       *corev1.Pod
	spec      *corev1.Container
	fieldPath string
	attempt   uint32
	sandbox   sandbox
	volumes   map[string]volume.Mounted
	// target is the container whose processes an ephemeral one is to see.
	target string
	// obsolete is the run before last, which goes once this one exists.
	obsolete *run

	sandboxConfig *runtimeapi.PodSandboxConfig
	isolation     translate.Isolation
	// status is set if the runtime has a container to show, even one that failed.
	status *runtimeapi.ContainerStatus
}

// refusal is why a container did not start, as its status says it.
type refusal struct {
	reason string
	err    error
}

func (w *worker) start(c *container) {
	l := &launch{w: w, pod: w.pod, spec: c.spec, fieldPath: c.fieldPath(), sandbox: w.sandbox, volumes: w.volumes.Mounted, obsolete: c.previous}
	if c.current != nil {
		l.attempt = c.current.attempt + 1
	}
	if c.role == ephemeral {
		if target := w.containers[w.pod.Spec.EphemeralContainers[c.index].TargetContainerName]; target != nil && target.current != nil {
			l.target = target.current.id
		}
	}
	w.starting, c.busy = true, true
	w.hold(Hold)
	w.task(func() func() {
		refused := l.run()
		return func() { w.launched(c, l, refused) }
	})
}

func (w *worker) launched(c *container, l *launch, refused *refusal) {
	w.starting = false
	if l.status == nil {
		longest := longestBackOff
		if refused.reason != pull.ReasonFailed {
			longest = firstBackOff
		}
		c.finish(refused.err, firstBackOff, longest)
		if w.starts.Err() == nil {
			c.waiting, c.failedAt = &corev1.ContainerStateWaiting{Reason: refused.reason, Message: message(refused.err)}, time.Now()
		}
		if refused.reason == reasonConfigError && (w.volumes.stale || w.volumes.busy || w.pod.ResourceVersion != l.pod.ResourceVersion) {
			c.retryAt = time.Now().Add(100 * time.Millisecond) // what it lacked may have come meanwhile
		}
		return
	}
	c.step, c.waiting = step{}, nil
	c.previous, c.current = c.current, w.newRun(l.status, l.sandbox.id, l.spec.Resources)
	c.current.again = w.restartingAll && c.role != ephemeral
	if refused == nil {
		w.probe(c)
	} else if l.status.State == runtimeapi.ContainerState_CONTAINER_RUNNING {
		c.current.unhealthy = true
		w.event(w.pod, l.fieldPath, corev1.EventTypeNormal, "Killing", "FailedPostStartHook")
		w.stop(c, time.Now().Add(w.grace()), true)
	}
}

func (w *worker) backOffPull(c *container) {
	putOff := fmt.Sprintf("Back-off pulling image %q", c.spec.Image)
	c.waiting = &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff", Message: putOff + ": " + pull.ReasonFailed + ": " + c.waiting.Message}
	w.event(w.pod, c.fieldPath(), corev1.EventTypeNormal, "BackOff", "%s", putOff)
	w.event(w.pod, c.fieldPath(), corev1.EventTypeWarning, "Failed", "Error: ImagePullBackOff")
}

// message is an error's text without the wrapping of the runtime's protocol.
func message(err error) string { return grpcstatus.Convert(err).Message() }

// slow says that the start now waits for something else than the node.
func (l *launch) slow() { l.w.post(func() { l.w.hold(briefHold) }) }

func (l *launch) event(eventType, reason, format string, args ...any) {
	l.w.event(l.pod, l.fieldPath, eventType, reason, format, args...)
}

func (l *launch) refuse(reason string, err error) *refusal {
	text := message(err)
	if failure, ok := errors.AsType[*pull.Error](err); ok {
		reason, text = failure.Reason, failure.Reason
	}
	if l.w.starts.Err() == nil {
		l.event(corev1.EventTypeWarning, "Failed", "Error: %s", text)
	}
	return &refusal{reason, err}
}

func (l *launch) run() *refusal {
	w := l.w
	config, err := l.configure()
	if err == nil {
		err = w.starts.Err()
	}
	if err != nil {
		return l.refuse(reasonConfigError, err)
	}
	endTurn := w.containerTurns.take()
	defer endTurn()
	id, err := w.Runtime.CreateContainer(w.ctx, l.sandbox.id, config, l.sandboxConfig)
	if err != nil {
		return l.refuse("CreateContainerError", err)
	}
	l.event(corev1.EventTypeNormal, "Created", "Container created")
	startErr := w.Runtime.StartContainer(w.ctx, id)
	endTurn()
	answer, err := w.Runtime.ContainerStatus(w.ctx, id, false)
	if err != nil || answer.GetStatus().GetState() == runtimeapi.ContainerState_CONTAINER_CREATED {
		return l.refuse("RunContainerError", errors.Join(startErr, err, w.Runtime.RemoveContainer(w.ctx, id)))
	}
	l.status = answer.Status
	if old := l.obsolete; old != nil {
		w.spawn(func() { w.removeRun(l.pod, l.spec.Name, old.id, old.attempt) })
	}
	if startErr != nil {
		return l.refuse("RunContainerError", startErr)
	}
	l.event(corev1.EventTypeNormal, "Started", "Container started")
	if err := os.Symlink(LogPath(w.logDir, l.spec.Name, l.attempt), w.logLink(l.pod, l.spec.Name, id)); err != nil {
		w.Log.Warn("cannot link a container's log", "error", err)
	}
	if l.spec.Lifecycle != nil && l.spec.Lifecycle.PostStart != nil {
		l.slow()
		if err := w.target(l.spec, id, l.sandbox.ips).Hook(w.starts, l.spec.Lifecycle.PostStart); err != nil && w.starts.Err() == nil {
			// The event has no details, as a hook's output may hold secrets.
			l.event(corev1.EventTypeWarning, "FailedPostStartHook", "PostStartHook failed")
			w.Log.Warn("a postStart hook failed", "pod", translate.Describe(l.pod), "container", l.spec.Name, "error", err)
			return &refusal{"PostStartHookError", err}
		}
	}
	return nil
}

func (l *launch) configure() (*runtimeapi.ContainerConfig, error) {
	w, spec, node := l.w, l.spec, l.w.Node()
	var err error
	if l.sandboxConfig, l.isolation, _, err = w.sandboxConfig(l.pod, l.sandbox.attempt); err != nil {
		return nil, err
	}
	image, err := l.image(spec.Image, spec.ImagePullPolicy)
	if err != nil {
		return nil, err
	}
	surroundings := translate.Surroundings{
		Pod: l.pod, Sources: w.sources, Allocatable: node.Status.Allocatable, Volumes: l.volumes,
		Addresses: downward.Addresses{Pod: l.sandbox.ips, Host: w.HostIPs},
	}
	env, err := surroundings.Environment(w.starts, spec)
	if err != nil {
		return nil, err
	}
	config := &runtimeapi.ContainerConfig{
		Metadata: &runtimeapi.ContainerMetadata{Name: spec.Name, Attempt: l.attempt},
		Image:    &runtimeapi.ImageSpec{Image: image.Id, UserSpecifiedImage: spec.Image},
		Command:  env.ExpandAll(spec.Command), Args: env.ExpandAll(spec.Args), WorkingDir: spec.WorkingDir, Envs: env.List(),
		Labels:      translate.Labels(l.pod),
		Annotations: map[string]string{imageAnnotation: spec.Image, "io.kubernetes.container.restartCount": strconv.Itoa(int(l.attempt))},
		LogPath:     LogPath("", spec.Name, l.attempt),
		Stdin:       spec.Stdin, StdinOnce: spec.StdinOnce, Tty: spec.TTY,
	}
	if host.Windows {
		config.Windows, err = translate.WindowsContainer(l.pod, spec, image, node.Status.Capacity)
	} else {
		config.Linux, err = l.confine(image, node.Status.Capacity)
	}
	if err != nil {
		return nil, err
	}
	config.Labels[kubelettypes.KubernetesContainerNameLabel] = spec.Name
	if err := l.addMounts(config, env); err != nil {
		return nil, err
	}
	for _, devices := range w.Devices {
		if err := devices.Configure(w.starts, l.pod, spec, config); err != nil {
			return nil, err
		}
	}
	return config, os.MkdirAll(filepath.Join(w.logDir, spec.Name), 0o755)
}

func (l *launch) confine(image *runtimeapi.Image, capacity corev1.ResourceList) (*runtimeapi.LinuxContainerConfig, error) {
	security, err := l.isolation.ContainerSecurity(l.pod, l.spec, image)
	if err != nil {
		return nil, err
	}
	if l.target != "" {
		security.NamespaceOptions.Pid, security.NamespaceOptions.TargetId = runtimeapi.NamespaceMode_TARGET, l.target
	}
	for _, mounted := range l.volumes {
		if mounted.Group != nil && !slices.Contains(security.SupplementalGroups, *mounted.Group) {
			security.SupplementalGroups = append(security.SupplementalGroups, *mounted.Group)
		}
	}
	return &runtimeapi.LinuxContainerConfig{Resources: translate.ContainerResources(l.pod, l.spec, capacity), SecurityContext: security}, nil
}

func (l *launch) image(name string, policy corev1.PullPolicy) (*runtimeapi.Image, error) {
	request := pull.Request{Image: name, Policy: policy, Sandbox: l.sandboxConfig, Event: l.event, Pulling: l.slow}
	for _, ref := range l.pod.Spec.ImagePullSecrets {
		if ref.Name == "" {
			continue
		}
		secret, err := source.Get(l.w.starts, l.w.sources, client.Secrets, object.Key{Namespace: l.pod.Namespace, Name: ref.Name})
		if err != nil {
			l.w.event(l.pod, "", corev1.EventTypeWarning, "FailedToRetrieveImagePullSecret",
				"Unable to retrieve some image pull secrets (%s); attempting to pull the image may not succeed.", ref.Name)
			continue
		}
		request.Secrets = append(request.Secrets, secret)
	}
	return l.w.Puller.Ensure(l.w.starts, request)
}

// LogPath returns the log of one run of a container, in its pod's log folder.
func LogPath(logDir, container string, attempt uint32) string {
	return filepath.Join(logDir, container, fmt.Sprintf("%d.log", attempt))
}

// logLink is where log shippers look for a container's log.
func (w *worker) logLink(pod *corev1.Pod, container, id string) string {
	name := pod.Name + "_" + pod.Namespace + "_" + container + "-" + id
	return filepath.Join(w.LogDir, "containers", name[:min(len(name), longestFileName-len(".log"))]+".log")
}

func (w *worker) messagePath(container string, attempt uint32) string {
	return filepath.Join(w.Volumes.PodDir(w.uid), fmt.Sprintf("termination-%s-%d", container, attempt))
}

// removeRun removes an old run with its logs. What it fails to remove goes with the pod.
func (w *worker) removeRun(pod *corev1.Pod, container, id string, attempt uint32) {
	_ = w.Runtime.RemoveContainer(w.ctx, id)
	files, _ := filepath.Glob(LogPath(w.logDir, container, attempt) + "*")
	for _, file := range append(files, w.logLink(pod, container, id), w.messagePath(container, attempt)) {
		_ = os.Remove(file)
	}
}

func (w *worker) target(spec *corev1.Container, id string, ips []string) *probe.Target {
	target := &probe.Target{Runtime: w.Runtime, ID: id, Container: spec}
	if len(ips) > 0 {
		target.PodIP = ips[0]
	}
	return target
}
