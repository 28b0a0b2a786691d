package translate

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/node/volume"
)

const largestEnvFile = 1 << 20

// fileValue reads a variable from a file that a container wrote in the volume at dir.
func fileValue(dir string, ref *corev1.FileKeySelector) (value string, found bool, err error) {
	optional := ptr.Deref(ref.Optional, false)
	text, err := volume.ReadFile(dir, ref.Path, largestEnvFile)
	if optional && errors.Is(err, fs.ErrNotExist) {
		return "", false, nil
	}
	if err == nil {
		value, found, err = lookUp(string(text), ref.Key)
	}
	switch {
	case err != nil:
		return "", false, fmt.Errorf("couldn't parse env file %q: %w", ref.Path, err)
	case !found && !optional:
		return "", false, fmt.Errorf("environment variable key %q not found in file %q", ref.Key, ref.Path)
	}
	return value, found, nil
}

// lookUp finds a key among lines of KEY='value', where a value may span lines. Its errors never
// quote the file, which may hold secrets.
func lookUp(text, key string) (value string, found bool, err error) {
	rest := strings.TrimPrefix(strings.ReplaceAll(text, "\r\n", "\n"), "\ufeff")
	for {
		rest = strings.TrimLeft(rest, " \t\n")
		line, next, _ := strings.Cut(rest, "\n")
		if line == "" {
			return "", false, nil
		}
		if line[0] == '#' {
			rest = next
			continue
		}
		name, _, assigns := strings.Cut(line, "=")
		if !assigns || name == "" || name != strings.TrimSpace(name) {
			return "", false, errors.New("each line must have the form KEY='value'")
		}
		quoted, opened := strings.CutPrefix(rest[len(name)+1:], "'")
		value, after, closed := strings.Cut(quoted, "'")
		if !opened || !closed {
			return "", false, fmt.Errorf("the value of %s must be enclosed in single quotes", name)
		}
		line, rest, _ = strings.Cut(after, "\n")
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			return "", false, fmt.Errorf("unexpected content after the closing quote of %s", name)
		}
		if name == key {
			return value, true, nil
		}
	}
}
