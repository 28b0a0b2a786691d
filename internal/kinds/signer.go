package kinds

import (
	"strings"

	"k8s.io/apimachinery/pkg/api/validation"
	utilvalidation "k8s.io/apimachinery/pkg/util/validation"
)

// checkSignerName wants a domain and a path, such as example.com/signer-name.
func checkSignerName(c Check, name string) {
	if !c.NotEmpty(name) {
		return
	}
	domain, path, found := strings.Cut(name, "/")
	if !found || strings.Contains(path, "/") {
		c.Invalid(name, "must be a fully qualified domain and path of the form 'example.com/signer-name'")
		return
	}
	c.MaxBytes(domain, utilvalidation.DNS1123SubdomainMaxLength)
	for label := range strings.SplitSeq(domain, ".") {
		if problems := utilvalidation.IsDNS1123Label(label); len(problems) > 0 {
			c.Invalidf(domain, "validating label %q: %s", label, problems[0])
			break
		}
	}
	if !strings.Contains(domain, ".") {
		c.Invalid(domain, "should be a domain with at least two segments separated by dots")
	}
	for label := range strings.SplitSeq(path, ".") {
		if problems := utilvalidation.IsDNS1123Subdomain(label); len(problems) > 0 {
			c.Invalidf(path, "validating label %q: %s", label, problems[0])
			break
		}
	}
	// There is room in the path for a namespace and a name.
	c.MaxBytes(name, 2*utilvalidation.DNS1123SubdomainMaxLength+utilvalidation.DNS1123LabelMaxLength+2)
}

// checkUserAnnotations checks what a pod passes to the signer of its certificate.
func checkUserAnnotations(c Check, annotations map[string]string) {
	for key := range annotations {
		c.Add(utilvalidation.IsDomainPrefixedKey(c.Path(), strings.ToLower(key))...)
	}
	if validation.ValidateAnnotationsSize(annotations) != nil {
		c.TooLong(validation.TotalAnnotationSizeLimitB)
	}
}
