package dns

import (
	"strings"
	"testing"

	"github.com/miekg/dns"
)

func FuzzAddressesInNames(f *testing.F) {
	for _, name := range []string{"5.0.244.10.in-addr.arpa.", "10-244-0-5", "fd00--5", strings.Repeat("a.", 32) + "ip6.arpa."} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if address := reversed(name); address.IsValid() && !address.Is4In6() {
			if back, err := dns.ReverseAddr(address.String()); err != nil || !strings.EqualFold(back, dns.Fqdn(name)) {
				t.Errorf("%q was read as %s", name, address)
			}
		}
		if address, ok := undash(name); ok && (!address.IsValid() || address.Zone() != "") {
			t.Errorf("%q was read as %s", name, address)
		}
	})
}
