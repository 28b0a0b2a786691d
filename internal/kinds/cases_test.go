package kinds_test

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var record = flag.Bool("record", false, "write into testdata the answers of the cluster in $KUBECONFIG, which should be upstream's API server alone")

// TestCases sends the requests in testdata/*.txt, and expects the answers that upstream gave. A line is one of:
//
//	given {...}      creates another object, which stays
//	object {...}     sets the manifest that creates start from, and creates it as it is
//	under PATH       puts PATH before the paths of later edits, but for those that start with a slash
//	as USER GROUP    sends later requests as somebody else, or with no words as the administrator again
//	create EDITS     creates the manifest with edits: `a.0.b: 1, labels/x.io/y: z` (a null removes)
//	update EDITS     edits what the last create stored; any other word names a subresource
//	post NAME {...}  sends a body to one of its subresources
//	delete {...}     deletes it with these options
//
// In a path, a slash after the first step starts a key that may hold dots. Under each request is
// its answer, indented. Each line of that may be cut short:
//
//	! a cause of the refusal
//	~ a warning
//	+ a field that the server set or changed, beyond those that it set in the unedited manifest
//
// Write only the requests, and have upstream write the answers:
//
//	UPSTREAM_PARTS=api lab/upstream go test ./internal/kinds -run TestCases/NAME -record
func TestCases(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(files) == 0 {
		t.Fatal("no cases", err)
	}
	for _, file := range files {
		name := strings.TrimSuffix(filepath.Base(file), ".txt")
		t.Run(name, func(t *testing.T) {
			if !*record {
				t.Parallel()
			}
			runFile(t, file, newSession(t, strings.ReplaceAll(name, "_", "-")))
		})
	}
}

func runFile(t *testing.T, file string, s *session) {
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	const indent = "  "
	var rewritten []string
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	for n, line := range lines {
		if strings.HasPrefix(line, indent) {
			continue
		}
		if rewritten = append(rewritten, line); line == "" || line[0] == '#' {
			continue
		}
		var want []string
		for _, next := range lines[n+1:] {
			answer, ok := strings.CutPrefix(next, indent)
			if !ok {
				break
			}
			want = append(want, answer)
		}
		got := s.do(line)
		if !slices.EqualFunc(got, want, strings.HasPrefix) {
			if !*record {
				t.Errorf("%s:%d: %s\ngot:\n%s\nwant:\n%s", file, n+1, line, strings.Join(got, "\n"), strings.Join(want, "\n"))
			}
			want = abridged(got)
		}
		for _, answer := range want {
			rewritten = append(rewritten, indent+answer)
		}
	}
	if *record {
		if err := os.WriteFile(file, []byte(strings.Join(rewritten, "\n")+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

// abridged leaves out long explanations, and the structs that upstream prints in its own internal form.
func abridged(answers []string) (short []string) {
	for _, answer := range answers {
		if answer[0] != '+' {
			answer, _, _ = strings.Cut(answer, "\n")
			answer, _, _ = strings.Cut(answer, ": {")
			answer, _, _ = strings.Cut(answer, ": [{")
			if runes := []rune(answer); len(runes) > 150 {
				answer = string(runes[:150])
			}
		}
		short = append(short, strings.TrimSpace(answer))
	}
	return short
}
