package device

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	draapi "k8s.io/kubelet/pkg/apis/dra/v1"
	registrationapi "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/proa-project/proa/internal/client"
	"github.com/proa-project/proa/internal/node/plugin"
	"github.com/proa-project/proa/internal/node/volume"
	"github.com/proa-project/proa/internal/object"
)

// Claims has the drivers of Dynamic Resource Allocation prepare the claims of pods.
type Claims struct {
	client client.Client
	// working keeps a claim that pods share from being prepared and unprepared at once.
	working sync.Mutex
	mu      sync.Mutex
	// drivers has the newest registration last. There are two while a driver is being upgraded.
	drivers  map[string][]*grpc.ClientConn
	prepared *records[prepared]
}

// prepared is one driver's part of one claim.
type prepared struct {
	Driver, Namespace, Name, UID string
	Devices                      []*draapi.Device
}

func (p prepared) claims() []*draapi.Claim {
	return []*draapi.Claim{{Namespace: p.Namespace, Name: p.Name, Uid: p.UID}}
}

func (p prepared) is(other prepared) bool { return p.Driver == other.Driver && p.UID == other.UID }

// NewClaims reads what pods hold.
func NewClaims(c client.Client, volumes *volume.Manager) (*Claims, error) {
	held, err := loadRecords[prepared](volumes, "claims.json")
	return &Claims{client: c, drivers: map[string][]*grpc.ClientConn{}, prepared: held}, err
}

// Accept is [plugin.Handler].
func (c *Claims) Accept(_ context.Context, info *registrationapi.PluginInfo) (func(context.Context), error) {
	if !slices.Contains(info.SupportedVersions, draapi.DRAPluginService) {
		return nil, fmt.Errorf("driver %s offers %q, and this node needs %s", info.Name, info.SupportedVersions, draapi.DRAPluginService)
	}
	conn, err := plugin.Dial(info.Endpoint)
	return func(ctx context.Context) {
		c.mu.Lock()
		c.drivers[info.Name] = append(c.drivers[info.Name], conn)
		c.mu.Unlock()
		<-ctx.Done()
		c.mu.Lock()
		c.drivers[info.Name] = slices.DeleteFunc(c.drivers[info.Name], func(other *grpc.ClientConn) bool { return other == conn })
		c.mu.Unlock()
		_ = conn.Close()
	}, err
}

func (c *Claims) driver(name string) (draapi.DRAPluginClient, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	conns := c.drivers[name]
	if len(conns) == 0 {
		return nil, fmt.Errorf("DRA driver %s is not registered", name)
	}
	return draapi.NewDRAPluginClient(conns[len(conns)-1]), nil
}

func (c *Claims) held(uid types.UID) []prepared {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.prepared.held[uid])
}

func (c *Claims) record(uid types.UID, p prepared) error {
	held := append(slices.DeleteFunc(c.held(uid), p.is), p)
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.prepared.set(uid, held)
}

// use is a container's use of a claim: all its devices, or those of one request.
type use struct{ claim, request string }

// claimedFor returns the requests that stand for a container's extended resource, or with no name for all.
func claimedFor(pod *corev1.Pod, container string, name corev1.ResourceName) []use {
	var uses []use
	if s := pod.Status.ExtendedResourceClaimStatus; s != nil {
		for _, m := range s.RequestMappings {
			if m.ContainerName == container && (name == "" || m.ResourceName == string(name)) {
				uses = append(uses, use{s.ResourceClaimName, m.RequestName})
			}
		}
	}
	return uses
}

func usesOf(pod *corev1.Pod, c *corev1.Container) []use {
	uses := claimedFor(pod, c.Name, "")
	for _, wanted := range c.Resources.Claims {
		for i := range pod.Spec.ResourceClaims {
			if name, _, _ := resourceclaim.Name(pod, &pod.Spec.ResourceClaims[i]); name != nil && pod.Spec.ResourceClaims[i].Name == wanted.Name {
				uses = append(uses, use{*name, wanted.Request})
			}
		}
	}
	return uses
}

// Prepare has each driver prepare its part of the pod's claims.
func (c *Claims) Prepare(ctx context.Context, pod *corev1.Pod) error {
	var errs []error
	for i := range pod.Spec.ResourceClaims {
		name, owned, err := resourceclaim.Name(pod, &pod.Spec.ResourceClaims[i])
		if err == nil && name != nil {
			err = c.prepareClaim(ctx, pod, *name, owned)
		}
		errs = append(errs, err)
	}
	if s := pod.Status.ExtendedResourceClaimStatus; s != nil {
		errs = append(errs, c.prepareClaim(ctx, pod, s.ResourceClaimName, true))
	}
	return errors.Join(errs...)
}

func (c *Claims) prepareClaim(ctx context.Context, pod *corev1.Pod, name string, owned bool) error {
	claim, err := client.ResourceClaims(c.client).Get(ctx, object.Key{Namespace: pod.Namespace, Name: name})
	if err == nil && owned {
		err = resourceclaim.IsForPod(pod, claim, false)
	}
	if err != nil {
		return err
	}
	if claim.Status.Allocation == nil || !resourceclaim.IsReservedForPod(pod, claim, false) {
		return fmt.Errorf("pod %s is not allowed to use ResourceClaim %s, which is not reserved for it", pod.Name, name)
	}
	c.working.Lock()
	defer c.working.Unlock()
	done := map[string]bool{}
	for _, result := range claim.Status.Allocation.Devices.Results {
		if done[result.Driver] {
			continue
		}
		done[result.Driver] = true
		if err := c.prepare(ctx, pod.UID, prepared{Driver: result.Driver, Namespace: claim.Namespace, Name: name, UID: string(claim.UID)}); err != nil {
			return fmt.Errorf("prepare ResourceClaim %s: %w", name, err)
		}
	}
	return nil
}

func (c *Claims) prepare(ctx context.Context, uid types.UID, p prepared) error {
	driver, err := c.driver(p.Driver)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(c.held(uid), p.is) { // first, so that even a try that fails is undone
		if err := c.record(uid, p); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	answer, err := driver.NodePrepareResources(ctx, &draapi.NodePrepareResourcesRequest{Claims: p.claims()})
	if err != nil {
		return err
	}
	result := answer.Claims[p.UID]
	if result == nil || result.Error != "" {
		return errors.New(cmp.Or(result.GetError(), "the driver did not answer for it"))
	}
	p.Devices = result.Devices
	return c.record(uid, p)
}

// devices calls visit with each prepared device that a container uses.
func (c *Claims) devices(pod *corev1.Pod, container *corev1.Container, visit func(prepared, *draapi.Device)) {
	uses := usesOf(pod, container)
	for _, p := range c.held(pod.UID) {
		for _, device := range p.Devices {
			if slices.ContainsFunc(uses, func(u use) bool {
				return u.claim == p.Name && (u.request == "" || len(device.RequestNames) == 0 ||
					slices.ContainsFunc(device.RequestNames, func(name string) bool { return resourceclaim.BaseRequestRef(name) == u.request }))
			}) {
				visit(p, device)
			}
		}
	}
}

// Configure adds the CDI devices of the claims that a container uses.
func (c *Claims) Configure(_ context.Context, pod *corev1.Pod, container *corev1.Container, config *runtimeapi.ContainerConfig) error {
	c.devices(pod, container, func(_ prepared, device *draapi.Device) {
		for _, id := range device.CdiDeviceIds {
			config.CDIDevices = append(config.CDIDevices, &runtimeapi.CDIDevice{Name: id})
		}
	})
	return nil
}

// Release has the drivers unprepare those of a pod's claims that no other pod holds.
func (c *Claims) Release(ctx context.Context, uid types.UID) error {
	held := c.held(uid)
	if len(held) == 0 {
		return nil
	}
	c.working.Lock()
	defer c.working.Unlock()
	for _, p := range held {
		if err := c.unprepare(ctx, uid, p); err != nil {
			return fmt.Errorf("unprepare ResourceClaim %s: %w", p.Name, err)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.prepared.drop(uid)
}

func (c *Claims) unprepare(ctx context.Context, uid types.UID, p prepared) error {
	shared := false
	c.mu.Lock()
	for other, held := range c.prepared.held {
		shared = shared || other != uid && slices.ContainsFunc(held, p.is)
	}
	c.mu.Unlock()
	if shared {
		return nil
	}
	driver, err := c.driver(p.Driver)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	answer, err := driver.NodeUnprepareResources(ctx, &draapi.NodeUnprepareResourcesRequest{Claims: p.claims()})
	if text := answer.GetClaims()[p.UID].GetError(); text != "" {
		return errors.New(text)
	}
	return err
}
