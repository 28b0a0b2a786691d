package persistent

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/proa-project/proa/internal/volumes"
)

const (
	// deviceTimeout is how long udev has to show a disk, and multipathTimeout how long multipathd then has to join its paths.
	deviceTimeout    = 30 * time.Second
	multipathTimeout = 10 * time.Second
)

// bus is a way of reaching SCSI disks.
type bus interface {
	name() string
	// connect has the kernel look for the volume's disk.
	connect(ctx context.Context, u *use) error
	// links returns udev's links to the disk, one for each path that is up.
	links(u *use) []string
	disconnect(ctx context.Context, u *use) error
}

// scsi is a disk that the node reaches over a network, perhaps by several paths.
type scsi struct {
	filesystem
	bus bus
}

func (s scsi) places(u *use) (staging, target string) {
	return u.pluginPath(s.bus.name(), fmt.Sprintf("%x", sha256.Sum256([]byte(u.source.ID())))), u.podPath("kubernetes.io~" + s.bus.name())
}

func (scsi) prepare(context.Context, *use) (traits, error) {
	return traits{attached: true, ownable: true, relabel: true}, nil
}

// disk is the kernel's names for a volume: one for each path, and that of the device that joins them if there is one.
type disk struct {
	paths     []string
	multipath string
	device    string
}

func (s scsi) find(u *use) (d disk) {
	for _, link := range s.bus.links(u) {
		device, err := filepath.EvalSymlinks(link)
		name := filepath.Base(device)
		if err != nil || slices.Contains(d.paths, name) {
			continue
		}
		related := append(entriesOf(filepath.Join("/sys/block", name, "holders")), name)
		for _, candidate := range related {
			if uuid, _ := os.ReadFile(filepath.Join("/sys/block", candidate, "dm", "uuid")); strings.HasPrefix(string(uuid), "mpath-") {
				return disk{entriesOf(filepath.Join("/sys/block", candidate, "slaves")), candidate, filepath.Join("/dev", candidate)}
			}
		}
		d.paths, d.device = append(d.paths, name), cmp.Or(d.device, device)
	}
	return d
}

func entriesOf(dir string) (names []string) {
	entries, _ := os.ReadDir(dir) // a missing folder has none
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// linksIn returns the links in a folder of /dev/disk whose names pass a test.
func linksIn(folder string, test func(name string) bool) (links []string) {
	dir := filepath.Join("/dev/disk", folder)
	for _, name := range entriesOf(dir) {
		if test(name) {
			links = append(links, filepath.Join(dir, name))
		}
	}
	return links
}

func (s scsi) stage(ctx context.Context, u *use) error {
	if isMounted(u.staging) {
		return nil
	}
	if err := s.bus.connect(ctx, u); err != nil {
		return err
	}
	_, noMultipath := exec.LookPath("multipath")
	began, d := time.Now(), s.find(u)
	for ; d.device == "" || d.multipath == "" && len(d.paths) > 1 && noMultipath == nil && time.Since(began) < multipathTimeout; d = s.find(u) {
		if time.Since(began) > deviceTimeout || !pause(ctx, 50*time.Millisecond) {
			return errors.New("no disk has appeared for it under /dev/disk; check the LUN, and that udev runs")
		}
	}
	v := &u.source.Spec
	switch {
	case volumes.Block(v.VolumeMode):
		return nil
	case v.ISCSI != nil:
		return mountDevice(u, d.device, v.ISCSI.FSType, u.source.ReadOnly())
	}
	return mountDevice(u, d.device, v.FC.FSType, u.source.ReadOnly())
}

func (s scsi) publish(_ context.Context, u *use) (string, error) {
	if volumes.Block(u.source.Spec.VolumeMode) {
		return s.find(u).device, nil
	}
	return bindStaged(u)
}

func (scsi) unpublish(_ context.Context, u *use) error { return removeMount(u.target) }

// unstage has the kernel forget the disk, since the target may give its LUN to another volume.
func (s scsi) unstage(ctx context.Context, u *use) error {
	if err := removeMount(u.staging); err != nil {
		return err
	}
	d := s.find(u)
	if d.multipath != "" {
		if err := command(ctx, "multipath", "-f", d.device); err != nil {
			return err
		}
	}
	for _, name := range d.paths {
		if device, err := os.Open(filepath.Join("/dev", name)); err == nil {
			_, _ = device.Sync(), device.Close() // a path that is down cannot be flushed
		}
	}
	return errors.Join(d.tell("delete"), s.bus.disconnect(ctx, u))
}

// tell gives an order, such as rescan, to each path.
func (d disk) tell(order string) (err error) {
	for _, name := range d.paths {
		err = errors.Join(err, ignoreMissing(writeAttribute(filepath.Join("/sys/block", name, "device", order), "1")))
	}
	return err
}

func writeAttribute(path, value string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}

func (s scsi) expand(ctx context.Context, u *use, _, _ *resource.Quantity) error {
	d := s.find(u)
	err := d.tell("rescan")
	if err == nil && d.multipath != "" {
		err = command(ctx, "multipathd", "resize", "map", d.multipath)
	}
	if err != nil || volumes.Block(u.source.Spec.VolumeMode) {
		return err
	}
	return growFilesystem(d.device, u.staging)
}

// fibreChannel finds disks that the fabric already shows the machine.
type fibreChannel struct{}

func (fibreChannel) name() string                           { return "fc" }
func (fibreChannel) disconnect(context.Context, *use) error { return nil }

func (f fibreChannel) connect(_ context.Context, u *use) (err error) {
	if len(f.links(u)) > 0 {
		return nil
	}
	hosts := entriesOf("/sys/class/fc_host")
	if len(hosts) == 0 {
		return errors.New("this machine has no Fibre Channel adapter")
	}
	for _, host := range hosts {
		err = errors.Join(err, writeAttribute(filepath.Join("/sys/class/scsi_host", host, "scan"), "- - -"))
	}
	return err
}

func (fibreChannel) links(u *use) (links []string) {
	v := u.source.Spec.FC
	for _, wwn := range v.TargetWWNs {
		suffix := fmt.Sprintf("fc-0x%s-lun-%d", strings.ToLower(wwn), *v.Lun)
		links = append(links, linksIn("by-path", func(name string) bool { return name == suffix || strings.HasSuffix(name, "-"+suffix) })...)
	}
	for _, id := range v.WWIDs {
		links = append(links, linksIn("by-id", func(name string) bool { return name == "scsi-"+strings.ReplaceAll(id, " ", "_") })...)
	}
	return links
}
