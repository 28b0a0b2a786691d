// Package cronjob starts each CronJob's Jobs on its schedule, and trims their history.
//
// A Job is named after the time that it is for, so none is started twice. Of several times that
// were missed, only the last is made up for.
package cronjob

import (
	"context"
	"fmt"
	"maps"
	"time"
	_ "time/tzdata" // small machines often have no zone database

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/object"
)

// longestSleep bounds how late a Job is after the machine was suspended or its clock was set, as
// timers know of neither.
const longestSleep = 5 * time.Minute

type starter struct {
	controller.Env
	cronJobs client.Typed[*batchv1.CronJob]
	jobs     client.Typed[*batchv1.Job]
}

// Run runs the controller until ctx ends.
func Run(ctx context.Context, env controller.Env) error {
	s := &starter{env, client.CronJobs(env.Client), client.Jobs(env.Client)}
	loop := controller.NewLoop("CronJob", env.Log, s.sync)
	return loop.Run(ctx, controller.Self(loop, s.cronJobs), controller.Owned(loop, s.jobs, "CronJob"))
}

func (s *starter) sync(ctx context.Context, key object.Key) (controller.Next, error) {
	cronJob, err := s.cronJobs.Find(ctx, key)
	if cronJob == nil {
		return controller.Next{}, err
	}
	jobs, err := controller.Controlled(ctx, s.jobs, cronJob)
	if err != nil {
		return controller.Next{}, err
	}
	now := time.Now()
	p := decide(cronJob, jobs, now)
	next := controller.Next{At: p.wakeAt}
	if p.wakeAt.Sub(now) > longestSleep {
		next.At = now.Add(longestSleep)
	}
	return next, s.apply(ctx, cronJob, p)
}

func (s *starter) apply(ctx context.Context, cronJob *batchv1.CronJob, p plan) error {
	// The status comes first, because it is drawn from Jobs that may be about to go.
	if !equality.Semantic.DeepEqual(&p.status, &cronJob.Status) {
		edited := object.Copy(cronJob)
		p.status.DeepCopyInto(&edited.Status)
		var err error
		if cronJob, err = s.cronJobs.UpdateStatus(ctx, edited); err != nil {
			return client.IgnoreNotFound(err)
		}
	}
	for _, n := range p.notices {
		if n.warning {
			s.Events.Warning(cronJob, n.reason, "%s", n.message)
		} else {
			s.Events.Normal(cronJob, n.reason, "%s", n.message)
		}
	}
	err := controller.Each(p.delete, func(job *batchv1.Job) error {
		if err := s.jobs.Delete(ctx, job, controller.InBackground()); err != nil {
			s.Events.Warning(cronJob, "FailedDelete", "Deleted job: %v", err)
			return err
		}
		s.Events.Normal(cronJob, "SuccessfulDelete", "Deleted job %s", job.Name)
		return nil
	})
	if err != nil || p.start.IsZero() {
		return err
	}
	return s.start(ctx, cronJob, p.start)
}

func (s *starter) start(ctx context.Context, cronJob *batchv1.CronJob, at time.Time) error {
	template := &cronJob.Spec.JobTemplate
	job := &batchv1.Job{Spec: *template.Spec.DeepCopy(),
		Namespace: cronJob.Namespace, Name: fmt.Sprintf("%s-%d", cronJob.Name, at.Unix()/60),
		Labels: maps.Clone(template.Labels), Annotations: maps.Clone(template.Annotations),
		OwnerReferences: []metav1.OwnerReference{controller.Reference(cronJob)}}
	metav1.SetMetaDataAnnotation(&job.ObjectMeta, batchv1.CronJobScheduledTimestampAnnotation, at.Format(time.RFC3339))
	job, err := s.jobs.Create(ctx, job)
	switch {
	case err == nil:
		s.Events.Normal(cronJob, "SuccessfulCreate", "Created job %s", job.Name)
	case controller.NamespaceEnding(err):
		return nil
	case !apierrors.IsAlreadyExists(err):
		s.Events.Warning(cronJob, "FailedCreate", "Error creating job: %v", err)
		return err
	}
	// At once, because a Job with no time to live may be gone by the next sync.
	_, err = s.cronJobs.ModifyStatus(ctx, object.KeyOf(cronJob), func(latest *batchv1.CronJob) bool {
		latest.Status.LastScheduleTime = new(metav1.NewTime(at))
		if job != nil {
			latest.Status.Active = append(latest.Status.Active, referTo(job))
		}
		return latest.UID == cronJob.UID
	})
	return client.IgnoreNotFound(err)
}
