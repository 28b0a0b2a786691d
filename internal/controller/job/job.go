// Package job runs each Job's pods to completion, and deletes finished Jobs whose time is up.
//
// Every pod that ends is counted exactly once, wherever the controller is stopped: a finalizer keeps
// the pod until its UID is in the Job's status, and the UID becomes a count when the finalizer is off.
// A Job is Complete or Failed only when none of its pods is running.
package job

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"sync"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/controller/workload"
	"github.com/proa-project/proa/internal/object"
)

type runner struct {
	controller.Env
	jobs client.Typed[*batchv1.Job]
	pods client.Typed[*corev1.Pod]

	mu      sync.Mutex
	streaks map[types.UID]*streak
}

// Run runs the controller until ctx ends.
func Run(ctx context.Context, env controller.Env) error {
	r := &runner{Env: env, jobs: client.Jobs(env.Client), pods: client.Pods(env.Client), streaks: map[types.UID]*streak{}}
	loop, strays := controller.NewLoop("Job", env.Log, r.sync), controller.NewLoop("Job's pod", env.Log, r.releaseStray)
	var selectors controller.Selectors
	held := object.Query{Filter: func(o object.Object) bool { return tracked(o) }}
	return controller.Together(ctx,
		func(ctx context.Context) error {
			return loop.Run(ctx,
				controller.Selecting(loop.Wake, &selectors, r.jobs, func(job *batchv1.Job) *metav1.LabelSelector { return job.Spec.Selector }),
				controller.Claimable(loop, r.pods, "Job", &selectors))
		},
		func(ctx context.Context) error {
			return strays.Run(ctx,
				controller.OnQuery(r.pods, held, func(_, after *corev1.Pod) {
					if after != nil {
						strays.Wake(object.KeyOf(after))
					}
				}),
				controller.On(r.jobs, func(before, after *batchv1.Job) {
					if before == nil || after != nil && !over(after) {
						return
					}
					r.forget(before.UID)
					owned, _ := r.pods.List(ctx, object.Query{Namespace: before.Namespace, Owner: before.UID, Filter: held.Filter})
					for _, pod := range owned {
						strays.Wake(object.KeyOf(pod))
					}
				}))
		})
}

// Finished returns the condition that says that a Job is Complete or Failed, or nil.
func Finished(job *batchv1.Job) *batchv1.JobCondition {
	return cmp.Or(trueCondition(&job.Status, batchv1.JobComplete), trueCondition(&job.Status, batchv1.JobFailed))
}

// over reports whether a Job will count no more pods.
func over(job *batchv1.Job) bool { return job.DeletionTimestamp != nil || Finished(job) != nil }

func ours(job *batchv1.Job) bool {
	return ptr.Deref(job.Spec.ManagedBy, batchv1.JobControllerName) == batchv1.JobControllerName
}

func tracked(pod metav1.Object) bool {
	return controller.HasFinalizer(pod, batchv1.JobTrackingFinalizer)
}

func (r *runner) release(ctx context.Context, pod *corev1.Pod) error {
	return controller.SetFinalizer(ctx, r.pods, pod, batchv1.JobTrackingFinalizer, false)
}

// releaseStray takes the finalizer off a pod that no Job is going to count.
func (r *runner) releaseStray(ctx context.Context, key object.Key) (controller.Next, error) {
	pod, err := r.pods.Find(ctx, key)
	if pod == nil {
		return controller.Next{}, err
	}
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		if owner.Kind != "Job" || owner.APIVersion != batchv1.SchemeGroupVersion.String() {
			return controller.Next{}, nil // other controllers borrow this finalizer
		}
		job, err := r.jobs.Find(ctx, object.Key{Namespace: key.Namespace, Name: owner.Name})
		if err != nil || job != nil && job.UID == owner.UID && (!ours(job) || !over(job)) {
			return controller.Next{}, err
		}
	}
	// Not through release: if it has been adopted since it was read, it keeps the finalizer.
	return controller.Next{}, controller.Update(ctx, r.pods, pod, func(pod *corev1.Pod) {
		pod.Finalizers = slices.DeleteFunc(pod.Finalizers, func(f string) bool { return f == batchv1.JobTrackingFinalizer })
	})
}

func (r *runner) sync(ctx context.Context, key object.Key) (controller.Next, error) {
	job, err := r.jobs.Find(ctx, key)
	if job == nil || !ours(job) || over(job) {
		return controller.Next{}, err
	}
	claim := controller.Claim[*corev1.Pod]{Owner: job, Owners: r.jobs.Resource, Selector: controller.Selector(job.Spec.Selector), Finalizer: batchv1.JobTrackingFinalizer}
	owned, err := claim.Settle(ctx, r.pods)
	if err != nil {
		return controller.Next{}, err
	}
	p := decide(job, owned, r.retryAt(job, owned), time.Now())
	// Pods that were counted long ago cost little to look at again.
	return controller.Next{At: p.wakeAt, Examined: int(p.status.Active) + len(owned)/10}, r.apply(ctx, job, p)
}

func (r *runner) apply(ctx context.Context, job *batchv1.Job, p plan) error {
	create := func() error {
		_, err := workload.CreatePods(ctx, r.Env, job, len(p.create), func(i int) *corev1.Pod { return newPod(job, p.create[i]) })
		return err
	}
	record := func() error {
		if !equality.Semantic.DeepEqual(&p.status, &job.Status) {
			edited := object.Copy(job)
			p.status.DeepCopyInto(&edited.Status)
			written, err := r.jobs.UpdateStatus(ctx, edited)
			if err != nil {
				return client.IgnoreNotFound(err)
			}
			r.announce(job, written)
		}
		if err := controller.Each(p.release, func(pod *corev1.Pod) error { return r.release(ctx, pod) }); err != nil {
			return err
		}
		return workload.DeletePods(ctx, r.Env, job, p.delete)
	}
	return controller.All(create, record)
}

func (r *runner) announce(before, after *batchv1.Job) {
	was, is := trueCondition(&before.Status, batchv1.JobSuspended) != nil, trueCondition(&after.Status, batchv1.JobSuspended) != nil
	switch end := Finished(after); {
	case end != nil && end.Type == batchv1.JobComplete:
		r.Events.Normal(after, "Completed", "Job completed")
	case end != nil:
		r.Events.Warning(after, end.Reason, "%s", end.Message)
	case is && !was:
		r.Events.Normal(after, "Suspended", "Job suspended")
	case was && !is:
		r.Events.Normal(after, "Resumed", "Job resumed")
	}
}

func newPod(job *batchv1.Job, a attempt) *corev1.Pod {
	pod := workload.NewPod(job, &job.Spec.Template)
	if !tracked(pod) {
		pod.Finalizers = append(pod.Finalizers, batchv1.JobTrackingFinalizer)
	}
	if !indexed(job) {
		return pod
	}
	const indexKey, variable, longestPrefix = batchv1.JobCompletionIndexAnnotation, "JOB_COMPLETION_INDEX", 58
	index := strconv.Itoa(a.index)
	pod.GenerateName = job.Name[:min(len(job.Name), longestPrefix-len(index)-2)] + "-" + index + "-"
	pod.Spec.Hostname = job.Name + "-" + index
	pod.Labels[indexKey] = index
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, indexKey, index)
	if job.Spec.BackoffLimitPerIndex != nil {
		pod.Annotations[batchv1.JobIndexFailureCountAnnotation] = strconv.Itoa(a.failures)
		if a.ignored > 0 {
			pod.Annotations[batchv1.JobIndexIgnoredFailureCountAnnotation] = strconv.Itoa(a.ignored)
		}
	}
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			if c := &containers[i]; !slices.ContainsFunc(c.Env, func(v corev1.EnvVar) bool { return v.Name == variable }) {
				c.Env = append(c.Env, corev1.EnvVar{Name: variable, ValueFrom: &corev1.EnvVarSource{
					FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.labels['" + indexKey + "']"}}})
			}
		}
	}
	return pod
}
