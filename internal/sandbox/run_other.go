//go:build !linux

package sandbox

import "errors"

// Run always fails here.
func Run(Options) (int, error) {
	return 0, errors.New("a sandbox needs Linux; run the control plane alone with: proa up --no-node")
}
