package lifecycle

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"github.com/proa-project/proa/internal/node/host"
	"github.com/proa-project/proa/internal/node/translate"
	"github.com/proa-project/proa/internal/node/volume"
)

var etcHosts = map[bool]string{false: "/etc/hosts", true: `c:\Windows\System32\drivers\etc\hosts`}[host.Windows]

// inContainer makes a path absolute, as this system writes that.
func inContainer(name string) string {
	if host.Windows {
		return translate.WindowsPath(name)
	}
	return path.Join("/", name)
}

func (l *launch) addMounts(config *runtimeapi.ContainerConfig, env translate.Environment) error {
	for _, mounted := range l.volumes {
		if mounted.Driven != nil {
			if err := mounted.Driven.Check(); err != nil {
				return err
			}
		}
	}
	var managed []*runtimeapi.Mount // the pod's own read-only volumes
	for i := range l.spec.VolumeMounts {
		spec := &l.spec.VolumeMounts[i]
		mount, err := l.mount(i, spec, env)
		if err != nil {
			return err
		}
		if config.Mounts = append(config.Mounts, mount); mount.Readonly && l.volumes[spec.Name].Managed {
			managed = append(managed, mount)
		}
	}
	for _, device := range l.spec.VolumeDevices {
		mounted, permissions := l.volumes[device.Name], "mrw"
		if mounted.ReadOnly {
			permissions = "r"
		}
		config.Devices = append(config.Devices, &runtimeapi.Device{HostPath: mounted.Path, ContainerPath: device.DevicePath, Permissions: permissions})
	}
	if !slices.ContainsFunc(config.Mounts, func(m *runtimeapi.Mount) bool { return m.ContainerPath == etcHosts }) {
		if err := l.writeHosts(); err != nil {
			return err
		}
		readOnly := config.GetLinux().GetSecurityContext().GetReadonlyRootfs()
		config.Mounts = append(config.Mounts, &runtimeapi.Mount{ContainerPath: etcHosts, HostPath: l.w.hostsPath(), Readonly: readOnly, SelinuxRelabel: true})
	}
	if l.spec.TerminationMessagePath != "" {
		file := l.w.messagePath(l.spec.Name, l.attempt)
		if err := writeFile(file, nil, 0o666); err != nil {
			return err
		}
		config.Mounts = append(config.Mounts, &runtimeapi.Mount{ContainerPath: inContainer(l.spec.TerminationMessagePath), HostPath: file, SelinuxRelabel: true})
	}
	for _, mount := range config.Mounts {
		if mount.Image == nil {
			mount.UidMappings, mount.GidMappings = l.isolation.IDs, l.isolation.IDs
		}
		for _, outer := range managed {
			if inside, nested := strings.CutPrefix(mount.ContainerPath, outer.ContainerPath+string(filepath.Separator)); nested {
				if err := volume.MakeMountPoint(outer.HostPath, inside, mount.HostPath); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (l *launch) mount(index int, spec *corev1.VolumeMount, env translate.Environment) (*runtimeapi.Mount, error) {
	subPath := spec.SubPath
	if spec.SubPathExpr != "" {
		var err error
		if subPath, err = env.ExpandPath(spec.SubPathExpr); err != nil {
			return nil, err
		}
	}
	if err := volume.CheckSubPath(subPath); err != nil {
		return nil, err
	}
	mount := &runtimeapi.Mount{ContainerPath: inContainer(spec.MountPath)}
	for _, v := range l.pod.Spec.Volumes {
		if v.Name == spec.Name && v.Image != nil {
			image, err := l.image(v.Image.Reference, v.Image.PullPolicy)
			mount.Image = &runtimeapi.ImageSpec{Image: image.GetId(), UserSpecifiedImage: v.Image.Reference}
			mount.Readonly, mount.ImageSubPath = true, subPath
			return mount, err
		}
	}
	mounted, found := l.volumes[spec.Name]
	if !found {
		return nil, fmt.Errorf("cannot find volume %q to mount into container %q", spec.Name, l.spec.Name)
	}
	mount.HostPath, mount.Readonly, mount.SelinuxRelabel = mounted.Path, spec.ReadOnly || mounted.ReadOnly, mounted.Managed || mounted.Relabel
	if host.Windows {
		mount.HostPath = translate.WindowsPath(mount.HostPath)
	}
	mount.RecursiveReadOnly = l.w.recursivelyReadOnly(spec)
	switch ptr.Deref(spec.MountPropagation, corev1.MountPropagationNone) {
	case corev1.MountPropagationHostToContainer:
		mount.Propagation = runtimeapi.MountPropagation_PROPAGATION_HOST_TO_CONTAINER
	case corev1.MountPropagationBidirectional:
		mount.Propagation = runtimeapi.MountPropagation_PROPAGATION_BIDIRECTIONAL
	case corev1.MountPropagationNone:
	}
	if subPath != "" && filepath.Clean(subPath) != "." {
		var err error
		if mount.HostPath, err = l.w.Volumes.BindSubPath(l.pod.UID, l.spec.Name, index, mounted.Path, subPath); err != nil {
			// The cause could tell of the node's files, so only its log has it.
			l.w.Log.Warn("cannot prepare a subPath", "pod", translate.Describe(l.pod), "error", err)
			return nil, fmt.Errorf("failed to prepare subPath for volumeMount %q of container %q", spec.Name, l.spec.Name)
		}
	}
	return mount, nil
}

// recursivelyReadOnly leaves it to the runtime to refuse a pod that insists on what it cannot do.
func (m *Manager) recursivelyReadOnly(spec *corev1.VolumeMount) bool {
	mode := ptr.Deref(spec.RecursiveReadOnly, corev1.RecursiveReadOnlyDisabled)
	if mode != corev1.RecursiveReadOnlyIfPossible {
		return mode == corev1.RecursiveReadOnlyEnabled
	}
	return slices.ContainsFunc(m.Node().Status.RuntimeHandlers, func(h corev1.NodeRuntimeHandler) bool {
		return h.Name == "" && h.Features != nil && ptr.Deref(h.Features.RecursiveReadOnlyMounts, false)
	})
}

// writeHosts writes the file once for each sandbox, as its containers share it and may edit it.
func (l *launch) writeHosts() error {
	if info, err := os.Stat(l.w.hostsPath()); err == nil && info.Size() > 0 {
		return nil
	}
	var machine []byte
	if l.pod.Spec.HostNetwork {
		var err error
		if machine, err = os.ReadFile(etcHosts); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return writeFile(l.w.hostsPath(), translate.Hosts(l.pod, l.sandbox.ips, l.w.ClusterDomain, machine), 0o644)
}

// writeFile gives the file its mode whatever the umask.
func writeFile(name string, data []byte, mode fs.FileMode) error {
	if err := os.WriteFile(name, data, mode); err != nil {
		return err
	}
	return os.Chmod(name, mode)
}
