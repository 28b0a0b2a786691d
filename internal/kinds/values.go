package kinds

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"
)

type integer interface{ ~int | ~int32 | ~int64 }

// orDefault points an unset field at a value.
func orDefault[T any](p **T, value T) {
	if *p == nil {
		*p = new(value)
	}
}

// orValue replaces a zero value.
func orValue[T comparable](p *T, value T) {
	var zero T
	if *p == zero {
		*p = value
	}
}

// orZero is the object that p points to, or an empty one: what a create is compared with.
func orZero[T any](p *T) *T {
	if p == nil {
		return new(T)
	}
	return p
}

// isTrue reports whether an optional flag is set and on.
func isTrue(p *bool) bool { return p != nil && *p }

// countSet counts the members of a union that are present.
func countSet(present ...bool) (n int) {
	for _, p := range present {
		if p {
			n++
		}
	}
	return n
}

// seen finds the repeats in a list. Lists are nearly always short, and then it does not allocate a map.
type seen[T comparable] struct {
	few  [8]T
	n    int
	many map[T]struct{}
}

func (s *seen[T]) has(value T) bool {
	_, found := s.many[value]
	return found || slices.Contains(s.few[:s.n], value)
}

// again records a value, and reports whether it had been recorded before.
func (s *seen[T]) again(value T) bool {
	switch {
	case s.has(value):
		return true
	case s.n < len(s.few):
		s.few[s.n] = value
		s.n++
	case s.many == nil:
		s.many = map[T]struct{}{value: {}}
	default:
		s.many[value] = struct{}{}
	}
	return false
}

// compare orders two quantities. Quantity.Cmp writes to both, so it is given copies.
func compare(a, b resource.Quantity) int {
	a = a.DeepCopy()
	return a.Cmp(b.DeepCopy())
}

// drop clears a field whose feature is off. It writes only if it must, as the memory may be shared.
func drop[T any](p **T) {
	if *p != nil {
		*p = nil
	}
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

func itself[T any](value T) T { return value }
