package cronjob

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/client/events"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/controller/job"
)

type plan struct {
	status batchv1.CronJobStatus
	delete []*batchv1.Job
	// start is the scheduled time to start a Job for, or zero.
	start   time.Time
	notices []notice
	wakeAt  time.Time
}

type notice struct {
	warning         bool
	reason, message string
}

func referTo(j *batchv1.Job) corev1.ObjectReference { return events.Reference(j, "") }

func decide(cronJob *batchv1.CronJob, jobs []*batchv1.Job, now time.Time) plan {
	spec := &cronJob.Spec
	p, running := review(cronJob, jobs)
	if cronJob.DeletionTimestamp != nil || ptr.Deref(spec.Suspend, false) {
		return p
	}
	schedule, zone, err := parse(spec)
	if err != nil {
		p.notices = append(p.notices, notice{true, "UnparseableSchedule", fmt.Sprintf("unparseable schedule: %q : %v", spec.Schedule, err)})
		return p
	}
	since := cronJob.CreationTimestamp.Time
	if p.status.LastScheduleTime != nil {
		since = p.status.LastScheduleTime.Time
	}
	due, next := around(schedule, since.In(zone), now.In(zone))
	p.wakeAt = next
	switch {
	case due.IsZero():
	case spec.StartingDeadlineSeconds != nil && controller.After(due, *spec.StartingDeadlineSeconds).Before(now.Truncate(time.Second)):
		p.notices = append(p.notices, notice{true, "MissSchedule", "Missed scheduled time to start a job: " + due.UTC().Format(time.RFC1123Z)})
	case spec.ConcurrencyPolicy == batchv1.ForbidConcurrent && len(running) > 0:
		p.notices = append(p.notices, notice{false, "JobAlreadyActive", "Not starting job because prior execution is running and concurrency policy is Forbid"})
	case spec.ConcurrencyPolicy == batchv1.ReplaceConcurrent:
		p.start, p.delete, p.status.Active = due, append(p.delete, running...), nil
	default:
		p.start = due
	}
	return p
}

// review works out the status and the history to trim, and returns the scheduled Jobs that still run.
func review(cronJob *batchv1.CronJob, jobs []*batchv1.Job) (p plan, running []*batchv1.Job) {
	old := &cronJob.Status
	p.status = batchv1.CronJobStatus{LastScheduleTime: old.LastScheduleTime, LastSuccessfulTime: old.LastSuccessfulTime}
	finished := map[batchv1.JobConditionType][]*batchv1.Job{}
	for _, j := range slices.SortedFunc(slices.Values(jobs), controller.Oldest) {
		listed := slices.IndexFunc(old.Active, func(ref corev1.ObjectReference) bool { return ref.UID == j.UID })
		// A Job that a user made from the CronJob has no scheduled time, and holds up no other.
		scheduled, err := time.Parse(time.RFC3339, j.Annotations[batchv1.CronJobScheduledTimestampAnnotation])
		end := job.Finished(j)
		switch {
		case end != nil:
			finished[end.Type] = append(finished[end.Type], j)
			if at := j.Status.CompletionTime; at != nil && (p.status.LastSuccessfulTime == nil || p.status.LastSuccessfulTime.Before(at)) {
				p.status.LastSuccessfulTime = at
			}
			if listed >= 0 {
				p.notices = append(p.notices, notice{false, "SawCompletedJob", fmt.Sprintf("Saw completed job: %s, condition: %s", j.Name, end.Type)})
			}
		case listed >= 0:
			running, p.status.Active = append(running, j), append(p.status.Active, old.Active[listed])
		case err == nil && j.DeletionTimestamp == nil:
			running, p.status.Active = append(running, j), append(p.status.Active, referTo(j))
			if last := p.status.LastScheduleTime; last == nil || last.Time.Before(scheduled) {
				p.status.LastScheduleTime = new(metav1.NewTime(scheduled))
			}
		}
	}
	for _, ref := range old.Active {
		if !slices.ContainsFunc(jobs, func(j *batchv1.Job) bool { return j.UID == ref.UID }) {
			p.notices = append(p.notices, notice{false, "MissingJob", "Active job went missing: " + ref.Name})
		}
	}
	trim := func(history []*batchv1.Job, limit *int32) {
		history = controller.Filter(history, func(j *batchv1.Job) bool { return j.DeletionTimestamp == nil })
		if limit != nil {
			p.delete = append(p.delete, history[:max(len(history)-int(*limit), 0)]...)
		}
	}
	trim(finished[batchv1.JobComplete], cronJob.Spec.SuccessfulJobsHistoryLimit)
	trim(finished[batchv1.JobFailed], cronJob.Spec.FailedJobsHistoryLimit)
	return p, running
}

func parse(spec *batchv1.CronJobSpec) (schedule cron.Schedule, zone *time.Location, err error) {
	zone = time.Local
	if spec.TimeZone != nil && !strings.Contains(spec.Schedule, "TZ") {
		if zone, err = time.LoadLocation(*spec.TimeZone); err != nil {
			return nil, nil, err
		}
	}
	schedule, err = cron.ParseStandard(spec.Schedule)
	return schedule, zone, err
}

// around returns the last scheduled time after since that has come, and the first that has not.
// Either is zero if there is none.
func around(schedule cron.Schedule, since, now time.Time) (due, next time.Time) {
	if first := schedule.Next(since); first.IsZero() || first.After(now) {
		return time.Time{}, first
	}
	if every, ok := schedule.(cron.ConstantDelaySchedule); ok {
		due = since.Add(now.Sub(since).Truncate(every.Delay))
		return due, due.Add(every.Delay)
	}
	// Looking back ever further costs little, however many times were missed.
	for window := time.Minute; due.IsZero(); window *= 2 {
		from := now.Add(-window)
		if from.Before(since) || window > now.Sub(since)/2 {
			from = since
		}
		for next = schedule.Next(from); !next.IsZero() && !next.After(now); next = schedule.Next(next) {
			due = next
		}
	}
	return due, next
}
