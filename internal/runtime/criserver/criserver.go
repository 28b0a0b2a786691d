// Package criserver serves a CRI implementation over gRPC, for crictl and the like.
package criserver

import (
	"context"
	"errors"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis"
	api "k8s.io/cri-api/pkg/apis/runtime/v1"
	utilexec "k8s.io/utils/exec"
)

// Serve answers on the listener until ctx ends.
func Serve(ctx context.Context, listener net.Listener, runtime cri.RuntimeService, images cri.ImageManagerService) error {
	server := grpc.NewServer(grpc.MaxRecvMsgSize(16<<20), grpc.WaitForHandlers(true))
	api.RegisterRuntimeServiceServer(server, runtimeServer{to: runtime})
	api.RegisterImageServiceServer(server, imageServer{to: images})
	defer context.AfterFunc(ctx, server.Stop)()
	return server.Serve(listener)
}

type runtimeServer struct {
	api.UnimplementedRuntimeServiceServer
	to cri.RuntimeService
}

type imageServer struct {
	api.UnimplementedImageServiceServer
	to cri.ImageManagerService
}

func (s runtimeServer) ExecSync(ctx context.Context, q *api.ExecSyncRequest) (*api.ExecSyncResponse, error) {
	stdout, stderr, err := s.to.ExecSync(ctx, q.ContainerId, q.Cmd, time.Duration(q.Timeout)*time.Second)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, status.Error(codes.DeadlineExceeded, err.Error())
	}
	exit, failed := errors.AsType[utilexec.CodeExitError](err)
	if err != nil && !failed {
		return nil, err
	}
	return &api.ExecSyncResponse{Stdout: stdout, Stderr: stderr, ExitCode: int32(exit.Code)}, nil
}

func (s runtimeServer) GetContainerEvents(_ *api.GetEventsRequest, stream api.RuntimeService_GetContainerEventsServer) error {
	events, ended := make(chan *api.ContainerEventResponse), make(chan error, 1)
	go func() { ended <- s.to.GetContainerEvents(stream.Context(), events, nil) }()
	for {
		select {
		case event := <-events:
			if err := stream.Send(event); err != nil {
				return err
			}
		case err := <-ended:
			return err
		}
	}
}

func (s runtimeServer) Version(ctx context.Context, q *api.VersionRequest) (*api.VersionResponse, error) {
	return s.to.Version(ctx, q.Version)
}

func (s runtimeServer) RunPodSandbox(ctx context.Context, q *api.RunPodSandboxRequest) (*api.RunPodSandboxResponse, error) {
	result, err := s.to.RunPodSandbox(ctx, q.Config, q.RuntimeHandler)
	return &api.RunPodSandboxResponse{PodSandboxId: result}, err
}

func (s runtimeServer) StopPodSandbox(ctx context.Context, q *api.StopPodSandboxRequest) (*api.StopPodSandboxResponse, error) {
	return &api.StopPodSandboxResponse{}, s.to.StopPodSandbox(ctx, q.PodSandboxId)
}

func (s runtimeServer) RemovePodSandbox(ctx context.Context, q *api.RemovePodSandboxRequest) (*api.RemovePodSandboxResponse, error) {
	return &api.RemovePodSandboxResponse{}, s.to.RemovePodSandbox(ctx, q.PodSandboxId)
}

func (s runtimeServer) PodSandboxStatus(ctx context.Context, q *api.PodSandboxStatusRequest) (*api.PodSandboxStatusResponse, error) {
	return s.to.PodSandboxStatus(ctx, q.PodSandboxId, q.Verbose)
}

func (s runtimeServer) ListPodSandbox(ctx context.Context, q *api.ListPodSandboxRequest) (*api.ListPodSandboxResponse, error) {
	result, err := s.to.ListPodSandbox(ctx, q.Filter)
	return &api.ListPodSandboxResponse{Items: result}, err
}

func (s runtimeServer) CreateContainer(ctx context.Context, q *api.CreateContainerRequest) (*api.CreateContainerResponse, error) {
	result, err := s.to.CreateContainer(ctx, q.PodSandboxId, q.Config, q.SandboxConfig)
	return &api.CreateContainerResponse{ContainerId: result}, err
}

func (s runtimeServer) StartContainer(ctx context.Context, q *api.StartContainerRequest) (*api.StartContainerResponse, error) {
	return &api.StartContainerResponse{}, s.to.StartContainer(ctx, q.ContainerId)
}

func (s runtimeServer) StopContainer(ctx context.Context, q *api.StopContainerRequest) (*api.StopContainerResponse, error) {
	return &api.StopContainerResponse{}, s.to.StopContainer(ctx, q.ContainerId, q.Timeout)
}

func (s runtimeServer) RemoveContainer(ctx context.Context, q *api.RemoveContainerRequest) (*api.RemoveContainerResponse, error) {
	return &api.RemoveContainerResponse{}, s.to.RemoveContainer(ctx, q.ContainerId)
}

func (s runtimeServer) ListContainers(ctx context.Context, q *api.ListContainersRequest) (*api.ListContainersResponse, error) {
	result, err := s.to.ListContainers(ctx, q.Filter)
	return &api.ListContainersResponse{Containers: result}, err
}

func (s runtimeServer) ContainerStatus(ctx context.Context, q *api.ContainerStatusRequest) (*api.ContainerStatusResponse, error) {
	return s.to.ContainerStatus(ctx, q.ContainerId, q.Verbose)
}

func (s runtimeServer) UpdateContainerResources(ctx context.Context, q *api.UpdateContainerResourcesRequest) (*api.UpdateContainerResourcesResponse, error) {
	return &api.UpdateContainerResourcesResponse{}, s.to.UpdateContainerResources(ctx, q.ContainerId, &api.ContainerResources{Linux: q.Linux})
}

func (s runtimeServer) ReopenContainerLog(ctx context.Context, q *api.ReopenContainerLogRequest) (*api.ReopenContainerLogResponse, error) {
	return &api.ReopenContainerLogResponse{}, s.to.ReopenContainerLog(ctx, q.ContainerId)
}

func (s runtimeServer) Exec(ctx context.Context, q *api.ExecRequest) (*api.ExecResponse, error) {
	return s.to.Exec(ctx, q)
}

func (s runtimeServer) Attach(ctx context.Context, q *api.AttachRequest) (*api.AttachResponse, error) {
	return s.to.Attach(ctx, q)
}

func (s runtimeServer) PortForward(ctx context.Context, q *api.PortForwardRequest) (*api.PortForwardResponse, error) {
	return s.to.PortForward(ctx, q)
}

func (s runtimeServer) ContainerStats(ctx context.Context, q *api.ContainerStatsRequest) (*api.ContainerStatsResponse, error) {
	result, err := s.to.ContainerStats(ctx, q.ContainerId)
	return &api.ContainerStatsResponse{Stats: result}, err
}

func (s runtimeServer) ListContainerStats(ctx context.Context, q *api.ListContainerStatsRequest) (*api.ListContainerStatsResponse, error) {
	result, err := s.to.ListContainerStats(ctx, q.Filter)
	return &api.ListContainerStatsResponse{Stats: result}, err
}

func (s runtimeServer) PodSandboxStats(ctx context.Context, q *api.PodSandboxStatsRequest) (*api.PodSandboxStatsResponse, error) {
	result, err := s.to.PodSandboxStats(ctx, q.PodSandboxId)
	return &api.PodSandboxStatsResponse{Stats: result}, err
}

func (s runtimeServer) ListPodSandboxStats(ctx context.Context, q *api.ListPodSandboxStatsRequest) (*api.ListPodSandboxStatsResponse, error) {
	result, err := s.to.ListPodSandboxStats(ctx, q.Filter)
	return &api.ListPodSandboxStatsResponse{Stats: result}, err
}

func (s runtimeServer) UpdateRuntimeConfig(ctx context.Context, q *api.UpdateRuntimeConfigRequest) (*api.UpdateRuntimeConfigResponse, error) {
	return &api.UpdateRuntimeConfigResponse{}, s.to.UpdateRuntimeConfig(ctx, q.RuntimeConfig)
}

func (s runtimeServer) Status(ctx context.Context, q *api.StatusRequest) (*api.StatusResponse, error) {
	return s.to.Status(ctx, q.Verbose)
}

func (s runtimeServer) RuntimeConfig(ctx context.Context, _ *api.RuntimeConfigRequest) (*api.RuntimeConfigResponse, error) {
	return s.to.RuntimeConfig(ctx)
}

func (s runtimeServer) UpdatePodSandboxResources(ctx context.Context, q *api.UpdatePodSandboxResourcesRequest) (*api.UpdatePodSandboxResourcesResponse, error) {
	return s.to.UpdatePodSandboxResources(ctx, q)
}

func (s imageServer) ListImages(ctx context.Context, q *api.ListImagesRequest) (*api.ListImagesResponse, error) {
	result, err := s.to.ListImages(ctx, q.Filter)
	return &api.ListImagesResponse{Images: result}, err
}

func (s imageServer) ImageStatus(ctx context.Context, q *api.ImageStatusRequest) (*api.ImageStatusResponse, error) {
	return s.to.ImageStatus(ctx, q.Image, q.Verbose)
}

func (s imageServer) PullImage(ctx context.Context, q *api.PullImageRequest) (*api.PullImageResponse, error) {
	result, err := s.to.PullImage(ctx, q.Image, q.Auth, q.SandboxConfig)
	return &api.PullImageResponse{ImageRef: result}, err
}

func (s imageServer) RemoveImage(ctx context.Context, q *api.RemoveImageRequest) (*api.RemoveImageResponse, error) {
	return &api.RemoveImageResponse{}, s.to.RemoveImage(ctx, q.Image)
}

func (s imageServer) ImageFsInfo(ctx context.Context, _ *api.ImageFsInfoRequest) (*api.ImageFsInfoResponse, error) {
	return s.to.ImageFsInfo(ctx)
}
