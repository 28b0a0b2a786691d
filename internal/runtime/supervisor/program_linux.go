package supervisor

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"
)

// programs holds a read-only mount of crun, attached nowhere. To keep a container from writing to
// it, crun makes such a mount of itself and starts over, unless it already runs from one.
type programs struct {
	mu     sync.Mutex
	mounts map[string]programMount
}

type programMount struct {
	fd int
	of os.FileInfo
}

// path returns what to execute for a program.
func (p *programs) path(program string) string {
	current, err := os.Stat(program)
	if err != nil || filepath.Base(program) != "crun" {
		return program
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	// One that has been upgraded stays open, as a launch may be about to use it.
	if !os.SameFile(p.mounts[program].of, current) {
		fd, err := unix.OpenTree(unix.AT_FDCWD, program, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
		if err != nil {
			return program
		}
		if unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}) != nil {
			_ = unix.Close(fd)
			return program
		}
		if p.mounts == nil {
			p.mounts = map[string]programMount{}
		}
		p.mounts[program] = programMount{fd, current}
	}
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), p.mounts[program].fd)
}
