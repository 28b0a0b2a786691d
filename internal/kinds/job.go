package kinds

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/utils/ptr"
)

type job = batchv1.Job

// The labels that a Job's pods had before those in batch.kubernetes.io, and still have.
const (
	legacyJobNameLabel = "job-name"
	legacyJobUIDLabel  = "controller-uid"
)

func jobs() *Kind {
	return Def[*job]{
		Names:           workloadNames(batchv1.SchemeGroupVersion, "jobs"),
		OrphanByDefault: true, OrphanWarning: "child pods are preserved by default when jobs are deleted; " +
			"set propagationPolicy=Background to remove them or set propagationPolicy=Orphan to suppress this warning",
		Default:    defaultJob,
		Prepare:    prepareJob,
		Generation: specChanged[*job],
		Validate:   checkJob,
		Status:     &Sub[*job]{Validate: checkJobStatus},
		Fields:     Fields[*job]{"status.successful": func(j *job) string { return strconv.Itoa(int(j.Status.Succeeded)) }},
		Table: Table[*job]{Columns: append([]Column[*job]{
			textColumn("Status", "How far the Job has come.", jobPhase),
			textColumn("Completions", "Pods that have succeeded, out of those wanted.", jobCompletions),
			textColumn("Duration", "How long the Job has run.", func(j *job) string {
				if j.Status.StartTime == nil {
					return ""
				}
				return duration.HumanDuration(ptr.Deref(j.Status.CompletionTime, metav1.Now()).Sub(j.Status.StartTime.Time))
			}),
		}, templateColumns(jobTemplate, func(j *job) *metav1.LabelSelector { return j.Spec.Selector })...)},
	}.Build()
}

func jobTemplate(j *job) *corev1.PodTemplateSpec { return &j.Spec.Template }

func jobIs(j *job, condition batchv1.JobConditionType) bool {
	return slices.ContainsFunc(j.Status.Conditions, func(c batchv1.JobCondition) bool {
		return c.Type == condition && c.Status == corev1.ConditionTrue
	})
}

func jobIsIndexed(s *batchv1.JobSpec) bool {
	return *orZero(s.CompletionMode) == batchv1.IndexedCompletion
}

func jobPhase(j *job) batchv1.JobConditionType {
	for _, phase := range []batchv1.JobConditionType{
		batchv1.JobComplete, batchv1.JobFailed, "Terminating", batchv1.JobSuspended, batchv1.JobFailureTarget, batchv1.JobSuccessCriteriaMet,
	} {
		if jobIs(j, phase) || phase == "Terminating" && j.DeletionTimestamp != nil {
			return phase
		}
	}
	return "Running"
}

func jobCompletions(j *job) string {
	if j.Spec.Completions == nil && *j.Spec.Parallelism > 1 {
		return fmt.Sprintf("%d/1 of %d", j.Status.Succeeded, *j.Spec.Parallelism)
	}
	return fmt.Sprintf("%d/%d", j.Status.Succeeded, ptr.Deref(j.Spec.Completions, 1))
}

func defaultJob(j *job) {
	s := &j.Spec
	if s.Parallelism == nil {
		orDefault(&s.Completions, 1)
	}
	orDefault(&s.Parallelism, 1)
	if s.BackoffLimitPerIndex != nil {
		orDefault(&s.BackoffLimit, math.MaxInt32)
	}
	orDefault(&s.BackoffLimit, 6)
	orDefault(&s.CompletionMode, batchv1.NonIndexedCompletion)
	orDefault(&s.Suspend, false)
	orDefault(&s.ManualSelector, false)
	if s.PodFailurePolicy != nil {
		orDefault(&s.PodReplacementPolicy, batchv1.Failed)
	}
	orDefault(&s.PodReplacementPolicy, batchv1.TerminatingOrFailed)
	if len(j.Labels) == 0 {
		j.Labels = s.Template.Labels // one map, so that the Job gets the generated labels too
	}
	defaultJobPods(s)
}

// defaultJobPods are the defaults that a CronJob's template gets as well.
func defaultJobPods(s *batchv1.JobSpec) {
	defaultPodSpec(&s.Template.Spec)
	if s.PodFailurePolicy != nil {
		for _, rule := range s.PodFailurePolicy.Rules {
			for i := range rule.OnPodConditions {
				orValue(&rule.OnPodConditions[i].Status, corev1.ConditionTrue)
			}
		}
	}
}

func prepareJob(j, old *job) {
	j.Spec.Scheduling = nil
	preparePodTemplate(&j.Spec.Template, oldTemplate(old, jobTemplate))
	if old != nil || *j.Spec.ManualSelector {
		return
	}
	orDefault(&j.Spec.Selector, metav1.LabelSelector{})
	addMissingLabels(&j.Spec.Selector.MatchLabels, map[string]string{batchv1.ControllerUidLabel: string(j.UID)})
	addMissingLabels(&j.Spec.Template.Labels, generatedJobLabels(j))
	if len(j.Labels) == 0 {
		j.Labels = j.Spec.Template.Labels
	}
}

func generatedJobLabels(j *job) map[string]string {
	return map[string]string{
		legacyJobNameLabel: j.Name, batchv1.JobNameLabel: j.Name,
		legacyJobUIDLabel: string(j.UID), batchv1.ControllerUidLabel: string(j.UID),
	}
}

func addMissingLabels(to *map[string]string, more map[string]string) {
	if *to == nil {
		*to = more
	}
	for key, value := range more {
		if _, ok := (*to)[key]; !ok {
			(*to)[key] = value
		}
	}
}

func checkJob(c Check, j, old *job) {
	if old == nil {
		warnOfPodNames(c, j.Name)
	}
	s := &j.Spec
	if old == nil && !*s.ManualSelector && s.Selector != nil {
		checkGeneratedJobSelector(c.At("spec"), j)
	}
	checkJobSpec(c.At("spec"), s, oldTemplate(old, jobTemplate))
	if s.Selector == nil {
		c.At("spec", "selector").Required("")
	}
	c.At("spec", "selector").Selector(s.Selector)
	if selector, err := metav1.LabelSelectorAsSelector(s.Selector); err == nil && !selector.Matches(labels.Set(s.Template.Labels)) {
		c.At("spec", "template", "metadata", "labels").Invalid(s.Template.Labels, "`selector` does not match template `labels`")
	}
	if jobIsIndexed(s) && ptr.Deref(s.Completions, 0) > 0 {
		if last := fmt.Sprintf("%s-%d", j.Name, *s.Completions-1); !isDNSLabel(last) {
			c.At("metadata", "name").Invalid(j.Name, "will not able to create pod with invalid DNS label: "+last)
		}
	}
	if old != nil {
		checkJobEdit(c.At("spec"), j, old)
	}
}

func checkGeneratedJobSelector(c Check, j *job) {
	want, at := generatedJobLabels(j), c.At("template", "metadata", "labels")
	for _, key := range slices.Sorted(maps.Keys(want)) {
		if value, ok := j.Spec.Template.Labels[key]; !ok {
			at.Key(key).Required("must be '" + want[key] + "'")
		} else if value != want[key] {
			at.Key(key).Invalid(j.Spec.Template.Labels, "must be '"+want[key]+"'")
		}
	}
	if selector, err := metav1.LabelSelectorAsSelector(j.Spec.Selector); err == nil && !selector.Matches(labels.Set(want)) {
		c.At("selector").Invalid(j.Spec.Selector, "`selector` not auto-generated")
	}
}

func checkJobEdit(c Check, j, old *job) {
	s, was := &j.Spec, &old.Spec
	switch {
	case !jobIsIndexed(s):
		c.At("completions").Unchanged(s.Completions, was.Completions)
	case s.Completions != nil && !ptr.Equal(s.Completions, was.Completions) && *s.Completions != *s.Parallelism:
		c.At("completions").Invalid(s.Completions, "can only be modified in tandem with spec.parallelism")
	}
	c.At("selector").Unchanged(s.Selector, was.Selector)
	c.At("completionMode").Unchanged(s.CompletionMode, was.CompletionMode)
	c.At("podFailurePolicy").Unchanged(s.PodFailurePolicy, was.PodFailurePolicy)
	c.At("backoffLimitPerIndex").Unchanged(s.BackoffLimitPerIndex, was.BackoffLimitPerIndex)
	c.At("managedBy").Unchanged(s.ManagedBy, was.ManagedBy)
	c.At("successPolicy").Unchanged(s.SuccessPolicy, was.SuccessPolicy)

	if atRest := *was.Suspend && old.Status.Active == 0 && (old.Status.StartTime == nil || jobIs(old, batchv1.JobSuspended)); atRest {
		c.At("template", "spec").Unchanged(&s.Template.Spec, withPlacementOf(&s.Template.Spec, &was.Template.Spec))
	} else {
		c.At("template").Unchanged(&s.Template, &was.Template)
	}
}

// withPlacementOf returns old with those edits of s that a suspended Job may have: where its pods
// go, and what they ask for.
func withPlacementOf(s, old *corev1.PodSpec) *corev1.PodSpec {
	edited := old.DeepCopy()
	edited.NodeSelector, edited.Tolerations, edited.SchedulingGates = s.NodeSelector, s.Tolerations, s.SchedulingGates
	affinity := *orZero(edited.Affinity)
	affinity.NodeAffinity = orZero(s.Affinity).NodeAffinity
	edited.Affinity = &affinity
	if s.Affinity == nil && affinity == (corev1.Affinity{}) {
		edited.Affinity = nil
	}
	copyResources := func(to, from []corev1.Container) {
		for i := range min(len(to), len(from)) {
			to[i].Resources = from[i].Resources
		}
	}
	copyResources(edited.Containers, s.Containers)
	copyResources(edited.InitContainers, s.InitContainers)
	return edited
}
