// Package node is the agent that makes a machine a node. It registers the node and keeps its status
// and Lease, runs its pods through the CRI, and serves the node's API.
//
// It knows the cluster only through a client, so it is the same within a server and on a machine
// that has joined. An idle node writes nothing but its Lease. When the agent stops, containers go
// on, and the next one adopts them.
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	cri "k8s.io/cri-api/pkg/apis"
	criclient "k8s.io/cri-client/pkg"
	"k8s.io/cri-streaming/pkg/streaming"
	registrationapi "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/client/events"
	"github.com/proa-project/proa/internal/node/device"
	"github.com/proa-project/proa/internal/node/evict"
	"github.com/proa-project/proa/internal/node/host"
	"github.com/proa-project/proa/internal/node/lifecycle"
	"github.com/proa-project/proa/internal/node/plugin"
	"github.com/proa-project/proa/internal/node/pull"
	"github.com/proa-project/proa/internal/node/shutdown"
	"github.com/proa-project/proa/internal/node/static"
	"github.com/proa-project/proa/internal/node/stats"
	"github.com/proa-project/proa/internal/node/stream"
	"github.com/proa-project/proa/internal/node/volume"
	"github.com/proa-project/proa/internal/node/volume/persistent"
)

// Cgroups holds a cgroup for each pod.
type Cgroups = lifecycle.Cgroups

// Config is what a node is made from.
type Config struct {
	Name      string
	Labels    map[string]string
	Taints    []corev1.Taint
	Addresses []netip.Addr
	MaxPods   int
	Version   string
	// Client acts as system:node:NAME.
	Client  client.Client
	Runtime cri.RuntimeService
	Images  cri.ImageManagerService
	// Streams is nil for a runtime in another process.
	Streams       streaming.Runtime
	Cgroups       Cgroups
	ClusterDNS    []netip.Addr
	ClusterDomain string
	// NetworkReady is closed once pods can be given a network. nil means that they can.
	NetworkReady <-chan struct{}
	// Drain, if set, returns once a deleted pod is sent no new connections.
	Drain func(context.Context, types.UID)
	// RootDir and LogDir default to /var/lib/kubelet and /var/log, where drivers and log shippers look.
	RootDir, LogDir string
	// VolumeDir holds the volumes of the built-in storage class.
	VolumeDir string
	Settings  Settings
	// CheckPod gives a pod the API's defaults, and says what the API would refuse. Only static pods need it.
	CheckPod func(*corev1.Pod) error
	Log      *slog.Logger
}

// Node is one node's agent.
type Node struct {
	Config
	external bool // whether the runtime is in another process
	facts    host.Facts
	events   *events.Recorder
	stats    *stats.Collector
	drivers  *persistent.Manager
	probes   stats.Probes
	pods     atomic.Pointer[lifecycle.Manager] // nil until the node is registered
	object   atomic.Pointer[corev1.Node]
	ready    chan struct{}
	changed  chan struct{}

	mu     sync.Mutex
	report report
}

// New returns a node that does nothing until it is run.
func New(config Config) (*Node, error) {
	if err := config.Settings.Check(); err != nil {
		return nil, err
	}
	if config.Settings.StaticPods != "" && config.CheckPod == nil {
		return nil, errors.New("static pods need Config.CheckPod")
	}
	config.RootDir, config.LogDir = cmp.Or(config.RootDir, "/var/lib/kubelet"), cmp.Or(config.LogDir, "/var/log")
	config.ClusterDomain = cmp.Or(config.ClusterDomain, "cluster.local")
	config.Settings.EvictBelow = config.Settings.EvictBelow.OrDefaults()
	if config.Settings.ResolvConf == "" {
		config.Settings.ResolvConf = machineResolvConf()
	}
	external := config.Streams == nil
	if external {
		config.Streams = stream.Remote{Runtime: config.Runtime}
	}
	facts, err := host.ReadFacts()
	if err != nil {
		return nil, fmt.Errorf("describe this machine: %w", err)
	}
	err = errors.Join(os.MkdirAll(filepath.Join(config.RootDir, "pods"), 0o750), os.MkdirAll(filepath.Join(config.LogDir, "containers"), 0o755))
	if err != nil {
		return nil, err
	}
	n := &Node{
		Config: config, external: external, probes: stats.NewProbes(), facts: facts, events: events.New(config.Client, "kubelet", config.Name, config.Log),
		ready: make(chan struct{}), changed: make(chan struct{}, 1),
	}
	n.drivers = persistent.New(persistent.Config{
		Client: n.Client, Events: n.events, Log: n.Log, NodeName: n.Name, BootID: facts.Info.BootID,
		RootDir: n.RootDir, FolderDir: n.VolumeDir, FlexDir: n.Settings.FlexVolumeDir, Node: n.object.Load,
	})
	n.stats = &stats.Collector{
		NodeName: n.Name, RootDir: n.RootDir, Runtime: n.Runtime, Images: n.Images, Pods: func() []*lifecycle.View { return n.pods.Load().Pods() },
	}
	return n, nil
}

// Remote connects to a container runtime such as containerd.
func Remote(ctx context.Context, endpoint string) (cri.RuntimeService, cri.ImageManagerService, error) {
	const timeout = 2 * time.Minute
	runtime, err := criclient.NewRemoteRuntimeService(ctx, endpoint, timeout, nil, false)
	if err != nil {
		return nil, nil, fmt.Errorf("reach the container runtime at %s: %w", endpoint, err)
	}
	images, err := criclient.NewRemoteImageService(ctx, endpoint, timeout, nil, false)
	if err != nil {
		return nil, nil, errors.Join(fmt.Errorf("reach the image service at %s: %w", endpoint, err), runtime.Close(ctx))
	}
	return runtime, images, nil
}

// Ready is closed once the node is Ready in the API and has taken on its pods.
func (n *Node) Ready() <-chan struct{} { return n.ready }

// Run registers the node and serves it until ctx ends.
func (n *Node) Run(ctx context.Context) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error { return n.events.Run(groupCtx) })
	group.Go(func() error { return n.run(groupCtx, group) })
	if err := group.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

func (n *Node) run(ctx context.Context, group *errgroup.Group) error {
	runtimeName, err := n.describe(ctx)
	if err != nil {
		return err
	}
	if err := n.register(ctx); err != nil {
		return fmt.Errorf("register node %s: %w", n.Name, err)
	}
	puller := &pull.Puller{
		Images: n.Images, Dir: filepath.Join(n.RootDir, "image-access"), Providers: n.Settings.CredentialProviders, Changed: n.imagesChanged,
	}
	volumes := volume.NewManager(n.RootDir, n.object.Load, n.drivers)
	if err := n.drivers.Start(ctx); err != nil {
		return fmt.Errorf("read which volumes pods hold: %w", err)
	}
	plugins, err := device.NewPlugins(n.RootDir, volumes, n.Log, n.devicesChanged)
	if err != nil {
		return fmt.Errorf("read which devices pods hold: %w", err)
	}
	claims, err := device.NewClaims(n.Client, volumes)
	if err != nil {
		return fmt.Errorf("read which claims pods hold: %w", err)
	}
	pods := lifecycle.New(lifecycle.Config{
		Client: n.Client, Runtime: n.Runtime, RuntimeName: runtimeName, Cgroups: n.Cgroups, Events: n.events, Log: n.Log,
		Puller: puller, Volumes: volumes, Devices: []lifecycle.Devices{plugins, claims},
		Node: n.object.Load, NetworkReady: n.NetworkReady, Drain: n.Drain, Probed: n.probes.Count, Removed: n.probes.Forget,
		HostIPs: texts(n.Addresses), ClusterDNS: texts(n.ClusterDNS), ClusterDomain: n.ClusterDomain, ResolvConf: n.Settings.ResolvConf,
		RootDir: n.RootDir, LogDir: n.LogDir, AllowedUnsafeSysctls: n.Settings.AllowedUnsafeSysctls,
		PodPidsLimit: n.podPidsLimit(), AppArmor: n.facts.AppArmor,
	})
	n.pods.Store(pods)
	folder := &static.Folder{Dir: n.Settings.StaticPods, NodeName: n.Name, Check: n.CheckPod, Log: n.Log}
	staticPods := folder.Read()
	started := make(chan struct{})
	evictor := &evict.Evictor{
		Thresholds: n.Settings.EvictBelow, RootDir: n.RootDir, Pods: pods, Stats: n.stats, Puller: puller, Log: n.Log,
		Pressure: func(kinds map[corev1.NodeConditionType]bool) { n.update(func(r *report) { r.pressure = kinds }) },
	}
	registry := &plugin.Registry{Dir: filepath.Join(n.RootDir, "plugins_registry"), Log: n.Log, Handlers: map[string]plugin.Handler{
		registrationapi.DevicePlugin: plugins, registrationapi.DRAPlugin: claims, registrationapi.CSIPlugin: n.drivers.CSI(),
	}}
	delayer := &shutdown.Delayer{
		Grace: n.Settings.ShutdownGrace.Duration, Pods: pods, Log: n.Log,
		Changed: func(underway bool) { n.update(func(r *report) { r.shuttingDown = underway }) },
	}
	if n.external {
		group.Go(func() error { return n.rotateLogs(ctx) })
	}
	if !host.Windows {
		group.Go(func() error { return plugins.Run(ctx) })
		group.Go(func() error { return device.ServeResources(ctx, n.RootDir, pods.Pods, plugins, claims) })
	}
	for _, run := range []func(context.Context) error{
		n.keepLease, delayer.Run, evictor.Run, registry.Run, n.drivers.Run,
		func(ctx context.Context) error {
			return pods.Run(ctx, staticPods, func() {
				close(started)
				group.Go(func() error { return folder.Watch(ctx, pods.SetStatic) })
			})
		},
	} {
		group.Go(func() error { return run(ctx) })
	}
	return n.keepStatus(ctx, started)
}

// podPidsLimit by default keeps any one pod from taking the processes that the machine needs.
func (n *Node) podPidsLimit() int64 {
	if n.Settings.PodPidsLimit != 0 {
		return max(n.Settings.PodPidsLimit, 0)
	}
	_, limit, _ := host.ReadProcesses() // if that is unknown, there is no limit
	if !n.facts.LimitsProcesses {
		return 0
	}
	return limit / 2
}

func texts(addresses []netip.Addr) []string {
	out := make([]string, len(addresses))
	for i, address := range addresses {
		out[i] = address.String()
	}
	return out
}
