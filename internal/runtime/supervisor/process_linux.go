package supervisor

import (
	"bytes"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// Process names one process, even after its PID has gone to another.
type Process struct {
	Pid  int
	Born string // the start time in /proc/PID/stat
}

func identify(pid int) Process {
	const startTime = 19 // counted from the field after the name
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	if fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]); len(fields) > startTime {
		return Process{pid, string(fields[startTime])}
	}
	return Process{Pid: pid}
}

// open returns a pidfd, or ESRCH.
func (p Process) open() (int, error) {
	if p.Born == "" {
		return -1, unix.ESRCH
	}
	fd, err := unix.PidfdOpen(p.Pid, 0)
	if identify(p.Pid) == p {
		return fd, err
	}
	if err == nil {
		_ = unix.Close(fd)
	}
	return -1, unix.ESRCH
}

// Signal signals the process. It returns ESRCH if that is gone.
func (p Process) Signal(signal unix.Signal) error {
	fd, err := p.open()
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	return unix.PidfdSendSignal(fd, signal, nil, 0)
}

type exit struct {
	code int32
	lost bool
}

func exitOf(status unix.WaitStatus) exit {
	if status.Signaled() {
		return exit{code: 128 + int32(status.Signal())}
	}
	return exit{code: int32(status.ExitStatus())}
}

// await waits for a process that is not our child.
func (p Process) await() exit {
	fd, err := p.open()
	if err != nil {
		return exit{lost: true}
	}
	_ = unix.SetNonblock(fd, true) // hands the wait to Go's poller, and spares a thread
	file := os.NewFile(uintptr(fd), "pidfd")
	defer func() { _ = file.Close() }()
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Read(func(uintptr) bool { return poll(fd, unix.POLLIN, 0) })
	}
	// Since Linux 6.15 a pidfd has the exit code, from the moment that the parent has reaped it.
	info := unix.PidfdInfo{Mask: unix.PIDFD_INFO_EXIT}
	poll(fd, unix.POLLHUP, 500)
	if unix.IoctlPidfdInfo(fd, &info) != nil || info.Mask&unix.PIDFD_INFO_EXIT == 0 {
		return exit{lost: true}
	}
	return exitOf(unix.WaitStatus(info.Exit_code))
}

func poll(fd int, events int16, milliseconds int) bool {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: events}}, milliseconds)
		if err != unix.EINTR {
			return n > 0
		}
	}
}
