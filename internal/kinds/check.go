package kinds

import (
	"bytes"
	"context"
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/api/equality"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/proa-project/proa/internal/object"
)

// Report gathers everything that validation finds, so that a user hears of all problems at once.
type Report struct {
	Errors   field.ErrorList
	Warnings []string
}

// Check is a place in an object, and the report that findings about it go to.
type Check struct {
	// Context bounds the validation of custom resources, which runs their authors' CEL.
	Context context.Context
	report  *Report
	path    *field.Path
	// sameGeneration is set during an update that leaves alone what the generation counts.
	sameGeneration bool
	// pathless is set during the first pass of [Check.thriftily].
	pathless bool
}

// Check returns the root of an object.
func (r *Report) Check(ctx context.Context) Check { return Check{Context: ctx, report: r} }

// At moves to a field.
func (c Check) At(name string, more ...string) Check {
	if !c.pathless {
		c.path = c.path.Child(name, more...)
	}
	return c
}

// Index moves to an element of a list.
func (c Check) Index(i int) Check {
	if !c.pathless {
		c.path = c.path.Index(i)
	}
	return c
}

// Key moves to an entry of a map.
func (c Check) Key(key string) Check {
	if !c.pathless {
		c.path = c.path.Key(key)
	}
	return c
}

// thriftily runs checks that nearly always find nothing. Building paths is most of their cost, so they
// run without, and again with them only if they have something to say.
func (c Check) thriftily(checks func(Check)) {
	if !c.pathless {
		before, trial := *c.report, c
		trial.pathless = true
		if checks(trial); len(c.report.Errors) == len(before.Errors) && len(c.report.Warnings) == len(before.Warnings) {
			return
		}
		*c.report = before
	}
	checks(c)
}

// Path is the place, for the libraries' validators.
func (c Check) Path() *field.Path { return c.path }

// Add records errors that carry their own paths.
func (c Check) Add(errs ...*field.Error) { c.report.Errors = append(c.report.Errors, errs...) }

// Invalid refuses a value.
func (c Check) Invalid(value any, why string) { c.Add(field.Invalid(c.path, value, why)) }

// Required refuses a missing value.
func (c Check) Required(why string) { c.Add(field.Required(c.path, why)) }

// Forbidden refuses any value here.
func (c Check) Forbidden(why string) { c.Add(field.Forbidden(c.path, why)) }

// Duplicate refuses a value that has been seen before.
func (c Check) Duplicate(value any) { c.Add(field.Duplicate(c.path, value)) }

// Unchanged refuses an edit of an immutable field.
func (c Check) Unchanged(value, old any) {
	if !same(value, old) {
		c.Invalid(value, apivalidation.FieldImmutableErrorMsg)
	}
}

// Warn tells the client something about this place without refusing the write.
func (c Check) Warn(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	if c.path != nil {
		text = c.path.String() + ": " + text
	}
	c.report.Warnings = append(c.report.Warnings, text)
}

// CheckMetadata applies the rules that the metadata of every stored object follows.
func CheckMetadata(c Check, o, old object.Object, namespaced bool, validName apivalidation.ValidateNameFunc) {
	path := c.At("metadata").path
	c.Add(apivalidation.ValidateObjectMetaAccessor(o, namespaced, validName, path)...)
	if old != nil {
		c.Add(apivalidation.ValidateObjectMetaAccessorUpdate(o, old, path)...)
	}
}

// same reports whether two values mean the same. Pass pointers to API structs: equal encodings
// then settle the usual case in a twentieth of the time that reflection takes.
func same(a, b any) bool {
	type message interface{ Marshal() ([]byte, error) }
	if ma, ok := a.(message); ok && !isNil(a) && !isNil(b) {
		encodedA, errA := ma.Marshal()
		encodedB, errB := b.(message).Marshal()
		if errA == nil && errB == nil && bytes.Equal(encodedA, encodedB) {
			return true
		}
	}
	return equality.Semantic.DeepEqual(a, b)
}

func isNil(value any) bool {
	v := reflect.ValueOf(value)
	return !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil()
}
