package runtime

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/proa-project/proa/internal/runtime/cgroup"
	"github.com/proa-project/proa/internal/runtime/criserver"
	"github.com/proa-project/proa/internal/runtime/image"
	"github.com/proa-project/proa/internal/runtime/supervisor"
)

// Network connects pods. Detach succeeds for a sandbox that it does not know.
type Network interface {
	Attach(ctx context.Context, sandboxID, netnsPath string, pod *runtimeapi.PodSandboxConfig) ([]netip.Addr, error)
	Detach(ctx context.Context, sandboxID string) error
}

// Config describes a node's runtime.
type Config struct {
	DataDir, RunDir string
	Registries      image.Registries
	// Handlers names the OCI runtime for each RuntimeClass handler. The empty name is the default.
	Handlers map[string]string
	Network  Network
	Log      *slog.Logger
}

// Runtime runs the pods of one node.
type Runtime struct {
	layout
	network    Network
	log        *slog.Logger
	host       *host
	handlers   map[string]*handler
	cgroups    *cgroup.Root
	pins       *pins
	images     *image.Store
	supervisor *supervisor.Client
	events     broadcaster
	urls       urlServer

	life       context.Context
	background sync.WaitGroup
	close      func() error

	mu         sync.RWMutex // also guards the statuses
	sandboxes  map[string]*sandbox
	containers map[string]*container
	names      map[string]string // the ID that holds each name
}

var (
	_ cri.RuntimeService      = (*Runtime)(nil)
	_ cri.ImageManagerService = (*Runtime)(nil)
)

// Open takes over the pods that an earlier process left running. The caller must call Close.
func Open(ctx context.Context, config Config) (_ *Runtime, err error) {
	r := &Runtime{
		network: config.Network, log: cmp.Or(config.Log, slog.New(slog.DiscardHandler)),
		sandboxes: map[string]*sandbox{}, containers: map[string]*container{}, names: map[string]string{},
	}
	if r.layout, err = newLayout(config.DataDir, config.RunDir); err != nil {
		return nil, err
	}
	lock, err := r.claim()
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = lock.Close()
		}
	}()
	if r.host, err = inspectHost(); err != nil {
		return nil, err
	}
	if r.cgroups, err = cgroup.Claim(config.RunDir); err != nil {
		return nil, err
	}
	if r.handlers, err = findHandlers(config.Handlers, r.cgroups.Machine, r.run); err != nil {
		return nil, err
	}
	if r.images, err = OpenImages(config.DataDir, image.Options{Registries: config.Registries, Dial: image.RelayedDial(), Cache: os.Getenv(image.CacheVariable), Log: r.log}); err != nil {
		return nil, err
	}
	if r.pins, err = openPins(r.layout); err != nil {
		return nil, errors.Join(err, r.images.Close())
	}
	r.supervisor = supervisor.NewClient(r.run)
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	r.life = life
	r.close = sync.OnceValue(func() error {
		r.mu.Lock()
		end()
		r.mu.Unlock()
		r.background.Wait()
		r.pins.close()
		return errors.Join(r.images.Close(), lock.Close())
	})
	if err := r.recover(); err != nil {
		return nil, errors.Join(err, r.close())
	}
	r.spawn(r.followSupervisor)
	r.spawn(func() { r.warn("serve the CRI", r.serve()) })
	r.spawn(func() { r.warn("delete unused layers", r.images.Collect()) })
	return r, nil
}

// serve offers the CRI on a socket that only root can open.
func (r *Runtime) serve() error {
	private := filepath.Join(r.run, "cri")
	if err := errors.Join(os.RemoveAll(private), os.Mkdir(private, 0o700)); err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(r.life, "unix", filepath.Join(private, "cri.sock"))
	if err != nil {
		return err
	}
	return criserver.Serve(r.life, listener, r, r)
}

// OpenImages opens the images of the node whose data lies in dataDir, whether or not that runs.
func OpenImages(dataDir string, options image.Options) (*image.Store, error) {
	return image.Open(filepath.Join(dataDir, ownName, imagesName), options)
}

// Close leaves every container running.
func (r *Runtime) Close(context.Context) error { return r.close() }

// Cgroups returns the cgroup beneath which pods belong.
func (r *Runtime) Cgroups() *cgroup.Root { return r.cgroups }

// spawn runs f in the background, unless the runtime is closing. The caller must not hold r.mu.
func (r *Runtime) spawn(f func()) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if r.life.Err() == nil {
		r.background.Go(f)
	}
}

func (r *Runtime) warn(doing string, err error) {
	if err != nil && r.life.Err() == nil {
		r.log.Warn("cannot "+doing, "error", err)
	}
}

// Version implements cri.RuntimeService.
func (r *Runtime) Version(context.Context, string) (*runtimeapi.VersionResponse, error) {
	return &runtimeapi.VersionResponse{Version: "0.1.0", RuntimeName: "proa", RuntimeVersion: "0.1.0", RuntimeApiVersion: "v1"}, nil
}

// Status implements cri.RuntimeService.
func (r *Runtime) Status(context.Context, bool) (*runtimeapi.StatusResponse, error) {
	response := &runtimeapi.StatusResponse{
		Status: &runtimeapi.RuntimeStatus{Conditions: []*runtimeapi.RuntimeCondition{
			{Type: runtimeapi.RuntimeReady, Status: true}, {Type: runtimeapi.NetworkReady, Status: true},
		}},
		Features: &runtimeapi.RuntimeFeatures{SupplementalGroupsPolicy: true, MountOptions: true},
	}
	// We set up such mounts ourselves, so they depend on the kernel and not on the OCI runtime.
	features := &runtimeapi.RuntimeHandlerFeatures{RecursiveReadOnlyMounts: KernelAtLeast(5, 12), UserNamespaces: KernelAtLeast(5, 19)}
	for _, name := range slices.Sorted(maps.Keys(r.handlers)) {
		response.RuntimeHandlers = append(response.RuntimeHandlers, &runtimeapi.RuntimeHandler{Name: name, Features: features})
	}
	return response, nil
}

// RuntimeConfig implements cri.RuntimeService.
func (r *Runtime) RuntimeConfig(context.Context) (*runtimeapi.RuntimeConfigResponse, error) {
	return &runtimeapi.RuntimeConfigResponse{Linux: &runtimeapi.LinuxRuntimeConfiguration{CgroupDriver: runtimeapi.CgroupDriver_CGROUPFS}}, nil
}

// UpdateRuntimeConfig has nothing to do: the network reads the pod range from the Node.
func (r *Runtime) UpdateRuntimeConfig(context.Context, *runtimeapi.RuntimeConfig) error { return nil }

func errNoCheckpoints() error {
	return status.Error(codes.Unimplemented, "checkpoints are not supported")
}

// CheckpointContainer is not supported.
func (r *Runtime) CheckpointContainer(context.Context, *runtimeapi.CheckpointContainerRequest) error {
	return errNoCheckpoints()
}

// CheckpointPod is not supported.
func (r *Runtime) CheckpointPod(context.Context, *runtimeapi.CheckpointPodRequest) error {
	return errNoCheckpoints()
}

// RestorePod is not supported.
func (r *Runtime) RestorePod(context.Context, *runtimeapi.RestorePodRequest) (*runtimeapi.RestorePodResponse, error) {
	return nil, errNoCheckpoints()
}

func newID() string {
	var id [32]byte
	_, _ = rand.Read(id[:])
	return hex.EncodeToString(id[:])
}

// reserve keeps a caller that retries from making the same thing twice.
func (r *Runtime) reserve(name, id string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if holder, taken := r.names[name]; taken {
		return status.Errorf(codes.AlreadyExists, "the name %q belongs to %s", name, holder)
	}
	r.names[name] = id
	return nil
}

// find looks up an ID, or the start of just one.
func find[T any](r *Runtime, in map[string]*T, kind, id string) (*T, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if found, ok := in[id]; ok {
		return found, nil
	}
	var matches []*T
	for full, candidate := range in {
		if id != "" && strings.HasPrefix(full, id) {
			matches = append(matches, candidate)
		}
	}
	switch len(matches) {
	case 0:
		return nil, status.Errorf(codes.NotFound, "%s %q not found", kind, id)
	case 1:
		return matches[0], nil
	}
	return nil, fmt.Errorf("more than one %s starts with %q", kind, id)
}

func ignoreNotFound(err error) error {
	if status.Code(err) == codes.NotFound {
		return nil
	}
	return err
}

func hasLabels(labels, wanted map[string]string) bool {
	for key, value := range wanted {
		if got, ok := labels[key]; !ok || got != value {
			return false
		}
	}
	return true
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
