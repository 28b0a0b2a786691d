package why

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/pods"
)

// unsteady reports whether a container has been restarted, and has yet to outlast the run before.
func unsteady(s *corev1.ContainerStatus) bool {
	const margin, most = 10 * time.Second, 10 * time.Minute
	last, running := s.LastTerminationState.Terminated, s.State.Running
	if last == nil || running == nil || last.StartedAt.IsZero() || last.Reason == "Unknown" || last.Reason == "ContainerStatusUnknown" {
		return false
	}
	return time.Since(running.StartedAt.Time) < min(last.FinishedAt.Sub(last.StartedAt.Time)+margin, most)
}

func (v *view) container(pod *corev1.Pod, s *corev1.ContainerStatus) findings {
	var c *corev1.Container
	for one := range pods.Containers(pod) {
		if one.Name == s.Name {
			c = one
		}
	}
	if c == nil {
		return nil
	}
	runsOnce := pod.Spec.RestartPolicy != corev1.RestartPolicyAlways ||
		slices.ContainsFunc(pod.Spec.InitContainers, func(i corev1.Container) bool { return i.Name == c.Name && !pods.Sidecar(&i) })
	waiting, last := s.State.Waiting, s.LastTerminationState.Terminated
	switch {
	case s.State.Terminated != nil:
		if s.State.Terminated.ExitCode == 0 && runsOnce || pods.Sidecar(c) && pods.Terminal(pod) {
			return nil
		}
		return v.exit(pod, c, s, s.State.Terminated, false)
	case unsteady(s):
		return v.exit(pod, c, s, last, true)
	case waiting == nil:
		return v.unready(pod, c, s)
	case mentions(waiting.Reason, "image", "registry", "signature"):
		return v.image(pod, c, waiting)
	case strings.HasSuffix(waiting.Reason, "Error"):
		return cannotStart(c, waiting.Message)
	case last != nil:
		return v.exit(pod, c, s, last, true)
	}
	return nil
}

// containerEvent returns the latest event of a container that has a reason, and one of the phrases.
func (v *view) containerEvent(pod *corev1.Pod, c *corev1.Container, reason string, phrases ...string) string {
	return v.event(pod, func(e *corev1.Event) bool {
		return e.Reason == reason && strings.HasSuffix(e.InvolvedObject.FieldPath, "{"+c.Name+"}") && mentions(e.Message, phrases...)
	})
}

func (v *view) image(pod *corev1.Pod, c *corev1.Container, waiting *corev1.ContainerStateWaiting) findings {
	message := cmp.Or(v.containerEvent(pod, c, "Failed", "failed to pull"), waiting.Message)
	switch said := strings.ReplaceAll(message, c.Image, ""); {
	case waiting.Reason == "InvalidImageName":
		return found("BadImageName", "%q is not the name of an image", c.Image).given(message).remedy("write it as [REGISTRY/]name[:TAG], in lower case")
	case waiting.Reason == "ErrImageNeverPull":
		return found("ImageNotPresent", "image %s is not on node %s, and imagePullPolicy is Never", c.Image, pod.Spec.NodeName).
			remedy("load the image on the node, or let it be pulled")
	case mentions(said, "no match for platform", "no child with platform"):
		return found("ImagePlatform", "image %s has no build for node %s", c.Image, pod.Spec.NodeName).given(message).
			remedy("build it for the node's architecture, or select other nodes by kubernetes.io/arch")
	case mentions(said, "unauthorized", "denied", "forbidden", "authoriz", "credentials"):
		for _, reference := range pod.Spec.ImagePullSecrets {
			if _, missing := get(v, client.Secrets, pod.Namespace, reference.Name); missing {
				return found("MissingSecret", "the pull Secret %s does not exist", reference.Name).given(message).
					remedy("kubectl create secret docker-registry %s -n %s --docker-server=… --docker-username=… --docker-password=…", reference.Name, pod.Namespace)
			}
		}
		return found("ImageDenied", "the registry refuses access to image %s", c.Image).given(message).
			remedy("check its name, as registries also say this of one that they lack; then name a Secret with credentials in imagePullSecrets")
	case mentions(said, "not found", "manifest_unknown", "name_unknown", "manifest unknown"):
		return found("ImageNotFound", "image %s does not exist", c.Image).given(message).remedy("correct its name or tag, or push it")
	case mentions(said, "toomanyrequests", "too many requests"):
		return found("ImagePullFailed", "the registry of image %s limits how often you may pull", c.Image).given(message).remedy("sign in to it, or use a mirror")
	case mentions(said, "dial ", "lookup ", "timeout", "x509", "tls:"):
		return found("RegistryUnreachable", "node %s cannot reach the registry of image %s", pod.Spec.NodeName, c.Image).given(message).
			remedy("check the registry's name and the node's way to it, or load the image on the node")
	}
	return found("ImagePullFailed", "image %s cannot be pulled", c.Image).given(message).remedy("try the same pull from the node")
}

func cannotStart(c *corev1.Container, message string) findings {
	switch {
	case mentions(message, "runasnonroot"):
		return found("RunsAsRoot", "container %s may not run as root, and its image names no other user by number", c.Name).given(message).
			remedy("set securityContext.runAsUser")
	case mentions(message, "executable file", "exec: ", "exec format", "open executable", "no command specified"):
		return found("BadCommand", "the command of container %s cannot be run", c.Name).given(message).
			remedy("correct its command: image %s must hold that program, built for the node", c.Image)
	}
	return found("CannotStart", "container %s cannot be started", c.Name).given(message).remedy("correct what the message names")
}

// exit explains a run that should not have ended.
func (v *view) exit(pod *corev1.Pod, c *corev1.Container, s *corev1.ContainerStatus, end *corev1.ContainerStateTerminated, previous bool) findings {
	restarts := ""
	if s.RestartCount > 0 {
		restarts = fmt.Sprintf("restarts: %d, the last exit %s ago", s.RestartCount, age(end.FinishedAt.Time))
	}
	switch end.Reason {
	case "OOMKilled":
		if limit, limited := c.Resources.Limits[corev1.ResourceMemory]; limited {
			return found("OutOfMemory", "container %s went over its memory limit of %s, and was killed", c.Name, limit.String()).given(restarts).
				remedy("raise resources.limits.memory, or make it use less")
		}
		return found("OutOfMemory", "container %s was killed when its pod or node ran out of memory", c.Name).given(restarts).
			remedy("set resources.requests.memory to what it uses")
	case "StartError", "ContainerCannotRun":
		return cannotStart(c, end.Message)
	}
	for kind, probe := range map[string]*corev1.Probe{"liveness": c.LivenessProbe, "startup": c.StartupProbe} {
		if probe != nil && v.containerEvent(pod, c, "Killing", "failed "+kind+" probe") != "" {
			return found("ProbeKills", "container %s fails its %s probe, and is restarted for it", c.Name, kind).
				given(v.containerEvent(pod, c, "Unhealthy", kind+" probe"), undeclaredPort(c, probe), restarts).
				remedy("correct the probe, or if the program is only slow to start, allow it more time with a startupProbe")
		}
	}
	if message := v.containerEvent(pod, c, "FailedPostStartHook", ""); message != "" {
		return found("HookFailed", "the postStart hook of container %s fails", c.Name).given(message, restarts).remedy("correct the hook")
	}
	logs := kubectl("logs", pod, "-c", c.Name)
	if previous {
		logs += " --previous"
	}
	words := v.lastWords(pod, c.Name, previous)
	if end.ExitCode == 0 {
		return found("Exits", "container %s exits with code 0, and its pod restarts it each time", c.Name).given(words...).given(restarts).
			remedy("keep its program in the foreground, or if it is meant to end, run it as a Job")
	}
	return found("Crashes", "container %s exits with code %d%s", c.Name, end.ExitCode, exitMeanings[end.ExitCode]).
		given(strings.TrimSpace(end.Message)).given(words...).given(restarts).remedy("correct what its log complains of: %s", logs)
}

var exitMeanings = map[int32]string{126: " (not executable)", 127: " (command not found)", 134: " (SIGABRT)", 137: " (SIGKILL)", 139: " (SIGSEGV)", 143: " (SIGTERM)"}

// unready explains a container that runs.
func (v *view) unready(pod *corev1.Pod, c *corev1.Container, s *corev1.ContainerStatus) findings {
	if s.Ready {
		return nil
	}
	kind, probe := "readiness", c.ReadinessProbe
	if c.StartupProbe != nil && (s.Started == nil || !*s.Started) {
		kind, probe = "startup", c.StartupProbe
	}
	if probe == nil {
		return found(underWay, "container %s is running", c.Name)
	}
	message := v.containerEvent(pod, c, "Unhealthy", kind+" probe")
	if message == "" {
		return found(underWay, "container %s has yet to pass its %s probe", c.Name, kind)
	}
	return found("ProbeFails", "container %s fails its %s probe", c.Name, kind).given(message, undeclaredPort(c, probe)).
		remedy("correct the probe, or see what the program lacks: %s", kubectl("logs", pod, "-c", c.Name))
}

func probePort(probe *corev1.Probe) (port intstr.IntOrString, has bool) {
	switch {
	case probe == nil:
	case probe.HTTPGet != nil:
		return probe.HTTPGet.Port, true
	case probe.TCPSocket != nil:
		return probe.TCPSocket.Port, true
	case probe.GRPC != nil:
		return intstr.FromInt32(probe.GRPC.Port), true
	}
	return port, false
}

func isPort(target intstr.IntOrString) func(corev1.ContainerPort) bool {
	return func(p corev1.ContainerPort) bool {
		return target.Type == intstr.Int && p.ContainerPort == target.IntVal || target.Type == intstr.String && p.Name == target.StrVal
	}
}

func portNames(ports []corev1.ContainerPort) string {
	var all []string
	for _, p := range ports {
		all = append(all, strings.TrimSuffix(fmt.Sprintf("%d (%s)", p.ContainerPort, p.Name), " ()"))
	}
	return some(all)
}

func undeclaredPort(c *corev1.Container, probe *corev1.Probe) string {
	port, has := probePort(probe)
	if !has || len(c.Ports) == 0 || slices.ContainsFunc(c.Ports, isPort(port)) {
		return ""
	}
	return fmt.Sprintf("the probe is aimed at port %s, but the container declares %s", port.String(), portNames(c.Ports))
}
