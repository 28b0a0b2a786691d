//go:build linux

package main

import (
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

const (
	megabyte = 1e6
	kilobyte = 1e3
	// clockTick is the unit of the times in /proc/PID/stat.
	clockTick = 10 * time.Millisecond
)

// bystanders are the programs in a sandbox that are not the cluster: the lab's, and the pods' own.
var bystanders = []string{"bash", "sh", "sleep", "grep", "docker-registry"}

// sum adds up a figure over the cluster's processes. One that ends meanwhile counts for nothing.
func sum(of func(procfs.Proc) float64) (float64, error) {
	all, err := procfs.AllProcs()
	var total float64
	for _, p := range all {
		args, _ := p.CmdLine()
		if p.PID != os.Getpid() && len(args) > 0 && !slices.Contains(bystanders, filepath.Base(args[0])) {
			total += of(p)
		}
	}
	return total, err
}

// memory is the proportional set size in bytes, which counts a shared page once.
func memory(p procfs.Proc) float64 {
	rollup, _ := p.ProcSMapsRollup()
	return float64(rollup.Pss)
}

// cpu is the nanoseconds that a process has run for, with the children that it has waited for.
func cpu(p procfs.Proc) float64 {
	var own unix.Timespec
	_ = unix.ClockGettime(int32(^p.PID<<3|2), &own) // as clock_getcpuclockid(3); /proc has only whole ticks
	stat, _ := p.Stat()
	return float64(own.Nano()) + float64(time.Duration(stat.CUTime+stat.CSTime)*clockTick)
}

// written is the bytes that a process has sent to the disk.
func written(p procfs.Proc) float64 {
	io, _ := p.IO()
	return float64(io.WriteBytes)
}

// growth returns by how much a figure of the cluster's grows during some work.
func growth(of func(procfs.Proc) float64, work func() error) (float64, error) {
	before, err := sum(of)
	if err != nil {
		return 0, err
	}
	if err := work(); err != nil {
		return 0, err
	}
	after, err := sum(of)
	return after - before, err
}
