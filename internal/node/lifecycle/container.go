package lifecycle

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	kubelettypes "k8s.io/kubelet/pkg/types"

	"github.com/proa-project/proa/internal/pods"
)

const (
	podUIDLabel = kubelettypes.KubernetesPodUIDLabel
	// imageAnnotation records, on a container, the image as its pod named it.
	imageAnnotation = "io.proa.container.image"

	// A container restarts at once, then after firstBackOff, doubling up to longestBackOff. One
	// that has run for steadyRun starts afresh.
	firstBackOff   = 10 * time.Second
	longestBackOff = 5 * time.Minute
	steadyRun      = 2 * longestBackOff

	reasonConfigError = "CreateContainerConfigError"
	reasonUnknown     = "ContainerStatusUnknown"
	unknownExitCode   = 137
)

// role is a container's part in its pod.
type role int

const (
	initial role = iota
	sidecar
	ordinary
	ephemeral
)

// container is one entry of a pod's spec, and its runs.
type container struct {
	// step is its next start.
	step
	spec *corev1.Container
	role role
	// index is its place in its list.
	index int
	// current is the latest run, and previous the one before. Either may be nil.
	current, previous *run
	// waiting is why the last try to start it failed, and triedImage the image of that try.
	waiting    *corev1.ContainerStateWaiting
	triedImage string
	failedAt   time.Time
	// backOff is the wait after its next exit.
	backOff time.Duration
}

// run is one instance of a container in the runtime.
type run struct {
	id, sandboxID         string
	attempt               uint32
	image, imageID        string
	startedAt, finishedAt time.Time
	user                  *corev1.ContainerUser
	resources             corev1.ResourceRequirements
	// podResources are those of the whole pod that it runs under.
	podResources *corev1.ResourceRequirements
	// exit is nil while it runs.
	exit *corev1.ContainerStateTerminated
	// again says that it is to be replaced, whatever its restart policy; unhealthy, that it has
	// failed, whatever its exit code.
	again, unhealthy bool
	started, ready   bool
	// alive is cancelled when it exits, and healthy, which bounds its deadly probes, when it is told to stop.
	alive, healthy     context.Context
	endAlive, endProbe context.CancelFunc
	stopping           step
	stopBy             time.Time
}

func (r *run) running() bool { return r != nil && r.exit == nil }

// all yields the pod's containers in the order in which they start.
func (w *worker) all() iter.Seq[*container] {
	return func(yield func(*container) bool) {
		visit := func(spec *corev1.Container, role role, index int) bool {
			c := w.containers[spec.Name]
			if c == nil {
				c = &container{role: role, index: index}
				w.containers[spec.Name] = c
			}
			c.spec = spec
			return yield(c)
		}
		spec := &w.pod.Spec
		for i := range spec.InitContainers {
			role := initial
			if pods.Sidecar(&spec.InitContainers[i]) {
				role = sidecar
			}
			if !visit(&spec.InitContainers[i], role, i) {
				return
			}
		}
		for i := range spec.Containers {
			if !visit(&spec.Containers[i], ordinary, i) {
				return
			}
		}
		for i := range spec.EphemeralContainers {
			if !visit((*corev1.Container)(&spec.EphemeralContainers[i].EphemeralContainerCommon), ephemeral, i) {
				return
			}
		}
	}
}

func (c *container) isInit() bool { return c.role == initial || c.role == sidecar }

func (c *container) fieldPath() string {
	list := map[role]string{initial: "initContainers", sidecar: "initContainers", ordinary: "containers", ephemeral: "ephemeralContainers"}
	return fmt.Sprintf("spec.%s{%s}", list[c.role], c.spec.Name)
}

// rule returns the action of the first restart rule that the container's exit matches, if any.
func (c *container) rule() corev1.ContainerRestartRuleAction {
	for _, rule := range c.spec.RestartPolicyRules {
		codes := rule.ExitCodes
		if codes != nil && slices.Contains(codes.Values, c.current.exit.ExitCode) == (codes.Operator == corev1.ContainerRestartRuleOnExitCodesOpIn) {
			return rule.Action
		}
	}
	return ""
}

// due reports whether the container is yet to run, or has exited and is to run again.
func (c *container) due(pod *corev1.Pod) bool {
	switch r := c.current; {
	case r == nil:
		return true
	case r.running() || c.role == ephemeral:
		return false
	case r.again || c.rule() != "":
		return true
	}
	policy := pod.Spec.RestartPolicy
	if c.spec.RestartPolicy != nil {
		policy = corev1.RestartPolicy(*c.spec.RestartPolicy)
	}
	failed := c.current.exit.ExitCode != 0 || c.current.unhealthy
	return policy == corev1.RestartPolicyAlways && c.role != initial || policy != corev1.RestartPolicyNever && failed
}

// succeeded reports whether the container's last run ended well, and counts.
func (c *container) succeeded() bool {
	return c.current != nil && c.current.exit != nil && c.current.exit.ExitCode == 0 && !c.current.again
}
