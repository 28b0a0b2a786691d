// Package pull gets the images that pods need, as their pull policies and Secrets say.
//
// Credentials go only to the registry that they are for. An image that was pulled with credentials
// is handed only to pods that have credentials which the registry has accepted for it.
package pull

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// The reasons for which a container waits for its image.
const (
	ReasonFailed  = "ErrImagePull"
	ReasonNever   = "ErrImageNeverPull"
	ReasonInvalid = "InvalidImageName"
	ReasonInspect = "ImageInspectError"
)

// Error says why there is no image.
type Error struct {
	Reason string
	Err    error
}

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// Puller serves one node.
type Puller struct {
	Images cri.ImageManagerService
	// Dir remembers which credentials gave access to which images, as hashes.
	Dir       string
	Providers []Provider
	// Changed is called when an image has come or gone.
	Changed func()

	cache providerCache
	mu    sync.Mutex
	used  map[string]time.Time // by image ID
}

// Request is one container's or volume's need.
type Request struct {
	Image   string
	Policy  corev1.PullPolicy
	Sandbox *runtimeapi.PodSandboxConfig
	Secrets []*corev1.Secret
	Event   func(eventType, reason, format string, args ...any)
	// Pulling is called before a registry is asked.
	Pulling func()
}

// Ensure returns the image. Its errors are of type [*Error].
func (p *Puller) Ensure(ctx context.Context, r Request) (*runtimeapi.Image, error) {
	fail := func(reason, event string, err error) error {
		r.Event(corev1.EventTypeWarning, event, "%v", err)
		return &Error{reason, err}
	}
	parsed, err := reference.ParseNormalizedNamed(r.Image)
	if err != nil {
		return nil, fail(ReasonInvalid, "InspectFailed", fmt.Errorf("Failed to apply default image tag %q: couldn't parse image name: %w", r.Image, err))
	}
	spec := &runtimeapi.ImageSpec{Image: r.Image, UserSpecifiedImage: r.Image}
	if reference.IsNameOnly(parsed) {
		spec.Image += ":latest"
	}
	if r.Policy != corev1.PullAlways {
		present, err := p.Images.ImageStatus(ctx, spec, false)
		if err != nil {
			return nil, fail(ReasonInspect, "InspectFailed", fmt.Errorf("Failed to inspect image %q: %w", r.Image, err))
		}
		if image := present.GetImage(); image != nil && p.mayUse(image, r.Secrets) {
			p.touch(image.Id)
			r.Event(corev1.EventTypeNormal, "Pulled", "Container image %q already present on machine and can be accessed by the pod", r.Image)
			return image, nil
		}
	}
	if r.Policy == corev1.PullNever {
		return nil, fail(ReasonNever, ReasonNever, fmt.Errorf("Container image %q is not present with pull policy of Never", r.Image))
	}
	r.Event(corev1.EventTypeNormal, "Pulling", "Pulling image %q", r.Image)
	r.Pulling()
	began := time.Now()
	image, err := p.pull(ctx, spec, parsed.Name(), r)
	if err != nil {
		if ctx.Err() == nil {
			r.Event(corev1.EventTypeWarning, "Failed", "Failed to pull image %q: %v", r.Image, err)
		}
		return nil, &Error{ReasonFailed, err}
	}
	took := time.Since(began).Truncate(time.Millisecond)
	r.Event(corev1.EventTypeNormal, "Pulled", "Successfully pulled image %q in %v (%v including waiting). Image size: %d bytes.", r.Image, took, took, image.Size)
	p.touch(image.Id)
	p.Changed()
	return image, nil
}

func (p *Puller) pull(ctx context.Context, spec *runtimeapi.ImageSpec, repository string, r Request) (*runtimeapi.Image, error) {
	candidates := logins(r.Secrets, repository)
	if len(candidates) > 0 { // first, so that the image is never there unguarded
		if err := p.note(private(repository)); err != nil {
			return nil, err
		}
	}
	provided, err := p.provided(ctx, repository)
	if candidates = append(candidates, provided...); len(candidates) == 0 {
		candidates = []login{{}}
	}
	errs := []error{err}
	for _, candidate := range candidates {
		var auth *runtimeapi.AuthConfig
		if candidate != (login{}) {
			auth = &runtimeapi.AuthConfig{Username: candidate.Username, Password: candidate.Password}
		}
		id, err := p.Images.PullImage(ctx, spec, auth, r.Sandbox)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		status, err := p.Images.ImageStatus(ctx, &runtimeapi.ImageSpec{Image: id}, false)
		switch {
		case err != nil:
			return nil, err
		case status.GetImage() == nil:
			return nil, errors.New("it was removed as soon as it was pulled")
		case p.noted(private(repository)) && candidate.nodes:
			err = p.note(granted(status.Image.Id, login{}))
		case p.noted(private(repository)):
			err = p.note(granted(status.Image.Id, candidate))
		}
		return status.Image, err
	}
	return nil, errors.Join(errs...)
}

// mayUse goes by the image's own names, as a pod could ask for it by any of them or by its ID.
func (p *Puller) mayUse(image *runtimeapi.Image, secrets []*corev1.Secret) bool {
	if image.Pinned { // the administrator has put it there, and no registry may have it
		return true
	}
	guarded := false
	for _, name := range slices.Concat(image.RepoTags, image.RepoDigests) {
		parsed, err := reference.ParseNormalizedNamed(name)
		if err != nil || !p.noted(private(parsed.Name())) {
			continue
		}
		guarded = true
		for _, candidate := range append(logins(secrets, parsed.Name()), login{}) {
			if p.noted(granted(image.Id, candidate)) {
				return true
			}
		}
	}
	return !guarded
}

// fact is the name of an empty file in Dir.
type fact string

func private(repository string) fact {
	return fact(fmt.Sprintf("private-%x", sha256.Sum256([]byte(repository))))
}

func granted(imageID string, l login) fact {
	return fact(fmt.Sprintf("granted-%x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q", imageID, l.Username, l.Password))))
}

func (p *Puller) noted(f fact) bool {
	_, err := os.Lstat(filepath.Join(p.Dir, string(f)))
	return err == nil
}

func (p *Puller) note(f fact) error {
	if err := os.MkdirAll(p.Dir, 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(filepath.Join(p.Dir, string(f)), os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
