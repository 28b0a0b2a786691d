package kinds

import (
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/validate/content"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
