package kinds

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

// mostTrackedIndexes bounds what an indexed Job's status may have to list.
const mostTrackedIndexes = 100_000

// checkJobSpec holds for Jobs and for CronJobs' templates, which lack a Job's defaults.
func checkJobSpec(c Check, s *batchv1.JobSpec, old *corev1.PodTemplateSpec) {
	optionalNotNegative(c.At("parallelism"), s.Parallelism)
	optionalNotNegative(c.At("completions"), s.Completions)
	optionalNotNegative(c.At("activeDeadlineSeconds"), s.ActiveDeadlineSeconds)
	optionalNotNegative(c.At("backoffLimit"), s.BackoffLimit)
	optionalNotNegative(c.At("ttlSecondsAfterFinished"), s.TTLSecondsAfterFinished)
	optionalNotNegative(c.At("backoffLimitPerIndex"), s.BackoffLimitPerIndex)
	optionalNotNegative(c.At("maxFailedIndexes"), s.MaxFailedIndexes)
	if s.MaxFailedIndexes != nil && s.BackoffLimitPerIndex == nil {
		c.At("backoffLimitPerIndex").Required("when maxFailedIndexes is specified")
	}
	if s.ManagedBy != nil {
		c.Add(validation.IsDomainPrefixedPath(c.At("managedBy").Path(), *s.ManagedBy)...)
		c.At("managedBy").MaxBytes(*s.ManagedBy, 63)
	}
	if jobIsIndexed(s) {
		checkIndexedJob(c, s)
	} else if optionalOneOf(c.At("completionMode"), s.CompletionMode, batchv1.NonIndexedCompletion, batchv1.IndexedCompletion) {
		const why = "requires indexed completion mode"
		if s.BackoffLimitPerIndex != nil {
			c.At("backoffLimitPerIndex").Invalid(*s.BackoffLimitPerIndex, why)
		}
		if s.MaxFailedIndexes != nil {
			c.At("maxFailedIndexes").Invalid(*s.MaxFailedIndexes, why)
		}
		if s.SuccessPolicy != nil {
			c.At("successPolicy").Invalid(s.SuccessPolicy, "requires indexed completion mode")
		}
	}
	if s.PodFailurePolicy != nil {
		checkPodFailureRules(c.At("podFailurePolicy", "rules"), s)
		optionalOneOf(c.At("podReplacementPolicy"), s.PodReplacementPolicy, batchv1.Failed)
	} else {
		optionalOneOf(c.At("podReplacementPolicy"), s.PodReplacementPolicy, batchv1.Failed, batchv1.TerminatingOrFailed)
	}

	checkPodTemplate(c.At("template"), &s.Template, old)
	switch c, policy := c.At("template", "spec", "restartPolicy"), s.Template.Spec.RestartPolicy; {
	case policy == corev1.RestartPolicyAlways:
		c.Required(`valid values: "OnFailure", "Never"`)
	case !oneOf(c, policy, corev1.RestartPolicyOnFailure, corev1.RestartPolicyNever):
	case s.PodFailurePolicy != nil && policy != corev1.RestartPolicyNever:
		c.Invalid(policy, `only "Never" is supported when podFailurePolicy is specified`)
	}
}

func checkIndexedJob(c Check, s *batchv1.JobSpec) {
	atMost := func(name string, n *int32, most int32, when string) {
		if n != nil && *n > most {
			c.At(name).Invalidf(*n, "must be less than or equal to %d%s", most, when)
		}
	}
	if s.Completions == nil {
		c.At("completions").Required("when completion mode is Indexed")
	} else if s.MaxFailedIndexes != nil && *s.MaxFailedIndexes > *s.Completions {
		c.At("maxFailedIndexes").Invalid(*s.MaxFailedIndexes, "must be less than or equal to completions")
	}
	atMost("parallelism", s.Parallelism, mostTrackedIndexes, " when completion mode is Indexed")
	atMost("maxFailedIndexes", s.MaxFailedIndexes, mostTrackedIndexes, "")
	if ptr.Deref(s.Completions, 0) > mostTrackedIndexes && s.BackoffLimitPerIndex != nil {
		const when = " when completions are above 100000 and used with backoff limit per index"
		if s.MaxFailedIndexes == nil {
			c.At("maxFailedIndexes").Required("must be specified when completions is above 100000")
		}
		atMost("parallelism", s.Parallelism, 10_000, when)
		atMost("maxFailedIndexes", s.MaxFailedIndexes, 10_000, when)
	}
	if s.SuccessPolicy != nil {
		checkSuccessRules(c.At("successPolicy", "rules"), s.SuccessPolicy.Rules, ptr.Deref(s.Completions, 0))
	}
}

func checkSuccessRules(c Check, rules []batchv1.SuccessPolicyRule, completions int32) {
	if len(rules) == 0 {
		c.Required("at least one rules must be specified when the successPolicy is specified")
	}
	c.MaxItems(len(rules), 20)
	for i, rule := range rules {
		c := c.Index(i)
		if rule.SucceededCount == nil && rule.SucceededIndexes == nil {
			c.Required("at least one of succeededCount or succeededIndexes must be specified")
		}
		var listed int32
		if text := rule.SucceededIndexes; text != nil {
			c.At("succeededIndexes").MaxBytes(*text, 64<<10)
			ranges, err := parseIndexRanges(*text, completions)
			if err != nil {
				c.At("succeededIndexes").Invalidf(*text, "error parsing succeededIndexes: %v", err)
			}
			for _, r := range ranges {
				listed += r.last - r.first + 1
			}
		}
		if rule.SucceededCount == nil {
			continue
		}
		c, count := c.At("succeededCount"), *rule.SucceededCount
		notNegative(c, count)
		if count > completions {
			c.Invalidf(count, "must be less than or equal to %d (the number of specified completions)", completions)
		}
		if rule.SucceededIndexes != nil && count > listed {
			c.Invalidf(count, "must be less than or equal to %d (the number of indexes in the specified succeededIndexes field)", listed)
		}
	}
}

type indexRange struct{ first, last int32 }

// parseIndexRanges reads a rising list such as "1,3-5".
func parseIndexRanges(text string, completions int32) ([]indexRange, error) {
	if text == "" {
		return nil, nil
	}
	var ranges []indexRange
	previous := -1
	for fragment := range strings.SplitSeq(text, ",") {
		ends := strings.Split(fragment, "-")
		if len(ends) > 2 {
			return nil, fmt.Errorf("the fragment %q violates the requirement that an index interval can have at most two parts separated by '-'", fragment)
		}
		var r indexRange
		for i, end := range ends {
			n, err := strconv.Atoi(end)
			switch {
			case err != nil:
				return nil, fmt.Errorf("cannot convert string to integer for index: %q", end)
			case n >= int(completions):
				return nil, fmt.Errorf("too large index: %q", end)
			case n <= previous:
				return nil, fmt.Errorf("non-increasing order, previous: %d, current: %d", previous, n)
			case i == 0:
				r.first = int32(n)
			}
			r.last, previous = int32(n), n
		}
		ranges = append(ranges, r)
	}
	return ranges, nil
}

func checkPodFailureRules(c Check, s *batchv1.JobSpec) {
	c.MaxItems(len(s.PodFailurePolicy.Rules), 20)
	for i, rule := range s.PodFailurePolicy.Rules {
		c := c.Index(i)
		switch {
		case rule.Action == "":
			c.At("action").Required(`valid values: ["Count" "FailIndex" "FailJob" "Ignore"]`)
		case rule.Action == batchv1.PodFailurePolicyActionFailIndex && s.BackoffLimitPerIndex == nil:
			c.At("action").Invalid(rule.Action, "requires the backoffLimitPerIndex to be set")
		default:
			oneOf(c.At("action"), rule.Action, "Count", "FailIndex", "FailJob", "Ignore")
		}
		if rule.OnExitCodes != nil {
			checkFailureExitCodes(c.At("onExitCodes"), rule.OnExitCodes, &s.Template.Spec)
		}
		c.At("onPodConditions").MaxItems(len(rule.OnPodConditions), 20)
		for j, pattern := range rule.OnPodConditions {
			c := c.At("onPodConditions").Index(j)
			c.At("type").LabelKey(string(pattern.Type))
			oneOf(c.At("status"), pattern.Status, corev1.ConditionFalse, corev1.ConditionTrue, corev1.ConditionUnknown)
		}
		switch countSet(rule.OnExitCodes != nil, len(rule.OnPodConditions) > 0) {
		case 0:
			c.Invalid(field.OmitValueType{}, "specifying one of OnExitCodes and OnPodConditions is required")
		case 2:
			c.Invalid(field.OmitValueType{}, "specifying both OnExitCodes and OnPodConditions is not supported")
		}
	}
}

func checkFailureExitCodes(c Check, r *batchv1.PodFailurePolicyOnExitCodesRequirement, pod *corev1.PodSpec) {
	if r.Operator == "" {
		c.At("operator").Required(`valid values: ["In" "NotIn"]`)
	} else {
		oneOf(c.At("operator"), r.Operator, batchv1.PodFailurePolicyOnExitCodesOpIn, batchv1.PodFailurePolicyOnExitCodesOpNotIn)
	}
	named := func(container corev1.Container) bool { return container.Name == *r.ContainerName }
	if r.ContainerName != nil && !slices.ContainsFunc(pod.Containers, named) && !slices.ContainsFunc(pod.InitContainers, named) {
		c.At("containerName").Invalid(*r.ContainerName, "must be one of the container or initContainer names in the pod template")
	}
	c = c.At("values")
	if len(r.Values) == 0 {
		c.Invalid(r.Values, "at least one value is required")
	}
	c.MaxItems(len(r.Values), 255)
	var codes seen[int32]
	for i, code := range r.Values {
		if code == 0 && r.Operator == batchv1.PodFailurePolicyOnExitCodesOpIn {
			c.Index(i).Invalid(code, "must not be 0 for the In operator")
		}
		if codes.again(code) {
			c.Index(i).Duplicate(code)
		}
	}
	if !slices.IsSorted(r.Values) {
		c.Invalid(r.Values, "must be ordered")
	}
}
