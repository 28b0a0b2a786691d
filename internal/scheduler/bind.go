package scheduler

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
)

// A pod whose binding is refused waits this long, and twice as long each time after.
const (
	minBackoff = 250 * time.Millisecond
	maxBackoff = 10 * time.Second
)

// bind counts p as being on n from now, and has that written.
func (s *scheduler) bind(p *pod, n *node) {
	devices, claims := p.wait.class.devices, p.wait.class.volumes
	s.dequeue(p)
	s.place(p, n)
	s.nominate(p, nil)
	p.wait.report.Store(nil)
	o := p.object
	write, start := func() error { return s.writeBinding(o, n.name) }, s.bindings.do
	if claims != nil && len(claims.open) > 0 {
		// That can take minutes, so it has a goroutine of its own rather than a worker.
		write, start = s.bindClaims(o, claims.open, n, write), s.bindings.workers.Go
	}
	if devices != nil {
		s.bindWithDevices(p, devices.outcomes[n].grants, devices.backedOn(n), write)
		return
	}
	start(func() {
		if err := write(); err != nil {
			s.inbox.post(func() { s.bindingFailed(p, err) })
		}
	})
}

func (s *scheduler) writeBinding(o *corev1.Pod, nodeName string) error {
	watch := s.metrics.start()
	_, err := s.Client.Create(s.ctx, client.Pods(s.Client).Target(object.KeyOf(o), "binding"), &corev1.Binding{
		Namespace: o.Namespace, Name: o.Name, UID: o.UID,
		Target: corev1.ObjectReference{Kind: "Node", Name: nodeName},
	})
	watch.lap(bindStep, err == nil)
	if err == nil {
		s.metrics.attempted(scheduled)
		s.events.Normal(o, "Scheduled", "Successfully assigned %s/%s to %s", o.Namespace, o.Name, nodeName)
	}
	return err
}

func (s *scheduler) bindingFailed(p *pod, err error) {
	stillWaiting := func() bool { return s.pods[p.object.UID] == p && p.wait != nil }
	if !stillWaiting() {
		return
	}
	s.metrics.attempted(failed)
	s.vacate(p)
	if !apierrors.IsNotFound(err) {
		s.publish(p, report{reason: corev1.PodReasonSchedulerError, message: fmt.Sprintf("Binding rejected: %v", err)})
	}
	p.wait.failures++
	s.after(min(minBackoff<<min(p.wait.failures-1, 10), maxBackoff), func() {
		if stillWaiting() {
			p.wait.report.Store(nil)
			s.enqueue(p)
		}
	})
}

// report is what the status of a pod that waits says.
type report struct {
	reason, message, nominated string
	generation                 int64
}

// report says in p's status, and in an Event, why no node fits it.
func (s *scheduler) report(p *pod, message string) {
	s.publish(p, report{reason: corev1.PodReasonUnschedulable, message: message})
}

func (s *scheduler) publish(p *pod, r report) {
	o, w := p.object, p.wait
	if r.generation = o.Generation; w.nominated != nil {
		r.nominated = w.nominated.name
	}
	if old := w.report.Load(); old != nil && *old == r {
		return
	}
	latest := new(r)
	w.report.Store(latest)
	s.events.Warning(o, "FailedScheduling", "%s", r.message)
	s.reports.do(func() {
		if w.report.Load() != latest {
			return
		}
		_, err := client.Pods(s.Client).ModifyStatus(s.ctx, object.KeyOf(o), func(current *corev1.Pod) bool {
			r := w.report.Load()
			if r == nil || current.UID != o.UID || current.Spec.NodeName != "" {
				return false
			}
			renominated := current.Status.NominatedNodeName != r.nominated
			current.Status.NominatedNodeName = r.nominated
			return pods.SetCondition(&current.Status, corev1.PodCondition{
				Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: r.reason, Message: r.message, ObservedGeneration: r.generation,
			}) || renominated
		})
		s.logFailure(client.IgnoreNotFound(err), "update a pod's status", "pod", object.KeyOf(o))
	})
}
