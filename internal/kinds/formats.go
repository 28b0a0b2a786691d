package kinds

import (
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/api/validate/content"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	netutils "k8s.io/utils/net"
)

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

func (c Check) requiredPathSegment(value string) {
	if c.NotEmpty(value) {
		c.Problems(value, content.IsPathSegmentName(value))
	}
}

func warnSelectorNodeLabels(c Check, s *metav1.LabelSelector) {
	for i, e := range s.MatchExpressions {
		warnNodeLabel(c.At("matchExpressions").Index(i).At("key"), e.Key)
	}
	for key := range s.MatchLabels {
		adviseOnNodeLabel(c.At("matchLabels", key), key)
	}
}
