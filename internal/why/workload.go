package why

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
	"github.com/proa-project/proa/internal/pods"
)

// progress is how far a workload is from what its spec asks.
type progress struct {
	ready, wanted int32
	done          bool
}

func (p progress) String() string { return fmt.Sprintf("%d of %d pods are ready", p.ready, p.wanted) }

// progressOf is what "kubectl rollout status" waits for, or for a pod, that it is ready or has succeeded.
func progressOf(o object.Object) progress {
	switch o := o.(type) {
	case *appsv1.Deployment:
		s, wanted := o.Status, *o.Spec.Replicas
		return progress{s.ReadyReplicas, wanted, s.ObservedGeneration >= o.Generation && s.UpdatedReplicas == wanted && s.Replicas == wanted && s.AvailableReplicas == wanted}
	case *appsv1.ReplicaSet:
		s, wanted := o.Status, *o.Spec.Replicas
		return progress{s.ReadyReplicas, wanted, s.ObservedGeneration >= o.Generation && s.AvailableReplicas >= wanted}
	case *appsv1.StatefulSet:
		s, wanted, kept := o.Status, *o.Spec.Replicas, int32(0)
		if rolling := o.Spec.UpdateStrategy.RollingUpdate; o.Spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType {
			kept = wanted
		} else if rolling != nil && rolling.Partition != nil {
			kept = *rolling.Partition
		}
		return progress{s.ReadyReplicas, wanted, s.ObservedGeneration >= o.Generation && s.AvailableReplicas >= wanted && s.UpdatedReplicas >= wanted-kept}
	case *appsv1.DaemonSet:
		s, wanted := o.Status, o.Status.DesiredNumberScheduled
		updated := s.UpdatedNumberScheduled >= wanted || o.Spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType
		return progress{s.NumberReady, wanted, s.ObservedGeneration >= o.Generation && s.NumberAvailable >= wanted && updated}
	case *corev1.Pod:
		if pods.Ready(o) || o.Status.Phase == corev1.PodSucceeded {
			return progress{1, 1, true}
		}
	}
	return progress{wanted: 1}
}

// sample explains one pod for each way in which those given are unwell, newest first.
func (v *view) sample(all []*corev1.Pod) (result findings) {
	const most = 10
	all = where(all, func(pod *corev1.Pod) bool { return !well(pod) || pod.DeletionTimestamp != nil })
	slices.SortStableFunc(all, func(a, b *corev1.Pod) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	seen := map[string]bool{}
	for _, pod := range all {
		var state strings.Builder
		fmt.Fprint(&state, pod.Status.Phase, pod.Status.Reason, pod.Spec.NodeName == "", pod.DeletionTimestamp == nil, pod.Labels[appsv1.ControllerRevisionHashLabelKey])
		for _, s := range statuses(pod) {
			fmt.Fprint(&state, s.Ready, cmp.Or(s.State.Waiting, &corev1.ContainerStateWaiting{}).Reason)
		}
		if !seen[state.String()] && len(seen) < most {
			seen[state.String()] = true
			result = append(result, v.explain(pod)...)
		}
	}
	return result
}

func (v *view) podsOf(owner object.Object, s *metav1.LabelSelector) []*corev1.Pod {
	owned, _ := list(v, client.Pods, object.Query{Namespace: owner.GetNamespace(), Labels: selector(s), Owner: owner.GetUID()})
	return owned
}

// replicas explains a workload by its pods, or by why it has too few. refusal gives the latter.
func (v *view) replicas(owner object.Object, s *metav1.LabelSelector, refusal func() string) findings {
	live := where(v.podsOf(owner, s), func(pod *corev1.Pod) bool { return !pods.Terminal(pod) })
	state, result := progressOf(owner), v.sample(live)
	if state.done {
		return result.faults()
	}
	if len(live) < int(state.wanted) && len(result.faults()) == 0 {
		if message := refusal(); message != "" {
			return refused(message)
		}
	}
	if len(result) == 0 {
		result = found(underWay, "its pods are being replaced")
	}
	return result.or(result[:1]).given(state.String())
}

func refused(message string) findings {
	result := found("PodsRefused", "the API refuses its pods").remedy("change what the message names")
	switch {
	case mentions(message, "exceeded quota"):
		result = found("Quota", "its pods would exceed a ResourceQuota").remedy("raise the quota, or ask for less")
	case mentions(message, "failed quota"):
		result = found("Quota", "a ResourceQuota requires requests or limits that its pods lack").remedy("set them on every container, or add a LimitRange with defaults")
	case mentions(message, "violates podsecurity"):
		result = found("PodSecurity", "its pods violate the namespace's Pod Security level").
			remedy("set the fields named, or lower the namespace's label pod-security.kubernetes.io/enforce")
	case mentions(message, "error looking up service account"):
		result = found("MissingServiceAccount", "its pods' service account does not exist").remedy("create it, or correct serviceAccountName")
	case mentions(message, "failed calling webhook"):
		result = found("WebhookDown", "an admission webhook does not answer").remedy("see to the webhook's Service, or delete its configuration")
	}
	return result.given(message)
}

func (v *view) failedCreate(o object.Object) func() string {
	return func() string { return v.warning(o, "FailedCreate") }
}

func (v *view) deployment(d *appsv1.Deployment) (result findings) {
	sets, _ := list(v, client.ReplicaSets, object.Query{Namespace: d.Namespace, Labels: selector(d.Spec.Selector), Owner: d.UID})
	slices.SortStableFunc(sets, func(a, b *appsv1.ReplicaSet) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	for _, set := range sets {
		result = append(result, v.explain(set)...)
	}
	if progressOf(d).done || len(result.faults()) > 0 {
		return result.faults()
	}
	if d.Spec.Paused {
		return found("Paused", "the rollout is paused").given(fmt.Sprintf("%d of %d pods have the current template", d.Status.UpdatedReplicas, *d.Spec.Replicas)).
			remedy("%s", kubectl("rollout resume", d))
	}
	for _, c := range d.Status.Conditions {
		if c.Type == appsv1.DeploymentProgressing && c.Status == corev1.ConditionFalse {
			return found("Stalled", "the rollout has stalled (%s)", c.Reason).given(c.Message, progressOf(d).String()).remedy("%s", kubectl("rollout undo", d))
		}
	}
	if len(result) > 0 {
		return result[:1]
	}
	return found(underWay, "the rollout is under way").given(progressOf(d).String())
}

func (v *view) replicaSet(set *appsv1.ReplicaSet) findings {
	return v.replicas(set, set.Spec.Selector, func() string {
		for _, c := range set.Status.Conditions {
			if c.Type == appsv1.ReplicaSetReplicaFailure && c.Status == corev1.ConditionTrue {
				return c.Message
			}
		}
		return ""
	})
}

func (v *view) statefulSet(set *appsv1.StatefulSet) findings {
	return v.replicas(set, set.Spec.Selector, v.failedCreate(set))
}

func (v *view) daemonSet(set *appsv1.DaemonSet) findings {
	// One that suits no node is common, as for other systems' nodes, so it counts only if asked about.
	if state := progressOf(set); state.done && state.wanted == 0 && !v.surveying {
		if nodes, known := list(v, client.Nodes, object.Query{}); known {
			_, result := v.admitting(&corev1.Pod{Spec: set.Spec.Template.Spec}, nodes)
			return result
		}
	}
	return v.replicas(set, set.Spec.Selector, v.failedCreate(set))
}

func jobCondition(job *batchv1.Job, kinds ...batchv1.JobConditionType) *batchv1.JobCondition {
	for _, c := range job.Status.Conditions {
		if c.Status == corev1.ConditionTrue && slices.Contains(kinds, c.Type) {
			return &c
		}
	}
	return nil
}

func (v *view) job(job *batchv1.Job) findings {
	if jobCondition(job, batchv1.JobComplete, batchv1.JobSuccessCriteriaMet) != nil {
		return nil
	}
	owned := v.podsOf(job, job.Spec.Selector)
	result := v.sample(owned).faults()
	switch failed := jobCondition(job, batchv1.JobFailed, batchv1.JobFailureTarget); {
	case failed != nil && failed.Reason == batchv1.JobReasonDeadlineExceeded:
		return found("DeadlineExceeded", "the Job ran past its activeDeadlineSeconds").given(failed.Message).remedy("allow it more time, and create it again")
	case failed != nil:
		return result.or(found("JobFailed", "the Job has failed, and its pods are gone").remedy("run it with restartPolicy: Never, which keeps failed pods and their logs")).
			given("the Job has failed: " + failed.Message)
	case job.Spec.Suspend != nil && *job.Spec.Suspend:
		return found("Paused", "the Job is suspended").remedy("%s", kubectl("patch", job, `-p '{"spec": {"suspend": false}}'`))
	case len(result) > 0:
		return result
	case !slices.ContainsFunc(owned, pods.Active):
		if message := v.failedCreate(job)(); message != "" {
			return refused(message)
		}
	}
	return found(underWay, "the Job is running").given(fmt.Sprintf("pods: %d active, %d succeeded", job.Status.Active, job.Status.Succeeded))
}

func (v *view) cronJob(cron *batchv1.CronJob) findings {
	if cron.Spec.Suspend != nil && *cron.Spec.Suspend {
		if v.surveying {
			return nil
		}
		return found("Paused", "the CronJob is suspended").remedy("%s", kubectl("patch", cron, `-p '{"spec": {"suspend": false}}'`))
	}
	jobs, _ := list(v, client.Jobs, object.Query{Namespace: cron.Namespace, Owner: cron.UID})
	if len(jobs) > 0 {
		return v.explain(slices.MaxFunc(jobs, func(a, b *batchv1.Job) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })).faults()
	}
	if message := v.failedCreate(cron)(); message != "" {
		return found("JobsRefused", "the API refuses its Jobs").given(message).remedy("change what the message names")
	}
	return nil
}

func autoscaler(hpa *autoscalingv2.HorizontalPodAutoscaler) findings {
	for _, c := range hpa.Status.Conditions {
		switch {
		case c.Status != corev1.ConditionFalse || c.Reason == "ScalingDisabled":
		case c.Type == autoscalingv2.AbleToScale:
			return found("CannotScale", "%s %s cannot be scaled", hpa.Spec.ScaleTargetRef.Kind, hpa.Spec.ScaleTargetRef.Name).given(c.Message).remedy("correct scaleTargetRef")
		case c.Type == autoscalingv2.ScalingActive:
			return found("NoMetrics", "the autoscaler has no metrics to go by").given(c.Message).
				remedy("give every container a request for the resource, and check that the metrics are served")
		}
	}
	return nil
}
