package controller

import (
	"reflect"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/object"
)

// Selector converts a selector that the API has validated. A nil one selects nothing.
func Selector(s *metav1.LabelSelector) labels.Selector {
	if s != nil && len(s.MatchExpressions) == 0 {
		return labels.SelectorFromValidatedSet(s.MatchLabels) // spares a regular expression for each label
	}
	selector, err := metav1.LabelSelectorAsSelector(s)
	if err != nil {
		return labels.Nothing()
	}
	return selector
}

// Selectors finds the objects whose selectors match an object of their namespace, at a cost that
// does not grow with the number that do not. The zero value is empty.
type Selectors struct {
	mu       sync.RWMutex
	buckets  map[labelPair]map[string]labels.Selector
	bucketOf map[object.Key]labelPair
}

// labelPair is a label that a selector requires. Key and value are empty if it requires none.
type labelPair struct{ namespace, key, value string }

// Selecting keeps index up to date with a resource's selectors, and wakes an object's own key
// whenever it changes. In that order, so that no change to what it selects can be missed.
func Selecting[T object.Object](wake func(object.Key), index *Selectors, objects client.Typed[T], selectorOf func(T) *metav1.LabelSelector) Rule {
	return On(objects, func(before, after T) {
		key := object.KeyOf(Latest(before, after))
		switch {
		case IsNil(after):
			index.set(key, nil)
		case IsNil(before) || !reflect.DeepEqual(selectorOf(before), selectorOf(after)):
			index.set(key, selectorOf(after))
		}
		wake(key)
	})
}

func (s *Selectors) set(key object.Key, selector *metav1.LabelSelector) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if old, ok := s.bucketOf[key]; ok {
		delete(s.bucketOf, key)
		if delete(s.buckets[old], key.Name); len(s.buckets[old]) == 0 {
			delete(s.buckets, old)
		}
	}
	if selector == nil {
		return
	}
	rarest := labelPair{namespace: key.Namespace}
	for label, value := range selector.MatchLabels {
		if pair := (labelPair{key.Namespace, label, value}); rarest.key == "" || len(s.buckets[pair]) < len(s.buckets[rarest]) {
			rarest = pair
		}
	}
	if s.buckets == nil {
		s.buckets, s.bucketOf = map[labelPair]map[string]labels.Selector{}, map[object.Key]labelPair{}
	}
	if s.buckets[rarest] == nil {
		s.buckets[rarest] = map[string]labels.Selector{}
	}
	s.buckets[rarest][key.Name], s.bucketOf[key] = Selector(selector), rarest
}

// Matching calls found with the key of each object that selects o.
func (s *Selectors) Matching(o metav1.Object, found func(object.Key)) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if len(s.buckets) == 0 {
		return
	}
	namespace, set := o.GetNamespace(), labels.Set(o.GetLabels())
	search := func(pair labelPair) {
		for name, selector := range s.buckets[pair] {
			if selector.Matches(set) {
				found(object.Key{Namespace: namespace, Name: name})
			}
		}
	}
	search(labelPair{namespace: namespace})
	for label, value := range set {
		search(labelPair{namespace, label, value})
	}
}
