package footprint

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// releaseProgram unmaps the pages of the program's file. Starting up touches every library once, and
// the kernel maps up to two megabytes around each touch, so most of what is mapped is never used again.
// The pages stay in the page cache, where they are the first to be reclaimed, and return when touched.
func releaseProgram() {
	mappings, _ := os.ReadFile("/proc/self/smaps")
	program, _ := os.Readlink("/proc/self/exe")
	var start, end uintptr
	var readOnlyProgram bool
	for line := range strings.Lines(string(mappings)) {
		switch fields := strings.Fields(line); {
		case !strings.HasSuffix(fields[0], ":"):
			_, err := fmt.Sscanf(fields[0], "%x-%x", &start, &end)
			readOnlyProgram = err == nil && !strings.Contains(fields[1], "w") && strings.HasSuffix(line, " "+program+"\n")
		case fields[0] == "Anonymous:" && fields[1] != "0":
			readOnlyProgram = false // a loader or a debugger has written to it, and that would be lost
		case fields[0] == "Swap:" && fields[1] == "0" && readOnlyProgram:
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, start, end-start, unix.MADV_DONTNEED)
		}
	}
}
