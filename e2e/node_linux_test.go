package e2e

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/proa-project/proa/internal/runtime"
	"github.com/proa-project/proa/internal/runtime/supervisor"
)

// nodeCommands returns the commands of the scripts that test a node.
func nodeCommands(p *proa) map[string]func(*script, []string) {
	var plugin devicePlugin
	return map[string]func(*script, []string){
		"slay":            func(ts *script, _ []string) { p.end(ts, syscall.SIGKILL) }, // kill -9 proa
		"slay-supervisor": slaySupervisor,                                              // kill -9 the supervisor
		"power-cut":       powerCut,                                                    // with proa down: lose what a reboot loses
		"device-plugin":   plugin.restart,                                              // device-plugin ID...: offer these as example.com/dongle, or stop
	}
}

func slaySupervisor(ts *script, _ []string) {
	ts.Check(supervisor.Stop(context.Background(), filepath.Join(runtime.DefaultRunDir, "runtime")))
}

func powerCut(ts *script, args []string) {
	slaySupervisor(ts, args)
	ts.Check(runtime.Reset(context.Background(), runtime.DefaultRunDir))
}

type devicePlugin struct {
	pluginapi.UnimplementedDevicePluginServer
	server *grpc.Server
	ids    []string
}

func (d *devicePlugin) restart(ts *script, ids []string) {
	if d.server != nil {
		d.server.Stop()
	}
	if d.ids = ids; len(ids) == 0 {
		return
	}
	listener, err := net.Listen("unix", pluginapi.DevicePluginPath+"dongle.sock")
	ts.Check(err)
	server := grpc.NewServer(grpc.WaitForHandlers(true))
	pluginapi.RegisterDevicePluginServer(server, d)
	go func() { _ = server.Serve(listener) }()
	d.server = server
	conn, err := grpc.NewClient("unix://"+pluginapi.KubeletSocket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	ts.Check(err)
	defer func() { _ = conn.Close() }()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	_, err = pluginapi.NewRegistrationClient(conn).Register(ctx,
		&pluginapi.RegisterRequest{Version: pluginapi.Version, Endpoint: "dongle.sock", ResourceName: "example.com/dongle"}, grpc.WaitForReady(true))
	ts.Check(err)
}

func (*devicePlugin) GetDevicePluginOptions(context.Context, *pluginapi.Empty) (*pluginapi.DevicePluginOptions, error) {
	return &pluginapi.DevicePluginOptions{}, nil
}

func (d *devicePlugin) ListAndWatch(_ *pluginapi.Empty, stream grpc.ServerStreamingServer[pluginapi.ListAndWatchResponse]) error {
	var list pluginapi.ListAndWatchResponse
	for _, id := range d.ids {
		list.Devices = append(list.Devices, &pluginapi.Device{ID: id, Health: pluginapi.Healthy})
	}
	err := stream.Send(&list)
	<-stream.Context().Done()
	return err
}

func (*devicePlugin) Allocate(_ context.Context, r *pluginapi.AllocateRequest) (*pluginapi.AllocateResponse, error) {
	return &pluginapi.AllocateResponse{ContainerResponses: []*pluginapi.ContainerAllocateResponse{{
		Envs:    map[string]string{"DONGLE": strings.Join(r.ContainerRequests[0].DevicesIds, ",")},
		Devices: []*pluginapi.DeviceSpec{{HostPath: os.DevNull, ContainerPath: "/dev/dongle", Permissions: "rw"}},
	}}}, nil
}
