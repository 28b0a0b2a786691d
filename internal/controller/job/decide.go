package job

import (
	"slices"
	"strconv"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/controller/workload"
	"github.com/proa-project/proa/internal/pods"
)

// maxUncounted keeps a Job's status small.
const maxUncounted = 500

// plan's status is written first, then finalizers are released, then pods are deleted.
type plan struct {
	status  batchv1.JobStatus
	release []*corev1.Pod
	delete  []*corev1.Pod
	create  []attempt
	wakeAt  time.Time
}

// attempt is a pod to create. All is zero unless the Job is indexed.
type attempt struct {
	index int
	// failures and ignored count the earlier attempts at the index, if each has its own limit.
	failures, ignored int
}

// tally is what a Job's status and pods add up to, whether or not the status says so yet.
type tally struct {
	job *batchv1.Job
	now time.Time
	plan

	active, terminating []*corev1.Pod
	// ended are those that still have to be counted.
	ended                []*corev1.Pod
	succeeded, failures  int
	completed, abandoned indexes
	// fatal says why the failure policy fails the Job, if it does.
	fatal string
	// lastFailure is the latest failed attempt at each index, if each has its own limit.
	lastFailure map[int]*corev1.Pod
}

func indexed(job *batchv1.Job) bool {
	return ptr.Deref(job.Spec.CompletionMode, "") == batchv1.IndexedCompletion
}

func annotatedNumber(pod *corev1.Pod, key string) (int, bool) {
	n, err := strconv.Atoi(pod.Annotations[key])
	return n, err == nil && n >= 0
}

// indexOf returns -1 unless the pod has an index that the Job needs.
func indexOf(job *batchv1.Job, pod *corev1.Pod) int {
	if index, ok := annotatedNumber(pod, batchv1.JobCompletionIndexAnnotation); ok && indexed(job) && index < int(*job.Spec.Completions) {
		return index
	}
	return -1
}

// attemptOf returns the attempt that a pod is.
func attemptOf(job *batchv1.Job, pod *corev1.Pod) attempt {
	failures, _ := annotatedNumber(pod, batchv1.JobIndexFailureCountAnnotation)
	ignored, _ := annotatedNumber(pod, batchv1.JobIndexIgnoredFailureCountAnnotation)
	return attempt{indexOf(job, pod), failures, ignored}
}

func (a attempt) number() int { return a.failures + a.ignored }

func decide(job *batchv1.Job, owned []*corev1.Pod, retryAt, now time.Time) plan {
	t := &tally{job: job, now: now, status: *job.Status.DeepCopy(), lastFailure: map[int]*corev1.Pod{}}
	t.sortOut(owned)
	t.addUp()
	t.followSuspension()
	verdict := t.verdict()
	t.record(owned, verdict != nil)
	switch {
	case verdict == nil:
		t.staff(retryAt)
	case verdict.Type == batchv1.JobFailureTarget:
		t.delete = t.active // and they count as failed
	default:
		t.dismiss(t.active)
	}
	t.summarize(verdict)
	return t.plan
}

// sortOut groups the pods, and turns into counts the UIDs whose finalizers have come off.
func (t *tally) sortOut(owned []*corev1.Pod) {
	uncounted := ptr.Deref(t.status.UncountedTerminatedPods, batchv1.UncountedTerminatedPods{})
	listed, held := sets.New(uncounted.Succeeded...).Insert(uncounted.Failed...), sets.New[types.UID]()
	for _, pod := range owned {
		if pods.Active(pod) {
			t.active = append(t.active, pod)
		} else if pods.Terminating(pod) {
			t.terminating = append(t.terminating, pod)
		}
		switch {
		case !tracked(pod):
		case listed.Has(pod.UID):
			held.Insert(pod.UID)
			t.release = append(t.release, pod)
		case pod.Status.Phase == corev1.PodSucceeded || failed(t.job, pod):
			t.ended = append(t.ended, pod)
		}
	}
	still := batchv1.UncountedTerminatedPods{Succeeded: controller.Filter(uncounted.Succeeded, held.Has), Failed: controller.Filter(uncounted.Failed, held.Has)}
	t.status.Succeeded += int32(len(uncounted.Succeeded) - len(still.Succeeded))
	t.status.Failed += int32(len(uncounted.Failed) - len(still.Failed))
	t.status.UncountedTerminatedPods = &still
}

func (t *tally) addUp() {
	job, uncounted := t.job, t.status.UncountedTerminatedPods
	t.succeeded, t.failures = int(t.status.Succeeded)+len(uncounted.Succeeded), int(t.status.Failed)+len(uncounted.Failed)
	var completed, abandoned []int
	for _, pod := range t.ended {
		a := attemptOf(job, pod)
		if pod.Status.Phase == corev1.PodSucceeded {
			if t.succeeded++; a.index >= 0 {
				completed = append(completed, a.index)
			}
			continue
		}
		action, why := judge(job, pod)
		if action == batchv1.PodFailurePolicyActionFailJob && t.fatal == "" {
			t.fatal = why
		}
		if action != batchv1.PodFailurePolicyActionIgnore {
			t.failures++
		}
		if limit := job.Spec.BackoffLimitPerIndex; limit != nil && a.index >= 0 {
			if action == batchv1.PodFailurePolicyActionFailIndex || action != batchv1.PodFailurePolicyActionIgnore && a.failures >= int(*limit) {
				abandoned = append(abandoned, a.index)
			} else if last := t.lastFailure[a.index]; last == nil || attemptOf(job, last).number() < a.number() {
				t.lastFailure[a.index] = pod
			}
		}
	}
	if !indexed(job) {
		return
	}
	// An index keeps the first outcome that is recorded for it.
	t.abandoned = parseIndexes(ptr.Deref(t.status.FailedIndexes, ""), int(*job.Spec.Completions))
	t.completed = parseIndexes(t.status.CompletedIndexes, int(*job.Spec.Completions)).with(slices.DeleteFunc(completed, t.abandoned.has))
	t.abandoned = t.abandoned.with(slices.DeleteFunc(abandoned, t.completed.has))
	t.succeeded = t.completed.size()
	t.status.Succeeded, t.status.CompletedIndexes = int32(t.succeeded), t.completed.String()
	if job.Spec.BackoffLimitPerIndex != nil {
		t.status.FailedIndexes = new(t.abandoned.String())
	}
}

// record lists the ended pods in the status, and has their finalizers released.
func (t *tally) record(owned []*corev1.Pod, finishing bool) {
	// An index's count of failures lives in its latest pod, which is kept until there is a later one.
	replaced := sets.New[int]()
	if len(t.lastFailure) > 0 {
		for _, pod := range owned {
			if a := attemptOf(t.job, pod); t.lastFailure[a.index] != nil && a.number() > attemptOf(t.job, t.lastFailure[a.index]).number() {
				replaced.Insert(a.index)
			}
		}
	}
	uncounted := t.status.UncountedTerminatedPods
	for _, pod := range t.ended {
		if len(uncounted.Succeeded)+len(uncounted.Failed) >= maxUncounted {
			return
		}
		index := indexOf(t.job, pod)
		if t.lastFailure[index] == pod && !finishing && !replaced.Has(index) && !t.settled(index) {
			continue
		}
		if pod.Status.Phase == corev1.PodSucceeded {
			if !indexed(t.job) {
				uncounted.Succeeded = append(uncounted.Succeeded, pod.UID)
			}
		} else if action, _ := judge(t.job, pod); action != batchv1.PodFailurePolicyActionIgnore {
			uncounted.Failed = append(uncounted.Failed, pod.UID)
		}
		t.release = append(t.release, pod)
	}
}

func (t *tally) settled(index int) bool { return t.completed.has(index) || t.abandoned.has(index) }

// dismiss deletes pods without counting them as failed.
func (t *tally) dismiss(doomed []*corev1.Pod) {
	t.release, t.delete = append(t.release, doomed...), append(t.delete, doomed...)
}

// staff creates and deletes pods so that as many run as the work that is left calls for.
func (t *tally) staff(retryAt time.Time) {
	job, want := t.job, int(*t.job.Spec.Parallelism)
	switch {
	case ptr.Deref(job.Spec.Suspend, false):
		want = 0
	case job.Spec.Completions != nil:
		want = max(min(want, int(*job.Spec.Completions)-t.succeeded-t.abandoned.size()), 0)
	case t.succeeded > 0:
		want = min(want, len(t.active)) // the queue is empty, and the others are left to finish
	}
	useful, busy := t.active, sets.New[int]()
	if indexed(job) {
		useful = nil
		for _, pod := range slices.Backward(bestLast(t.active)) {
			if index := indexOf(job, pod); index < 0 || busy.Has(index) || t.settled(index) {
				t.dismiss([]*corev1.Pod{pod})
			} else {
				busy.Insert(index)
				useful = append(useful, pod)
			}
		}
	}
	t.dismiss(workload.LeastUseful(useful, len(useful)-want, 0, t.now))

	missing := want - len(t.active)
	if awaitsEnd(job) {
		missing -= len(t.terminating)
		for _, pod := range t.terminating {
			busy.Insert(indexOf(job, pod))
		}
	}
	switch missing = min(missing, workload.Burst); {
	case missing <= 0:
	case retryAt.After(t.now):
		t.wakeAt = controller.Earliest(t.wakeAt, retryAt)
	case indexed(job):
		t.attemptIndexes(missing, busy)
	default:
		t.create = make([]attempt, missing)
	}
}

// bestLast puts ready pods after others, and old ones after new.
func bestLast(active []*corev1.Pod) []*corev1.Pod {
	return slices.SortedFunc(slices.Values(active), func(a, b *corev1.Pod) int {
		switch {
		case pods.Ready(a) == pods.Ready(b):
			return controller.Oldest(b, a)
		case pods.Ready(a):
			return 1
		}
		return -1
	})
}

// attemptIndexes starts the first n indexes that are neither settled nor busy.
func (t *tally) attemptIndexes(n int, busy sets.Set[int]) {
	settled := slices.Concat(t.completed, t.abandoned).with(nil)
	for index := settled.skip(0); index < int(*t.job.Spec.Completions) && n > 0; index = settled.skip(index + 1) {
		if busy.Has(index) {
			continue
		}
		n--
		a := attempt{index: index}
		if last := t.lastFailure[index]; last != nil {
			a = attemptOf(t.job, last)
			if action, _ := judge(t.job, last); action == batchv1.PodFailurePolicyActionIgnore {
				a.ignored++
			} else {
				a.failures++
			}
			if at := endOf(last).Add(controller.Backoff(FirstRetry, LastRetry, a.number())); at.After(t.now) {
				t.wakeAt = controller.Earliest(t.wakeAt, at)
				continue
			}
		}
		t.create = append(t.create, a)
	}
}
