package store

import (
	"iter"
	"slices"

	"github.com/tidwall/btree"

	"github.com/proa-project/proa/internal/object"
)

// table is the objects of one resource at one moment. Once published it never changes: the next
// batch edits a copy-on-write clone.
type table struct {
	changed int64
	records *btree.BTreeG[*Record]
	index   *btree.BTreeG[posting]
}

// posting says that an object has a term. It names the object rather than pointing at it, so that
// the usual update, which changes no term, leaves the index alone.
type posting struct {
	term term
	key  object.Key
}

var emptyTable = table{records: newTree(recordLess), index: newTree(postingLess)}

func newTree[T any](less func(a, b T) bool) *btree.BTreeG[T] {
	// Narrow nodes, because each batch copies those on the paths that it touches.
	return btree.NewBTreeGOptions(less, btree.Options{Degree: 12, NoLocks: true})
}

func recordLess(a, b *Record) bool { return a.Key.Compare(b.Key) < 0 }

func postingLess(a, b posting) bool {
	if a.term != b.term {
		return a.term < b.term
	}
	return a.key.Compare(b.key) < 0
}

// clone must not run twice at once on one table: the caller holds Store.mu.
func (t *table) clone() *table {
	if t == &emptyTable {
		return &table{records: newTree(recordLess), index: newTree(postingLess)}
	}
	return &table{t.changed, t.records.Copy(), t.index.Copy()}
}

func (t *table) get(key object.Key) *Record {
	r, _ := t.records.Get(&Record{Key: key})
	return r
}

// set puts r at key, or with a nil r removes what is there, and returns what was there before.
func (t *table) set(key object.Key, r *Record) (before *Record) {
	var had, has []term
	if r == nil {
		before, _ = t.records.Delete(&Record{Key: key})
	} else {
		before, _ = t.records.Set(r)
		has = r.terms
	}
	if before != nil {
		had = before.terms
	}
	for _, term := range had {
		if _, kept := slices.BinarySearch(has, term); !kept {
			t.index.Delete(posting{term, key})
		}
	}
	for _, term := range has {
		if _, kept := slices.BinarySearch(had, term); !kept {
			t.index.Set(posting{term, key})
		}
	}
	return before
}

// Snapshot is the objects of one resource as they were at Revision.
type Snapshot struct {
	Revision int64
	store    *Store
	resource Resource
	table    *table
}

// Snapshot returns a resource as it is now.
func (s *Store) Snapshot(r Resource) Snapshot {
	revision := s.Revision() // first: tables are published before the revision that covers them
	t := s.table(r)
	return Snapshot{max(revision, t.changed), s, r, t}
}

// Len counts all the objects.
func (sn Snapshot) Len() int { return sn.table.records.Len() }

// Select yields, in order, the records that match q and whose keys come after the given one.
func (sn Snapshot) Select(q object.Query, after object.Key) iter.Seq[*Record] {
	return func(yield func(*Record) bool) {
		from := object.Key{Namespace: q.Namespace}
		if after.Compare(from) > 0 {
			from = after
		}
		visit := func(r *Record) bool {
			if q.Namespace != "" && r.Key.Namespace != q.Namespace {
				return false
			}
			return r.Key == after || !q.Matches(r.Object) || yield(r)
		}

		if q.Name != "" {
			key := object.Key{Namespace: q.Namespace, Name: q.Name}
			// With no namespace, a miss may mean that the resource is namespaced, and so needs a scan.
			if r := sn.table.get(key); r != nil || q.Namespace != "" {
				if r != nil && key.Compare(from) >= 0 {
					visit(r)
				}
				return
			}
		}
		terms := sn.store.indexedTerms(&q)
		if len(terms) == 0 {
			sn.table.records.Ascend(&Record{Key: from}, visit)
			return
		}
		narrowest := sn.table.narrowest(terms, from)
		probe := &Record{}
		var hint btree.PathHint
		sn.table.index.Ascend(posting{narrowest, from}, func(p posting) bool {
			if p.term != narrowest {
				return false
			}
			probe.Key = p.key
			r, _ := sn.table.records.GetHint(probe, &hint)
			return visit(r)
		})
	}
}

// narrowest returns the term with the fewest postings from a key on. It walks them all in step, so
// that choosing costs no more than reading the shortest.
func (t *table) narrowest(terms []term, from object.Key) term {
	if len(terms) == 1 {
		return terms[0]
	}
	cursors := make([]btree.IterG[posting], len(terms))
	for first := true; ; first = false {
		for i, term := range terms {
			var more bool
			if first {
				cursors[i] = t.index.Iter()
				more = cursors[i].Seek(posting{term, from})
			} else {
				more = cursors[i].Next()
			}
			if !more || cursors[i].Item().term != term {
				return term
			}
		}
	}
}
