// Package ownership keeps metadata.managedFields, and carries out server-side apply.
//
// Its results are always those of the field manager in apimachinery. That costs more than all the
// rest of a write, so a tracker remembers what it answered for each shape of change (the same fields
// changed by the same manager, on top of the same owners) and asks only about new shapes.
package ownership

import (
	"cmp"
	"hash/maphash"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/utils/lru"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/schema"
	"sigs.k8s.io/structured-merge-diff/v6/typed"

	"github.com/proa-project/proa/internal/object"
)

const (
	rememberedShapes = 256
	// maxRememberedBytes keeps the owners of very large objects out of the memory of shapes.
	maxRememberedBytes = 16 << 10
	// crowded is the number of entries from which the library merges the oldest, going by their times.
	crowded = 10
)

// Scheme makes and converts objects.
type Scheme interface {
	runtime.ObjectCreater
	runtime.ObjectConvertor
}

// Config describes one endpoint of one kind.
type Config struct {
	// Empty is an object with nothing but its apiVersion and kind.
	Empty       object.Object
	Subresource string
	// Resets are the paths that a write to this endpoint cannot change, and so never owns.
	Resets [][]string
	Types  managedfields.TypeConverter
	Scheme Scheme
}

// Tracker is safe for concurrent use.
type Tracker struct {
	empty       object.Object
	apiVersion  string
	subresource string
	resets      [][]string
	library     *managedfields.FieldManager
	shaper      shaper
	schema      *schema.Schema
	root        schema.TypeRef
	outcomes    *lru.Cache // shape → []outcome
}

// outcome is one entry that a change results in.
type outcome struct {
	entry metav1.ManagedFieldsEntry
	// timeOf is the index of the earlier entry whose time it keeps, or -1 if it takes the present.
	timeOf int
}

// New returns the tracker of an endpoint.
func New(c Config) (*Tracker, error) {
	gvk := c.Empty.GetObjectKind().GroupVersionKind()
	resets := fieldpath.NewSet()
	for _, names := range c.Resets {
		path := make(fieldpath.Path, len(names))
		for i := range names {
			path[i].FieldName = &names[i]
		}
		resets.Insert(path)
	}
	apiVersion := gvk.GroupVersion().String()
	filters := fieldpath.NewExcludeFilterSetMap(map[fieldpath.APIVersion]*fieldpath.Set{fieldpath.APIVersion(apiVersion): resets})
	// The form for custom resources is the one that needs no internal version to convert through.
	library, err := managedfields.NewDefaultCRDFieldManager(ownerless{c.Types}, c.Scheme, noDefaults{}, c.Scheme, gvk, gvk.GroupVersion(), c.Subresource, filters)
	if err != nil {
		return nil, err
	}
	value, err := c.Types.ObjectToTyped(c.Empty, typed.AllowDuplicates)
	if err != nil {
		return nil, err
	}
	return &Tracker{
		empty:       c.Empty,
		apiVersion:  apiVersion,
		subresource: c.Subresource,
		resets:      c.Resets,
		library:     library,
		shaper:      newShaper(value.Schema(), value.TypeRef()),
		schema:      value.Schema(),
		root:        value.TypeRef(),
		outcomes:    lru.New(rememberedShapes),
	}, nil
}

// Update records in o that manager owns what differs from old, which is nil for a new object.
func (t *Tracker) Update(o, old object.Object, manager string) {
	if old == nil {
		old = t.empty
	}
	before := old.GetManagedFields()
	if !t.memorable(o, before) {
		t.library.UpdateNoErrors(old, o, manager)
		return
	}
	o.SetManagedFields(nil)
	bare := old
	if _, custom := old.(*unstructured.Unstructured); custom { // the shaper passes over typed entries by itself
		bare = object.Shallow(old)
		bare.SetManagedFields(nil)
	}

	shape := t.shapeOf(o, bare, before, manager)
	remembered, known := t.outcomes.Get(shape)
	outcomes, _ := remembered.([]outcome)
	if !known {
		var err error
		if outcomes, err = t.ask(o, old, before, manager); err != nil {
			o.SetManagedFields(before) // as upstream: a write is not refused because it cannot be tracked
			return
		}
		if sizeOf(outcomes) <= maxRememberedBytes {
			t.outcomes.Add(shape, outcomes)
		}
	}
	o.SetManagedFields(entriesOf(outcomes, before))
}

// memorable reports whether the result depends on nothing but the shape of the change.
func (t *Tracker) memorable(o object.Object, before []metav1.ManagedFieldsEntry) bool {
	if len(before) >= crowded || slices.ContainsFunc(before, func(e metav1.ManagedFieldsEntry) bool { return e.APIVersion != t.apiVersion }) {
		return false
	}
	sent := o.GetManagedFields()
	return t.subresource != "" || sent == nil || len(sent) > 0 && slices.EqualFunc(sent, before, func(a, b metav1.ManagedFieldsEntry) bool {
		return SameButForTime(&a, &b) && a.Time.Equal(b.Time)
	})
}

func (t *Tracker) shapeOf(o, old object.Object, before []metav1.ManagedFieldsEntry, manager string) uint64 {
	var h maphash.Hash
	h.SetSeed(t.shaper.seed)
	maphash.WriteComparable(&h, t.shaper.change(old, o))
	maphash.WriteComparable(&h, old.GetUID() == "") // an existing object with no owners is left without
	maphash.WriteComparable(&h, manager)
	for _, e := range before {
		maphash.WriteComparable(&h, [...]string{e.Manager, string(e.Operation), e.Subresource, e.FieldsType})
		maphash.WriteComparable(&h, maphash.Bytes(t.shaper.seed, e.FieldsV1.GetRawBytes()))
	}
	return h.Sum64()
}

// ask puts a change to the library, with each earlier entry's index in place of its time, to learn
// which times are kept.
func (t *Tracker) ask(o, old object.Object, before []metav1.ManagedFieldsEntry, manager string) ([]outcome, error) {
	numbered := slices.Clone(before)
	for i := range numbered {
		numbered[i].Time = new(metav1.Unix(int64(i+1), 0))
	}
	o, _ = object.Narrow(o, t.writable)
	old, _ = object.Narrow(old, t.writable)
	old.SetManagedFields(numbered)
	if _, err := t.library.Update(old, o, manager); err != nil {
		return nil, err
	}
	var outcomes []outcome
	for _, e := range o.GetManagedFields() {
		timeOf := -1
		if e.Time != nil && e.Time.Unix() <= int64(len(before)) {
			timeOf = int(e.Time.Unix()) - 1
		}
		outcomes = append(outcomes, outcome{e, timeOf})
	}
	return outcomes, nil
}

// writable leaves out a spec or status that the endpoint cannot change, which the library would
// compare only to ignore it.
func (t *Tracker) writable(name string) (bool, object.Selection) {
	return name == "metadata" || !slices.ContainsFunc(t.resets, func(path []string) bool { return len(path) == 1 && path[0] == name }), nil
}

func sizeOf(outcomes []outcome) (size int) {
	for _, o := range outcomes {
		size += o.entry.FieldsV1.Size()
	}
	return size
}

// entriesOf gives outcomes their times, and the order that follows from them.
func entriesOf(outcomes []outcome, before []metav1.ManagedFieldsEntry) []metav1.ManagedFieldsEntry {
	if len(outcomes) == 0 {
		return nil
	}
	entries := make([]metav1.ManagedFieldsEntry, len(outcomes))
	for i, o := range outcomes {
		entries[i] = o.entry
		if o.timeOf >= 0 {
			entries[i].Time = before[o.timeOf].Time
		} else {
			entries[i].Time = new(metav1.Unix(time.Now().Unix(), 0))
		}
	}
	Sort(entries)
	return entries
}

// Sort puts entries in the order that objects have them in.
func Sort(entries []metav1.ManagedFieldsEntry) {
	seconds := func(t *metav1.Time) int64 {
		if t == nil {
			return 0
		}
		return t.Unix()
	}
	slices.SortFunc(entries, func(a, b metav1.ManagedFieldsEntry) int {
		return cmp.Or(cmp.Compare(a.Operation, b.Operation), cmp.Compare(seconds(a.Time), seconds(b.Time)),
			cmp.Compare(a.Manager, b.Manager), cmp.Compare(a.Subresource, b.Subresource))
	})
}

// SameButForTime reports whether two entries give the same manager the same fields.
func SameButForTime(a, b *metav1.ManagedFieldsEntry) bool {
	return a.Manager == b.Manager && a.Operation == b.Operation && a.APIVersion == b.APIVersion && a.Subresource == b.Subresource &&
		a.FieldsType == b.FieldsType && (a.FieldsV1 == b.FieldsV1 || a.FieldsV1 != nil && b.FieldsV1 != nil && a.FieldsV1.Equal(*b.FieldsV1))
}
