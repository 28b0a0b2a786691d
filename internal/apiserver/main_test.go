package apiserver_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/proa-project/proa/internal/apitest"
)

type (
	caller = apitest.Caller
	answer = apitest.Answer
)

var start, check, eventually = apitest.Start, apitest.Check, apitest.Eventually

func writeFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file.yaml")
	check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

const (
	inDefault  = "/api/v1/namespaces/default/"
	configMaps = inDefault + "configmaps"
	whoAmI     = "POST /apis/authentication.k8s.io/v1/selfsubjectreviews"
	widgets    = `
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: widgets, kind: Widget}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {size: {type: integer, description: How large it is.}}}}}`
	definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
)
