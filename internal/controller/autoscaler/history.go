package autoscaler

import (
	"math"
	"slices"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

const (
	defaultDownWindow = 300
	// The API allows no longer window or period.
	longestMemory = time.Hour
)

// history is what one autoscaler has lately wanted, and by how much it has changed its target.
type history struct {
	uid                 types.UID
	recommended, scaled []moment
}

type moment struct {
	at       time.Time
	replicas int32
}

func (m moment) within(seconds int32, now time.Time) bool {
	return now.Sub(m.at) < time.Duration(seconds)*time.Second
}

// rulesOf returns empty rules for an autoscaler that has none.
func rulesOf(behavior *autoscalingv2.HorizontalPodAutoscalerBehavior) (up, down autoscalingv2.HPAScalingRules) {
	if behavior != nil {
		up, down = ptr.Deref(behavior.ScaleUp, up), ptr.Deref(behavior.ScaleDown, down)
	}
	return up, down
}

// stabilize notes a proposal, and moves toward it only as far as all recent ones agree.
func (h *history) stabilize(behavior *autoscalingv2.HorizontalPodAutoscalerBehavior, current, proposed int32, now time.Time) int32 {
	forgotten := func(m moment) bool { return now.Sub(m.at) > longestMemory }
	h.recommended, h.scaled = slices.DeleteFunc(h.recommended, forgotten), slices.DeleteFunc(h.scaled, forgotten)
	up, down := rulesOf(behavior)
	lowest, highest := proposed, proposed
	for _, m := range h.recommended {
		if m.within(ptr.Deref(up.StabilizationWindowSeconds, 0), now) {
			lowest = min(lowest, m.replicas)
		}
		if m.within(ptr.Deref(down.StabilizationWindowSeconds, defaultDownWindow), now) {
			highest = max(highest, m.replicas)
		}
	}
	h.recommended = append(h.recommended, moment{now, proposed})
	return min(max(current, lowest), highest)
}

// limit keeps a size within the autoscaler's bounds and rates, and says which of them it met.
func (h *history) limit(spec *autoscalingv2.HorizontalPodAutoscalerSpec, current, wanted int32, now time.Time) (size int32, reason, message string) {
	up, down := rulesOf(spec.Behavior)
	fastestUp, fastestDown := max(2*int64(current), 4), int64(0)
	if len(up.Policies) > 0 {
		fastestUp = int64(current) + h.step(up, current, 1, now)
	}
	if len(down.Policies) > 0 {
		fastestDown = int64(current) - h.step(down, current, -1, now)
	}
	switch least := ptr.Deref(spec.MinReplicas, 1); {
	case int64(wanted) > fastestUp && fastestUp < int64(spec.MaxReplicas):
		return int32(fastestUp), "ScaleUpLimit", "the desired replica count is increasing faster than the maximum scale rate"
	case wanted > spec.MaxReplicas:
		return spec.MaxReplicas, "TooManyReplicas", "the desired replica count is more than the maximum replica count"
	case int64(wanted) < fastestDown && fastestDown > int64(least):
		return int32(fastestDown), "ScaleDownLimit", "the desired replica count is decreasing faster than the maximum scale rate"
	case wanted < least:
		return least, "TooFewReplicas", "the desired replica count is less than the minimum replica count"
	}
	return wanted, "DesiredWithinRange", "the desired count is within the acceptable range"
}

// step returns by how many pods the policies allow a change in a direction, 1 or -1, now.
func (h *history) step(rules autoscalingv2.HPAScalingRules, current int32, direction int64, now time.Time) int64 {
	var steps []int64
	for _, policy := range rules.Policies {
		var changed int64
		for _, m := range h.scaled {
			if m.within(policy.PeriodSeconds, now) {
				changed += int64(m.replicas)
			}
		}
		allowed := int64(policy.Value)
		if policy.Type == autoscalingv2.PercentScalingPolicy {
			allowed = int64(math.Ceil(float64(int64(current)-changed) * float64(policy.Value) / 100))
		}
		steps = append(steps, max(allowed-direction*changed, 0))
	}
	switch ptr.Deref(rules.SelectPolicy, "") {
	case autoscalingv2.DisabledPolicySelect:
		return 0
	case autoscalingv2.MinChangePolicySelect:
		return slices.Min(steps)
	default:
		return slices.Max(steps)
	}
}
