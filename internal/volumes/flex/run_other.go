//go:build !linux && !windows

package flex

import "os/exec"

func run(cmd *exec.Cmd) error { return cmd.Run() }
