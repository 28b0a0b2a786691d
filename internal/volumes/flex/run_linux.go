package flex

import (
	"os/exec"
	"runtime"
	"syscall"
)

// run ends a call when this process ends, so that it cannot overlap those of the next. What it has
// left in the background, such as a FUSE daemon, goes on.
func run(cmd *exec.Cmd) error {
	runtime.LockOSThread() // the kernel watches the thread, not the process
	defer runtime.UnlockOSThread()
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd.Run()
}
