// Package host reads facts and figures about the machine. It changes nothing, and keeps nothing.
package host

import (
	"runtime"

	corev1 "k8s.io/api/core/v1"
)

// Windows says that this machine runs that.
const Windows = runtime.GOOS == "windows"

// Facts is what does not change while the machine is up.
type Facts struct {
	Info corev1.NodeSystemInfo
	// Labels are what the node carries besides those of every system.
	Labels map[string]string
	// Capacity has the processors, the memory and the huge pages.
	Capacity corev1.ResourceList
	AppArmor bool
	// LimitsProcesses says that the pids cgroup controller is there.
	LimitsProcesses bool
}

// Memory is the machine's memory, in bytes.
type Memory struct {
	Total, Free, Available, Anonymous uint64
	SwapTotal, SwapFree               uint64
}

// Filesystem is the size of a file system, and what is left of it.
type Filesystem struct {
	Bytes, AvailableBytes, UsedBytes uint64
	Inodes, FreeInodes               uint64
}

// Usage is what a tree of files takes up.
type Usage struct {
	Bytes, Inodes uint64
}

// Plus returns the sum of two usages.
func (u Usage) Plus(other Usage) Usage {
	return Usage{u.Bytes + other.Bytes, u.Inodes + other.Inodes}
}

// Interface is the traffic of a network interface.
type Interface struct {
	Name                                 string
	RxBytes, RxErrors, TxBytes, TxErrors uint64
}
