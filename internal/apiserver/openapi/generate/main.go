//go:build ignore

// This program prints the definitions that openapi-gen has put beside it. See run.sh.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"maps"
	"slices"
	"strings"

	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

func main() {
	definitions := GetOpenAPIDefinitions(func(name string) spec.Ref { return spec.MustCreateRef("#/definitions/" + name) })
	for _, name := range slices.Sorted(maps.Keys(definitions)) {
		d, v2 := definitions[name], ""
		if simpler, ok := d.Schema.Extensions[common.ExtensionV2Schema]; ok {
			v2 = encode(simpler)
			delete(d.Schema.Extensions, common.ExtensionV2Schema)
		}
		fmt.Printf("%s\t%s\t%s\t%s\n", name, strings.Join(d.Dependencies, " "), encode(d.Schema), v2)
	}
}

func encode(schema any) string {
	data, err := json.Marshal(schema)
	if err != nil {
		log.Fatal(err)
	}
	return string(data)
}
