package limits

import (
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
)

func FuzzProtobufDepth(f *testing.F) {
	f.Add([]byte("\x08\x01\x12\x02\x08\x02"), uint8(3))
	f.Fuzz(func(t *testing.T, core []byte, levels uint8) {
		message := core
		for range levels {
			message = protowire.AppendBytes(protowire.AppendTag(nil, 1, protowire.BytesType), message)
		}
		if levels > 0 && descend(message, int(levels)) == nil {
			t.Errorf("%d levels passed for fewer", levels)
		}
		if room := int(levels) + len(core) + 1; descend(message, room) != nil {
			t.Errorf("it cannot have %d levels", room)
		}
	})
}

func FuzzYAMLAliases(f *testing.F) {
	f.Add([]byte("a: &a [x, y]\nb: &b [*a, *a]\nc: {<<: {d: *b}}"))
	f.Fuzz(func(t *testing.T, text []byte) {
		// Each alias at most doubles what came before.
		if err := CheckYAML(text); err == errExpanded && len(text) < 40 { //nolint:errorlint // it is not wrapped
			t.Errorf("%q cannot be that large", text)
		}
	})
}
