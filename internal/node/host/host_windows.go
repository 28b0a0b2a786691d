package host

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
	"golang.org/x/sys/windows/registry"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

var (
	kernel             = windows.NewLazySystemDLL("kernel32.dll")
	globalMemoryStatus = kernel.NewProc("GlobalMemoryStatusEx")
	getSystemTimes     = kernel.NewProc("GetSystemTimes")
)

// ReadFacts describes the machine. What it cannot find out is left empty.
func ReadFacts() (Facts, error) {
	memory, err := ReadMemory()
	version := windows.RtlGetVersion()
	build := fmt.Sprintf("%d.%d.%d", version.MajorVersion, version.MinorVersion, version.BuildNumber)
	machineID := setting(`SOFTWARE\Microsoft\Cryptography`, "MachineGuid")
	return Facts{
		Info: corev1.NodeSystemInfo{
			MachineID: machineID, SystemUUID: machineID, KernelVersion: build, OperatingSystem: runtime.GOOS, Architecture: runtime.GOARCH,
			OSImage: setting(`SOFTWARE\Microsoft\Windows NT\CurrentVersion`, "ProductName"),
			BootID:  setting(`SYSTEM\CurrentControlSet\Control\Session Manager\Memory Management\PrefetchParameters`, "BootId"),
		},
		Labels: map[string]string{corev1.LabelWindowsBuild: build},
		Capacity: corev1.ResourceList{
			corev1.ResourceCPU:    *resource.NewQuantity(int64(runtime.NumCPU()), resource.DecimalSI),
			corev1.ResourceMemory: *resource.NewQuantity(int64(memory.Total), resource.BinarySI),
		},
	}, err
}

// setting returns a text or a number from the registry, or "".
func setting(path, name string) string {
	key, err := registry.OpenKey(registry.LOCAL_MACHINE, path, registry.QUERY_VALUE)
	if err != nil {
		return ""
	}
	defer func() { _ = key.Close() }()
	if number, _, err := key.GetIntegerValue(name); err == nil {
		return fmt.Sprint(number)
	}
	text, _, _ := key.GetStringValue(name)
	return text
}

// ReadMemory returns the use of memory now.
func ReadMemory() (Memory, error) {
	var status struct { // MEMORYSTATUSEX
		length, _        uint32
		total, available uint64
		_                [5]uint64
	}
	status.length = uint32(unsafe.Sizeof(status))
	if ok, _, err := globalMemoryStatus.Call(uintptr(unsafe.Pointer(&status))); ok == 0 {
		return Memory{}, err
	}
	return Memory{Total: status.total, Free: status.available, Available: status.available}, nil
}

// ReadCPU returns when the machine started, and how long its processors have been busy since.
func ReadCPU() (boot time.Time, busy time.Duration, err error) {
	var idle, system, user int64 // in units of 100 ns; system includes idle
	if ok, _, err := getSystemTimes.Call(uintptr(unsafe.Pointer(&idle)), uintptr(unsafe.Pointer(&system)), uintptr(unsafe.Pointer(&user))); ok == 0 {
		return boot, 0, err
	}
	return time.Now().Add(-windows.DurationSinceBoot()), time.Duration(100 * (system + user - idle)), nil
}

// ReadProcesses fails: Windows has no limit on them.
func ReadProcesses() (count, limit int64, err error) { return 0, 0, errors.ErrUnsupported }

// ReadInterfaces fails: the traffic of a Windows node is not reported.
func ReadInterfaces() ([]Interface, error) { return nil, errors.ErrUnsupported }

// ReadFilesystem describes the volume that holds path.
func ReadFilesystem(path string) (f Filesystem, err error) {
	var free uint64
	name, err := windows.UTF16PtrFromString(path)
	if err == nil {
		err = windows.GetDiskFreeSpaceEx(name, &f.AvailableBytes, &f.Bytes, &free)
	}
	if err != nil {
		return f, &fs.PathError{Op: "measure", Path: path, Err: err}
	}
	f.UsedBytes = f.Bytes - free
	return f, nil
}

// Measure adds up the files under root. What cannot be read, or goes away meanwhile, is not counted.
func Measure(root string) (usage Usage) {
	_ = filepath.WalkDir(root, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil
		}
		if info, err := entry.Info(); err == nil {
			usage = usage.Plus(Usage{uint64(info.Size()), 1})
		}
		return nil
	})
	return usage
}
