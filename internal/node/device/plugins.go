package device

import (
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	registrationapi "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/proa-project/proa/internal/node/plugin"
	"github.com/proa-project/proa/internal/node/volume"
	"github.com/proa-project/proa/internal/pods"
)

const callTimeout = 45 * time.Second

// Plugins is a node's device plugins.
type Plugins struct {
	// sockets is where plugins listen, and names has an empty file for each resource that one has offered.
	sockets, names string
	log            *slog.Logger
	changed        func(name corev1.ResourceName, all, healthy int)

	// allocating keeps two pods from being offered one device.
	allocating sync.Mutex
	mu         sync.Mutex
	resources  map[corev1.ResourceName]*offer
	grants     *records[grant]
}

// offer is one registration of a plugin. client is nil while the plugin is away.
type offer struct {
	client  pluginapi.DevicePluginClient
	options *pluginapi.DevicePluginOptions
	devices []*pluginapi.Device
}

// grant is the devices of one resource that one container has.
type grant struct {
	Container string
	Resource  corev1.ResourceName
	IDs       []string
	Response  *pluginapi.ContainerAllocateResponse
}

// NewPlugins reads what pods hold. changed hears how many devices of a resource there are.
func NewPlugins(root string, volumes *volume.Manager, log *slog.Logger, changed func(name corev1.ResourceName, all, healthy int)) (*Plugins, error) {
	p := &Plugins{
		sockets: filepath.Join(root, "device-plugins"), names: filepath.Join(root, "device-plugins", "resources"),
		log: log, changed: changed, resources: map[corev1.ResourceName]*offer{},
	}
	entries, _ := os.ReadDir(p.names) // there are none until a plugin has come
	for _, entry := range entries {
		if name, err := url.PathUnescape(entry.Name()); err == nil {
			p.resources[corev1.ResourceName(name)] = &offer{}
			changed(corev1.ResourceName(name), 0, 0)
		}
	}
	var err error
	p.grants, err = loadRecords[grant](volumes, "devices.json")
	return p, err
}

// registrar is the socket at which plugins register.
type registrar struct {
	pluginapi.UnimplementedRegistrationServer
	plugins *Plugins
	follow  func(func(context.Context))
}

// Run takes registrations until ctx ends.
func (p *Plugins) Run(ctx context.Context) error {
	// A plugin registers again when it finds its socket gone.
	entries, _ := os.ReadDir(p.sockets)
	for _, entry := range entries {
		if entry.Type() == fs.ModeSocket {
			_ = os.Remove(filepath.Join(p.sockets, entry.Name()))
		}
	}
	var following sync.WaitGroup
	defer following.Wait()
	r := &registrar{plugins: p, follow: func(serve func(context.Context)) { following.Go(func() { serve(ctx) }) }}
	return plugin.Serve(ctx, filepath.Join(p.sockets, "kubelet.sock"), func(s *grpc.Server) { pluginapi.RegisterRegistrationServer(s, r) })
}

func (r *registrar) Register(ctx context.Context, request *pluginapi.RegisterRequest) (*pluginapi.Empty, error) {
	serve, err := r.plugins.Accept(ctx, &registrationapi.PluginInfo{
		Name: request.ResourceName, Endpoint: filepath.Join(r.plugins.sockets, request.Endpoint), SupportedVersions: []string{request.Version},
	})
	if err == nil {
		r.follow(serve)
	}
	return &pluginapi.Empty{}, err
}

// Accept is [plugin.Handler].
func (p *Plugins) Accept(_ context.Context, info *registrationapi.PluginInfo) (func(context.Context), error) {
	if !slices.Contains(info.SupportedVersions, pluginapi.Version) {
		return nil, fmt.Errorf("requested API version %q is not supported by kubelet. Supported version is %q", info.SupportedVersions, pluginapi.Version)
	}
	if !pods.Extended(corev1.ResourceName(info.Name)) || len(validation.IsQualifiedName(info.Name)) > 0 {
		return nil, fmt.Errorf("the ResourceName %q is invalid", info.Name)
	}
	if err := os.MkdirAll(p.names, 0o750); err != nil {
		return nil, err
	}
	return func(ctx context.Context) {
		if err := p.follow(ctx, corev1.ResourceName(info.Name), info.Endpoint); ctx.Err() == nil {
			p.log.Warn("a device plugin has gone", "resource", info.Name, "error", err)
		}
	}, os.WriteFile(filepath.Join(p.names, url.PathEscape(info.Name)), nil, 0o600)
}

// follow keeps the list of a plugin's devices until the plugin goes.
func (p *Plugins) follow(ctx context.Context, name corev1.ResourceName, socket string) error {
	conn, err := plugin.Dial(socket)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	o := &offer{client: pluginapi.NewDevicePluginClient(conn)}
	first, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if o.options, err = o.client.GetDevicePluginOptions(first, &pluginapi.Empty{}, grpc.WaitForReady(true)); err != nil {
		return err
	}
	lists, err := o.client.ListAndWatch(ctx, &pluginapi.Empty{})
	if err != nil {
		return err
	}
	p.mu.Lock()
	p.resources[name] = o
	p.mu.Unlock()
	for err == nil {
		var list *pluginapi.ListAndWatchResponse
		list, err = lists.Recv()
		p.mu.Lock()
		if err == nil {
			o.devices = list.Devices
		} else {
			o.client = nil
		}
		if p.resources[name] == o && ctx.Err() == nil {
			p.changed(name, len(o.devices), len(o.healthy()))
		}
		p.mu.Unlock()
	}
	return err
}

func (o *offer) healthy() []string {
	var ids []string
	for _, device := range o.devices {
		if device.Health == pluginapi.Healthy && o.client != nil {
			ids = append(ids, device.ID)
		}
	}
	return ids
}

// offered returns a copy of a resource's offer, and whether any plugin has ever made one.
func (p *Plugins) offered(name corev1.ResourceName) (offer, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if o := p.resources[name]; o != nil {
		return *o, true
	}
	return offer{}, false
}

func (p *Plugins) held(uid types.UID) []grant {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.grants.held[uid])
}

// Prepare gives each container its devices. Those of an init container pass on to later ones.
func (p *Plugins) Prepare(ctx context.Context, pod *corev1.Pod) error {
	reusable := map[corev1.ResourceName][]string{}
	index := 0
	for c := range pods.Containers(pod) {
		passesOn := index < len(pod.Spec.InitContainers) && !pods.Sidecar(c)
		index++
		for name, limit := range c.Resources.Limits {
			if _, ours := p.offered(name); !ours || limit.IsZero() || len(claimedFor(pod, c.Name, name)) > 0 {
				continue
			}
			ids, err := p.allocate(ctx, pod.UID, grant{Container: c.Name, Resource: name}, int(limit.Value()), reusable[name])
			if err != nil {
				return fmt.Errorf("allocate %s for container %s: %w", name, c.Name, err)
			}
			if reusable[name] = without(reusable[name], ids); passesOn {
				reusable[name] = append(reusable[name], ids...)
			}
		}
	}
	return nil
}

func without(ids, others []string) []string {
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return slices.Contains(others, id) })
}

func (p *Plugins) allocate(ctx context.Context, uid types.UID, g grant, count int, reusable []string) ([]string, error) {
	p.allocating.Lock()
	defer p.allocating.Unlock()
	held := p.held(uid)
	for _, old := range held {
		if old.Container == g.Container && old.Resource == g.Resource {
			return old.IDs, nil
		}
	}
	o, _ := p.offered(g.Resource)
	free := o.healthy()
	p.mu.Lock()
	for _, other := range slices.Concat(slices.Collect(maps.Values(p.grants.held))...) {
		if other.Resource == g.Resource {
			free = without(free, other.IDs)
		}
	}
	p.mu.Unlock()
	reusable = reusable[:min(len(reusable), count)]
	candidates := slices.Concat(reusable, free)
	if len(candidates) < count || o.client == nil {
		return nil, fmt.Errorf("requested number of devices unavailable. Requested: %d, Available: %d", count, len(free))
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if o.options.GetGetPreferredAllocationAvailable() {
		answer, err := o.client.GetPreferredAllocation(ctx, &pluginapi.PreferredAllocationRequest{ContainerRequests: []*pluginapi.ContainerPreferredAllocationRequest{
			{AvailableDeviceIDs: candidates, MustIncludeDeviceIDs: reusable, AllocationSize: int32(count)},
		}})
		if err != nil {
			return nil, err
		}
		for _, preferred := range answer.ContainerResponses {
			others := without(free, preferred.DeviceIDs)
			candidates = slices.Concat(reusable, without(free, others), others)
		}
	}
	g.IDs = candidates[:count]
	answer, err := o.client.Allocate(ctx, &pluginapi.AllocateRequest{ContainerRequests: []*pluginapi.ContainerAllocateRequest{{DevicesIds: g.IDs}}})
	if err != nil {
		return nil, err
	}
	if len(answer.ContainerResponses) != 1 {
		return nil, fmt.Errorf("the plugin gave %d answers to one request", len(answer.ContainerResponses))
	}
	g.Response = answer.ContainerResponses[0]
	p.mu.Lock()
	defer p.mu.Unlock()
	return g.IDs, p.grants.set(uid, append(held, g))
}

// Configure adds what the plugins have said that a container needs.
func (p *Plugins) Configure(ctx context.Context, pod *corev1.Pod, c *corev1.Container, config *runtimeapi.ContainerConfig) error {
	for _, g := range p.held(pod.UID) {
		if g.Container != c.Name {
			continue
		}
		o, _ := p.offered(g.Resource)
		if unusable := without(g.IDs, o.healthy()); len(unusable) > 0 {
			return fmt.Errorf("devices of %s are not healthy, or their plugin is not running: %s", g.Resource, strings.Join(unusable, ", "))
		}
		if o.options.GetPreStartRequired() {
			call, cancel := context.WithTimeout(ctx, callTimeout)
			_, err := o.client.PreStartContainer(call, &pluginapi.PreStartContainerRequest{DevicesIds: g.IDs})
			if cancel(); err != nil {
				return fmt.Errorf("prepare the devices of %s: %w", g.Resource, err)
			}
		}
		for name, value := range g.Response.GetEnvs() {
			if !slices.ContainsFunc(config.Envs, func(own *runtimeapi.KeyValue) bool { return own.Key == name }) {
				config.Envs = append(config.Envs, &runtimeapi.KeyValue{Key: name, Value: []byte(value)})
			}
		}
		maps.Copy(config.Annotations, g.Response.GetAnnotations())
		for _, m := range g.Response.GetMounts() {
			config.Mounts = append(config.Mounts, &runtimeapi.Mount{ContainerPath: m.ContainerPath, HostPath: m.HostPath, Readonly: m.ReadOnly})
		}
		for _, d := range g.Response.GetDevices() {
			config.Devices = append(config.Devices, &runtimeapi.Device{ContainerPath: d.ContainerPath, HostPath: d.HostPath, Permissions: d.Permissions})
		}
		for _, d := range g.Response.GetCdiDevices() {
			config.CDIDevices = append(config.CDIDevices, &runtimeapi.CDIDevice{Name: d.Name})
		}
	}
	return nil
}

// Release frees a pod's devices.
func (p *Plugins) Release(_ context.Context, uid types.UID) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.grants.drop(uid)
}
