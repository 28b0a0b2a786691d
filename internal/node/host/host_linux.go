package host

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/moby/sys/userns"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"
)

// ReadFacts describes the machine. What it cannot find out, such as a machine ID, is left empty.
func ReadFacts() (Facts, error) {
	memory, err := ReadMemory()
	if err != nil {
		return Facts{}, err
	}
	machineID := cmp.Or(text("/etc/machine-id"), text("/var/lib/dbus/machine-id"))
	facts := Facts{
		Info: corev1.NodeSystemInfo{
			MachineID:              machineID,
			SystemUUID:             cmp.Or(text("/sys/class/dmi/id/product_uuid"), machineID),
			BootID:                 text("/proc/sys/kernel/random/boot_id"),
			KernelVersion:          text("/proc/sys/kernel/osrelease"),
			OSImage:                osImage(),
			OperatingSystem:        runtime.GOOS,
			Architecture:           runtime.GOARCH,
			RunningInUserNamespace: new(userns.RunningInUserNS()),
		},
		Capacity: corev1.ResourceList{
			corev1.ResourceCPU:    *resource.NewQuantity(int64(runtime.NumCPU()), resource.DecimalSI),
			corev1.ResourceMemory: *resource.NewQuantity(int64(memory.Total), resource.BinarySI),
		},
		AppArmor:        text("/sys/module/apparmor/parameters/enabled") == "Y",
		LimitsProcesses: strings.Contains(text("/proc/self/cgroup"), ":pids:") || slices.Contains(strings.Fields(text("/sys/fs/cgroup/cgroup.controllers")), "pids"),
	}
	if memory.SwapTotal > 0 {
		facts.Info.Swap = &corev1.NodeSwapStatus{Capacity: new(int64(memory.SwapTotal))}
	}
	pools, _ := filepath.Glob("/sys/kernel/mm/hugepages/hugepages-*kB")
	for _, pool := range pools {
		var kibibytes int64
		if _, err := fmt.Sscanf(filepath.Base(pool), "hugepages-%dkB", &kibibytes); err != nil {
			continue
		}
		name := corev1.ResourceHugePagesPrefix + resource.NewQuantity(kibibytes<<10, resource.BinarySI).String()
		pages := number(filepath.Join(pool, "nr_hugepages"))
		facts.Capacity[corev1.ResourceName(name)] = *resource.NewQuantity(pages*kibibytes<<10, resource.BinarySI)
	}
	return facts, nil
}

func text(path string) string {
	data, _ := os.ReadFile(path)
	return strings.TrimSpace(string(data))
}

func number(path string) int64 {
	n, _ := strconv.ParseInt(text(path), 10, 64)
	return n
}

func osImage() string {
	for line := range strings.Lines(cmp.Or(text("/etc/os-release"), text("/usr/lib/os-release"))) {
		if name, ok := strings.CutPrefix(line, "PRETTY_NAME="); ok {
			return strings.Trim(name, "\"'\n")
		}
	}
	return "Linux"
}

// ReadMemory returns the use of memory now.
func ReadMemory() (Memory, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return Memory{}, err
	}
	info, err := proc.Meminfo()
	if err != nil {
		return Memory{}, err
	}
	return Memory{
		Total: ptr.Deref(info.MemTotalBytes, 0), Free: ptr.Deref(info.MemFreeBytes, 0),
		Available: ptr.Deref(info.MemAvailableBytes, 0), Anonymous: ptr.Deref(info.AnonPagesBytes, 0),
		SwapTotal: ptr.Deref(info.SwapTotalBytes, 0), SwapFree: ptr.Deref(info.SwapFreeBytes, 0),
	}, nil
}

// ReadCPU returns when the machine started, and how long its processors have been busy since.
func ReadCPU() (boot time.Time, busy time.Duration, err error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return boot, 0, err
	}
	stat, err := proc.Stat()
	cpu := stat.CPUTotal
	seconds := cpu.User + cpu.Nice + cpu.System + cpu.IRQ + cpu.SoftIRQ
	return time.Unix(int64(stat.BootTime), 0), time.Duration(seconds * float64(time.Second)), err
}

// ReadProcesses returns how many threads there are, and how many there may be.
func ReadProcesses() (count, limit int64, err error) {
	var load float64
	var runnable int64
	if _, err := fmt.Sscanf(text("/proc/loadavg"), "%f %f %f %d/%d", &load, &load, &load, &runnable, &count); err != nil {
		return 0, 0, fmt.Errorf("read /proc/loadavg: %w", err)
	}
	return count, min(number("/proc/sys/kernel/pid_max"), number("/proc/sys/kernel/threads-max")), nil
}

// ReadInterfaces returns the traffic of each interface but the loopback, ordered by name.
func ReadInterfaces() ([]Interface, error) {
	self, err := procfs.Self()
	if err != nil {
		return nil, err
	}
	devices, err := self.NetDev()
	var interfaces []Interface
	for name, d := range devices {
		if name != "lo" {
			interfaces = append(interfaces, Interface{name, d.RxBytes, d.RxErrors, d.TxBytes, d.TxErrors})
		}
	}
	slices.SortFunc(interfaces, func(a, b Interface) int { return cmp.Compare(a.Name, b.Name) })
	return interfaces, err
}

// ReadFilesystem describes the file system that holds path.
func ReadFilesystem(path string) (Filesystem, error) {
	var s unix.Statfs_t
	if err := unix.Statfs(path, &s); err != nil {
		return Filesystem{}, &fs.PathError{Op: "statfs", Path: path, Err: err}
	}
	block := uint64(s.Bsize)
	return Filesystem{
		Bytes: s.Blocks * block, AvailableBytes: s.Bavail * block, UsedBytes: (s.Blocks - s.Bfree) * block,
		Inodes: s.Files, FreeInodes: s.Ffree,
	}, nil
}

// Measure adds up the files under root that are on root's own file system. What cannot be read,
// or goes away meanwhile, is not counted.
func Measure(root string) Usage {
	var usage Usage
	var device uint64
	linked := map[uint64]bool{}
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil
		}
		info, err := entry.Info()
		if err != nil {
			return nil
		}
		stat := info.Sys().(*syscall.Stat_t)
		if path == root {
			device = stat.Dev
		}
		switch {
		case stat.Dev != device && entry.IsDir():
			return fs.SkipDir
		case stat.Dev != device || linked[stat.Ino]:
			return nil
		case stat.Nlink > 1 && !entry.IsDir():
			linked[stat.Ino] = true
		}
		usage = usage.Plus(Usage{uint64(stat.Blocks) * 512, 1})
		return nil
	})
	return usage
}
