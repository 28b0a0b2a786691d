package kinds

import (
	"strings"
	"time"

	"github.com/robfig/cron/v3"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta/table"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

type cronJob = batchv1.CronJob

func cronJobs() *Kind {
	return Def[*cronJob]{
		Names: workloadNames(batchv1.SchemeGroupVersion, "cronjobs", "cj"),
		Default: func(j *cronJob) {
			orValue(&j.Spec.ConcurrencyPolicy, batchv1.AllowConcurrent)
			orDefault(&j.Spec.Suspend, false)
			orDefault(&j.Spec.SuccessfulJobsHistoryLimit, 3)
			orDefault(&j.Spec.FailedJobsHistoryLimit, 1)
			defaultJobPods(&j.Spec.JobTemplate.Spec)
		},
		Prepare: func(j, old *cronJob) {
			j.Spec.JobTemplate.Spec.Scheduling = nil
			preparePodTemplate(cronJobTemplate(j), oldTemplate(old, cronJobTemplate))
		},
		Generation: specChanged[*cronJob],
		Validate:   checkCronJob,
		Status:     &Sub[*cronJob]{},
		Table: Table[*cronJob]{Columns: append([]Column[*cronJob]{
			textColumn("Schedule", "When Jobs are started.", func(j *cronJob) string { return j.Spec.Schedule }),
			textColumn("Timezone", "The time zone of the schedule.", func(j *cronJob) string { return orNone(*orZero(j.Spec.TimeZone)) }),
			column("Suspend", "boolean", "Whether the schedule is paused.", func(j *cronJob) any {
				if *j.Spec.Suspend {
					return "True"
				}
				return "False"
			}),
			intColumn("Active", "Jobs that are running.", func(j *cronJob) int { return len(j.Status.Active) }),
			textColumn("Last Schedule", "The time since a Job was last started.", func(j *cronJob) string {
				if j.Status.LastScheduleTime == nil {
					return "<none>"
				}
				return table.ConvertToHumanReadableDateType(*j.Status.LastScheduleTime)
			}),
		}, templateColumns(cronJobTemplate, func(j *cronJob) *metav1.LabelSelector { return j.Spec.JobTemplate.Spec.Selector })...)},
	}.Build()
}

func cronJobTemplate(j *cronJob) *corev1.PodTemplateSpec { return &j.Spec.JobTemplate.Spec.Template }

func checkCronJob(c Check, j, old *cronJob) {
	if old == nil {
		warnOfPodNames(c, j.Name)
		// A Job's name is this one and 11 characters more, and must fit in a label.
		if len(j.Name) > 52 {
			c.At("metadata", "name").Invalid(j.Name, "must be no more than 52 characters")
		}
	}
	c, s := c.At("spec"), &j.Spec
	if c.At("schedule").NotEmpty(s.Schedule) {
		checkCronSchedule(c.At("schedule"), s.Schedule)
	}
	if s.TimeZone != nil && (old == nil || !ptr.Equal(s.TimeZone, old.Spec.TimeZone)) {
		checkTimeZone(c.At("timeZone"), *s.TimeZone)
	}
	optionalNotNegative(c.At("startingDeadlineSeconds"), s.StartingDeadlineSeconds)
	oneOf(c.At("concurrencyPolicy"), s.ConcurrencyPolicy, batchv1.AllowConcurrent, batchv1.ForbidConcurrent, batchv1.ReplaceConcurrent)
	notNegative(c.At("successfulJobsHistoryLimit"), *s.SuccessfulJobsHistoryLimit)
	notNegative(c.At("failedJobsHistoryLimit"), *s.FailedJobsHistoryLimit)

	c, template := c.At("jobTemplate", "spec"), &s.JobTemplate.Spec
	checkJobSpec(c, template, oldTemplate(old, cronJobTemplate))
	if template.Selector != nil {
		c.At("selector").Invalid(template.Selector, "`selector` will be auto-generated")
	}
	if isTrue(template.ManualSelector) {
		c.Add(field.NotSupported(c.At("manualSelector").Path(), true, []string{"nil", "false"}))
	}
}

func checkCronSchedule(c Check, schedule string) {
	zoned := strings.Contains(schedule, "TZ")
	if zoned && !strings.Contains(schedule, " ") {
		// The parser panics on a time zone that nothing follows.
		c.Invalid(schedule, "invalid schedule format")
	} else if _, err := cron.ParseStandard(schedule); err != nil {
		c.Invalid(schedule, err.Error())
	}
	if zoned {
		c.Invalid(schedule, "cannot use TZ or CRON_TZ in schedule, use timeZone field instead")
	}
}

func checkTimeZone(c Check, zone string) {
	if zone == "" {
		c.Invalid(zone, "timeZone must be nil or non-empty string")
		return
	}
	const allowed = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789.-_+"
	for part := range strings.SplitSeq(zone, "/") {
		if part == "" || part == "." || part == ".." || part[0] == '-' || len(part) > 14 || strings.Trim(part, allowed) != "" {
			c.Invalid(zone, "unknown time zone "+zone)
			return
		}
	}
	if strings.EqualFold(zone, "Local") {
		c.Invalid(zone, "timeZone must be an explicit time zone as defined in https://www.iana.org/time-zones")
	}
	if _, err := time.LoadLocation(zone); err != nil {
		c.Invalid(zone, err.Error())
	}
}
