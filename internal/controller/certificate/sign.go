package certificate

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apiserver/pkg/authentication/user"
)

const (
	longestLife = 365 * 24 * time.Hour
	// skew is how far behind the clock of whoever checks a certificate may be.
	skew = 5 * time.Minute
)

func ourSigner(name string) bool {
	return name == certificatesv1.KubeAPIServerClientSignerName || name == certificatesv1.KubeAPIServerClientKubeletSignerName ||
		name == certificatesv1.KubeletServingSignerName
}

// purpose is the one usage that a signer requires.
func purpose(csr *request) (certificatesv1.KeyUsage, x509.ExtKeyUsage) {
	if csr.Spec.SignerName == certificatesv1.KubeletServingSignerName {
		return certificatesv1.UsageServerAuth, x509.ExtKeyUsageServerAuth
	}
	return certificatesv1.UsageClientAuth, x509.ExtKeyUsageClientAuth
}

// examine returns what is asked for, or why its signer may not give that.
func examine(csr *request) (*x509.CertificateRequest, error) {
	block, _ := pem.Decode(csr.Spec.Request)
	if block == nil {
		return nil, errors.New("the request is not PEM")
	}
	asked, err := x509.ParseCertificateRequest(block.Bytes)
	if err == nil {
		err = asked.CheckSignature()
	}
	if err != nil {
		return nil, err
	}
	required, _ := purpose(csr)
	for _, usage := range csr.Spec.Usages {
		if usage != required && usage != certificatesv1.UsageDigitalSignature && usage != certificatesv1.UsageKeyEncipherment {
			return nil, fmt.Errorf("invalid usage for this signer: %s", usage)
		}
	}
	serving, hosts := required == certificatesv1.UsageServerAuth, len(asked.DNSNames)+len(asked.IPAddresses)
	switch {
	case !slices.Contains(csr.Spec.Usages, required):
		err = fmt.Errorf("missing required usage: %s", required)
	case csr.Spec.SignerName == certificatesv1.KubeAPIServerClientSignerName:
	case !slices.Contains(csr.Spec.Usages, certificatesv1.UsageDigitalSignature):
		err = fmt.Errorf("missing required usage: %s", certificatesv1.UsageDigitalSignature)
	case !slices.Equal(asked.Subject.Organization, []string{user.NodesGroup}):
		err = errors.New("subject organization is not system:nodes")
	case !strings.HasPrefix(asked.Subject.CommonName, "system:node:"):
		err = errors.New("subject common name does not begin with system:node: and a name")
	case len(asked.EmailAddresses)+len(asked.URIs) > 0:
		err = errors.New("email and URI subjectAltNames are not allowed")
	case serving && hosts == 0:
		err = errors.New("DNS or IP subjectAltName is required")
	case !serving && hosts > 0:
		err = errors.New("DNS and IP subjectAltNames are not allowed")
	}
	return asked, err
}

// sign returns PEM. Of a request's extensions, only its alternative names are kept.
func sign(ca *tls.Certificate, csr *request, asked *x509.CertificateRequest, now time.Time) ([]byte, error) {
	issuer, err := x509.ParseCertificate(ca.Certificate[0])
	if err != nil {
		return nil, err
	}
	life := min(longestLife, issuer.NotAfter.Sub(now))
	if life <= 0 {
		return nil, fmt.Errorf("the cluster's CA expired at %s", issuer.NotAfter)
	}
	if seconds := csr.Spec.ExpirationSeconds; seconds != nil {
		life = min(life, time.Duration(*seconds)*time.Second)
	}
	_, extended := purpose(csr)
	template := &x509.Certificate{
		Subject: asked.Subject, DNSNames: asked.DNSNames, IPAddresses: asked.IPAddresses, EmailAddresses: asked.EmailAddresses, URIs: asked.URIs,
		NotBefore: now.Add(-skew), NotAfter: now.Add(life), ExtKeyUsage: []x509.ExtKeyUsage{extended}, BasicConstraintsValid: true,
	}
	if slices.Contains(csr.Spec.Usages, certificatesv1.UsageDigitalSignature) {
		template.KeyUsage |= x509.KeyUsageDigitalSignature
	}
	if slices.Contains(csr.Spec.Usages, certificatesv1.UsageKeyEncipherment) {
		template.KeyUsage |= x509.KeyUsageKeyEncipherment
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer, asked.PublicKey, ca.PrivateKey)
	if err != nil {
		return nil, fmt.Errorf("sign the certificate: %w", err)
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), nil
}
