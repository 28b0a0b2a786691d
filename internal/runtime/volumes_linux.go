package runtime

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/containerd/continuity/fs"
	"github.com/moby/sys/mountinfo"
	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/opencontainers/selinux/go-selinux/label"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// systemMounts are what every container has. access, "ro" or "rw", is for those in /sys.
func systemMounts(access string) []specs.Mount {
	inert := func(more ...string) []string { return append(more, "nosuid", "noexec", "nodev") }
	return []specs.Mount{
		{Destination: "/proc", Type: "proc", Source: "proc", Options: inert()},
		{Destination: "/dev", Type: "tmpfs", Source: "tmpfs", Options: []string{"nosuid", "strictatime", "mode=755", "size=65536k"}},
		{Destination: "/dev/pts", Type: "devpts", Source: "devpts", Options: []string{"nosuid", "noexec", "newinstance", "ptmxmode=0666", "mode=0620", "gid=5"}},
		{Destination: "/dev/mqueue", Type: "mqueue", Source: "mqueue", Options: inert()},
		{Destination: "/sys", Type: "sysfs", Source: "sysfs", Options: inert(access)},
		{Destination: "/sys/fs/cgroup", Type: "cgroup", Source: "cgroup", Options: inert(access, "relatime")},
	}
}

func bind(source, destination string, options ...string) specs.Mount {
	return specs.Mount{Destination: destination, Type: "bind", Source: source, Options: append([]string{"rbind"}, options...)}
}

func access(readOnly bool) string {
	if readOnly {
		return "ro"
	}
	return "rw"
}

func (r *Runtime) addMounts(spec *specs.Spec, c *container, config *runtimeapi.ContainerConfig, imageVolumes []string) error {
	s, given := c.sandbox, map[string]bool{}
	var volumes []specs.Mount
	for i, m := range config.Mounts {
		volume, err := r.volume(spec, c, m, i)
		if err != nil {
			return fmt.Errorf("mount at %s: %w", m.ContainerPath, err)
		}
		volumes, given[volume.Destination] = append(volumes, volume), true
	}
	for i, destination := range imageVolumes {
		if destination = path.Join("/", destination); given[destination] || destination == "/" {
			continue
		}
		dir, err := r.anonymousVolume(c, spec.Root.Path, destination, i)
		if err != nil {
			return fmt.Errorf("make the image's volume %s: %w", destination, err)
		}
		if s.users() != nil { // the pod's root cannot reach into the data folder
			staged := filepath.Join(r.bundle(c.id), "anonymous"+strconv.Itoa(i))
			if err := (staging{}).mount(dir, staged); err != nil {
				return err
			}
			dir = staged
		}
		volumes, given[destination] = append(volumes, bind(dir, destination, "rw")), true
	}
	shm := s.file("shm")
	if s.hostIPC() {
		shm = "/dev/shm"
	}
	spec.Mounts = append(systemMounts(access(!config.GetLinux().GetSecurityContext().GetPrivileged())), bind(shm, "/dev/shm", "rw"),
		bind(s.file("hostname"), "/etc/hostname", access(spec.Root.Readonly)), bind(s.file("resolv.conf"), "/etc/resolv.conf", access(spec.Root.Readonly)))
	spec.Mounts = slices.DeleteFunc(spec.Mounts, func(m specs.Mount) bool {
		return given[m.Destination] || given["/dev"] && strings.HasPrefix(m.Destination, "/dev/")
	})
	for _, m := range spec.Mounts {
		if strings.HasPrefix(m.Source, s.dir) {
			if err := label.Relabel(m.Source, spec.Linux.MountLabel, true); err != nil {
				return err
			}
		}
	}
	spec.Mounts = append(spec.Mounts, volumes...)
	slices.SortStableFunc(spec.Mounts, func(a, b specs.Mount) int {
		return strings.Count(a.Destination, "/") - strings.Count(b.Destination, "/")
	})
	return nil
}

func (r *Runtime) volume(spec *specs.Spec, c *container, m *runtimeapi.Mount, index int) (specs.Mount, error) {
	destination := path.Join("/", m.ContainerPath)
	if m.GetImage().GetImage() != "" {
		source, err := r.imageVolume(c, m, index, spec.Linux.MountLabel)
		return bind(source, destination, append([]string{"ro", "rprivate", "nosuid", "nodev"}, m.MountOptions...)...), err
	}
	if _, err := os.Lstat(m.HostPath); errors.Is(err, os.ErrNotExist) {
		if err := os.MkdirAll(m.HostPath, 0o755); err != nil {
			return specs.Mount{}, err
		}
	}
	source, err := filepath.EvalSymlinks(m.HostPath)
	if err != nil {
		return specs.Mount{}, err
	}
	propagation, err := propagate(spec, source, m.Propagation)
	if err != nil {
		return specs.Mount{}, err
	}
	if m.SelinuxRelabel {
		if err := label.Relabel(source, spec.Linux.MountLabel, false); err != nil {
			return specs.Mount{}, err
		}
	}
	stage := staging{readOnly: m.RecursiveReadOnly, propagates: propagation != "rprivate"}
	if stage.readOnly && (!m.Readonly || stage.propagates) {
		return specs.Mount{}, errors.New("a recursively read-only mount must be read-only and private")
	}
	if len(m.UidMappings)+len(m.GidMappings) > 0 {
		if !slices.Equal(idMappings(m.UidMappings), spec.Linux.UIDMappings) || !slices.Equal(idMappings(m.GidMappings), spec.Linux.GIDMappings) {
			return specs.Mount{}, errors.New("its ID mappings are not those of the pod's user namespace")
		}
		stage.userNamespace = c.sandbox.pinned("user")
	}
	if stage.readOnly || stage.userNamespace != "" {
		staged := filepath.Join(r.bundle(c.id), "volume"+strconv.Itoa(index))
		err, source = stage.mount(source, staged), staged
	}
	return bind(source, destination, append([]string{propagation, access(m.Readonly)}, m.MountOptions...)...), err
}

// propagate returns a mount's option for its propagation, and makes the container's root allow it.
func propagate(spec *specs.Spec, source string, mode runtimeapi.MountPropagation) (string, error) {
	if mode == runtimeapi.MountPropagation_PROPAGATION_PRIVATE {
		return "rprivate", nil
	}
	parents, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		return !strings.HasPrefix(source+"/", strings.TrimSuffix(m.Mountpoint, "/")+"/"), false
	})
	if err != nil || len(parents) == 0 {
		return "", errors.Join(fmt.Errorf("find the mount that holds %s", source), err)
	}
	slices.Reverse(parents) // of those at one place, the last is on top
	holder := slices.MaxFunc(parents, func(a, b *mountinfo.Info) int { return len(a.Mountpoint) - len(b.Mountpoint) })
	option, both := "rslave", mode == runtimeapi.MountPropagation_PROPAGATION_BIDIRECTIONAL
	if !strings.Contains(holder.Optional, "shared:") && (both || !strings.Contains(holder.Optional, "master:")) {
		return "", fmt.Errorf("path %s is mounted on %s, which is not a shared mount; run: mount --make-rshared %[2]s", source, holder.Mountpoint)
	}
	if both {
		option = "rshared"
	}
	if spec.Linux.RootfsPropagation != "rshared" {
		spec.Linux.RootfsPropagation = option
	}
	return option, nil
}

func (r *Runtime) imageVolume(c *container, m *runtimeapi.Mount, index int, mountLabel string) (string, error) {
	if m.HostPath != "" {
		return "", errors.New("a mount has either an image or a host path")
	}
	if !m.Readonly {
		return "", errors.New("an image volume must be mounted read-only")
	}
	img, layers, err := r.hold(c, m.Image.Image)
	if err != nil {
		return "", err
	}
	_, digests := splitNames(img)
	c.Status.Mounts[index].Image.ImageRef = closestName(digests, m.Image.UserSpecifiedImage, img.ID)
	root := filepath.Join(r.bundle(c.id), "image"+strconv.Itoa(index))
	if err := r.mountImage(c, root, layers, mountLabel); err != nil {
		return "", err
	}
	source, err := fs.RootPath(root, m.ImageSubPath)
	if err == nil && !exists(source) {
		err = fmt.Errorf("the image has no %q", m.ImageSubPath)
	}
	return source, err
}

// anonymousVolume makes a folder for a VOLUME of the image, with what the image has there.
func (r *Runtime) anonymousVolume(c *container, rootfs, destination string, index int) (string, error) {
	dir := filepath.Join(r.containerDir(c.id), volumesName, strconv.Itoa(index))
	uid, gid := c.sandbox.root()
	if err := errors.Join(os.MkdirAll(filepath.Dir(dir), 0o700), makeDir(dir, 0o755, uid, gid)); err != nil {
		return "", err
	}
	content, err := fs.RootPath(rootfs, destination)
	if err != nil || !exists(content) {
		return dir, err
	}
	return dir, fs.CopyDir(dir, content, fs.WithAllowXAttrErrors())
}
