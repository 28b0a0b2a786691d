package flex

import (
	"encoding/json"
	"maps"
	"strings"
	"testing"
)

func FuzzOptionsForABatchFile(f *testing.F) {
	f.Add("share", `\\server\a b" & echo %PATH% | (^!) <é😀>`)
	f.Fuzz(func(t *testing.T, key, value string) {
		plain, _ := json.Marshal(map[string]string{key: value, "kubernetes.io/readwrite": "rw"})
		safe := inert(string(plain))
		var want, got map[string]string
		if json.Unmarshal(plain, &want) != nil || json.Unmarshal([]byte(safe), &got) != nil || !maps.Equal(got, want) {
			t.Errorf("%s became %s", plain, safe)
		}
		if strings.ContainsAny(safe, "&|<>^%!() ;=\t\r\n'$`") || strings.Contains(safe, `\"`) {
			t.Errorf("a shell would act on %s", safe)
		}
	})
}
