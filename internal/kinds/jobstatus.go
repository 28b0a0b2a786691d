package kinds

import (
	"math"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

// checkJobStatus keeps any controller that manages a Job to the built-in one's state machine. A
// rule applies only when what it is about has changed.
func checkJobStatus(c Check, j, old *job) {
	c, s, was := c.At("status"), &j.Status, &old.Status
	checkStatusCounts(c, 0, []statusCount{
		{"active", s.Active}, {"succeeded", s.Succeeded}, {"failed", s.Failed},
		{"ready", *orZero(s.Ready)}, {"terminating", *orZero(s.Terminating)},
	}...)
	if s.UncountedTerminatedPods != nil {
		checkUncountedPods(c.At("uncountedTerminatedPods"), s.UncountedTerminatedPods)
	}
	checkJobConditions(c.At("conditions"), j, old)
	checkJobTimes(c, j, old)
	checkJobIndexes(c, j, old)

	if s.Failed < was.Failed {
		c.At("failed").Invalid(s.Failed, "cannot decrease the failed counter")
	}
	if elastic := jobIsIndexed(&j.Spec) && ptr.Equal(j.Spec.Completions, j.Spec.Parallelism); s.Succeeded < was.Succeeded && !elastic {
		c.At("succeeded").Invalid(s.Succeeded, "cannot decrease the succeeded counter")
	}
	if s.Ready != nil && *s.Ready > s.Active && (s.Active != was.Active || !ptr.Equal(s.Ready, was.Ready)) {
		c.At("ready").Invalid(*s.Ready, "cannot set more ready pods than active")
	}
	if !jobIsFinished(j) {
		return
	}
	finishing := !jobIsFinished(old)
	if s.Active > 0 && (finishing || s.Active != was.Active) {
		c.At("active").Invalid(s.Active, "active>0 is invalid for finished job")
	}
	if *orZero(s.Terminating) > 0 && (finishing || !ptr.Equal(s.Terminating, was.Terminating)) {
		c.At("terminating").Invalid(*s.Terminating, "terminating>0 is invalid for finished job")
	}
	if u := orZero(s.UncountedTerminatedPods); len(u.Succeeded)+len(u.Failed) > 0 && (finishing || !same(u, was.UncountedTerminatedPods)) {
		c.At("uncountedTerminatedPods").Invalid(u, "must be empty for finished job")
	}
}

func jobIsFinished(j *job) bool { return jobIs(j, batchv1.JobComplete) || jobIs(j, batchv1.JobFailed) }

func checkUncountedPods(c Check, u *batchv1.UncountedTerminatedPods) {
	var pods seen[types.UID]
	check := func(c Check, uids []types.UID) {
		for i, uid := range uids {
			if uid == "" {
				c.Index(i).Invalid(uid, "must not be empty")
			} else if pods.again(uid) {
				c.Index(i).Duplicate(uid)
			}
		}
	}
	check(c.At("succeeded"), u.Succeeded)
	check(c.At("failed"), u.Failed)
}

func checkJobConditions(c Check, j, old *job) {
	const (
		complete, failed = batchv1.JobComplete, batchv1.JobFailed
		failing, met     = batchv1.JobFailureTarget, batchv1.JobSuccessCriteriaMet
	)
	refuseIf := func(wrong bool, why string) {
		if wrong {
			c.Invalid(field.OmitValueType{}, why)
		}
	}
	is := func(t batchv1.JobConditionType) bool { return jobIs(j, t) }
	changed := func(t batchv1.JobConditionType) bool { return is(t) != jobIs(old, t) }
	for _, t := range []batchv1.JobConditionType{complete, failed, failing} {
		refuseIf(changed(t) && !is(t), "cannot disable the terminal "+string(t)+"=True condition")
	}
	refuseIf(is(complete) && is(failed) && (changed(complete) || changed(failed)), "cannot set Complete=True and Failed=true conditions")
	refuseIf(is(complete) && is(failing) && (changed(complete) || changed(failing)), "cannot set Complete=True and FailureTarget=true conditions")
	refuseIf(is(failed) && !is(failing) && (changed(failed) || changed(failing)), "cannot set Failed=True condition without the FailureTarget=true condition")
	refuseIf(is(complete) && !is(met) && (changed(complete) || changed(met)), "cannot set Complete=True condition without the SuccessCriteriaMet=true condition")
	refuseIf(is(met) && is(failed), "cannot set SuccessCriteriaMet=True and Failed=true conditions")
	refuseIf(is(met) && is(failing), "cannot set SuccessCriteriaMet=True and FailureTarget=true conditions")
	refuseIf(j.Spec.SuccessPolicy != nil && is(complete) && !is(met), "cannot set Complete=True for Job with successPolicy unless it has SuccessCriteriaMet=True")
	refuseIf(changed(met) && !is(met), "cannot disable the SuccessCriteriaMet=True condition")
	refuseIf(changed(met) && is(met) && jobIs(old, complete), "cannot set SuccessCriteriaMet=True for Job already has Complete=true conditions")
}

func checkJobTimes(c Check, j, old *job) {
	s, was := &j.Status, &old.Status
	complete := jobIs(j, batchv1.JobComplete)
	startChanged, endChanged := !s.StartTime.Equal(was.StartTime), !s.CompletionTime.Equal(was.CompletionTime)
	end := c.At("completionTime")
	if endChanged || complete != jobIs(old, batchv1.JobComplete) {
		if !complete && s.CompletionTime != nil {
			end.Invalid(s.CompletionTime, "cannot set completionTime when there is no Complete=True condition")
		} else if complete && s.CompletionTime == nil {
			end.Required("completionTime is required for Complete jobs")
		}
	}
	if (startChanged || endChanged) && s.CompletionTime.Before(s.StartTime) {
		end.Invalid(s.CompletionTime, "must be equal to or after `startTime`")
	}
	if endChanged && was.CompletionTime != nil && s.CompletionTime != nil {
		end.Invalid(s.CompletionTime, "field is immutable")
	}

	neverStarts := *j.Spec.Suspend && ptr.Deref(j.Spec.Completions, 1) == 0
	if jobIsFinished(j) && s.StartTime == nil && (startChanged || !jobIsFinished(old)) && !neverStarts {
		c.At("startTime").Required("startTime is required for finished job")
	}
	resuming := jobIs(old, batchv1.JobSuspended) && !jobIs(j, batchv1.JobSuspended)
	if startChanged && was.StartTime != nil && !*j.Spec.Suspend && !resuming {
		c.At("startTime").Invalid(s.StartTime, "field is immutable for unsuspended job once set")
	}
}

func checkJobIndexes(c Check, j, old *job) {
	s, completions := &j.Status, ptr.Deref(j.Spec.Completions, math.MaxInt32)
	completedChanged, failedChanged := s.CompletedIndexes != old.Status.CompletedIndexes, !ptr.Equal(s.FailedIndexes, old.Status.FailedIndexes)
	if !completedChanged && !failedChanged {
		return
	}
	completed, err := parseIndexRanges(s.CompletedIndexes, completions)
	if completedChanged && s.CompletedIndexes != "" && !jobIsIndexed(&j.Spec) {
		c.At("completedIndexes").Invalid(s.CompletedIndexes, "cannot set non-empty completedIndexes when non-indexed completion mode")
	}
	if completedChanged && err != nil && j.Spec.Completions != nil {
		c.At("completedIndexes").Invalidf(s.CompletedIndexes, "error parsing completedIndexes: %v", err)
	}
	if s.FailedIndexes == nil {
		return
	}
	c = c.At("failedIndexes")
	failed, err := parseIndexRanges(*s.FailedIndexes, completions)
	if failedChanged && j.Spec.BackoffLimitPerIndex == nil {
		c.Invalid(*s.FailedIndexes, "cannot set non-null failedIndexes when backoffLimitPerIndex is null")
	} else if failedChanged && err != nil {
		c.Invalidf(*s.FailedIndexes, "error parsing failedIndexes: %v", err)
	}
	for len(completed) > 0 && len(failed) > 0 && j.Spec.Completions != nil {
		switch a, b := completed[0], failed[0]; {
		case a.last < b.first:
			completed = completed[1:]
		case b.last < a.first:
			failed = failed[1:]
		default:
			c.Invalidf(*s.FailedIndexes, "failedIndexes and completedIndexes overlap at index: %d", max(a.first, b.first))
			return
		}
	}
}
