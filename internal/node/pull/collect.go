package pull

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	cri "k8s.io/cri-api/pkg/apis"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// leastAge spares an image that a container may be about to be made from.
const leastAge = 2 * time.Minute

func (p *Puller) touch(id string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.used == nil {
		p.used = map[string]time.Time{}
	}
	p.used[id] = time.Now()
}

func (p *Puller) lastUsed(id string) time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.used[id]
}

// Collect removes images that no container uses, the longest unused first, until enough says so.
// Pinned images stay.
func (p *Puller) Collect(ctx context.Context, runtime cri.ContainerManager, enough func() bool) error {
	images, err := p.Images.ListImages(ctx, &runtimeapi.ImageFilter{})
	if err != nil {
		return err
	}
	containers, err := runtime.ListContainers(ctx, &runtimeapi.ContainerFilter{})
	if err != nil {
		return err
	}
	inUse := map[string]bool{}
	for _, c := range containers {
		inUse[c.ImageId], inUse[c.ImageRef], inUse[c.GetImage().GetImage()] = true, true, true
		status, _ := runtime.ContainerStatus(ctx, c.Id, false) // it may have gone
		for _, mount := range status.GetStatus().GetMounts() {
			inUse[mount.GetImage().GetImage()] = true
		}
	}
	slices.SortFunc(images, func(a, b *runtimeapi.Image) int {
		return cmp.Or(p.lastUsed(a.Id).Compare(p.lastUsed(b.Id)), cmp.Compare(b.Size, a.Size))
	})
	var errs []error
	for _, image := range images {
		if inUse[image.Id] || slices.ContainsFunc(image.RepoDigests, func(name string) bool { return inUse[name] }) {
			p.touch(image.Id)
		}
		if image.Pinned || time.Since(p.lastUsed(image.Id)) < leastAge || enough() {
			continue
		}
		errs = append(errs, p.Images.RemoveImage(ctx, &runtimeapi.ImageSpec{Image: image.Id}))
		p.mu.Lock()
		delete(p.used, image.Id)
		p.mu.Unlock()
		p.Changed()
	}
	return errors.Join(errs...)
}
