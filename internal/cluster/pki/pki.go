// Package pki holds a cluster's keys, and issues its certificates.
//
// Only the two authorities and the keys for tokens and Secrets are kept, in one file that its owner
// alone can read. The authorities are good at any date, so a cluster may be made under a wrong clock.
// Every other certificate is issued when it is needed, so none can be found expired at start.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"sync"
	"time"
)

const (
	// Timeless is the life of a certificate whose key is kept with its authority's, which an end
	// would not protect.
	Timeless time.Duration = -1
	// Life is how long an issued certificate is good for.
	Life = 365 * 24 * time.Hour
	// clockSkew is how far behind ours a peer's clock may be.
	clockSkew = time.Hour
)

// Pair is a certificate with its key.
type Pair struct {
	Certificate *x509.Certificate
	Key         *ecdsa.PrivateKey
}

// NewKey returns a key of the one type that Proa uses.
func NewKey() (*ecdsa.PrivateKey, error) { return ecdsa.GenerateKey(elliptic.P256(), rand.Reader) }

// NewAuthority returns a self-signed CA.
func NewAuthority(name string) (*Pair, error) {
	key, err := NewKey()
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
	certificate, err := (&Pair{template, key}).SignFor(template, key.Public(), Timeless)
	return &Pair{certificate, key}, err
}

// Client describes the certificate of a user.
func Client(name string, groups ...string) *x509.Certificate {
	return &x509.Certificate{
		Subject:     pkix.Name{CommonName: name, Organization: groups},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
}

// Server describes the certificate of a server that is reached at these names and addresses.
func Server(name string, hosts ...string) *x509.Certificate {
	template := Client(name)
	template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return template
}

// Issue returns a certificate signed by p, with a new key.
func (p *Pair) Issue(template *x509.Certificate) (*Pair, error) { return p.IssueFor(template, Life) }

// IssueFor is Issue for a certificate with a life of its own.
func (p *Pair) IssueFor(template *x509.Certificate, life time.Duration) (*Pair, error) {
	key, err := NewKey()
	if err != nil {
		return nil, err
	}
	certificate, err := p.SignFor(template, key.Public(), life)
	return &Pair{certificate, key}, err
}

// SignFor returns a certificate signed by p for somebody else's key.
func (p *Pair) SignFor(template *x509.Certificate, key crypto.PublicKey, life time.Duration) (*x509.Certificate, error) {
	dated := *template
	dated.NotBefore, dated.NotAfter = time.Now().Add(-clockSkew), time.Now().Add(life)
	if life == Timeless {
		dated.NotBefore, dated.NotAfter = time.Unix(0, 0), time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC) // RFC 5280, 4.1.2.5
	}
	der, err := x509.CreateCertificate(rand.Reader, &dated, p.Certificate, key, p.Key)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

// Renewing returns a source of a certificate signed by p, which issues the first when it is asked,
// and another whenever the last is half through its life.
func (p *Pair) Renewing(template *x509.Certificate) func() (*tls.Certificate, error) {
	var mu sync.Mutex
	var current *tls.Certificate
	return func() (*tls.Certificate, error) {
		mu.Lock()
		defer mu.Unlock()
		if current == nil || Due(current.Leaf) {
			issued, err := p.Issue(template)
			if err != nil {
				return nil, err
			}
			current = issued.TLS()
		}
		return current, nil
	}
}

// Due reports whether a certificate is half through its life, or the clock has gone back past its start.
func Due(c *x509.Certificate) bool {
	return time.Until(c.NotAfter) < Life/2 || time.Now().Before(c.NotBefore)
}

// TLS returns the pair as package tls wants it.
func (p *Pair) TLS() *tls.Certificate {
	return &tls.Certificate{Certificate: [][]byte{p.Certificate.Raw}, PrivateKey: p.Key, Leaf: p.Certificate}
}

// Pool returns a pool that trusts this authority alone.
func (p *Pair) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(p.Certificate)
	return pool
}

// CertificatePEM encodes the certificate.
func (p *Pair) CertificatePEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.Certificate.Raw})
}

// KeyPEM encodes a key.
func KeyPEM(key *ecdsa.PrivateKey) []byte {
	der, _ := x509.MarshalECPrivateKey(key) // fails only for a curve that NewKey does not use
	return pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})
}
