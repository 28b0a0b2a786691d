//go:build !linux

package main

import (
	"errors"

	"github.com/spf13/cobra"
)

func importToNode(*cobra.Command, string, []string) error {
	return errors.New("Proa keeps images only on Linux; elsewhere, import them with the container runtime's own tool")
}
