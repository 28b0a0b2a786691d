package join

import (
	"strings"
	"testing"
	"time"

	"github.com/proa-project/proa/internal/cluster/pki"
)

func FuzzToken(f *testing.F) {
	authority, err := pki.NewAuthority("test")
	if err != nil {
		f.Fatal(err)
	}
	keys := &pki.Keys{CA: authority}
	good := NewToken(keys, time.Now().Add(24*time.Hour))
	wanted, _ := parseToken(good)
	f.Add(uint8(0), " ")
	f.Add(uint8(71), "9")
	f.Fuzz(func(t *testing.T, at uint8, inserted string) {
		cut := min(int(at), len(good))
		for _, text := range []string{inserted, good[:cut] + inserted + good[cut:], good[:cut] + inserted} {
			if got, _ := parseToken(text); checkToken(text, keys) == nil && got != wanted {
				t.Errorf("%q was accepted", strings.TrimSpace(text))
			}
		}
	})
}
