package kinds

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/x509"
	"fmt"
	"maps"
	"net/mail"
	"slices"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

type podCertificateRequest = certificatesv1.PodCertificateRequest

func podCertificateRequests() *Kind {
	type request = podCertificateRequest
	return Def[*request]{
		Version: certificatesv1.SchemeGroupVersion, Plural: "podcertificaterequests", Namespaced: true,
		NeedsResourceVersion: true,
		Default:              func(r *request) { orDefault(&r.Spec.MaxExpirationSeconds, 24*3600) },
		Validate:             checkPodCertificateRequest,
		Status:               guardedStatus(checkPodCertificateStatus),
		Fields: Fields[*request]{
			"spec.signerName": func(r *request) string { return r.Spec.SignerName },
			"spec.podName":    func(r *request) string { return r.Spec.PodName },
			"spec.nodeName":   func(r *request) string { return string(r.Spec.NodeName) },
		},
		Table: Table[*request]{NoAge: true, Columns: []Column[*request]{
			textColumn("PodName", "The pod that the certificate is for.", func(r *request) string { return r.Spec.PodName }),
			textColumn("ServiceAccountName", "That pod's service account.", func(r *request) string { return r.Spec.ServiceAccountName }),
			textColumn("NodeName", "That pod's node.", func(r *request) string { return string(r.Spec.NodeName) }),
			textColumn("SignerName", "Who is asked to sign.", func(r *request) string { return r.Spec.SignerName }),
			textColumn("State", "How far the request has come.", podCertificateState),
			textColumn("UnverifiedUserAnnotations", "What the pod's author tells the signer.", func(r *request) string {
				notes := r.Spec.UnverifiedUserAnnotations
				return orNone(strings.Join(mapped(slices.Sorted(maps.Keys(notes)), func(key string) string { return key + "=" + notes[key] }), ","))
			}),
		}},
	}.Build()
}

const (
	certificatePending = "Pending"
	certificateIssued  = certificatesv1.PodCertificateRequestConditionTypeIssued
)

func podCertificateState(r *podCertificateRequest) string {
	for _, c := range r.Status.Conditions {
		if c.Type == certificateIssued || c.Type == "Denied" || c.Type == "Failed" {
			return c.Type
		}
	}
	return certificatePending
}

func checkPodCertificateRequest(c Check, r, old *podCertificateRequest) {
	c, s := c.At("spec"), &r.Spec
	if old != nil {
		c.Unchanged(s, &old.Spec)
		return
	}
	checkSignerName(c.At("signerName"), s.SignerName)
	checkUserAnnotations(c.At("unverifiedUserAnnotations"), s.UnverifiedUserAnnotations)
	for _, f := range [][3]string{
		{"pod", s.PodName, string(s.PodUID)}, {"serviceAccount", s.ServiceAccountName, string(s.ServiceAccountUID)}, {"node", string(s.NodeName), string(s.NodeUID)},
	} {
		c.At(f[0] + "Name").DNSSubdomain(f[1])
		if f[2] == "" {
			c.At(f[0]+"UID").Invalid("", "must not be empty")
		}
		c.At(f[0]+"UID").MaxBytes(f[2], 128)
	}
	most := int32(91 * 24 * 3600)
	if domain, _, _ := strings.Cut(s.SignerName, "/"); domain == "kubernetes.io" || strings.HasSuffix(domain, ".kubernetes.io") {
		most = 24 * 3600
	}
	if n := *s.MaxExpirationSeconds; n < 3600 || n > most {
		c.At("maxExpirationSeconds").Invalidf(n, "must be in the range [%d, %d]", 3600, most)
	}
	if len(s.StubPKCS10Request) == 0 {
		c.Invalid(field.OmitValueType{}, "exactly one of (stubPKCS10Request) or (pkixPublicKey, proofOfPossession) must be set")
		return
	}
	checkStubRequest(c.At("stubPKCS10Request"), s.StubPKCS10Request)
}

// checkUserAnnotations requires keys that have a domain, and a bounded size.
func checkUserAnnotations(c Check, annotations map[string]string) {
	for key := range annotations {
		c.Add(validation.IsDomainPrefixedKey(c.Path(), strings.ToLower(key))...)
	}
	if apivalidation.ValidateAnnotationsSize(annotations) != nil {
		c.TooLong(apivalidation.TotalAnnotationSizeLimitB)
	}
}

func checkStubRequest(c Check, der []byte) {
	if !c.MaxBytes(string(der), 10<<10) {
		return
	}
	request, err := x509.ParseCertificateRequest(der)
	if err != nil {
		c.Invalid(field.OmitValueType{}, "must be a valid PKCS#10 CSR")
		return
	}
	supported := false
	switch key := request.PublicKey.(type) {
	case ed25519.PublicKey:
		supported = true
	case *ecdsa.PublicKey:
		supported = key.Curve.Params().BitSize >= 256
	case *rsa.PublicKey:
		supported = key.Size()*8 == 3072 || key.Size()*8 == 4096
	}
	if !supported {
		c.Invalid(field.OmitValueType{}, "the key must be one of RSA3072, RSA4096, ECDSAP256, ECDSAP384, ECDSAP521 and ED25519")
	} else if request.CheckSignature() != nil {
		c.Invalid(field.OmitValueType{}, "invalid signature")
	}
}

func checkPodCertificateStatus(c Check, r, old *podCertificateRequest) {
	c, s := c.At("status"), &r.Status
	c.At("conditions").Conditions(s.Conditions)
	for i, condition := range s.Conditions {
		c := c.At("conditions", fmt.Sprintf("[%d]", i))
		if !oneOf(c.At("type"), condition.Type, certificateIssued, "Denied", "Failed") {
			continue
		}
		if i > 0 {
			c.At("type").Invalid(condition.Type, `There may be at most one condition with type "Issued", "Denied", or "Failed"`)
		}
		oneOf(c.At("status"), condition.Status, metav1.ConditionTrue)
	}
	switch state := podCertificateState(r); {
	case c.Errors() > 0:
	case podCertificateState(old) != certificatePending:
		if !same(s, &old.Status) {
			c.Invalid(field.OmitValueType{}, "immutable after PodCertificateRequest is issued, denied, or failed")
		}
	case state == certificateIssued:
		checkIssuedCertificate(c, r)
	case s.CertificateChain != "" || s.NotBefore != nil || s.BeginRefreshAt != nil || s.NotAfter != nil:
		c.Invalid(field.OmitValueType{}, "non-condition status fields must be empty unless the certificate is issued")
	}
}

func checkIssuedCertificate(c Check, r *podCertificateRequest) {
	s, chain := &r.Status, c.At("certificateChain")
	if !chain.MaxBytes(s.CertificateChain, 100<<10) {
		return
	}
	certificates, err := parseCertificates([]byte(s.CertificateChain))
	if err != nil {
		chain.Invalid(field.OmitValueType{}, err.Error())
		return
	}
	leaf := certificates[0]
	checkLeafNames(chain, leaf)
	request, err := x509.ParseCertificateRequest(r.Spec.StubPKCS10Request)
	if key, ok := leaf.PublicKey.(interface{ Equal(crypto.PublicKey) bool }); err != nil || !ok || !key.Equal(request.PublicKey) {
		chain.Invalid(field.OmitValueType{}, "leaf certificate was not issued to the requested public key")
		return
	}
	for name, at := range map[string]*metav1.Time{"notBefore": s.NotBefore, "notAfter": s.NotAfter, "beginRefreshAt": s.BeginRefreshAt} {
		if at == nil {
			c.At(name).Required("must be present and consistent with the issued certificate")
		}
	}
	const slack = 10 * time.Minute
	switch lifetime := leaf.NotAfter.Sub(leaf.NotBefore); {
	case c.Errors() > 0:
	case !s.NotBefore.Time.Equal(leaf.NotBefore):
		c.At("notBefore").Invalid(s.NotBefore, "must be set to the NotBefore time encoded in the leaf certificate")
	case time.Since(leaf.NotBefore).Abs() >= 5*time.Minute:
		c.At("notBefore").Invalid(s.NotBefore, "must be set to within 5 minutes of kube-apiserver's current time")
	case !s.NotAfter.Time.Equal(leaf.NotAfter):
		c.At("notAfter").Invalid(s.NotAfter, "must be set to the NotAfter time encoded in the leaf certificate")
	case lifetime < time.Hour:
		chain.Invalid(lifetime, "leaf certificate lifetime must be >= 1 hour")
	case lifetime > time.Duration(*r.Spec.MaxExpirationSeconds)*time.Second:
		chain.Invalidf(lifetime, "leaf certificate lifetime must be <= spec.maxExpirationSeconds (%d)", *r.Spec.MaxExpirationSeconds)
	case s.BeginRefreshAt.Time.Before(leaf.NotBefore.Add(slack)):
		c.At("beginRefreshAt").Invalid(s.BeginRefreshAt, "must be at least 10 minutes after status.notBefore")
	case s.BeginRefreshAt.After(leaf.NotAfter.Add(-slack)):
		c.At("beginRefreshAt").Invalid(s.BeginRefreshAt, "must be at least 10 minutes before status.notAfter")
	}
}

func checkLeafNames(c Check, leaf *x509.Certificate) {
	for _, name := range leaf.DNSNames {
		if slices.Contains(strings.Split(name, "."), "") {
			c.Invalid(name, "leaf certificate should not contain a DNSName with an empty label")
		}
	}
	for _, address := range leaf.EmailAddresses {
		if _, err := mail.ParseAddress(address); err != nil {
			c.Invalid(address, "leaf certificate should not contain invalid EmailAddress")
		}
	}
}
