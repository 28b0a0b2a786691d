package kinds

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apiserver/pkg/authentication/user"
)

type (
	signingRequest   = certificatesv1.CertificateSigningRequest
	signingCondition = certificatesv1.CertificateSigningRequestCondition
)

func certificateSigningRequests() *Kind {
	return Def[*signingRequest]{
		Version: certificatesv1.SchemeGroupVersion, Plural: "certificatesigningrequests", Short: []string{"csr"},
		ValidName: anyPathSegment,
		Resets:    [][]string{{"spec"}, {"status"}},
		Stamp: func(r *signingRequest, by user.Info) {
			s := &r.Spec
			s.Username, s.UID, s.Groups, s.Extra = by.GetName(), by.GetUID(), slices.Clone(by.GetGroups()), map[string]certificatesv1.ExtraValue{}
			for key, values := range by.GetExtra() {
				s.Extra[key] = slices.Clone(values)
			}
		},
		Prepare: func(r, old *signingRequest) {
			if old != nil {
				r.Spec = old.Spec
			}
		},
		Validate: func(c Check, r, old *signingRequest) {
			if old == nil {
				checkSigningSpec(c.At("spec"), &r.Spec)
			}
		},
		Status: &Sub[*signingRequest]{
			Prepare: func(r, old *signingRequest) {
				keepDecisions(r, old)
				stampSigningConditions(r, old)
			},
			Validate: func(c Check, r, old *signingRequest) {
				checkSigningStatus(c, r, old)
				checkNoNewDecision(c, r, old)
			},
			Resets: [][]string{{"spec"}, {"status", "conditions"}},
		},
		Subresources: map[string]Sub[*signingRequest]{"approval": {
			Prepare: func(r, old *signingRequest) {
				r.Spec, r.Status.Certificate = old.Spec, old.Status.Certificate
				stampSigningConditions(r, old)
			},
			Validate: checkSigningStatus,
			Resets:   [][]string{{"spec"}, {"status", "certificate"}},
		}},
		Fields: Fields[*signingRequest]{"spec.signerName": func(r *signingRequest) string { return r.Spec.SignerName }},
		Table: Table[*signingRequest]{NoAge: true, Columns: []Column[*signingRequest]{
			ageColumn[*signingRequest](),
			textColumn("SignerName", "Who is asked to sign.", func(r *signingRequest) string { return orNone(r.Spec.SignerName) }),
			textColumn("Requestor", "Who asks.", func(r *signingRequest) string { return r.Spec.Username }),
			textColumn("RequestedDuration", "How long the certificate should last.", func(r *signingRequest) string {
				if r.Spec.ExpirationSeconds == nil {
					return "<none>"
				}
				return duration.HumanDuration(time.Duration(*r.Spec.ExpirationSeconds) * time.Second)
			}),
			textColumn("Condition", "How far the request has come.", signingState),
		}},
	}.Build()
}

func signingConditions(r *signingRequest, of certificatesv1.RequestConditionType) []signingCondition {
	return slices.DeleteFunc(slices.Clone(r.Status.Conditions), func(c signingCondition) bool { return c.Type != of })
}

func signingState(r *signingRequest) string {
	state := "Pending"
	if len(signingConditions(r, certificatesv1.CertificateDenied)) > 0 {
		state = "Denied"
	} else if len(signingConditions(r, certificatesv1.CertificateApproved)) > 0 {
		state = "Approved"
	}
	if len(signingConditions(r, certificatesv1.CertificateFailed)) > 0 {
		state += ",Failed"
	}
	if len(r.Status.Certificate) > 0 {
		state += ",Issued"
	}
	return state
}

// keepDecisions undoes a signer's edits of what only an approver may say.
func keepDecisions(r, old *signingRequest) {
	for _, decision := range []certificatesv1.RequestConditionType{certificatesv1.CertificateApproved, certificatesv1.CertificateDenied} {
		had := signingConditions(old, decision)
		if len(had) != len(signingConditions(r, decision)) {
			continue // validation refuses it
		}
		for i, condition := range r.Status.Conditions {
			if condition.Type == decision {
				r.Status.Conditions[i], had = had[0], had[1:]
			}
		}
	}
}

func stampSigningConditions(r, old *signingRequest) {
	now := metav1.Now()
	for i := range r.Status.Conditions {
		c := &r.Status.Conditions[i]
		if c.LastUpdateTime.IsZero() {
			c.LastUpdateTime = now
		}
		if !c.LastTransitionTime.IsZero() {
			continue
		}
		c.LastTransitionTime = now
		if had := signingConditions(old, c.Type); len(had) > 0 && had[0].Status == c.Status {
			c.LastTransitionTime = had[0].LastTransitionTime
		}
	}
}

func checkSigningSpec(c Check, s *certificatesv1.CertificateSigningRequestSpec) {
	if err := verifySigningRequest(s.Request); err != nil {
		c.At("request").Invalid(s.Request, err.Error())
	}
	if len(s.Usages) == 0 {
		c.At("usages").Required("")
	}
	for i, usage := range s.Usages {
		oneOf(c.At("usages").Index(i), usage, "any", "cert sign", "client auth", "code signing", "content commitment", "crl sign",
			"data encipherment", "decipher only", "digital signature", "email protection", "encipher only", "ipsec end system", "ipsec tunnel",
			"ipsec user", "key agreement", "key encipherment", "microsoft sgc", "netscape sgc", "ocsp signing", "s/mime", "server auth",
			"signing", "timestamping")
	}
	checkUnique(c.At("usages"), s.Usages, itself)
	if s.SignerName == "kubernetes.io/legacy-unknown" {
		c.At("signerName").Invalid(s.SignerName, "the legacy signerName is not allowed via this API version")
	} else {
		checkSignerName(c.At("signerName"), s.SignerName)
	}
	if n := s.ExpirationSeconds; n != nil && *n < 600 {
		c.At("expirationSeconds").Invalid(*n, "may not specify a duration less than 600 seconds (10 minutes)")
	}
}

func verifySigningRequest(text []byte) error {
	block, _ := pem.Decode(text)
	if block == nil || block.Type != "CERTIFICATE REQUEST" {
		return errors.New("PEM block type must be CERTIFICATE REQUEST")
	}
	request, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return err
	}
	return request.CheckSignature()
}

func checkSigningStatus(c Check, r, old *signingRequest) {
	list := c.At("status", "conditions")
	var types seen[certificatesv1.RequestConditionType]
	for i, condition := range r.Status.Conditions {
		c := list.Index(i)
		c.At("type").NotEmpty(string(condition.Type))
		allowed := []corev1.ConditionStatus{corev1.ConditionFalse, corev1.ConditionTrue, corev1.ConditionUnknown}
		if isFinalCondition(condition.Type) {
			allowed = []corev1.ConditionStatus{corev1.ConditionTrue}
		}
		requiredOneOf(c.At("status"), condition.Status, allowed...)
		if types.again(condition.Type) {
			c.At("type").Duplicate(condition.Type)
		}
	}
	if types.has(certificatesv1.CertificateApproved) && types.has(certificatesv1.CertificateDenied) {
		const approved, denied = `conditions[{"type": "Approved"}]`, `conditions[{"type": "Denied"}]`
		list.Invalid("{"+approved+", "+denied+"}", "must specify at most one of: `"+approved+"`, `"+denied+"`")
	}
	for _, was := range old.Status.Conditions {
		if isFinalCondition(was.Type) && !types.has(was.Type) {
			list.Forbidden(fmt.Sprintf("updates may not remove a condition of type %q", was.Type))
		}
	}
	if c, text := c.At("status", "certificate"), r.Status.Certificate; !bytes.Equal(text, old.Status.Certificate) {
		if _, err := parseCertificates(text); err != nil && len(text) > 0 {
			c.Invalid("<certificate data>", err.Error())
		}
		if len(old.Status.Certificate) > 0 {
			c.Forbidden("updates may not modify existing certificate content")
		}
	}
}

// checkNoNewDecision keeps a signer from approving or denying.
func checkNoNewDecision(c Check, r, old *signingRequest) {
	for _, decision := range []certificatesv1.RequestConditionType{certificatesv1.CertificateApproved, certificatesv1.CertificateDenied} {
		if len(signingConditions(r, decision)) > len(signingConditions(old, decision)) {
			c.At("status", "conditions").Forbidden(fmt.Sprintf("updates may not add a condition of type %q", decision))
		}
	}
}

func isFinalCondition(t certificatesv1.RequestConditionType) bool {
	return t == certificatesv1.CertificateApproved || t == certificatesv1.CertificateDenied || t == certificatesv1.CertificateFailed
}

var errNoCertificate = errors.New("must contain at least one CERTIFICATE PEM block")

// parseCertificates reads PEM text that holds certificates only, and at least one.
func parseCertificates(text []byte) (certificates []*x509.Certificate, err error) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			return nil, fmt.Errorf("only CERTIFICATE PEM blocks are allowed, found %q", block.Type)
		}
		if len(block.Headers) > 0 {
			return nil, errors.New("no PEM block headers are permitted")
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, err
		}
		certificates = append(certificates, certificate)
	}
	if certificates == nil {
		return nil, errNoCertificate
	}
	return certificates, nil
}

// checkSignerName requires a domain and a path, such as example.com/signer.
func checkSignerName(c Check, name string) {
	if !c.NotEmpty(name) {
		return
	}
	domain, path, _ := strings.Cut(name, "/")
	if strings.Count(name, "/") != 1 {
		c.Invalid(name, "must be a fully qualified domain and path of the form 'example.com/signer-name'")
		return
	}
	c.MaxBytes(domain, 253)
	for label := range strings.SplitSeq(domain, ".") {
		if !isDNSLabel(label) {
			c.Invalidf(domain, "validating label %q: must be a lowercase RFC 1123 label", label)
			break
		}
	}
	if !strings.Contains(domain, ".") {
		c.Invalid(domain, "should be a domain with at least two segments separated by dots")
	}
	for label := range strings.SplitSeq(path, ".") {
		if !isDNSSubdomain(label) {
			c.Invalidf(path, "validating label %q: must be a lowercase RFC 1123 subdomain", label)
			break
		}
	}
	// Room for a domain, and for a namespace and an object's name in the path.
	c.MaxBytes(name, 253+1+63+1+253)
}
