package device

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	draapi "k8s.io/kubelet/pkg/apis/dra/v1"
	resourcesapi "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/proa-project/proa/internal/node/lifecycle"
	"github.com/proa-project/proa/internal/node/plugin"
	"github.com/proa-project/proa/internal/pods"
)

// lister is the pod resources API.
type lister struct {
	resourcesapi.UnimplementedPodResourcesListerServer
	views   func() []*lifecycle.View
	plugins *Plugins
	claims  *Claims
}

// ServeResources tells monitors which container has which device, until ctx ends.
func ServeResources(ctx context.Context, root string, views func() []*lifecycle.View, plugins *Plugins, claims *Claims) error {
	return plugin.Serve(ctx, filepath.Join(root, "pod-resources", "kubelet.sock"), func(s *grpc.Server) {
		resourcesapi.RegisterPodResourcesListerServer(s, &lister{views: views, plugins: plugins, claims: claims})
	})
}

func (l *lister) List(context.Context, *resourcesapi.ListPodResourcesRequest) (*resourcesapi.ListPodResourcesResponse, error) {
	answer := &resourcesapi.ListPodResourcesResponse{}
	for _, view := range l.views() {
		if !pods.Terminal(view.Pod) {
			answer.PodResources = append(answer.PodResources, l.describe(view.Pod))
		}
	}
	return answer, nil
}

func (l *lister) Get(_ context.Context, request *resourcesapi.GetPodResourcesRequest) (*resourcesapi.GetPodResourcesResponse, error) {
	for _, view := range l.views() {
		if view.Pod.Name == request.PodName && view.Pod.Namespace == request.PodNamespace {
			return &resourcesapi.GetPodResourcesResponse{PodResources: l.describe(view.Pod)}, nil
		}
	}
	return nil, fmt.Errorf("pod %s in namespace %s not found", request.PodName, request.PodNamespace)
}

func (l *lister) GetAllocatableResources(context.Context, *resourcesapi.AllocatableResourcesRequest) (*resourcesapi.AllocatableResourcesResponse, error) {
	l.plugins.mu.Lock()
	defer l.plugins.mu.Unlock()
	answer := &resourcesapi.AllocatableResourcesResponse{}
	for _, name := range slices.Sorted(maps.Keys(l.plugins.resources)) {
		answer.Devices = append(answer.Devices, &resourcesapi.ContainerDevices{ResourceName: string(name), DeviceIds: l.plugins.resources[name].healthy()})
	}
	return answer, nil
}

func (l *lister) describe(pod *corev1.Pod) *resourcesapi.PodResources {
	described := &resourcesapi.PodResources{Name: pod.Name, Namespace: pod.Namespace}
	for i, c := range slices.Collect(pods.Containers(pod)) {
		if i < len(pod.Spec.InitContainers) && !pods.Sidecar(c) {
			continue
		}
		container := &resourcesapi.ContainerResources{Name: c.Name}
		for _, g := range l.plugins.held(pod.UID) {
			if g.Container == c.Name {
				container.Devices = append(container.Devices, &resourcesapi.ContainerDevices{ResourceName: string(g.Resource), DeviceIds: g.IDs})
			}
		}
		l.claims.devices(pod, c, func(p prepared, device *draapi.Device) {
			one := &resourcesapi.ClaimResource{DriverName: p.Driver, PoolName: device.PoolName, DeviceName: device.DeviceName, ShareId: device.ShareId}
			for _, id := range device.CdiDeviceIds {
				one.CdiDevices = append(one.CdiDevices, &resourcesapi.CDIDevice{Name: id})
			}
			all := container.DynamicResources
			if len(all) == 0 || all[len(all)-1].ClaimName != p.Name {
				all = append(all, &resourcesapi.DynamicResource{ClaimName: p.Name, ClaimNamespace: p.Namespace})
			}
			all[len(all)-1].ClaimResources, container.DynamicResources = append(all[len(all)-1].ClaimResources, one), all
		})
		described.Containers = append(described.Containers, container)
	}
	return described
}
