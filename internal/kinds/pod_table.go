package kinds

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta/table"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func podTable() Table[*corev1.Pod] {
	type pod = corev1.Pod
	return Table[*pod]{
		Columns: []Column[*pod]{
			textColumn("Ready", "How many of its containers are ready.", func(p *pod) string {
				s := summarizePod(p)
				return strconv.Itoa(s.ready) + "/" + strconv.Itoa(s.total)
			}),
			textColumn("Status", "What its containers are doing.", func(p *pod) string { return summarizePod(p).status }),
			textColumn("Restarts", "How often its containers have restarted, and when last.", func(p *pod) string {
				return summarizePod(p).restarts.String()
			}),
			textColumn("IP", "Its address.", func(p *pod) string { return orNone(p.Status.PodIP) }).wide(),
			textColumn("Node", "The node that it is bound to.", func(p *pod) string { return orNone(p.Spec.NodeName) }).wide(),
			textColumn("Nominated Node", "The node where room is being made for it.", func(p *pod) string {
				return orNone(p.Status.NominatedNodeName)
			}).wide(),
			textColumn("Readiness Gates", "How many of its readiness gates are open.", readinessGates).wide(),
		},
		Conditions: func(p *pod) []metav1.TableRowCondition {
			if !hasEnded(p) {
				return nil
			}
			message := "The pod has completed successfully."
			if p.Status.Phase == corev1.PodFailed {
				message = "The pod failed."
			}
			return []metav1.TableRowCondition{{Type: metav1.RowCompleted, Status: metav1.ConditionTrue, Reason: string(p.Status.Phase), Message: message}}
		},
	}
}

func podConditionHolds(p *corev1.Pod, t corev1.PodConditionType) bool {
	i := slices.IndexFunc(p.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == t })
	return i >= 0 && p.Status.Conditions[i].Status == corev1.ConditionTrue
}

func readinessGates(p *corev1.Pod) string {
	if len(p.Spec.ReadinessGates) == 0 {
		return "<none>"
	}
	open := 0
	for _, gate := range p.Spec.ReadinessGates {
		open += countSet(podConditionHolds(p, gate.ConditionType))
	}
	return fmt.Sprintf("%d/%d", open, len(p.Spec.ReadinessGates))
}

type restartTally struct {
	count int
	last  metav1.Time
}

func (r *restartTally) add(s *corev1.ContainerStatus) {
	r.count += int(s.RestartCount)
	if ended := s.LastTerminationState.Terminated; ended != nil && ended.FinishedAt.After(r.last.Time) {
		r.last = ended.FinishedAt
	}
}

func (r restartTally) String() string {
	if r.count == 0 || r.last.IsZero() {
		return strconv.Itoa(r.count)
	}
	return fmt.Sprintf("%d (%s ago)", r.count, table.ConvertToHumanReadableDateType(r.last))
}

type podSummary struct {
	status       string
	ready, total int
	restarts     restartTally
}

func summarizePod(p *corev1.Pod) podSummary {
	s := podSummary{status: cmp.Or(p.Status.Reason, string(p.Status.Phase)), total: len(p.Spec.Containers)}
	for _, c := range p.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonSchedulingGated {
			s.status = c.Reason
		}
	}
	sidecarRestarts, initializing := s.addInitContainers(p)
	if !initializing || podConditionHolds(p, corev1.PodInitialized) {
		s.restarts = sidecarRestarts
		s.addContainers(p)
	}
	if p.DeletionTimestamp != nil && p.Status.Reason == "NodeLost" {
		s.status = "Unknown"
	} else if p.DeletionTimestamp != nil && !hasEnded(p) {
		s.status = "Terminating"
	}
	return s
}

// addInitContainers stops at the first one that holds the pod up.
func (s *podSummary) addInitContainers(p *corev1.Pod) (sidecarRestarts restartTally, initializing bool) {
	var sidecars seen[string]
	for i := range p.Spec.InitContainers {
		if c := &p.Spec.InitContainers[i]; isSidecar(c) {
			sidecars.again(c.Name)
			s.total++
		}
	}
	for i := range p.Status.InitContainerStatuses {
		c := &p.Status.InitContainerStatuses[i]
		sidecar, ended, waiting := sidecars.has(c.Name), c.State.Terminated, c.State.Waiting
		if s.restarts.add(c); sidecar {
			sidecarRestarts.add(c)
		}
		switch {
		case ended != nil && ended.ExitCode == 0:
			continue
		case sidecar && isTrue(c.Started):
			s.ready += countSet(c.Ready)
			continue
		case ended != nil:
			s.status = "Init:" + whyEnded(ended)
		case waiting != nil && waiting.Reason != "" && waiting.Reason != "PodInitializing":
			s.status = "Init:" + waiting.Reason
		default:
			s.status = fmt.Sprintf("Init:%d/%d", i, len(p.Spec.InitContainers))
		}
		return sidecarRestarts, true
	}
	return sidecarRestarts, false
}

// addContainers goes backwards, so that the first container in trouble names the status.
func (s *podSummary) addContainers(p *corev1.Pod) {
	running, failure := false, ""
	for i := len(p.Status.ContainerStatuses) - 1; i >= 0; i-- {
		c := &p.Status.ContainerStatuses[i]
		s.restarts.add(c)
		switch state := c.State; {
		case state.Waiting != nil && state.Waiting.Reason != "":
			s.status = state.Waiting.Reason
		case state.Terminated != nil:
			if s.status = whyEnded(state.Terminated); state.Terminated.ExitCode != 0 {
				failure = s.status
			}
		case c.Ready && state.Running != nil:
			running = true
			s.ready++
		}
	}
	switch {
	case s.status != "Completed":
	case running && podConditionHolds(p, corev1.PodReady):
		s.status = "Running"
	case failure != "":
		s.status = failure
	case running:
		s.status = "NotReady"
	}
}

func whyEnded(t *corev1.ContainerStateTerminated) string {
	switch {
	case t.Reason != "":
		return t.Reason
	case t.Signal != 0:
		return fmt.Sprintf("Signal:%d", t.Signal)
	}
	return fmt.Sprintf("ExitCode:%d", t.ExitCode)
}
