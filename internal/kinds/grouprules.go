package kinds

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/validate/content"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/proa-project/proa/internal/object"
)

func (c Check) requiredPathSegment(value string) {
	if c.NotEmpty(value) {
		c.Problems(value, content.IsPathSegmentName(value))
	}
}

// atLeast is the wording of the API's declared minimums.
func atLeast[N integer](c Check, n, least N) {
	if n < least {
		c.Invalid(n, content.MinError(least))
	}
}

// immutable is [Check.Unchanged] for the fields whose refusal does not quote them.
func (c Check) immutable(value, old any) {
	if !same(value, old) {
		c.Invalid(nil, apivalidation.FieldImmutableErrorMsg)
	}
}

// keepMetadata undoes what a write to a status may not change, in the kinds that guard it.
func keepMetadata[T object.Object](o, old T) { metav1.ResetObjectMetaForStatus(o, old) }

// guardedStatus is a status whose writers cannot touch labels, annotations, finalizers or owners.
func guardedStatus[T object.Object](validate func(c Check, o, old T)) *Sub[T] {
	return &Sub[T]{Prepare: keepMetadata[T], Validate: validate, Resets: [][]string{{"metadata"}, {"spec"}}}
}

// createdAtTable is the table of a kind that has no columns of its own.
func createdAtTable[T object.Object]() Table[T] {
	return Table[T]{NoAge: true, Columns: []Column[T]{
		column("Created At", "date", "When the object was created.", func(o T) any {
			return o.GetCreationTimestamp().UTC().Format(time.RFC3339)
		}),
	}}
}

func boolColumn[T object.Object](name, description string, cell func(T) bool) Column[T] {
	return column(name, "boolean", description, func(o T) any { return cell(o) })
}

// countColumn is an [intColumn] that clients are told holds text.
func countColumn[T object.Object, N integer](name, description string, cell func(T) N) Column[T] {
	c := intColumn(name, description, cell)
	c.Type = "string"
	return c
}

// firstFew joins up to three texts, and counts the rest.
func firstFew(texts []string) string {
	const most = 3
	if len(texts) > most {
		return fmt.Sprintf("%s + %d more...", strings.Join(texts[:most], ","), len(texts)-most)
	}
	return strings.Join(texts, ",")
}

// mapped applies f to each element.
func mapped[From, To any](list []From, f func(From) To) []To {
	if len(list) == 0 {
		return nil
	}
	result := make([]To, len(list))
	for i, v := range list {
		result[i] = f(v)
	}
	return result
}

// markedNameColumn is the name of a class, with a mark if it is the default one.
func markedNameColumn[T object.Object](isDefault func(T) bool) Column[T] {
	c := nameColumn[T]()
	c.Cell = func(o T) any {
		if isDefault(o) {
			return o.GetName() + " (default)"
		}
		return o.GetName()
	}
	return c
}

// converted declares a version whose objects, of type T, are kept as those of another, of type S.
func converted[T, S object.Object](served, stored Names, to func(T) S, from func(S) T) *Storage {
	kind := reflect.TypeFor[T]().Elem().Name()
	return &Storage{
		Resource: stored.Resource().GroupResource(),
		To: func(_ context.Context, o object.Object) (object.Object, error) {
			result := to(o.(T))
			result.GetObjectKind().SetGroupVersionKind(stored.Version.WithKind(kind))
			return result, nil
		},
		From: func(_ context.Context, o object.Object) (object.Object, error) {
			result := from(o.(S))
			result.GetObjectKind().SetGroupVersionKind(served.Version.WithKind(kind))
			return result, nil
		},
	}
}

// viewedAs is the table of another version of the same objects.
func viewedAs[T, S object.Object](t Table[S], to func(T) S) Table[T] {
	return Table[T]{NoAge: t.NoAge, NoName: t.NoName, Columns: mapped(t.Columns, func(c Column[S]) Column[T] {
		return Column[T]{c.TableColumnDefinition, func(o T) any { return c.Cell(to(o)) }}
	})}
}

// checkUnique refuses the repeats in a list, where key says what may not repeat.
func checkUnique[T any, K comparable](c Check, list []T, key func(T) K) {
	var keys seen[K]
	for i, item := range list {
		if k := key(item); keys.again(k) {
			c.Index(i).Duplicate(k)
		}
	}
}

func itself[T any](value T) T { return value }

// checkEach checks the elements of a list.
func checkEach[T any](c Check, list []T, check func(Check, *T)) {
	for i := range list {
		check(c.Index(i), &list[i])
	}
}

// addNew records the errors of a library that checks metadata too, without repeating any.
func (c Check) addNew(errs field.ErrorList) {
	known := mapped(c.report.Errors, (*field.Error).Error)
	for _, err := range errs {
		if !slices.Contains(known, err.Error()) {
			c.Add(err)
		}
	}
}

func extensionCategories() []string { return []string{"api-extensions"} }

func warnSelectorNodeLabels(c Check, s *metav1.LabelSelector) {
	for i, e := range s.MatchExpressions {
		warnNodeLabel(c.At("matchExpressions").Index(i).At("key"), e.Key)
	}
	for key := range s.MatchLabels {
		adviseOnNodeLabel(c.At("matchLabels", key), key)
	}
}
