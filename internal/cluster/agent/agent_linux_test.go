package agent

import (
	"crypto/x509"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/proa-project/proa/internal/cluster/config"
	"github.com/proa-project/proa/internal/cluster/pki"
)

func TestTheCertificateOfAServersOwnNodeIsRenewed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca, err := pki.NewAuthority("test")
		if err != nil {
			t.Fatal(err)
		}
		m := &Machine{config: config.Default(), addresses: []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")}}
		source := m.certifiedBy(ca)
		var last *x509.Certificate
		for _, step := range []struct {
			pause   time.Duration
			renewed bool
		}{{0, true}, {pki.Life / 3, false}, {pki.Life / 3, true}, {2 * pki.Life, true}} {
			time.Sleep(step.pause)
			certificate, err := source(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			if certificate.Leaf.Equal(last) == step.renewed {
				t.Errorf("after %s more, renewed is not %t", step.pause, step.renewed)
			}
			last = certificate.Leaf
			for _, address := range m.addresses {
				if _, err := last.Verify(x509.VerifyOptions{Roots: ca.Pool(), DNSName: address.String()}); err != nil {
					t.Errorf("after %s more: %v", step.pause, err)
				}
			}
		}
	})
}
