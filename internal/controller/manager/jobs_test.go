package manager_test

import (
	"fmt"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/controller/job"
	"github.com/proa-project/proa/internal/pods"
)

func runOnce(image string) string {
	return "template: {spec: " + podSpec(image, "restartPolicy: Never") + "}"
}

// outcome says SUCCEEDED/FAILED, and how the Job ended if it has.
func (c *cluster) outcome() string {
	j := get(c, client.Jobs, "work")
	counts := fmt.Sprintf("%d/%d", j.Status.Succeeded, j.Status.Failed)
	if end := job.Finished(j); end != nil {
		return counts + " " + end.Reason
	}
	return counts
}

func TestJobOutcomes(t *testing.T) {
	const indexed = "completionMode: Indexed, completions: 3, parallelism: 3"
	for name, test := range map[string]struct{ image, spec, outcome string }{
		"completions":     {"succeeds", "completions: 7, parallelism: 3", "7/0 CompletionsReached"},
		"work queue":      {"succeeds", "parallelism: 2", "2/0 CompletionsReached"},
		"limit":           {"fails", "backoffLimit: 2", "0/3 BackoffLimitExceeded"},
		"deadline":        {"web", "activeDeadlineSeconds: 5", "0/1 DeadlineExceeded"},
		"failure policy":  {"fails", "podFailurePolicy: {rules: [{action: FailJob, onExitCodes: {operator: In, values: [42]}}]}", "0/1 PodFailurePolicy"},
		"limit per index": {"fails-1", indexed + ", backoffLimitPerIndex: 1", "2/2 FailedIndexes"},
		"success policy":  {"succeeds", `completionMode: Indexed, completions: 5, successPolicy: {rules: [{succeededIndexes: "0"}]}`, "1/0 SuccessPolicy"},
		"suspended":       {"succeeds", "suspend: true", "0/0"},
		"another's":       {"succeeds", "managedBy: example.com/queue", "0/0"},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(c *cluster) {
				c.create("jobs/work", "spec: {%s, %s}", test.spec, runOnce(test.image))
				c.pass(2 * time.Minute)
				want(c, "outcome", c.outcome(), test.outcome)
				want(c, "pods still held", names(controller.Filter(all(c, client.Pods), func(pod *corev1.Pod) bool { return len(pod.Finalizers) > 0 })), "")
			})
		})
	}
}

func TestFailingJobBacksOffUntilASuccess(t *testing.T) {
	simulate(t, func(c *cluster) {
		active := func() []*corev1.Pod { return controller.Filter(all(c, client.Pods), pods.Active) }
		end := func(phase corev1.PodPhase, delay time.Duration) {
			c.t.Helper()
			pod := active()[0]
			c.must(nil, controller.UpdateStatus(c.ctx, client.Pods(c.Client), pod, func(pod *corev1.Pod) { c.enter(pod, phase, true) }))
			if delay > 0 {
				c.pass(delay - time.Second)
				want(c, "pods during the back-off", len(active()), 0)
			}
			c.pass(2 * time.Second)
			want(c, "pods after it", len(active()), 1)
		}
		c.create("jobs/work", "spec: {completions: 2, %s}", runOnce("web"))
		c.settle()
		end(corev1.PodFailed, 10*time.Second)
		end(corev1.PodFailed, 20*time.Second)
		end(corev1.PodFailed, 40*time.Second)
		end(corev1.PodSucceeded, 0)
		end(corev1.PodFailed, 10*time.Second)
	})
}

func TestFinishedJobExpires(t *testing.T) {
	simulate(t, func(c *cluster) {
		c.create("jobs/work", "spec: {ttlSecondsAfterFinished: 60, %s}", runOnce("succeeds"))
		c.pass(59 * time.Second)
		want(c, "outcome", c.outcome(), "1/0 CompletionsReached")
		c.settle()
		want(c, "what is left", names(all(c, client.Jobs))+c.images(), "")
	})
}

func TestCronJobKeepsItsScheduleAndHistory(t *testing.T) {
	simulate(t, func(c *cluster) {
		// The fake clock starts at midnight, which is 05:30 there.
		c.create("cronjobs/work", `spec: {schedule: "*/10 6 * * *", timeZone: Asia/Kolkata, successfulJobsHistoryLimit: 2, jobTemplate: {spec: {%s}}}`, runOnce("succeeds"))
		c.pass(29 * time.Minute)
		want(c, "jobs before six", len(all(c, client.Jobs)), 0)
		c.pass(2 * time.Hour)
		want(c, "jobs", each(all(c, client.Jobs), func(j *batchv1.Job) string { return j.CreationTimestamp.UTC().Format("15:04") }), "01:10 01:20")
	})
}

func TestCronJobConcurrency(t *testing.T) {
	for policy, started := range map[string]string{"Allow": "00:01 00:02 00:03", "Forbid": "00:01", "Replace": "00:03"} {
		t.Run(policy, func(t *testing.T) {
			simulate(t, func(c *cluster) {
				c.create("cronjobs/work", `spec: {schedule: "* * * * *", concurrencyPolicy: %s, jobTemplate: {spec: {%s}}}`, policy, runOnce("web"))
				c.pass(3 * time.Minute)
				jobs := all(c, client.Jobs)
				want(c, "jobs", each(jobs, func(j *batchv1.Job) string { return j.CreationTimestamp.UTC().Format("15:04") }), started)
				want(c, "active", len(get(c, client.CronJobs, "work").Status.Active), len(jobs))
			})
		})
	}
}
