package pki

import (
	"crypto/x509"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestKeysAreMadeOnceAndKeptPrivate(t *testing.T) {
	dir := t.TempDir()
	made, err := LoadOrCreate(dir)
	if err != nil {
		t.Fatal(err)
	}
	loaded, err := LoadOrCreate(dir)
	if err != nil || !loaded.CA.Certificate.Equal(made.CA.Certificate) || !loaded.FrontProxyCA.Key.Equal(made.FrontProxyCA.Key) || !loaded.Token.Equal(made.Token) {
		t.Errorf("other keys came back: %v", err)
	}
	if info, err := os.Stat(filepath.Join(dir, KeysFile)); err != nil || info.Mode().Perm()&0o077 != 0 {
		t.Errorf("got %v, %v", info, err)
	}
}

func TestUnreadableKeysAreRefusedAndLeftAlone(t *testing.T) {
	for content, want := range map[string]string{`{"version":99}`: "format 99", `{"version":1,"ca":"x"}`: "PEM", "": "unexpected end"} {
		dir := t.TempDir()
		path := filepath.Join(dir, KeysFile)
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := LoadOrCreate(dir); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", content, err, want)
		}
		if after, _ := os.ReadFile(path); string(after) != content {
			t.Errorf("%s became %s", content, after)
		}
	}
}

func TestAServedCertificateIsNeverFoundExpired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca, err := NewAuthority("test")
		if err != nil {
			t.Fatal(err)
		}
		source := ca.Renewing(Server("api", "api.example"))
		for _, pause := range []time.Duration{0, Life / 3, Life / 3, 2 * Life} {
			time.Sleep(pause)
			certificate, err := source()
			if err == nil {
				_, err = certificate.Leaf.Verify(x509.VerifyOptions{Roots: ca.Pool(), DNSName: "api.example", CurrentTime: time.Now().Add(Life / 2)})
			}
			if err != nil {
				t.Errorf("after %s: %v", pause, err)
			}
		}
	})
}
