package job

import (
	"fmt"
	"maps"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/pods"
)

// A failed pod is replaced after FirstRetry, doubling with each failure since the last success.
const (
	FirstRetry = 10 * time.Second
	LastRetry  = 10 * time.Minute
	// longestStreak failures are more than enough to reach LastRetry.
	longestStreak = 16
)

// awaitsEnd reports whether a Job's deleted pods are replaced only when they have stopped.
func awaitsEnd(job *batchv1.Job) bool {
	return job.Spec.PodFailurePolicy != nil || ptr.Deref(job.Spec.PodReplacementPolicy, "") == batchv1.Failed
}

func failed(job *batchv1.Job, pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodFailed || pods.Terminating(pod) && !awaitsEnd(job)
}

// judge returns what the failure policy makes of a failed pod, and why.
func judge(job *batchv1.Job, pod *corev1.Pod) (batchv1.PodFailurePolicyAction, string) {
	for i, rule := range ptr.Deref(job.Spec.PodFailurePolicy, batchv1.PodFailurePolicy{}).Rules {
		if codes := rule.OnExitCodes; codes != nil {
			for _, c := range slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses) {
				if end := c.State.Terminated; end != nil && end.ExitCode != 0 && ptr.Deref(codes.ContainerName, c.Name) == c.Name &&
					slices.Contains(codes.Values, end.ExitCode) == (codes.Operator == batchv1.PodFailurePolicyOnExitCodesOpIn) {
					return rule.Action, fmt.Sprintf("Container %s for pod %s/%s failed with exit code %d matching %s rule at index %d",
						c.Name, pod.Namespace, pod.Name, end.ExitCode, rule.Action, i)
				}
			}
		}
		for _, pattern := range rule.OnPodConditions {
			if c := pods.Condition(&pod.Status, pattern.Type); c != nil && c.Status == pattern.Status {
				return rule.Action, fmt.Sprintf("Pod %s/%s has condition %s matching %s rule at index %d", pod.Namespace, pod.Name, c.Type, rule.Action, i)
			}
		}
	}
	return batchv1.PodFailurePolicyActionCount, ""
}

// endOf returns when a pod ended or was deleted, as nearly as it shows.
func endOf(pod *corev1.Pod) time.Time {
	var end time.Time
	for _, statuses := range [][]corev1.ContainerStatus{pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses} {
		for i := range statuses {
			if t := statuses[i].State.Terminated; t != nil && t.FinishedAt.After(end) {
				end = t.FinishedAt.Time
			}
		}
	}
	switch ready := pods.Condition(&pod.Status, corev1.PodReady); {
	case pods.Terminal(pod) && !end.IsZero():
		return end
	case pod.DeletionTimestamp != nil:
		return pod.DeletionTimestamp.Add(-time.Duration(ptr.Deref(pod.DeletionGracePeriodSeconds, 0)) * time.Second)
	case ready != nil && !ready.LastTransitionTime.IsZero():
		return ready.LastTransitionTime.Time
	}
	return pod.CreationTimestamp.Time
}

// streak is a Job's failures since its last success. It is remembered because failed pods may be
// deleted, and is rebuilt after a restart from those that were not.
type streak struct {
	lastSuccess time.Time
	failures    map[types.UID]time.Time
}

// note may be shown a pod any number of times.
func (s *streak) note(job *batchv1.Job, owned []*corev1.Pod) {
	for _, pod := range owned {
		if pod.Status.Phase == corev1.PodSucceeded && endOf(pod).After(s.lastSuccess) {
			s.lastSuccess = endOf(pod)
		}
	}
	maps.DeleteFunc(s.failures, func(_ types.UID, at time.Time) bool { return !at.After(s.lastSuccess) })
	for _, pod := range owned {
		// A deleted pod with no finalizer may be one that the Job itself had no more use for.
		if _, known := s.failures[pod.UID]; known || !failed(job, pod) || pod.DeletionTimestamp != nil && !tracked(pod) || !endOf(pod).After(s.lastSuccess) {
			continue
		}
		s.failures[pod.UID] = endOf(pod)
	}
	if excess := len(s.failures) - longestStreak; excess > 0 {
		byTime := slices.SortedFunc(maps.Keys(s.failures), func(a, b types.UID) int { return s.failures[a].Compare(s.failures[b]) })
		for _, uid := range byTime[:excess] {
			delete(s.failures, uid)
		}
	}
}

func (s *streak) retryAt() time.Time {
	if len(s.failures) == 0 {
		return time.Time{}
	}
	last := slices.MaxFunc(slices.Collect(maps.Values(s.failures)), time.Time.Compare)
	return last.Add(controller.Backoff(FirstRetry, LastRetry, len(s.failures)))
}

// retryAt returns when the Job may next create pods.
func (r *runner) retryAt(job *batchv1.Job, owned []*corev1.Pod) time.Time {
	if job.Spec.BackoffLimitPerIndex != nil {
		return time.Time{} // each index has its own
	}
	r.mu.Lock()
	s := r.streaks[job.UID]
	r.mu.Unlock()
	if s == nil {
		s = &streak{failures: map[types.UID]time.Time{}}
	}
	if s.note(job, owned); len(s.failures) == 0 {
		r.forget(job.UID)
		return time.Time{}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.streaks[job.UID] = s
	return s.retryAt()
}

func (r *runner) forget(job types.UID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.streaks, job)
}

// restartedTooOften applies the back-off limit to containers that are restarted in place.
func restartedTooOften(job *batchv1.Job, active []*corev1.Pod) bool {
	if job.Spec.Template.Spec.RestartPolicy != corev1.RestartPolicyOnFailure {
		return false
	}
	var restarts int32
	for _, pod := range active {
		for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			restarts += c.RestartCount
		}
	}
	return restarts >= max(*job.Spec.BackoffLimit, 1)
}
