package runtime

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/distribution/reference"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/proa-project/proa/internal/runtime/image"
)

// hold keeps an image's layers for as long as the container exists.
func (r *Runtime) hold(c *container, ref string) (image.Image, []string, error) {
	img, layers, err := r.images.Hold(ref)
	if err == nil {
		c.Images = append(c.Images, img.ID)
	}
	return img, layers, err
}

func splitNames(img image.Image) (tags, digests []string) {
	for _, name := range img.Names {
		if strings.Contains(name, "@") {
			digests = append(digests, name)
		} else {
			tags = append(tags, name)
		}
	}
	return tags, digests
}

// closestName picks the name that was requested, or else one in its repository, or else any.
func closestName(names []string, requested, fallback string) string {
	if len(names) == 0 {
		return fallback
	}
	best := names[0]
	if named, err := reference.ParseDockerRef(requested); err == nil {
		for _, name := range names {
			if name == named.String() {
				return name
			}
			if strings.HasPrefix(name, named.Name()+":") || strings.HasPrefix(name, named.Name()+"@") {
				best = name
			}
		}
	}
	return best
}

func describe(img image.Image) *runtimeapi.Image {
	described := &runtimeapi.Image{Id: img.ID, Size: img.Size, Pinned: img.Imported, Spec: &runtimeapi.ImageSpec{Image: img.ID}}
	described.RepoTags, described.RepoDigests = splitNames(img)
	user, _, _ := strings.Cut(img.Config.User, ":")
	if uid, err := strconv.ParseInt(user, 10, 64); err == nil {
		described.Uid = &runtimeapi.Int64Value{Value: uid}
	} else {
		described.Username = user
	}
	return described
}

// ListImages implements cri.ImageManagerService.
func (r *Runtime) ListImages(ctx context.Context, filter *runtimeapi.ImageFilter) ([]*runtimeapi.Image, error) {
	if filter.GetImage().GetImage() != "" {
		found, err := r.ImageStatus(ctx, filter.Image, false)
		if found.GetImage() == nil {
			return nil, err
		}
		return []*runtimeapi.Image{found.Image}, nil
	}
	images, err := r.images.List()
	list := make([]*runtimeapi.Image, len(images))
	for i, img := range images {
		list[i] = describe(img)
	}
	return list, err
}

// ImageStatus returns no image, and no error, for one that is not here.
func (r *Runtime) ImageStatus(_ context.Context, spec *runtimeapi.ImageSpec, _ bool) (*runtimeapi.ImageStatusResponse, error) {
	img, err := r.images.Find(spec.GetImage())
	if errors.Is(err, image.ErrNotFound) {
		return &runtimeapi.ImageStatusResponse{}, nil
	}
	if err != nil {
		return nil, err
	}
	return &runtimeapi.ImageStatusResponse{Image: describe(img)}, nil
}

// PullImage implements cri.ImageManagerService.
func (r *Runtime) PullImage(ctx context.Context, spec *runtimeapi.ImageSpec, auth *runtimeapi.AuthConfig, _ *runtimeapi.PodSandboxConfig) (string, error) {
	if _, err := r.handler(spec.GetRuntimeHandler()); err != nil {
		return "", err
	}
	return r.images.Pull(ctx, spec.GetImage(), image.Credentials{
		Username: auth.GetUsername(), Password: auth.GetPassword(), Auth: auth.GetAuth(),
		IdentityToken: auth.GetIdentityToken(), RegistryToken: auth.GetRegistryToken(),
	})
}

// RemoveImage implements cri.ImageManagerService. Containers keep the layers that they use.
func (r *Runtime) RemoveImage(_ context.Context, spec *runtimeapi.ImageSpec) error {
	return r.images.Remove(spec.GetImage())
}

// ImageFsInfo implements cri.ImageManagerService. Writable layers lie on the same file system.
func (r *Runtime) ImageFsInfo(context.Context) (*runtimeapi.ImageFsInfoResponse, error) {
	size, inodes, err := r.images.Usage()
	usage := []*runtimeapi.FilesystemUsage{r.filesystemUsage(size, inodes)}
	return &runtimeapi.ImageFsInfoResponse{ImageFilesystems: usage, ContainerFilesystems: usage}, err
}

func (r *Runtime) filesystemUsage(size, inodes uint64) *runtimeapi.FilesystemUsage {
	return &runtimeapi.FilesystemUsage{
		Timestamp: time.Now().UnixNano(), FsId: &runtimeapi.FilesystemIdentifier{Mountpoint: r.images.LayersDir()},
		UsedBytes: counter(size), InodesUsed: counter(inodes),
	}
}
