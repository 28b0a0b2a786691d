package volume

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
)

type emptyDirs struct{ manager *Manager }

func (emptyDirs) Name() string { return "kubernetes.io~empty-dir" }

func (p emptyDirs) Open(spec Spec) Volume {
	if spec.EmptyDir == nil {
		return nil
	}
	return &emptyDir{p.manager, spec}
}

type emptyDir struct {
	manager *Manager
	spec    Spec
}

func (v *emptyDir) SetUp(_ context.Context, pod *corev1.Pod) (Mounted, error) {
	dir, medium := v.spec.Dir, v.spec.EmptyDir.Medium
	mounted := Mounted{Path: dir, Managed: true, Local: medium == corev1.StorageMediumDefault}
	if isMountPoint(dir) {
		return mounted, nil
	}
	_, err := os.Stat(dir)
	if err == nil && mounted.Local {
		return mounted, nil
	}
	if mounted.Local {
		dir += ".new" // named only once it is finished, as from then on its mode is the pod's to change
	}
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return Mounted{}, err
	}
	mode := os.FileMode(0o777)
	switch {
	case mounted.Local:
		err = nil
	case medium == corev1.StorageMediumMemory:
		mode |= os.ModeSticky // as any tmpfs, which often serves as /tmp
		err = mountMemory(dir, fmt.Sprintf("size=%d", v.memorySize(pod)))
	case strings.HasPrefix(string(medium), string(corev1.StorageMediumHugePages)):
		var size int64
		if size, err = pageSize(pod, medium); err == nil {
			err = mountHugePages(dir, fmt.Sprintf("pagesize=%d", size))
		}
	default:
		err = fmt.Errorf("unknown storage medium %q", medium)
	}
	if err == nil {
		err = shareDir(dir, mode, fsGroup(pod))
	}
	if err == nil && mounted.Local {
		err = os.Rename(dir, mounted.Path)
	}
	if err != nil {
		return Mounted{}, err
	}
	return mounted, nil
}

// memorySize is the least of the volume's limit, the pod's and the node's.
func (v *emptyDir) memorySize(pod *corev1.Pod) int64 {
	size := v.manager.node().Status.Allocatable.Memory().Value()
	limited := pod.Spec.Resources != nil && !pod.Spec.Resources.Limits.Memory().IsZero()
	if limited || everyContainer(pod, func(c *corev1.Container) bool { return !c.Resources.Limits.Memory().IsZero() }) {
		limits := resourcehelper.PodLimits(pod, resourcehelper.PodResourcesOptions{})
		size = min(size, limits.Memory().Value())
	}
	if limit := v.spec.EmptyDir.SizeLimit; limit != nil && !limit.IsZero() {
		size = min(size, limit.Value())
	}
	return size
}

func everyContainer(pod *corev1.Pod, is func(*corev1.Container) bool) bool {
	for _, list := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range list {
			if !is(&list[i]) {
				return false
			}
		}
	}
	return true
}

// pageSize returns the size of huge page that the medium names, or else the only one that the pod requests.
func pageSize(pod *corev1.Pod, medium corev1.StorageMedium) (int64, error) {
	named, hasSize := strings.CutPrefix(string(medium), string(corev1.StorageMediumHugePagesPrefix))
	var sizes []int64
	for name := range resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}) {
		text, huge := strings.CutPrefix(string(name), corev1.ResourceHugePagesPrefix)
		if size, err := resource.ParseQuantity(text); huge && err == nil && (!hasSize || text == named) {
			sizes = append(sizes, size.Value())
		}
	}
	switch len(sizes) {
	case 0:
		return 0, fmt.Errorf("medium %s needs a request for huge pages of that size", medium)
	case 1:
		return sizes[0], nil
	}
	return 0, errors.New("medium HugePages cannot be used with several sizes of huge page: name one, as in HugePages-2Mi")
}
