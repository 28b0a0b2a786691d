package kinds

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/api/validate/content"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	netutils "k8s.io/utils/net"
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

// isDNSLabel is validation.IsDNS1123Label without its regular expression.
func isDNSLabel(s string) bool { return len(s) <= validation.DNS1123LabelMaxLength && isDNSPart(s) }

func isDNSPart(s string) bool {
	for i := range len(s) {
		if b := s[i]; (b < 'a' || b > 'z') && (b < '0' || b > '9') && (b != '-' || i == 0 || i == len(s)-1) {
			return false
		}
	}
	return s != ""
}

func isDNSSubdomain(s string) bool {
	for part := range strings.SplitSeq(s, ".") {
		if !isDNSPart(part) {
			return false
		}
	}
	return len(s) <= validation.DNS1123SubdomainMaxLength
}

// isLabelWord reports whether a text can be a label's value, or the name in its key.
func isLabelWord(s string) bool {
	for i := range len(s) {
		b := s[i]
		alphanumeric := 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9'
		if !alphanumeric && (b != '-' && b != '_' && b != '.' || i == 0 || i == len(s)-1) {
			return false
		}
	}
	return s != "" && len(s) <= content.LabelValueMaxLength
}

func isLabelKey(s string) bool {
	if prefix, name, ok := strings.Cut(s, "/"); ok {
		return isDNSSubdomain(prefix) && isLabelWord(name)
	}
	return isLabelWord(s)
}

// DNSLabel requires an RFC 1123 label.
func (c Check) DNSLabel(value string) {
	if !isDNSLabel(value) {
		c.Problems(value, validation.IsDNS1123Label(value))
	}
}

// DNSSubdomain requires an RFC 1123 subdomain, as most objects' names are.
func (c Check) DNSSubdomain(value string) {
	if !isDNSSubdomain(value) {
		c.Problems(value, validation.IsDNS1123Subdomain(value))
	}
}

// ObjectName requires the name of another object. Unlike [Check.DNSSubdomain] it is for a name
// that is validated as metadata.name is.
func (c Check) ObjectName(value string, valid apivalidation.ValidateNameFunc) {
	c.Problems(value, valid(value, false))
}

// LabelKey requires a qualified name: an optional DNS prefix and up to 63 characters.
func (c Check) LabelKey(value string) {
	if !isLabelKey(value) {
		c.Problems(value, validation.IsQualifiedName(value))
	}
}

// LabelValue requires a valid value of a label.
func (c Check) LabelValue(value string) {
	if value != "" && !isLabelWord(value) {
		c.Problems(value, validation.IsValidLabelValue(value))
	}
}

// Labels requires valid keys and values.
func (c Check) Labels(labels map[string]string) {
	for key, value := range labels {
		if !isLabelKey(key) || value != "" && !isLabelWord(value) {
			c.Add(metavalidation.ValidateLabels(labels, c.path)...)
			return
		}
	}
}

// Annotations requires valid keys and a bounded size.
func (c Check) Annotations(annotations map[string]string) {
	c.Add(apivalidation.ValidateAnnotations(annotations, c.path)...)
}

// Selector requires a valid label selector, or none.
func (c Check) Selector(s *metav1.LabelSelector) {
	c.Add(metavalidation.ValidateLabelSelector(s, metavalidation.LabelSelectorValidationOptions{}, c.path)...)
}

// Conditions requires valid conditions of the standard type.
func (c Check) Conditions(conditions []metav1.Condition) {
	c.Add(metavalidation.ValidateConditions(conditions, c.path)...)
}

// Port requires a port number.
func (c Check) Port(port int32) {
	if port < 1 || port > 65535 {
		c.Problems(port, validation.IsValidPortNum(int(port)))
	}
}

// PortName requires an IANA service name.
func (c Check) PortName(name string) { c.Problems(name, validation.IsValidPortName(name)) }

// PortOrName requires either.
func (c Check) PortOrName(port intstr.IntOrString) {
	if port.Type == intstr.String {
		c.PortName(port.StrVal)
	} else {
		c.Port(port.IntVal)
	}
}

// IP requires an address in one of the older fields, which take any unambiguous form of it.
// Those that the object already had pass.
func (c Check) IP(value string, had ...string) {
	c.Add(validation.IsValidIPForLegacyField(c.path, value, true, had)...)
}

// CIDR is [Check.IP] for a range.
func (c Check) CIDR(value string, had ...string) {
	c.Add(validation.IsValidCIDRForLegacyField(c.path, value, true, had)...)
}

// WarnIP warns of an address that is not in its canonical form.
func (c Check) WarnIP(value string) {
	if netutils.ParseIPSloppy(value) != nil { // the library logs what it cannot parse
		c.Warnings(validation.GetWarningsForIP(c.path, value))
	}
}

// WarnCIDR is [Check.WarnIP] for a range.
func (c Check) WarnCIDR(value string) {
	if _, _, err := netutils.ParseCIDRSloppy(value); err == nil {
		c.Warnings(validation.GetWarningsForCIDR(c.path, value))
	}
}

// NotNegativeQuantity requires a quantity of zero or more.
func (c Check) NotNegativeQuantity(q resource.Quantity) {
	if q.Sign() < 0 {
		c.Invalid(q.String(), apivalidation.IsNegativeErrorMsg)
	}
}

// PositiveQuantity requires a quantity above zero.
func (c Check) PositiveQuantity(q resource.Quantity) {
	if q.Sign() <= 0 {
		c.Invalid(q.String(), "must be greater than zero")
	}
}

// compare orders two quantities. Quantity.Cmp writes to both, so it is given copies.
func compare(a, b resource.Quantity) int {
	a = a.DeepCopy()
	return a.Cmp(b.DeepCopy())
}

// Invalidf is [Check.Invalid] with a format.
func (c Check) Invalidf(value any, format string, args ...any) {
	c.Invalid(value, fmt.Sprintf(format, args...))
}

// orNone is what a table shows for an empty text.
func orNone[S ~string](s S) string {
	if s == "" {
		return "<none>"
	}
	return string(s)
}

// Explain adds a detail to the last refusal, for the types of error that come without one.
func (c Check) Explain(detail string) { c.report.Errors[len(c.report.Errors)-1].Detail = detail }

// drop clears a field whose feature is off. It writes only if it must, as the memory may be shared.
func drop[T any](p **T) {
	if *p != nil {
		*p = nil
	}
}

// anyPathSegment is the loosest rule for names.
func anyPathSegment(name string, prefix bool) []string {
	if prefix {
		return content.IsPathSegmentPrefix(name)
	}
	return content.IsPathSegmentName(name)
}

func checkFinalizerIsQualified(c Check, name string) {
	switch name {
	case "kubernetes", metav1.FinalizerOrphanDependents, metav1.FinalizerDeleteDependents:
	default:
		if !strings.Contains(name, "/") {
			c.Invalid(name, "name is neither a standard finalizer name nor is it fully qualified")
		}
	}
}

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
