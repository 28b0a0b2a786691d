package scheduler

import (
	"iter"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
)

// selections finds the censuses that concern a pod, and the pods that concern a census, without
// looking at the others. Each census is filed under anchors: labels of which any pod that its filter
// selects has exactly one.
type selections struct {
	byKey     map[string]*census
	pods      index[label, *pod]
	selecting index[label, *census]
	carried   index[label, *census]
	// version rises when the carried terms that apply to some pod may have changed.
	version uint64
}

func newSelections() selections {
	return selections{byKey: map[string]*census{}, pods: index[label, *pod]{}, selecting: index[label, *census]{}, carried: index[label, *census]{}, version: 1}
}

// label is one of a pod's labels. One with no name stands for its namespace, and the zero label is
// one that every pod has.
type label struct{ name, value string }

func labelsOf(pod *corev1.Pod) iter.Seq[label] {
	return func(yield func(label) bool) {
		if !yield(label{}) || !yield(label{value: pod.Namespace}) {
			return
		}
		for name, value := range pod.Labels {
			if !yield(label{name, value}) {
				return
			}
		}
	}
}

// A podFilter selects the pods that meet all its clauses.
type podFilter []clause

type clause struct {
	labels          labels.Selector
	namespaces      []string
	namespaceLabels labels.Selector // selects more namespaces; may be nil
	skipTerminating bool
}

// parseSelector returns a selector of nothing if s is nil or does not parse.
func parseSelector(s *metav1.LabelSelector) labels.Selector {
	selector, err := metav1.LabelSelectorAsSelector(s)
	if err != nil {
		return labels.Nothing()
	}
	return selector
}

func (s *scheduler) clauseOf(owner *corev1.Pod, term *corev1.PodAffinityTerm) clause {
	c := clause{labels: parseSelector(term.LabelSelector), namespaces: term.Namespaces}
	if term.NamespaceSelector != nil {
		c.namespaceLabels = parseSelector(term.NamespaceSelector)
		if !c.namespaceLabels.Empty() {
			follow(s, client.Namespaces(s.Client), s.namespaceChanged)
		}
	} else if len(term.Namespaces) == 0 {
		c.namespaces = []string{owner.Namespace}
	}
	return c
}

func (s *scheduler) selects(filter podFilter, pod *corev1.Pod) bool {
	for i := range filter {
		c := &filter[i]
		if c.skipTerminating && pod.DeletionTimestamp != nil || !c.labels.Matches(labels.Set(pod.Labels)) || !s.covers(c, pod.Namespace) {
			return false
		}
	}
	return true
}

func (s *scheduler) covers(c *clause, name string) bool {
	switch {
	case slices.Contains(c.namespaces, name):
		return true
	case c.namespaceLabels == nil:
		return false
	case c.namespaceLabels.Empty():
		return true
	}
	namespace, _ := client.Namespaces(s.Client).Find(s.ctx, object.Key{Name: name})
	return namespace != nil && c.namespaceLabels.Matches(labels.Set(namespace.Labels))
}

// namespaceChanged counts a namespace's pods again if its labels have changed.
func (s *scheduler) namespaceChanged(before, after *corev1.Namespace) {
	if before == nil || after == nil || maps.Equal(before.Labels, after.Labels) {
		return
	}
	for _, p := range slices.Collect(maps.Keys(s.selections.pods[label{value: after.Name}])) {
		s.uncount(p)
		s.count(p)
	}
	s.selections.version++
	for c := range s.refused {
		if c.sample.Namespace == after.Name {
			s.wake(c)
		}
	}
}

func (f podFilter) key(k key) key {
	for i := range f {
		c := &f[i]
		_, selectable := c.labels.Requirements()
		k = k.flag(selectable).text(c.labels.String()).flag(c.skipTerminating)
		for _, namespace := range c.namespaces {
			k = k.text(namespace)
		}
		if k = k.end(); c.namespaceLabels != nil {
			k = k.flag(c.namespaceLabels.Empty()).text(c.namespaceLabels.String())
		}
		k = k.end()
	}
	return k
}

// anchorsOf returns the anchors for a filter that the fewest placed pods have.
func (s *scheduler) anchorsOf(filter podFilter) []label {
	best, fewest := []label{{}}, len(s.pods)
	consider := func(name string, values []string) {
		var anchors []label
		count := 0
		for _, value := range values {
			if l := (label{name, value}); !slices.Contains(anchors, l) {
				anchors = append(anchors, l)
				count += len(s.selections.pods[l])
			}
		}
		if count <= fewest {
			best, fewest = anchors, count
		}
	}
	for i := range filter {
		if filter[i].namespaceLabels == nil {
			consider("", filter[i].namespaces)
		}
		requirements, selectable := filter[i].labels.Requirements()
		if !selectable {
			return nil
		}
		for _, r := range requirements {
			if op := r.Operator(); op == selection.In || op == selection.Equals || op == selection.DoubleEquals {
				consider(r.Key(), r.ValuesUnsorted())
			}
		}
	}
	return best
}

func (s *scheduler) newCensus(k string, filter podFilter, filed index[label, *census]) *census {
	c := &census{key: k, filter: filter, anchors: s.anchorsOf(filter), perNode: map[*node]int32{}}
	s.selections.byKey[k] = c
	for _, anchor := range c.anchors {
		filed.add(anchor, c)
	}
	return c
}

// censusOf returns the census of the pods that filter selects. It lasts while it has a tally.
func (s *scheduler) censusOf(filter podFilter) *census {
	k := string(filter.key(key{}.flag(false)))
	c := s.selections.byKey[k]
	if c != nil {
		return c
	}
	c = s.newCensus(k, filter, s.selections.selecting)
	for _, anchor := range c.anchors {
		for p := range s.selections.pods[anchor] {
			if s.selects(filter, p.object) {
				s.enter(c, p)
			}
		}
	}
	return c
}

// carriersOf returns the census of the pods that carry a term, as owner does. It lasts while it has
// a member or a tally.
func (s *scheduler) carriersOf(owner *corev1.Pod, term *corev1.PodAffinityTerm, carried carriedTerm) *census {
	s.key = s.key[:0].flag(true).text(owner.Namespace).message(term).number(int64(carried.weight)).flag(carried.forbids)
	c := s.selections.byKey[string(s.key)]
	if c == nil {
		c = s.newCensus(string(s.key), podFilter{s.clauseOf(owner, term)}, s.selections.carried)
		c.term = new(carried)
		s.selections.version++
	}
	return c
}

func (s *scheduler) dropIfNeedless(c *census) {
	if len(c.tallies) > 0 || c.term != nil && len(c.members) > 0 {
		return
	}
	delete(s.selections.byKey, c.key)
	for _, anchor := range c.anchors {
		s.selections.selecting.remove(anchor, c)
		s.selections.carried.remove(anchor, c)
	}
	for p := range c.members {
		p.countedBy = slices.DeleteFunc(p.countedBy, func(other *census) bool { return other == c })
	}
}
