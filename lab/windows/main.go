// Command windows is a container runtime that runs nothing, and prints the containers that it is asked for.
package main

import (
	"context"
	"fmt"
	"log"
	"net"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/cri-client/pkg/fake"
)

type recorder struct{ *fake.RemoteRuntime }

func (r recorder) CreateContainer(ctx context.Context, request *runtimeapi.CreateContainerRequest) (*runtimeapi.CreateContainerResponse, error) {
	fmt.Println("container", request.Config.Metadata.Name, "linux:", request.Config.Linux, "windows:", request.Config.Windows)
	for _, mount := range request.Config.Mounts {
		fmt.Println("mount", mount.HostPath, mount.ContainerPath)
	}
	return r.RemoteRuntime.CreateContainer(ctx, request)
}

func (recorder) GetContainerEvents(_ *runtimeapi.GetEventsRequest, stream grpc.ServerStreamingServer[runtimeapi.ContainerEventResponse]) error {
	<-stream.Context().Done()
	return nil
}

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:3735")
	if err != nil {
		log.Fatal(err)
	}
	r, server := recorder{fake.NewFakeRemoteRuntime()}, grpc.NewServer()
	r.RuntimeService.FakeStatus = &runtimeapi.RuntimeStatus{Conditions: []*runtimeapi.RuntimeCondition{
		{Type: runtimeapi.RuntimeReady, Status: true}, {Type: runtimeapi.NetworkReady, Status: true},
	}}
	r.ImageService.SetFakeImageSize(1)
	runtimeapi.RegisterRuntimeServiceServer(server, r)
	runtimeapi.RegisterImageServiceServer(server, r)
	log.Fatal(server.Serve(listener))
}
