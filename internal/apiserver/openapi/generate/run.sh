#!/bin/sh
# Writes definitions.tsv.gz. openapi-gen turns the API types into Go code, which is too large to
# compile into the product, and main.go runs that code once.
set -eu
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
go tool openapi-gen --output-dir "$work/main" --output-pkg main --report-filename /dev/null \
  $(go list -deps $(go list k8s.io/api/... | grep '/v[0-9]*$') | grep ^k8s.io/api/) \
  k8s.io/apimachinery/pkg/api/resource k8s.io/apimachinery/pkg/apis/meta/v1 k8s.io/apimachinery/pkg/runtime \
  k8s.io/apimachinery/pkg/util/intstr k8s.io/apimachinery/pkg/version \
  k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1 k8s.io/kube-aggregator/pkg/apis/apiregistration/v1
cp generate/main.go "$work/main"
go run -gcflags=-N "$work"/main/*.go >"$work/out"
gzip -9n <"$work/out" >definitions.tsv.gz
