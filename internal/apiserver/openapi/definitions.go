package openapi

import (
	"bytes"
	_ "embed"
	"fmt"
	"io"
	"strings"

	"github.com/klauspost/compress/gzip"
	"k8s.io/kube-openapi/pkg/common"
)

//go:generate generate/run.sh

// packed has a line for each type, split by tabs: its name, those of the types that it uses, its
// schema, and its schema for OpenAPI v2 if that differs. So a document parses only the types in it.
//
//go:embed definitions.tsv.gz
var packed []byte

const v2Prefix, v3Prefix = "#/definitions/", "#/components/schemas/"

// definitionsOf returns the named types and all that they use. References in them start with prefix.
func definitionsOf(names []string, prefix string) (map[string]common.OpenAPIDefinition, error) {
	unpacked, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	var text strings.Builder
	if _, err := io.Copy(&text, unpacked); err != nil {
		return nil, err
	}
	lines := map[string][]string{}
	for line := range strings.Lines(text.String()) {
		columns := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		lines[columns[0]] = columns[1:]
	}

	definitions := map[string]common.OpenAPIDefinition{}
	for i := 0; i < len(names); i++ {
		name := names[i]
		if _, done := definitions[name]; done {
			continue
		}
		columns, known := lines[name]
		if !known {
			return nil, fmt.Errorf("there is no OpenAPI definition of %s", name)
		}
		uses, schema := strings.Fields(columns[0]), columns[1]
		if prefix == v2Prefix && columns[2] != "" {
			schema = columns[2]
		}
		d := common.OpenAPIDefinition{Dependencies: uses}
		if err := d.Schema.UnmarshalJSON([]byte(strings.ReplaceAll(schema, `"$ref":"`+v2Prefix, `"$ref":"`+prefix))); err != nil {
			return nil, fmt.Errorf("read the OpenAPI definition of %s: %w", name, err)
		}
		definitions[name], names = d, append(names, uses...)
	}
	return definitions, nil
}
