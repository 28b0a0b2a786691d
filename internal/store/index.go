package store

import (
	"hash/maphash"
	"slices"

	"github.com/proa-project/proa/internal/object"
)

// term stands for one fact that objects are looked up by, such as a label with its value. It is a
// hash, so whatever is found by one is checked against the query itself.
type term uint64

// everything is the term of a watcher that no narrower one fits.
const everything term = 0

type facet byte

const (
	byLabel facet = iota
	byOwner
	byNode
	byName
	byNamespace
)

func (s *Store) term(f facet, key, value string) term {
	const odd = 0x9e3779b97f4a7c15
	return term((maphash.String(s.seed, key)+uint64(f))*odd ^ maphash.String(s.seed, value))
}

// termsOf returns the terms that an object is indexed under, sorted. Its key needs no index.
func (s *Store) termsOf(o object.Object) []term {
	labels, owners, node := o.GetLabels(), o.GetOwnerReferences(), object.NodeOf(o)
	terms := make([]term, 0, len(labels)+len(owners)+min(len(node), 1))
	for key, value := range labels {
		terms = append(terms, s.term(byLabel, key, value))
	}
	for _, owner := range owners {
		terms = append(terms, s.term(byOwner, "", string(owner.UID)))
	}
	if node != "" {
		terms = append(terms, s.term(byNode, "", node))
	}
	slices.Sort(terms)
	return slices.Compact(terms)
}

// indexedTerms returns terms that every match of q is indexed under, the likeliest to be narrow first.
func (s *Store) indexedTerms(q *object.Query) []term {
	var terms []term
	if q.Node != "" {
		terms = append(terms, s.term(byNode, "", q.Node))
	}
	if q.Owner != "" {
		terms = append(terms, s.term(byOwner, "", string(q.Owner)))
	}
	if q.Labels != nil {
		requirements, _ := q.Labels.Requirements()
		for _, r := range requirements {
			if value, exact := q.Labels.RequiresExactMatch(r.Key()); exact {
				terms = append(terms, s.term(byLabel, r.Key(), value))
			}
		}
	}
	return terms
}

// watchTerm returns the one term that a watcher of q listens under.
func (s *Store) watchTerm(q *object.Query) term {
	if q.Name != "" {
		return s.term(byName, "", q.Name)
	}
	if terms := s.indexedTerms(q); len(terms) > 0 {
		return terms[0]
	}
	if q.Namespace != "" {
		return s.term(byNamespace, "", q.Namespace)
	}
	return everything
}
