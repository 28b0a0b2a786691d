package deployment

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/proa-project/proa/internal/controller"
	"github.com/proa-project/proa/internal/controller/workload"
	"github.com/proa-project/proa/internal/object"
)

const (
	revisionKey = "deployment.kubernetes.io/revision"
	historyKey  = "deployment.kubernetes.io/revision-history"
	// A ReplicaSet records the Deployment's size, and that plus its surge, when it is scaled.
	desiredKey = "deployment.kubernetes.io/desired-replicas"
	maxKey     = "deployment.kubernetes.io/max-replicas"

	hashLabel      = appsv1.DefaultDeploymentUniqueLabelKey
	longestHistory = 2000
)

type plan struct {
	create   *appsv1.ReplicaSet
	update   []update
	delete   []*appsv1.ReplicaSet
	revision string
	status   appsv1.DeploymentStatus
	wakeAt   time.Time
}

type update struct {
	from int32
	to   *appsv1.ReplicaSet
}

// set is a ReplicaSet and the size that it is to have.
type set struct {
	*appsv1.ReplicaSet
	want int32
	// restamp has it record the Deployment's size even if its own does not change.
	restamp bool
}

// rollout is a Deployment's ReplicaSets while a step is being worked out.
type rollout struct {
	d        *appsv1.Deployment
	replicas int32
	current  *set   // has the Deployment's template; nil if none does yet
	old      []*set // oldest first
	// created and revived say that current has just become so, as a new set or an old one.
	created, revived bool
}

func decide(d *appsv1.Deployment, sets []*appsv1.ReplicaSet, now time.Time) plan {
	r := newRollout(d, sets)
	var p plan
	rolling := false
	if d.DeletionTimestamp == nil {
		switch {
		case d.Spec.Paused || r.resized():
			r.resize()
		case d.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType:
			rolling = true
			r.recreate()
		default:
			rolling = true
			r.roll()
		}
		p = r.writes()
	}
	p.status, p.wakeAt = r.status(rolling, now)
	if d.DeletionTimestamp == nil && (d.Spec.Paused || complete(d, &p.status)) {
		p.delete = r.expired()
	}
	return p
}

func newRollout(d *appsv1.Deployment, sets []*appsv1.ReplicaSet) *rollout {
	r := &rollout{d: d, replicas: *d.Spec.Replicas}
	for _, rs := range slices.SortedFunc(slices.Values(sets), controller.Oldest) {
		if s := (&set{ReplicaSet: rs, want: *rs.Spec.Replicas}); r.current == nil && sameTemplate(rs.Spec.Template, d.Spec.Template) {
			r.current = s
		} else {
			r.old = append(r.old, s)
		}
	}
	// Creation times are whole seconds, and several revisions can fit in one.
	slices.SortStableFunc(r.old, func(a, b *set) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.revision(), b.revision()))
	})
	return r
}

func sameTemplate(a, b corev1.PodTemplateSpec) bool {
	a.Labels, b.Labels = maps.Clone(a.Labels), maps.Clone(b.Labels)
	delete(a.Labels, hashLabel)
	delete(b.Labels, hashLabel)
	return equality.Semantic.DeepEqual(&a, &b)
}

func (r *rollout) all() []*set {
	if r.current == nil {
		return r.old
	}
	return append(slices.Clip(r.old), r.current)
}

func (s *set) number(annotation string) (int64, bool) {
	n, err := strconv.ParseInt(s.Annotations[annotation], 10, 64)
	return n, err == nil
}

func (s *set) revision() int64 {
	n, _ := s.number(revisionKey)
	return n
}

// settled reports whether the set's status reflects its spec.
func (s *set) settled() bool { return s.Status.ObservedGeneration >= s.Generation }

// ensureCurrent plans an empty ReplicaSet for the template, if there is none.
func (r *rollout) ensureCurrent() {
	if r.current != nil {
		return
	}
	hash := workload.Hash(&r.d.Spec.Template, r.d.Status.CollisionCount)
	template, selector := r.d.Spec.Template.DeepCopy(), r.d.Spec.Selector.DeepCopy()
	template.Labels = labels.Merge(template.Labels, labels.Set{hashLabel: hash})
	selector.MatchLabels = labels.Merge(selector.MatchLabels, labels.Set{hashLabel: hash})
	r.created = true
	r.current = &set{restamp: true, ReplicaSet: &appsv1.ReplicaSet{
		Namespace: r.d.Namespace, Name: workload.HashedName(r.d.Name, hash),
		Labels: maps.Clone(template.Labels), OwnerReferences: []metav1.OwnerReference{controller.Reference(r.d)},
		Spec: appsv1.ReplicaSetSpec{Replicas: new(int32(0)), Selector: selector, Template: *template},
	}}
}

// writes turns the wanted sizes, and what the current set inherits, into creates and updates.
func (r *rollout) writes() plan {
	var p plan
	for _, s := range r.all() {
		annotations, minReady := labels.Merge(s.Annotations, nil), s.Spec.MinReadySeconds
		if s == r.current {
			r.inherit(annotations)
			p.revision, minReady = annotations[revisionKey], r.d.Spec.MinReadySeconds
		}
		if s.restamp || s.want != *s.Spec.Replicas {
			annotations[desiredKey] = strconv.Itoa(int(r.replicas))
			annotations[maxKey] = strconv.Itoa(int(r.most()))
		}
		if s.want == *s.Spec.Replicas && minReady == s.Spec.MinReadySeconds && maps.Equal(annotations, s.Annotations) {
			continue
		}
		rs := object.Copy(s.ReplicaSet)
		rs.Annotations, rs.Spec.Replicas, rs.Spec.MinReadySeconds = annotations, new(s.want), minReady
		if s == r.current && r.created {
			p.create = rs
		} else {
			p.update = append(p.update, update{*s.Spec.Replicas, rs})
		}
	}
	return p
}

// inherit gives the current set the Deployment's annotations and the highest revision.
func (r *rollout) inherit(annotations map[string]string) {
	for key, value := range r.d.Annotations {
		switch key {
		case corev1.LastAppliedConfigAnnotation, revisionKey, historyKey, desiredKey, maxKey, appsv1.DeprecatedRollbackTo:
		default:
			annotations[key] = value
		}
	}
	var highest int64
	for _, s := range r.old {
		highest = max(highest, s.revision())
	}
	if r.current.revision() > highest {
		return
	}
	if previous, ok := annotations[revisionKey]; ok {
		r.revived = true
		history := strings.TrimPrefix(annotations[historyKey]+","+previous, ",")
		for len(history) > longestHistory {
			_, history, _ = strings.Cut(history, ",")
		}
		annotations[historyKey] = history
	}
	annotations[revisionKey] = strconv.FormatInt(highest+1, 10)
}

// expired returns the empty sets that are beyond the history limit.
func (r *rollout) expired() []*appsv1.ReplicaSet {
	limit := r.d.Spec.RevisionHistoryLimit
	if limit == nil || *limit == math.MaxInt32 {
		return nil
	}
	old := controller.Filter(r.old, func(s *set) bool { return s.DeletionTimestamp == nil })
	slices.SortStableFunc(old, func(a, b *set) int { return cmp.Compare(a.revision(), b.revision()) })
	var expired []*appsv1.ReplicaSet
	for _, s := range old[:max(len(old)-int(*limit), 0)] {
		if s.want == 0 && *s.Spec.Replicas == 0 && s.Status.Replicas == 0 && s.settled() && !s.restamp {
			expired = append(expired, s.ReplicaSet)
		}
	}
	return expired
}
