// Package flex runs FlexVolume drivers, for the server that attaches volumes and the node that
// mounts them.
//
// A driver is looked for each time that it is needed, so it can be added, replaced or removed at
// any time, and nothing is watched. A call that a driver does not support is made only once.
package flex

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/proa-project/proa/internal/volumes"
)

const (
	// DefaultDir is where drivers are installed.
	DefaultDir = "/usr/libexec/kubernetes/kubelet-plugins/volume/exec"
	// Timeout is how long one call may take. It allows for checking a large file system.
	Timeout = 10 * time.Minute
	// DeviceKey is where an attachment's metadata has the device that attach answered with.
	DeviceKey = "device"
)

var (
	// ErrNotSupported asks the caller for the default behaviour.
	ErrNotSupported = errors.New("Not supported")
	// ErrMissing says that a driver is not installed.
	ErrMissing = errors.New("no volume plugin matched")
)

// Drivers is a folder of drivers. The zero value is [DefaultDir].
type Drivers struct {
	Dir string

	mu    sync.Mutex
	known map[string]*Driver
}

// Driver is one version of a driver's program.
type Driver struct {
	Capabilities
	path        string
	file        os.FileInfo
	init        func() error
	unsupported sync.Map // names of calls
}

// Capabilities are what init reports. Each is true unless it says otherwise, but for Metrics.
type Capabilities struct {
	Attach           bool `json:"attach"`
	SELinuxRelabel   bool `json:"selinuxRelabel"`
	Metrics          bool `json:"supportsMetrics"`
	FSGroup          bool `json:"fsGroup"`
	RequiresFSResize bool `json:"requiresFSResize"`
}

// Answer is what a call prints.
type Answer struct {
	Status       string       `json:"status"`
	Message      string       `json:"message"`
	Device       string       `json:"device"`
	Attached     bool         `json:"attached"`
	Capabilities Capabilities `json:"capabilities"`
}

// Folder returns what the folders of a driver such as vendor/name are called.
func Folder(driver string) string { return strings.ReplaceAll(driver, "/", "~") }

// Find returns a driver, whose init has been called since its file last changed.
func (all *Drivers) Find(ctx context.Context, name string) (*Driver, error) {
	program := name[strings.LastIndex(name, "/")+1:]
	if program == "" || strings.HasPrefix(name, ".") || strings.HasPrefix(program, ".") || !filepath.IsLocal(name) {
		return nil, fmt.Errorf("%q is not the name of a FlexVolume driver, such as vendor/driver", name)
	}
	path, file, err := locate(filepath.Join(cmp.Or(all.Dir, DefaultDir), Folder(name), program))
	if err != nil {
		return nil, fmt.Errorf("%w: the FlexVolume driver %s is not installed: %w", ErrMissing, name, err)
	}
	all.mu.Lock()
	d := all.known[name]
	if d == nil || !os.SameFile(d.file, file) || !d.file.ModTime().Equal(file.ModTime()) || d.file.Size() != file.Size() {
		d = &Driver{path: path, file: file}
		d.init = sync.OnceValue(func() error {
			answer, err := d.Call(context.WithoutCancel(ctx), "init") // others wait for it too
			d.Capabilities = answer.Capabilities
			return err
		})
		if all.known == nil {
			all.known = map[string]*Driver{}
		}
		all.known[name] = d
	}
	all.mu.Unlock()
	if err := d.init(); err != nil {
		all.mu.Lock()
		defer all.mu.Unlock()
		delete(all.known, name)
		return nil, fmt.Errorf("FlexVolume driver %s: %v", name, err)
	}
	return d, nil
}

// Call runs the driver. Its error is [ErrNotSupported], or has the driver's own words.
func (d *Driver) Call(ctx context.Context, call string, args ...string) (Answer, error) {
	answer := Answer{Capabilities: Capabilities{Attach: true, SELinuxRelabel: true, FSGroup: true, RequiresFSResize: true}}
	if _, known := d.unsupported.Load(call); known {
		return answer, ErrNotSupported
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, d.path, append([]string{call}, args...)...)
	var stdout, stderr bytes.Buffer
	// A daemon that the driver starts may keep its output open.
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, time.Second
	failure := run(cmd)
	if errors.Is(failure, exec.ErrWaitDelay) {
		failure = nil
	}
	// The protocol's sample drivers print their failures to stderr.
	text := bytes.TrimSpace(stdout.Bytes())
	if len(text) == 0 {
		text = bytes.TrimSpace(stderr.Bytes())
	}
	switch unreadable := json.Unmarshal(text, &answer); {
	case ctx.Err() != nil:
		return answer, fmt.Errorf("%s command gave no answer: %w", call, ctx.Err())
	case unreadable != nil:
		output := strings.TrimSpace(stdout.String() + stderr.String())
		return answer, fmt.Errorf("%s command failed: %w, output: %.800q", call, cmp.Or(failure, unreadable), output)
	case answer.Status == ErrNotSupported.Error():
		d.unsupported.Store(call, true)
		return answer, ErrNotSupported
	case answer.Status != "Success" || failure != nil:
		return answer, fmt.Errorf("%s command failed, status: %s, reason: %.800s", call, answer.Status, cmp.Or(answer.Message, fmt.Sprint(failure)))
	}
	return answer, nil
}

// Optional takes a call that is not supported for one that had nothing to do.
func Optional(_ Answer, err error) error {
	if errors.Is(err, ErrNotSupported) {
		return nil
	}
	return err
}

// Options returns the JSON argument of the calls about a volume. The volume's own options win over extra.
func Options(s *volumes.Source, extra map[string]string) string {
	v := s.Spec.FlexVolume
	options := map[string]string{"kubernetes.io/fsType": v.FSType, "kubernetes.io/readwrite": "rw", "kubernetes.io/pvOrVolumeName": s.Name}
	if s.ReadOnly() {
		options["kubernetes.io/readwrite"] = "ro"
	}
	maps.Copy(options, extra)
	maps.Copy(options, v.Options)
	text, _ := json.Marshal(options) // strings always encode
	return string(text)
}

// KubeletDir is where the server takes a node's files to be.
const KubeletDir = "/var/lib/kubelet"

// MountsDir returns the folder in which the devices of a volume's driver are mounted.
func MountsDir(root string, s *volumes.Source) string {
	return filepath.Join(root, "plugins", "kubernetes.io", "flexvolume", s.Spec.FlexVolume.Driver, "mounts")
}
