package runtime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/proa-project/proa/internal/runtime/jsonfile"
	"github.com/proa-project/proa/internal/runtime/mounts"
	"github.com/proa-project/proa/internal/runtime/supervisor"
)

type containerRecord struct {
	Format                int
	Status                *runtimeapi.ContainerStatus
	SandboxID             string
	Images                []string // those that it holds: its own, and its volumes'
	StopSignal            unix.Signal
	TTY, Stdin, StdinOnce bool
}

type container struct {
	containerRecord
	id, name string
	sandbox  *sandbox
	handler  *handler // nil if it is no longer configured
	exited   chan struct{}

	busy                sync.Mutex // orders starting, resizing, dismantling and removing
	dismantled, removed bool

	refreshing sync.Mutex
	process    supervisor.Process   // guarded by Runtime.mu
	lastCPU    *runtimeapi.CpuUsage // likewise
}

func (r *Runtime) newContainer(s *sandbox, record containerRecord) *container {
	about := record.Status.Metadata
	return &container{
		containerRecord: record, id: record.Status.Id, name: fmt.Sprintf("%s_%d_%s", about.GetName(), about.GetAttempt(), s.id),
		sandbox: s, handler: r.handlers[r.sandboxStatus(s).RuntimeHandler], exited: make(chan struct{}),
	}
}

func (r *Runtime) container(id string) (*container, error) {
	return find(r, r.containers, "container", id)
}

func (r *Runtime) status(c *container) (*runtimeapi.ContainerStatus, supervisor.Process) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return c.Status, c.process
}

func (r *Runtime) state(c *container) runtimeapi.ContainerState {
	status, _ := r.status(c)
	return status.State
}

func (r *Runtime) running(id string) (*container, error) {
	c, err := r.container(id)
	if err == nil && r.state(c) != runtimeapi.ContainerState_CONTAINER_RUNNING {
		return nil, fmt.Errorf("container %s is not running", id)
	}
	return c, err
}

// usable returns an error unless containers can start in the sandbox.
func (r *Runtime) usable(s *sandbox) error {
	status := r.sandboxStatus(s)
	if status.State != runtimeapi.PodSandboxState_SANDBOX_READY {
		return fmt.Errorf("sandbox %s is not running", s.id)
	}
	_, err := r.handler(status.RuntimeHandler)
	return err
}

// CreateContainer implements cri.RuntimeService.
func (r *Runtime) CreateContainer(ctx context.Context, sandboxID string, config *runtimeapi.ContainerConfig, _ *runtimeapi.PodSandboxConfig) (string, error) {
	if config.GetMetadata() == nil {
		return "", errors.New("the container's configuration has no metadata")
	}
	s, err := r.sandbox(sandboxID)
	if err != nil {
		return "", err
	}
	s.busy.RLock()
	defer s.busy.RUnlock()
	if err := r.usable(s); err != nil {
		return "", err
	}
	c := r.newContainer(s, containerRecord{
		Format: recordFormat, SandboxID: s.id, TTY: config.Tty, Stdin: config.Stdin, StdinOnce: config.Stdin && config.StdinOnce,
		Status: proto.CloneOf(&runtimeapi.ContainerStatus{
			Id: newID(), Metadata: config.Metadata, CreatedAt: time.Now().UnixNano(), Labels: config.Labels, Annotations: config.Annotations,
			Mounts: config.Mounts, Resources: &runtimeapi.ContainerResources{Linux: config.GetLinux().GetResources()},
		}),
	})
	if s.LogDirectory != "" && config.LogPath != "" {
		c.Status.LogPath = filepath.Join(s.LogDirectory, config.LogPath)
	}
	if err := r.reserve(c.name, c.id); err != nil {
		return "", err
	}
	if err := r.create(c, config); err != nil {
		return "", errors.Join(err, r.remove(context.WithoutCancel(ctx), c))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.containers[c.id], s.containers[c.id] = c, c
	r.announce(s, c.id, runtimeapi.ContainerEventType_CONTAINER_CREATED_EVENT)
	return c.id, nil
}

func (r *Runtime) create(c *container, config *runtimeapi.ContainerConfig) error {
	img, layers, err := r.hold(c, config.GetImage().GetImage())
	if err != nil {
		return err
	}
	tags, digests := splitNames(img)
	requested := config.Image.UserSpecifiedImage
	c.Status.Image = &runtimeapi.ImageSpec{Image: closestName(tags, requested, cmp.Or(requested, img.ID)), UserSpecifiedImage: requested}
	c.Status.ImageId, c.Status.ImageRef = img.ID, closestName(digests, requested, img.ID)
	if c.StopSignal, c.Status.StopSignal, err = stopSignal(config.StopSignal, img.Config.StopSignal); err != nil {
		return err
	}
	if err := errors.Join(c.sandbox.makePrivateDir(r.bundle(c.id)), os.Mkdir(r.containerDir(c.id), 0o700)); err != nil {
		return err
	}
	spec, err := r.containerSpec(c, config, img.Config, layers)
	if err != nil {
		return err
	}
	if err := r.writeBundle(c.id, spec, c.handler, config.GetLinux().GetResources()); err != nil {
		return err
	}
	return jsonfile.Save(filepath.Join(r.containerDir(c.id), recordFile), c.containerRecord)
}

// StartContainer returns once the container's status says that it runs, or has ended.
func (r *Runtime) StartContainer(ctx context.Context, id string) error {
	c, err := r.container(id)
	if err != nil {
		return err
	}
	c.sandbox.busy.RLock()
	defer c.sandbox.busy.RUnlock()
	c.busy.Lock()
	defer c.busy.Unlock()
	if state := r.state(c); state != runtimeapi.ContainerState_CONTAINER_CREATED || c.dismantled {
		return fmt.Errorf("container %s cannot be started again: it is in the state %s", id, state)
	}
	if err := r.usable(c.sandbox); err != nil {
		return err
	}
	status, _ := r.status(c)
	progress, err := r.launch(ctx, c.id, c.sandbox.CgroupParent, c.handler,
		supervisor.Task{LogPath: status.LogPath, TTY: c.TTY, Stdin: c.Stdin, StdinOnce: c.StdinOnce})
	if err != nil && progress.FinishedAt == 0 {
		progress.Fail(time.Now().UnixNano(), err)
	}
	r.advance(c, progress)
	if err == nil && r.plain(c.id, c.handler) {
		// The container has its own copy, and ours would slow the start of every other: see pins.
		r.spawn(func() {
			c.busy.Lock()
			defer c.busy.Unlock()
			_ = mounts.Detach(r.rootfs(c.id)) // it may have been dismantled
		})
	}
	return err
}

// StopContainer sends the stop signal, and SIGKILL after timeout seconds.
func (r *Runtime) StopContainer(ctx context.Context, id string, timeout int64) error {
	c, err := r.container(id)
	if err != nil {
		return ignoreNotFound(err)
	}
	const century = 100 * 365 * 24 * 3600 // keeps the duration from overflowing
	return r.stop(ctx, c, time.Duration(min(timeout, century))*time.Second)
}

func (r *Runtime) stop(ctx context.Context, c *container, grace time.Duration) error {
	c.busy.Lock() // waits for a start
	status, process := r.status(c)
	c.busy.Unlock()
	if status.State != runtimeapi.ContainerState_CONTAINER_RUNNING {
		return nil
	}
	signal := c.StopSignal
	if grace <= 0 {
		signal = unix.SIGKILL
	}
	for ; ; signal = unix.SIGKILL {
		if err := process.Signal(signal); err != nil && !errors.Is(err, unix.ESRCH) {
			return fmt.Errorf("signal container %s: %w", c.id, err)
		}
		var expired <-chan time.Time
		if signal != unix.SIGKILL {
			expired = time.After(grace)
		}
		select {
		case <-c.exited:
			return nil
		case <-expired:
		case <-ctx.Done():
			return ctx.Err()
		case <-r.life.Done():
			return errors.New("the runtime is closed")
		}
	}
}

// kill ends a container at once, and frees all but its record and its writable layer.
func (r *Runtime) kill(ctx context.Context, c *container) error {
	for {
		if err := r.stop(ctx, c, 0); err != nil {
			return err
		}
		c.busy.Lock()
		if r.state(c) != runtimeapi.ContainerState_CONTAINER_RUNNING { // or else it was started meanwhile
			break
		}
		c.busy.Unlock()
	}
	defer c.busy.Unlock()
	if c.dismantled {
		return nil
	}
	err := r.dismantle(ctx, c.id, c.sandbox.CgroupParent, c.handler)
	c.dismantled = err == nil
	return err
}

// RemoveContainer kills the container if it runs. Its log stays.
func (r *Runtime) RemoveContainer(ctx context.Context, id string) error {
	c, err := r.container(id)
	if err != nil {
		return ignoreNotFound(err)
	}
	return r.remove(ctx, c)
}

func (r *Runtime) remove(ctx context.Context, c *container) error {
	if err := r.kill(ctx, c); err != nil {
		return err
	}
	c.busy.Lock()
	defer c.busy.Unlock()
	if c.removed {
		return nil
	}
	_ = os.Remove(filepath.Join(r.containerDir(c.id), recordFile)) // first, so that a crash leaves mere garbage
	if err := mounts.RemoveAll(r.containerDir(c.id)); err != nil {
		return err
	}
	c.removed = true
	for _, id := range c.Images {
		r.warn("delete a removed image", r.images.Release(id))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.names, c.name)
	if r.containers[c.id] != nil {
		delete(r.containers, c.id)
		delete(c.sandbox.containers, c.id)
		r.announce(c.sandbox, c.id, runtimeapi.ContainerEventType_CONTAINER_DELETED_EVENT)
	}
	return nil
}

// ContainerStatus implements cri.RuntimeService.
func (r *Runtime) ContainerStatus(_ context.Context, id string, verbose bool) (*runtimeapi.ContainerStatusResponse, error) {
	c, err := r.container(id)
	if err != nil {
		return nil, err
	}
	status, process := r.status(c)
	response := &runtimeapi.ContainerStatusResponse{Status: status}
	if verbose {
		response.Info = map[string]string{"info": fmt.Sprintf(`{"sandboxID":%q,"pid":%d}`, c.SandboxID, process.Pid)}
	}
	return response, nil
}

func (r *Runtime) matching(id, sandboxID string, labels map[string]string) []*container {
	r.mu.RLock()
	defer r.mu.RUnlock()
	among := r.containers
	if s := r.sandboxes[sandboxID]; s != nil {
		among = s.containers
	}
	var list []*container
	for _, c := range among {
		if strings.HasPrefix(c.id, id) && strings.HasPrefix(c.SandboxID, sandboxID) && hasLabels(c.Status.Labels, labels) {
			list = append(list, c)
		}
	}
	slices.SortFunc(list, func(a, b *container) int { return cmp.Compare(b.Status.CreatedAt, a.Status.CreatedAt) })
	return list
}

// ListContainers implements cri.RuntimeService.
func (r *Runtime) ListContainers(_ context.Context, filter *runtimeapi.ContainerFilter) ([]*runtimeapi.Container, error) {
	var list []*runtimeapi.Container
	for _, c := range r.matching(filter.GetId(), filter.GetPodSandboxId(), filter.GetLabelSelector()) {
		if st, _ := r.status(c); filter.GetState() == nil || filter.State.State == st.State {
			list = append(list, &runtimeapi.Container{
				Id: c.id, PodSandboxId: c.SandboxID, Metadata: st.Metadata, Image: st.Image, ImageRef: st.ImageRef, ImageId: st.ImageId,
				State: st.State, CreatedAt: st.CreatedAt, Labels: st.Labels, Annotations: st.Annotations,
			})
		}
	}
	return list, nil
}

// UpdateContainerResources changes the limits of a running container. A zero leaves one as it is.
func (r *Runtime) UpdateContainerResources(_ context.Context, id string, resources *runtimeapi.ContainerResources) error {
	c, err := r.container(id)
	if err != nil {
		return err
	}
	c.busy.Lock()
	defer c.busy.Unlock()
	if _, err := r.running(c.id); err != nil {
		return err
	}
	if err := r.cgroup(c.sandbox.CgroupParent, c.id).Set(resources.GetLinux(), 0); err != nil {
		return err
	}
	r.mu.Lock()
	c.Status = proto.CloneOf(c.Status)
	if len(resources.GetLinux().GetHugepageLimits()) > 0 && c.Status.Resources.Linux != nil {
		c.Status.Resources.Linux.HugepageLimits = nil // Merge appends to lists
	}
	proto.Merge(c.Status.Resources, resources)
	record := c.containerRecord
	r.mu.Unlock()
	return jsonfile.Save(filepath.Join(r.containerDir(c.id), recordFile), record)
}

// ReopenContainerLog implements cri.RuntimeService.
func (r *Runtime) ReopenContainerLog(ctx context.Context, id string) error {
	c, err := r.running(id)
	if err != nil {
		return err
	}
	return r.supervisor.ReopenLog(ctx, c.id)
}
