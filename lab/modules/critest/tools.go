//go:build tools

// Package tools keeps in go.mod what critest needs, which is a test and so cannot be a tool.
package tools

import (
	_ "sigs.k8s.io/cri-tools/pkg/benchmark"
	_ "sigs.k8s.io/cri-tools/pkg/validate"
)
