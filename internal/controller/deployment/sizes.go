package deployment

import (
	"cmp"
	"math"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/controller"
)

// limits returns how far above and below its size a Deployment may go during a rollout.
func limits(d *appsv1.Deployment) (surge, unavailable int32) {
	update, replicas := d.Spec.Strategy.RollingUpdate, int(*d.Spec.Replicas)
	if d.Spec.Strategy.Type != appsv1.RollingUpdateDeploymentStrategyType || update == nil {
		return 0, 0
	}
	// The API has validated both.
	up, _ := intstr.GetScaledValueFromIntOrPercent(update.MaxSurge, replicas, true)
	down, _ := intstr.GetScaledValueFromIntOrPercent(update.MaxUnavailable, replicas, false)
	if up == 0 && down == 0 {
		down = 1 // rounding must not leave it with no way to move
	}
	return int32(min(up, math.MaxInt32-replicas)), int32(min(down, replicas))
}

// most is how many pods there may be at once.
func (r *rollout) most() int32 {
	surge, _ := limits(r.d)
	return r.replicas + surge
}

func (r *rollout) active() []*set {
	return controller.Filter(r.all(), func(s *set) bool { return s.want > 0 })
}

// available leaves out the pods that the set is about to delete.
func (s *set) available() int32 { return min(s.Status.AvailableReplicas, s.want) }

// roll takes one step of a rolling update.
func (r *rollout) roll() {
	r.ensureCurrent()
	if slices.ContainsFunc(r.all(), func(s *set) bool { return !s.settled() }) {
		return
	}
	current := r.current
	room := r.most() - current.want
	for _, s := range r.old {
		room -= max(s.want, s.Status.Replicas)
	}
	current.want = min(current.want+max(room, 0), r.replicas)

	_, mayBeUnavailable := limits(r.d)
	needed := r.replicas - mayBeUnavailable
	// Old pods that are not available go first, but only so many that enough would remain if the
	// others recovered: the new pods may be no better.
	removable, spare := current.available()-needed, current.available()-needed
	for _, s := range r.old {
		removable += s.want
		spare += s.available()
	}
	for _, s := range r.old {
		n := max(min(s.want-s.available(), removable), 0)
		s.want, removable = s.want-n, removable-n
	}
	for _, s := range r.old {
		n := max(min(s.want, spare, removable), 0)
		s.want, spare, removable = s.want-n, spare-n, removable-n
	}
}

// recreate empties the old sets, and fills the current one when their last pod has stopped.
func (r *rollout) recreate() {
	stopped := true
	for _, s := range r.old {
		stopped = stopped && s.want == 0 && s.settled() && s.Status.Replicas == 0 && ptr.Deref(s.Status.TerminatingReplicas, 0) == 0
		s.want = 0
	}
	if stopped {
		r.ensureCurrent()
		r.current.want = r.replicas
	}
}

// resized reports whether the Deployment's size has changed since its sets were last scaled.
func (r *rollout) resized() bool {
	return slices.ContainsFunc(r.active(), func(s *set) bool {
		desired, ok := s.number(desiredKey)
		return ok && desired != int64(r.replicas)
	})
}

// resize follows a change of size without advancing the rollout.
func (r *rollout) resize() {
	active := r.active()
	for _, s := range active {
		s.restamp = true
	}
	switch all := r.all(); {
	case len(active) == 1:
		active[0].want = r.replicas
	case len(active) == 0 && len(all) > 0:
		all[len(all)-1].want = r.replicas
	case r.current != nil && r.current.want == r.replicas && r.current.Status.AvailableReplicas == r.replicas:
		for _, s := range r.old {
			s.want = 0
		}
	case len(active) > 1 && r.d.Spec.Strategy.Type == appsv1.RollingUpdateDeploymentStrategyType:
		r.resizeInProportion(active)
	}
}

// resizeInProportion spreads a change of size over the sets, so that a bad template gains no ground.
func (r *rollout) resizeInProportion(active []*set) {
	var allowed, total int32
	if r.replicas > 0 {
		allowed = r.most()
	}
	for _, s := range active {
		total += s.want
	}
	left := allowed - total
	if left > 0 {
		slices.Reverse(active) // among equals the newest grows first, and the oldest shrinks first
	}
	slices.SortStableFunc(active, func(a, b *set) int { return cmp.Compare(b.want, a.want) })
	for _, s := range active {
		before, ok := s.number(maxKey)
		if !ok || before <= 0 {
			before = int64(total)
		}
		change := int32(math.Round(float64(s.want)*float64(allowed)/float64(before))) - s.want
		change = max(min(change, max(left, 0)), min(left, 0))
		s.want, left = s.want+change, left-change
	}
	for _, s := range active {
		change := max(left, -s.want)
		s.want, left = s.want+change, left-change
	}
}
