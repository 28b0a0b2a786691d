package flex

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf16"
)

// inert rewrites options as equal JSON in which cmd.exe finds nothing to act on. A batch file's
// arguments pass through that shell, no quoting holds against it, and pods choose the options.
func inert(options string) string {
	var values map[string]string
	_ = json.Unmarshal([]byte(options), &values) // it comes from Options
	quote := func(text string) string {
		var out strings.Builder
		for _, unit := range utf16.Encode([]rune(text)) {
			if r := rune(unit); r < unicode.MaxASCII && (unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("-._/:", r)) {
				out.WriteRune(r)
			} else {
				fmt.Fprintf(&out, `\u%04x`, unit)
			}
		}
		return `"` + out.String() + `"`
	}
	var fields []string
	for _, key := range slices.Sorted(maps.Keys(values)) {
		fields = append(fields, quote(key)+":"+quote(values[key]))
	}
	return "{" + strings.Join(fields, ",") + "}"
}
