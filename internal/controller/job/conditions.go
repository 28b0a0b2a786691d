package job

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/pods"
)

func trueCondition(status *batchv1.JobStatus, kind batchv1.JobConditionType) *batchv1.JobCondition {
	for i, c := range status.Conditions {
		if c.Type == kind && c.Status == corev1.ConditionTrue {
			return &status.Conditions[i]
		}
	}
	return nil
}

func (t *tally) stamp() metav1.Time { return metav1.NewTime(t.now).Rfc3339Copy() }

func (t *tally) set(kind batchv1.JobConditionType, status corev1.ConditionStatus, reason, message string) *batchv1.JobCondition {
	c := batchv1.JobCondition{Type: kind, Status: status, Reason: reason, Message: message, LastProbeTime: t.stamp(), LastTransitionTime: t.stamp()}
	if i := slices.IndexFunc(t.status.Conditions, func(old batchv1.JobCondition) bool { return old.Type == kind }); i >= 0 {
		t.status.Conditions[i] = c
	} else {
		t.status.Conditions = append(t.status.Conditions, c)
	}
	return &c
}

func (t *tally) decided() *batchv1.JobCondition {
	return cmp.Or(trueCondition(&t.status, batchv1.JobSuccessCriteriaMet), trueCondition(&t.status, batchv1.JobFailureTarget))
}

func (t *tally) followSuspension() {
	suspend, suspended := ptr.Deref(t.job.Spec.Suspend, false), trueCondition(&t.status, batchv1.JobSuspended) != nil
	switch {
	case t.decided() != nil:
	case suspend && !suspended:
		t.set(batchv1.JobSuspended, corev1.ConditionTrue, "JobSuspended", "Job suspended")
		t.status.StartTime = nil
	case !suspend && suspended:
		t.set(batchv1.JobSuspended, corev1.ConditionFalse, "JobResumed", "Job resumed")
		t.status.StartTime = new(t.stamp())
	case !suspend && t.status.StartTime == nil:
		t.status.StartTime = new(t.stamp())
	}
}

// verdict returns the FailureTarget or SuccessCriteriaMet condition, setting it if it is now due.
func (t *tally) verdict() *batchv1.JobCondition {
	if c := t.decided(); c != nil {
		return c
	}
	fail := func(reason, message string) *batchv1.JobCondition {
		return t.set(batchv1.JobFailureTarget, corev1.ConditionTrue, reason, message)
	}
	spec := &t.job.Spec
	var deadline time.Time
	if spec.ActiveDeadlineSeconds != nil && t.status.StartTime != nil && !ptr.Deref(spec.Suspend, false) {
		deadline = controller.After(t.status.StartTime.Time, *spec.ActiveDeadlineSeconds)
	}
	switch {
	case t.fatal != "":
		return fail(batchv1.JobReasonPodFailurePolicy, t.fatal)
	case t.failures > int(*spec.BackoffLimit) || restartedTooOften(t.job, t.active):
		return fail(batchv1.JobReasonBackoffLimitExceeded, "Job has reached the specified backoff limit")
	case !deadline.IsZero() && !deadline.After(t.now):
		return fail(batchv1.JobReasonDeadlineExceeded, "Job was active longer than specified deadline")
	case spec.MaxFailedIndexes != nil && t.abandoned.size() > int(*spec.MaxFailedIndexes):
		return fail(batchv1.JobReasonMaxFailedIndexesExceeded, "Job has exceeded the specified maximal number of failed indexes")
	case len(t.abandoned) > 0 && t.abandoned.size()+t.succeeded >= int(*spec.Completions):
		return fail(batchv1.JobReasonFailedIndexes, "Job has failed indexes")
	}
	if rule := slices.IndexFunc(ptr.Deref(spec.SuccessPolicy, batchv1.SuccessPolicy{}).Rules, t.meets); rule >= 0 {
		return t.set(batchv1.JobSuccessCriteriaMet, corev1.ConditionTrue, batchv1.JobReasonSuccessPolicy, fmt.Sprintf("Matched rules at index %d", rule))
	}
	if t.succeeded >= int(ptr.Deref(spec.Completions, 1)) && len(t.active) == 0 {
		return t.set(batchv1.JobSuccessCriteriaMet, corev1.ConditionTrue, batchv1.JobReasonCompletionsReached, "Reached expected number of succeeded pods")
	}
	t.wakeAt = deadline
	return nil
}

func (t *tally) meets(rule batchv1.SuccessPolicyRule) bool {
	if rule.SucceededIndexes == nil {
		return rule.SucceededCount != nil && t.succeeded >= int(*rule.SucceededCount)
	}
	required := parseIndexes(*rule.SucceededIndexes, int(*t.job.Spec.Completions))
	return len(required) > 0 && t.completed.shared(required) >= int(ptr.Deref(rule.SucceededCount, int32(required.size())))
}

// summarize counts the live pods, and finishes the Job once nothing is left to stop or to count.
func (t *tally) summarize(verdict *batchv1.JobCondition) {
	s := &t.status
	s.Active, s.Terminating = int32(len(t.active)), new(int32(len(t.terminating)))
	s.Ready = new(int32(len(controller.Filter(t.active, pods.Ready))))
	if verdict == nil || len(t.active)+len(t.terminating)+len(t.ended)+len(t.release) > 0 {
		return
	}
	if verdict.Type == batchv1.JobFailureTarget {
		t.set(batchv1.JobFailed, corev1.ConditionTrue, verdict.Reason, verdict.Message)
	} else {
		t.set(batchv1.JobComplete, corev1.ConditionTrue, verdict.Reason, verdict.Message)
		s.CompletionTime = new(t.stamp())
	}
	s.StartTime = cmp.Or(s.StartTime, new(t.stamp()))
}
