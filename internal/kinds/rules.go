package kinds

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/validate/content"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Problems refuses a value once for each message from one of the libraries' Is... functions.
func (c Check) Problems(value any, messages []string) {
	for _, m := range messages {
		c.Invalid(value, m)
	}
}

// Errors counts what has been refused so far, for rules that apply only if others passed.
func (c Check) Errors() int { return len(c.report.Errors) }

// NotFound refuses a reference to something that is not there.
func (c Check) NotFound(value any) { c.Add(field.NotFound(c.path, value)) }

// TooLong refuses a text of more than most bytes.
func (c Check) TooLong(most int) { c.Add(field.TooLong(c.path, "", most)) }

// MaxBytes bounds the length of a text, and reports whether it is within bounds.
func (c Check) MaxBytes(value string, most int) bool {
	if len(value) > most {
		c.TooLong(most)
	}
	return len(value) <= most
}

// MaxItems bounds the length of a list, and reports whether it is within bounds.
func (c Check) MaxItems(n, most int) bool {
	if n > most {
		c.Add(field.TooMany(c.path, n, most))
	}
	return n <= most
}

// NotEmpty requires a text, and reports whether it is there.
func (c Check) NotEmpty(value string) bool { return c.NotEmptyBecause(value, "") }

// NotEmptyBecause is [Check.NotEmpty] with a reason.
func (c Check) NotEmptyBecause(value, why string) bool {
	if value == "" {
		c.Required(why)
	}
	return value != ""
}

// Warnings passes on complete warnings from the libraries.
func (c Check) Warnings(texts []string) { c.report.Warnings = append(c.report.Warnings, texts...) }

// oneOf requires one of the values of an enumeration, and reports whether it found it.
func oneOf[S ~string](c Check, value S, allowed ...S) bool {
	if slices.Contains(allowed, value) {
		return true
	}
	c.Add(field.NotSupported(c.path, value, slices.Clone(allowed))) // a copy, so that callers' lists stay on the stack
	return false
}

// optionalOneOf is [oneOf] for a field that may be unset.
func optionalOneOf[S ~string](c Check, value *S, allowed ...S) bool {
	return value == nil || oneOf(c, *value, allowed...)
}

// requiredOneOf is [oneOf] for a field whose empty value is reported as missing.
func requiredOneOf[S ~string](c Check, value S, allowed ...S) bool {
	return c.NotEmpty(string(value)) && oneOf(c, value, allowed...)
}

func notNegative[N integer](c Check, n N) {
	if n < 0 {
		c.Invalid(int64(n), apivalidation.IsNegativeErrorMsg)
	}
}

func optionalNotNegative[N integer](c Check, n *N) {
	if n != nil {
		notNegative(c, *n)
	}
}

// inRange requires low <= n <= high.
func inRange[N integer](c Check, n, low, high N) {
	if n < low || n > high {
		c.Invalid(n, validation.InclusiveRangeError(int(low), int(high)))
	}
}

// Invalidf is [Check.Invalid] with a format.
func (c Check) Invalidf(value any, format string, args ...any) {
	c.Invalid(value, fmt.Sprintf(format, args...))
}

// Explain adds a detail to the last refusal, for the types of error that come without one.
func (c Check) Explain(detail string) { c.report.Errors[len(c.report.Errors)-1].Detail = detail }

// union checks a struct of which exactly one member is set.
type union struct {
	Check
	noun  string
	found bool
}

// member gives the place of a member if it is the first that is set, and refuses any later one.
func (u *union) member(name string, set bool) (c Check, first bool) {
	if !set {
		return c, false
	}
	if c, first = u.At(name), !u.found; !first {
		c.Forbidden("may not specify more than 1 " + u.noun + " type")
	}
	u.found = true
	return c, first
}

func (u *union) require() {
	if !u.found {
		u.Required("must specify a " + u.noun + " type")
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

// checkUnique refuses the repeats in a list, where key says what may not repeat.
func checkUnique[T any, K comparable](c Check, list []T, key func(T) K) {
	var keys seen[K]
	for i, item := range list {
		if k := key(item); keys.again(k) {
			c.Index(i).Duplicate(k)
		}
	}
}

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
